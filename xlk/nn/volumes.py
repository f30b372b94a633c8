"""Convolution of volumes, as 2-d convolutions of their planes.

| The layer | Launches |
|---|---|
| One plane deep | The 2-d one, with the planes as a batch |
| Depthwise | A 2-d one for each plane of the window, and their sum |
| Any other | The planes under each window are gathered as channels, for one 2-d convolution |
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from xlk.calls import dispatch, transfers
from xlk.calls.dispatch import apply, borrowing
from xlk.calls.transfers import Out, TensorLike
from xlk.compiler.plans.gemm.linear import check_bias, result_dtype
from xlk.compiler.plans.geometry.depth import plan_unfold
from xlk.compiler.plans.window import (
    Axis,
    DenseLayout,
    PaddingLike,
    PairLike,
    as_size,
    as_window,
    check_dense_layout,
)
from xlk.core import dtypes
from xlk.core.layout import Shape, is_one_int
from xlk.errors import naming
from xlk.functions.assembly import pad
from xlk.functions.views import moveaxis
from xlk.nn.convolution import checked_filters, conv2d
from xlk.tensor import Tensor

__all__ = ["conv3d"]


def with_taps_as_channels(weight: Any) -> Any:
    """A tensor or an array of `[out, in, taps, height, width]`, as `[out, taps · in, ...]`."""
    outputs, inputs, taps, *size = weight.shape
    return weight.transpose(0, 2, 1, 3, 4).reshape(outputs, taps * inputs, *size)


def plane_weights(weight: Any, groups: int) -> list[Any]:
    """The weights of the 2-d convolutions that stand for a 3-d one. A sum of narrow floats would
    be rounded more than once."""
    is_depthwise = groups > 1 and weight.shape[1] == 1 and weight.dtype.itemsize >= 4
    if is_depthwise:
        return [weight[:, :, tap] for tap in range(weight.shape[2])]
    return [with_taps_as_channels(weight)]


def through_planes(
    x: Tensor, depth: Axis, groups: int, layers: Sequence[Callable[[Tensor], Tensor]]
) -> Tensor:
    """`x` and the result are `[batch, depth, height, width, channels]`. There is a layer on NHWC
    images for each of the `plane_weights`."""
    planes = len(x) * depth.outputs
    if len(layers) < depth.kernel:
        y = layers[0](apply("conv3d", plan_unfold, (x,), (depth, groups)))
    else:
        if depth.before or depth.after:
            x = pad(x, [(0, 0), (depth.before, depth.after), (0, 0), (0, 0), (0, 0)])
        parts = (x[:, tap * depth.dilation :: depth.stride] for tap in range(depth.kernel))
        images = (part[:, : depth.outputs].reshape(planes, *x.shape[2:]) for part in parts)
        y = functools.reduce(operator.add, (f(x) for f, x in zip(layers, images, strict=True)))
    return y.reshape(len(x), depth.outputs, *y.shape[1:])


def depth_axis(size: int, taps: int, stride: int, sides: Sequence[int] | None, gap: int) -> Axis:
    """Without `sides` the padding is "same"."""
    window = as_window(
        (taps, 1), (stride, 1), "same" if sides is None else (*sides, 0, 0), (gap, 1)
    )
    try:
        return window.axes(size, 1)[0]
    except ValueError as error:
        raise ValueError(str(error).replace("height", "depth")) from None


def check_operands(
    x: Tensor, channels: int, weight: Tensor, bias: TensorLike, groups: int, out: Any, shape: Shape
) -> Tensor | None:
    """What `conv2d` would refuse only after other kernels have run. Gives the bias as a tensor."""
    if channels != groups * weight.shape[1]:
        split = f" ({groups} groups of {weight.shape[1]})" * (groups > 1)
        raise ValueError(
            f"the input {x.shape} has {channels} channels, "
            f"but the weight {weight.shape} takes {groups * weight.shape[1]}{split}"
        )
    offsets = None if bias is None else transfers.as_tensors(x, bias)[1]
    if offsets is not None:
        check_bias(offsets.shape, len(weight))
    dtype = result_dtype(x.dtype, weight.dtype, None if offsets is None else offsets.dtype)
    if not dtypes.is_float(dtype):
        raise TypeError(
            f"the input or the weight must be a float, not {x.dtype} and {weight.dtype}"
        )
    if hasattr(out, "shape"):
        if out.shape != shape:
            raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
        dtypes.check_same_kind(dtype, out.dtype)
    return offsets


def _for_three_axes(name: str, value: Any, least: int = 1) -> list[int]:
    given = (value,) if value is None or is_one_int(value) else tuple(value)
    if len(given) not in (1, 3):
        raise ValueError(f"{name} is an int or (depth, height, width), not {value!r}")
    return [as_size(name, n, least) for n in given] * (3 // len(given))


@borrowing
def conv3d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike = None,
    stride: PairLike = 1,
    padding: PaddingLike = 0,
    dilation: PairLike = 1,
    groups: int = 1,
    *,
    layout: DenseLayout = "NCHW",
    out: Out = None,
) -> Tensor:
    """`conv2d` with a depth before the height: `x` is `[batch, in, depth, height, width]`, or has
    its channels last with `layout="NHWC"`. `weight` is `[out, in / groups, depth, ...]` in both."""
    with naming("conv3d"):
        x, weight = transfers.as_tensors(x, weight, out=out)
        if weight.ndim != 5 or 0 in weight.shape[2:]:
            raise ValueError(
                f"weight must be 5-d, [out, in / groups, depth, height, width], with at least one "
                f"tap, not of shape {weight.shape}"
            )
        if x.ndim not in (4, 5):
            raise ValueError(
                f"x has 5 dimensions, or 4 without the batch, but the shape is {x.shape}"
            )
        channel_axis = -1 if check_dense_layout(layout) == "NHWC" else -4
        volumes = moveaxis(x if x.ndim == 5 else x[None], channel_axis, -1)
        (step, *steps), (gap, *gaps) = map(
            _for_three_axes, ("stride", "dilation"), (stride, dilation)
        )
        sides: Any = None if str(padding).lower() == "same" else (0, 0)
        if not isinstance(padding, str):
            front, *padding = _for_three_axes("padding", padding, least=0)
            sides = front, front
        settings, flat = (steps, padding, gaps, groups), (*weight.shape[:2], *weight.shape[3:])
        _, groups, window, *_ = checked_filters(flat, *settings, layout)
        depth = depth_axis(volumes.shape[1], weight.shape[2], step, sides, gap)
        shape = [*x.shape[:-4], *(a.outputs for a in (depth, *window.axes(*volumes.shape[2:4])))]
        shape.insert(x.ndim + channel_axis, len(weight))
        bias = check_operands(x, volumes.shape[-1], weight, bias, groups, out, tuple(shape))

    def layer(number: int, plane: Tensor) -> Callable[[Tensor], Tensor]:
        return lambda x: conv2d(x, plane, None if number else bias, *settings, layout="NHWC")

    layers = [layer(*each) for each in enumerate(plane_weights(weight, groups))]
    y = moveaxis(through_planes(volumes, depth, groups, layers), -1, channel_axis)
    y = y if x.ndim == 5 else y[0]
    return y if out is None and y._layout.is_contiguous else dispatch.copy(y, out)
