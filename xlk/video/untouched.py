"""For lossless files: pixels that a step left alone keep the very samples that they came from.

YUV holds colours that RGB does not, most of all at sharp edges, where pixels share their chroma.
They are clipped on the way to RGB, so encoding the same image again would not give the same frame.
"""

from __future__ import annotations

from typing import Any

import xlk
from xlk.tensor import Tensor
from xlk.video import pixel_formats
from xlk.video.colours import Colours
from xlk.video.orientation import Orientation


def are_alike(source: Any, frame: Any) -> bool:
    """Whether a sample means the same in both, and the new frame is planar."""
    kinds = [
        (pixel_formats.bits(x.format), Colours.of(x), pixel_formats.own_format(x) or "")
        for x in (source, frame)
    ]
    return kinds[0][:2] == kinds[1][:2] and all(kind[2].startswith("i") for kind in kinds)


def restore(frame: Any, source: Any, is_same: Tensor) -> None:
    """Puts the samples of `source` into `frame`, in each block whose pixels are all the same."""
    block = rows, columns = pixel_formats.block(frame.format)
    height, width = is_same.shape
    padded = xlk.pad(is_same, ((0, -height % rows), (0, -width % columns)), constant_values=True)
    blocks = xlk.all(padded.reshape(-1, rows, padded.shape[1] // columns, columns), axis=(1, 3))

    old, new = (pixel_formats.planes_of(x)[:3] for x in (source, frame))
    upright, stored = Orientation.of(source).upright, (source.height, source.width)
    luma = upright(xlk.asarray(old[0]))
    xlk.where(_spread(blocks, block, is_same.shape), luma, new[0]).numpy(new[0])
    for before, plane in zip(old[1:], new[1:], strict=True):
        chroma = upright(_spread(xlk.asarray(before), pixel_formats.block(source.format), stored))
        xlk.where(blocks, chroma[::rows, ::columns], plane).numpy(plane)


def _spread(samples: Tensor, block: tuple[int, int], size: tuple[int, ...]) -> Tensor:
    """A sample for each block, as one for each pixel."""
    lines, across = samples.shape
    spread = xlk.broadcast_to(samples[:, None, :, None], (lines, block[0], across, block[1]))
    return spread.reshape(lines * block[0], across * block[1])[: size[0], : size[1]]
