"""3-d convolutions, plain and transposed, in terms of the 2-d ops; and Col2Im."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import xlk
from xlk.calls.dispatch import apply
from xlk.calls.transfers import HostArray
from xlk.compiler.plans.geometry.depth import plan_fold
from xlk.compiler.plans.window import Axis, as_size
from xlk.errors import ModelError
from xlk.functions.views import with_axes_after
from xlk.models.constants import Constant, as_tensor
from xlk.models.ops.layout import channels_first, channels_last, pointwise
from xlk.models.ops.table import ints, op
from xlk.models.ops.windows import geometry
from xlk.nn.volumes import depth_axis, plane_weights, through_planes
from xlk.tensor import Tensor

Weight: TypeAlias = Tensor | Constant


def rearranged(weight: Weight, key: Any, arrange: Callable[[Any], list[Any]]) -> list[Any]:
    """`arrange(weight)`. The parts of a constant are constants, so that each is packed once."""
    if isinstance(weight, Tensor):
        return arrange(weight)
    return weight.packed(key, lambda array: [Constant(x, weight.device) for x in arrange(array)])


def _parted(x: Tensor, weight: Weight, attributes: dict[str, Any]) -> list[dict[str, Any]]:
    """The attributes for the depth, and those for a plane."""
    if weight.ndim != 5:
        raise ModelError(f"a weight of shape {weight.shape} does not fit an input of {x.shape}")
    depth, plane = dict(attributes), dict(attributes)
    for name, numbers in attributes.items():
        if isinstance(numbers, tuple) and numbers:
            numbers = numbers[-3:] if name == "output_shape" else numbers
            if len(numbers) != (6 if name == "pads" else 3):
                raise ModelError(f"the {name} {numbers} are not those of three axes")
            depth[name], plane[name] = numbers[::3], [n for i, n in enumerate(numbers) if i % 3]
    return [depth, plane]


def _on_images(layer: Callable[..., Tensor], *operands: Any, **attributes: Any) -> Any:
    """The 2-d op as a function of NHWC images."""
    return lambda images: channels_last(layer(channels_first(images), *operands, **attributes))


def activated(y: Tensor, function: Callable[[Tensor], Tensor] | None) -> Tensor:
    return y if function is None else pointwise(function, y)


def convolve(
    layer: Callable[..., Tensor],
    x: Tensor,
    weight: Weight,
    bias: Any,
    group: int,
    **attributes: Any,
) -> Tensor:
    """`layer` is the 2-d op."""
    along, plane = _parted(x, weight, attributes)
    if x.shape[1] != group * weight.shape[1]:
        raise ModelError(f"{group} groups of the weight {weight.shape} do not fit {x.shape}")
    window, taps = geometry(x.shape[:3], weight.shape[2:3], **along), weight.shape[2]
    depth = depth_axis(x.shape[2], taps, window.stride[1], window.padding[2:], window.dilation[1])
    weights = rearranged(weight, ("planes", group), partial(plane_weights, groups=group))
    layers = [
        _on_images(layer, each, None if number else bias, group=group, **plane)
        for number, each in enumerate(weights)
    ]
    return channels_first(through_planes(x.transpose(0, 2, 3, 4, 1), depth, group, layers))


def spread(
    layer: Callable[..., Tensor],
    crop: Callable[..., list[int]],
    x: Tensor,
    weight: Weight,
    bias: Any,
    group: int,
    **attributes: Any,
) -> Tensor:
    """`layer` is the transposed 2-d op, which makes the planes of every tap as further channels.
    `crop` gives what that would cut off a 1-d result."""
    along, plane = _parted(x, weight, attributes)
    (images, _, planes, *_), (inputs, each, taps, *size) = x.shape, weight.shape
    extra, wanted = along.pop("output_padding") or (0,), along.pop("output_shape")
    window = geometry(x.shape[:3], (taps,), **along)
    stride, gap = as_size("stride", window.stride[1]), as_size("dilation", window.dilation[1])
    if not wanted and along["auto_pad"].startswith("SAME"):
        wanted = (planes * stride,)
    wanted = (1, *wanted) if wanted else None
    before, after = crop((1, planes), window, (0, *extra), wanted, along["auto_pad"])[2:]
    depth = as_size("the depth", (planes - 1) * stride + (taps - 1) * gap + 1 - before - after)

    def arrange(w: Any) -> list[Any]:
        return [w.transpose(0, 2, 1, 3, 4).reshape(inputs, taps * each, *size)]

    (flat,) = rearranged(weight, "taps as outputs", arrange)
    stacked = channels_last(x).reshape(images * planes, *x.shape[3:], x.shape[1])
    y = _on_images(layer, flat, group=group, **plane)(stacked)
    height, width = y.shape[1:3]
    y = y.reshape(images, planes, height * width * group, taps, each).transpose(0, 1, 3, 2, 4)
    y = apply("ConvTranspose", plan_fold, (y,), (Axis(depth, planes, taps, stride, gap, before),))
    y = channels_first(y.reshape(images, depth, height, width, group * each))
    return y if bias is None else pointwise(xlk.add, y, with_axes_after(as_tensor(bias), 3))


@op("Col2Im", host=["image_shape", "block_shape"])
def columns_to_image(
    x: Tensor,
    image_shape: HostArray,
    block_shape: HostArray,
    *,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """The windows are added up along one axis after another."""
    size, block = ints(image_shape), ints(block_shape)
    rank, pads = len(size), pads or (0,) * 2 * len(size)
    sides, ones = zip(pads[:rank], pads[rank:], strict=True), (1,) * rank
    ways = zip(size, block, strides or ones, sides, dilations or ones, strict=True)
    axes = [depth_axis(*way) for way in ways]
    counts = [axis.outputs for axis in axes]
    if x.ndim != 3 or x.shape[1] % math.prod(block) or x.shape[2] != math.prod(counts):
        raise ModelError(f"an input of {x.shape} is not {counts} blocks of {block}")
    images, channels = len(x), x.shape[1] // math.prod(block)
    pairs = (n for i in range(rank) for n in (2 + rank + i, 2 + i))
    y = x.reshape(images, channels, *block, *counts).transpose(0, *pairs, 1)
    for number, axis in enumerate(axes):
        done = images * math.prod(size[:number])
        rest = math.prod(x.outputs * x.kernel for x in axes[number + 1 :])
        windows = y.reshape(done, axis.outputs, axis.kernel, rest, channels)
        y = apply("Col2Im", plan_fold, (windows,), (axis,))
    return channels_first(y.reshape(images, *size, channels))
