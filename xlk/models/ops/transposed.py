"""Transposed convolution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xlk.calls.transfers import HostArray
from xlk.errors import ModelError
from xlk.models.constants import Constant, as_tensor
from xlk.models.ops import volumes
from xlk.models.ops.convolution import Activation, as_function
from xlk.models.ops.table import op
from xlk.models.ops.windows import LayerWindow, as_images, from_images, geometry
from xlk.nn.transposed import TransposedConvolution
from xlk.tensor import Tensor


def _crop(
    size: Sequence[int],
    window: LayerWindow,
    extra: Sequence[int],
    wanted: Sequence[int] | None,
    auto_pad: str,
) -> list[int]:
    """What comes off the top, bottom, left and right of the whole result, which is then `extra`
    longer. A `wanted` size decides that in place of the pads."""
    crop = []
    for axis, inputs in enumerate(size):
        before, after = window.padding[2 * axis : 2 * axis + 2]
        if wanted is not None:
            span = (window.kernel[axis] - 1) * window.dilation[axis] + 1
            total = (inputs - 1) * window.stride[axis] + span + extra[axis] - wanted[axis]
            # A result that falls short of the wanted size grows at its end only.
            before = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        crop += [before, after - extra[axis]]
    return crop


@op("ConvTranspose", packs=["weight", "bias"], passes_on=geometry)
def transposed_convolution(
    x: Tensor,
    weight: Tensor | Constant,
    bias: Tensor | Constant | None = None,
    *,
    auto_pad: str = "NOTSET",
    group: int = 1,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    activation: Activation | None = None,
    **attributes: Any,
) -> Tensor:
    if x.ndim == 5:
        attributes.update(output_padding=output_padding, output_shape=output_shape)
        operands = transposed_convolution, _crop, x, weight, bias, group
        y = volumes.spread(*operands, auto_pad=auto_pad, **attributes)
        return volumes.activated(y, as_function(activation))
    window = geometry(x.shape, weight.shape[2:], auto_pad=auto_pad, **attributes)
    images, rank = as_images(x), x.ndim - 2
    size, extra = images.shape[1:3], output_padding or (0,) * rank
    if len(extra) != rank or len(output_shape or extra) not in (rank, x.ndim):
        raise ModelError(f"output_padding and output_shape need an entry for each of {rank} axes")
    wanted = None
    if output_shape:
        wanted = (1, *output_shape[-rank:])[-2:]
    elif auto_pad.startswith("SAME"):
        wanted = tuple(n * step for n, step in zip(size, window.stride, strict=True))
    crop = _crop(size, window, (0, *extra)[-2:], wanted, auto_pad)

    shape, settings = (*weight.shape[:2], *window.kernel), (window.stride, window.dilation, group)

    def layer_of(plain: Tensor | HostArray) -> TransposedConvolution:
        offsets = None if bias is None else as_tensor(bias)
        return TransposedConvolution(
            plain.reshape(shape),
            offsets,
            *settings,
            activation=as_function(activation),
            layout="NHWC",
            device=x.device,
        )

    if isinstance(weight, Tensor) or isinstance(bias, Tensor):
        layer = layer_of(as_tensor(weight))
    else:
        key = ("ConvTranspose", bias, settings, activation)
        layer = weight.packed(key, layer_of, lambda packed: packed.weight.numpy())
    return from_images(layer(images, crop), x.ndim)
