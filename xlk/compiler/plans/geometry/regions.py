"""Bilinear samples of feature maps: pooled over boxes, or as a convolution's displaced windows.

A sample's place and weights serve a block of channels, which a CPU takes as vectors where they lie
side by side. A GPU's work-item takes one channel.
"""

from __future__ import annotations

import math
from typing import Any

from xlk.compiler.codegen.view import View
from xlk.compiler.plans.conv.weights import Filters, split_axis
from xlk.compiler.plans.maps.elementwise import emit_copy
from xlk.compiler.plans.plan import Plan
from xlk.compiler.plans.window import Pair, channels_last
from xlk.core import dtypes
from xlk.core.dtypes import DType
from xlk.core.layout import ceil_div

# float32 holds every pixel's coordinate up to here.
_MAX_EXTENT = 2**23
_BLOCK = 128  # channels
_MIN_ITEM = 4096  # fewer elements than this do not repay waking another core


def _images(plan: Plan, layout: str) -> View:
    """The first operand, as (image, row, column, channel)."""
    x = plan.tensor(0)
    if x.ndim != 4:
        raise ValueError(f"x must be 4-d, not of shape {x.shape}")
    size = (x := channels_last(x, layout)).shape[1:3]
    if not all(0 < extent <= _MAX_EXTENT for extent in size):
        raise ValueError(f"x's size, {size}, must be from 1 to {_MAX_EXTENT} each way")
    return x


def _lanes(plan: Plan, x: View, dtype: DType) -> int:
    return plan.target.lanes(dtype) if x.strides[-1] == 1 and not plan.target.general else 1


def _side_by_side(plan: Plan, x: View) -> View:
    """For a CPU: `x` with each pixel's channels together."""
    if plan.target.schedule != "cpu" or plan.target.general or x.strides[-1] == 1:
        return x
    emit_copy(plan, x, copy := plan.scratch(x.shape, x.dtype), name="copy")
    return copy


def plan_roi_align(
    plan: Plan, size: Pair, samples: int, is_aligned: bool, takes_largest: bool, layout: str
) -> None:
    """The operands are x, the boxes, each one's image if the boxes lack that, and the scale."""
    x, boxes, owners, scale = _images(plan, layout), plan.tensor(1), *map(plan.optional, (2, 3))
    if boxes.ndim != 2 or boxes.shape[1] != (4 if owners else 5):
        raise ValueError(f"boxes must have shape (count, {4 if owners else 5}), not {boxes.shape}")
    if owners is None:
        owners, boxes = boxes[:, 0], boxes[:, 1:]
    if owners.shape != boxes.shape[:1]:
        raise ValueError(f"there are {boxes.shape[0]} boxes, and indices of shape {owners.shape}")
    if scale is None or scale.ndim:
        raise TypeError("spatial_scale must be one number")
    count, channels = boxes.shape[0], x.shape[3]
    shape = (count, channels, *size) if layout == "NCHW" else (count, *size, channels)
    out = channels_last(plan.output(shape, dtypes.to_float(x.dtype)), layout)
    if not (out.size or plan.target.warming):
        return
    if 2 * out.size > x.size:  # then most pixels are read, and several times
        x = _side_by_side(plan, x)
    kernel, dtype = plan.kernel(), dtypes.compute_dtype(out.dtype)
    block = _BLOCK if plan.target.schedule == "cpu" else 1
    kernel.sizes(samples=samples, blocks=(blocks := ceil_div(channels, block)))
    body = kernel.render(
        "geometry/roi_align.cl.j2",
        x=kernel.input("x", x, dtype),
        boxes=kernel.input("boxes", boxes, dtype),
        owners=kernel.input("owners", owners, dtypes.float32),
        scale=kernel.source("scale", scale, dtype).load(),
        out=kernel.output("out", out, dtype),
        block=block,
        lanes=_lanes(plan, x, dtype),
        is_by_planes=layout == "NCHW",
        is_aligned=is_aligned,
        takes_largest=takes_largest,
    )
    chunk = ceil_div(_MIN_ITEM, 8 * max(min(block, channels), 1))
    kernel.launch_range(body, count * math.prod(size) * blocks, chunk=chunk)


def plan_deformed_windows(plan: Plan, filters: Filters) -> None:
    """The operands are x, the offsets and a mask. The result is (image, row, column, channel), and
    its channels are those of each group's taps, for a 1×1 convolution."""
    x, layout = _images(plan, filters.layout), filters.layout
    (images, height, width, channels), groups = x.shape, filters.groups
    rows, columns = filters.window.axes(height, width)
    pixels, taps = (images, rows.outputs, columns.outputs), rows.kernel * columns.kernel
    offset, mask, fields = _displacements(plan, layout, pixels, taps)
    if channels % fields:
        raise ValueError(f"the offset has {fields} groups, which do not divide {channels} channels")
    dtype = dtypes.to_float(x.dtype)
    out = plan.output((*pixels, taps * channels), dtype)
    if not out.size:
        return
    x, dtype = _side_by_side(plan, x), dtypes.compute_dtype(dtype)
    # A run of channels lies in one group of the weight, and in one of the offset.
    run = math.gcd(channels // groups, channels // fields) if plan.target.schedule == "cpu" else 1
    kernel = plan.kernel()
    kernel.sizes(run=run, runs=channels // run, per_field=channels // fields, across=columns.kernel)
    sizes: dict[str, Any] = {}
    for name, axis in (("y", rows), ("x", columns)):
        sizes |= {f"{key}_{name}": getattr(axis, key) for key in ("stride", "dilation", "before")}
    kernel.sizes(**sizes)
    body = kernel.render(
        "geometry/deformed_windows.cl.j2",
        x=kernel.input("x", x, dtype),
        offset=kernel.input("offset", offset, dtype),
        mask=mask and kernel.input("mask", mask, dtype),
        out=kernel.output("out", split_axis(split_axis(out, 3, groups), 4, taps), dtype),
        lanes=_lanes(plan, x, dtype),
    )
    kernel.launch_range(body, out.size // run, chunk=ceil_div(_MIN_ITEM, run))


def _displacements(
    plan: Plan, layout: str, pixels: tuple[int, ...], taps: int
) -> tuple[View, View | None, int]:
    """The offset and the mask with their channels last, and how many groups they have."""
    offset, mask = plan.tensor(1), plan.optional(2)
    depth = offset.shape[1 if layout == "NCHW" else -1] if offset.ndim == 4 else 0
    fields = max(depth // (2 * taps), 1)

    def checked(name: str, view: View, each: int) -> View:
        channels = each * taps * fields
        wanted = (pixels[0], channels, *pixels[1:]) if layout == "NCHW" else (*pixels, channels)
        if view.shape != wanted:
            raise ValueError(
                f"{name} must have shape {wanted}, with {each * taps} channels for each of the "
                f"offset's groups, not {view.shape}"
            )
        return channels_last(view, layout)

    return checked("offset", offset, 2), mask and checked("mask", mask, 1), fields
