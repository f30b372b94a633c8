"""Video frames in NV12, I420, YUYV and P010, to and from RGB."""

from __future__ import annotations

from xlk.dispatch import apply
from xlk.errors import named
from xlk.options import ChannelOrder, YuvFormat, YuvMatrix, YuvRange
from xlk.plans.image.yuv import decoding, encoding, plan_from_yuv, plan_to_yuv
from xlk.tensor import Tensor
from xlk.transfers import Out, TensorLike

__all__ = ["from_yuv", "to_yuv"]


def from_yuv(
    frame: TensorLike,
    format: YuvFormat,
    *,
    matrix: YuvMatrix,
    to: ChannelOrder = "bgr",
    range: YuvRange = "limited",
    out: Out = None,
) -> Tensor:
    """Decodes "nv12", "i420" or "yuyv" to uint8, or "p010" to full-scale uint16.

    `frame` is the one array that OpenCV and PyAV use, or a tuple of planes. `matrix` is "bt601",
    "bt709" or "bt2020", and `range` is "limited" or "full". Chroma is repeated over its block.
    """
    try:
        numbers = decoding(format, matrix, range)
    except (TypeError, ValueError) as error:
        raise named("from_yuv", error) from None
    planes, count = (frame, len(frame)) if isinstance(frame, tuple | list) else ((frame,), None)
    return apply("from_yuv", plan_from_yuv, (*planes, *numbers), (format, to, count), out)


def to_yuv(
    img: TensorLike,
    format: YuvFormat,
    *,
    matrix: YuvMatrix,
    source: ChannelOrder = "bgr",
    range: YuvRange = "limited",
    out: Out = None,
) -> Tensor:
    """Encodes an image of any dtype as one array: `(H, W, 2)` for "yuyv", else `(H * 3 / 2, W)`.

    The arguments are those of `from_yuv`. Chroma is averaged over its block, and alpha is dropped.
    """
    try:
        numbers = encoding(format, matrix, range)
    except (TypeError, ValueError) as error:
        raise named("to_yuv", error) from None
    return apply("to_yuv", plan_to_yuv, (img, *numbers), (format, source), out)
