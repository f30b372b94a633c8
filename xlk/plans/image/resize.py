"""The planner of `resize`: one kernel makes a table of taps for each axis, and one applies them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from xlk import dtypes
from xlk.codegen.kernel import KernelBuilder
from xlk.codegen.view import View
from xlk.layout import ceil_div, round_up
from xlk.plans.elementwise import emit_copy
from xlk.plans.image.common import image, output_like
from xlk.plans.image.sampler import (
    Reads,
    Sampler,
    check_extents,
    dense_axes,
    dense_rows,
    in_dense_rows,
    joined,
    launch_pixels,
)
from xlk.plans.plan import Plan

_SPARSE = 6  # a resize is sparse if the source has this many pixels for each tap that is read
_LINE = 8192  # floats in the private line of the row schedule
_TILE = 2048  # floats of it that a tile aims to use, so that they stay in the first cache
_MARGIN = 16  # floats at each end of it, for the taps left of the image and for whole vectors
_SHARE = 4096  # table entries in a CPU's item
_SHORTFALL_BITS = 27


@dataclass(frozen=True)
class _Axis:
    name: str
    inputs: int
    outputs: int
    first: View  # (outputs or more,)
    weights: View  # (taps, outputs or more)

    def tables(self, kernel: KernelBuilder, writable: bool = False) -> dict[str, Any]:
        hook = kernel.output if writable else kernel.input
        return {
            "first": hook(f"{self.name}_first", self.first, fixed=[-1]),
            "weights": hook(f"{self.name}_weights", self.weights, fixed=[-1]),
        }

    @property
    def shortfall(self) -> int:
        """How far OpenCV's double for `inputs / outputs` is below it, as a share of 2^-54."""
        top, bottom = (1 / (self.outputs / self.inputs)).as_integer_ratio()
        whole = bottom * self.inputs
        return max(0, (whole - top * self.outputs << 54 + _SHORTFALL_BITS) // whole)


def plan_resize(plan: Plan, height: int, width: int, interpolation: str) -> None:
    source = image(plan.tensor(0))
    check_extents(source, height, width)
    result = output_like(plan, plan.tensor(0), height, width)
    if not result.size:
        return
    is_same = source.shape == result.shape
    if plan.target.general and is_same and not plan.target.warming:
        emit_copy(plan, source, result)
        return
    modes = ["nearest" if is_same and not plan.target.general else interpolation]
    if modes == ["area"]:
        # OpenCV enlarges with two taps, which mix only where a source pixel ends.
        enlarges = height > source.shape[0] or width > source.shape[1]
        modes = plan.target.every("enlarged_area" if enlarges else "area", "area", "enlarged_area")
    with in_dense_rows(plan, source, result) as images:
        for mode in modes:
            _emit(plan, mode, *images)


def _emit(plan: Plan, mode: str, source: View, result: View) -> None:
    (rows, columns, channels), (height, width, _) = source.shape, result.shape
    lanes = plan.target.vector_width
    sampler = Sampler("linear" if mode == "enlarged_area" else mode, source.dtype, channels, lanes)
    # The row schedule takes an area's taps a few at a time.
    group = sampler.taps or (4 if channels == 1 else 2)
    across = _axis(
        plan, "across", columns, width, sampler.taps or round_up(_covered(columns, width), group)
    )
    down = _axis(plan, "down", rows, height, sampler.taps or _covered(rows, height))
    _emit_taps(plan, mode, sampler, across, down)

    sparse = 0 < _SPARSE * result.size * sampler.taps**2 <= source.size
    tile = _tile(across, channels, lanes)
    has_rows = plan.target.schedule == "cpu" and mode != "nearest"
    for by_rows in plan.target.every(has_rows and not sparse and tile > 0, False, has_rows):
        if by_rows:
            reads, dense = Reads(dtypes.float32, channels, group, lanes), dense_rows(plan, source)
            _emit_rows(plan, sampler, dense, result, across, down, reads, tile or lanes)
        else:
            _emit_points(plan, sampler, source, result, across, down, sparse)


def _covered(inputs: int, outputs: int) -> int:
    """The most source pixels that one output's area touches."""
    return ceil_div(inputs + outputs - math.gcd(inputs, outputs), outputs)


def _axis(plan: Plan, name: str, inputs: int, outputs: int, taps: int) -> _Axis:
    entries = round_up(outputs, plan.target.vector_width)
    first = plan.scratch((entries,), dtypes.int32)
    return _Axis(name, inputs, outputs, first, plan.scratch((taps, entries), dtypes.float32))


def _tile(across: _Axis, channels: int, lanes: int) -> int:
    """Output pixels in a tile of the row schedule, or 0 if the line cannot hold one vector's."""

    def fitting(floats: int) -> int:
        pixels = floats // channels - across.weights.shape[0] - 1
        return max(0, pixels * across.outputs // across.inputs // lanes * lanes)

    most = fitting(_TILE) or min(lanes, fitting(_LINE - 2 * _MARGIN))
    return most and round_up(ceil_div(across.outputs, ceil_div(across.outputs, most)), lanes)


def _emit_taps(plan: Plan, mode: str, sampler: Sampler, *axes: _Axis) -> None:
    kernel = plan.kernel("resize_taps")
    entries = max(axis.first.size for axis in axes)
    kernel.size("entries", entries)
    hooks = [
        axis.tables(kernel, writable=True)
        | {
            x: kernel.size(f"{axis.name}_{x}", getattr(axis, x))
            for x in ("inputs", "outputs", "shortfall")
        }
        for axis in axes
    ]
    body = kernel.render(
        "image/resize_taps.cl.j2",
        mode=mode,
        sampler=sampler,
        axes=hooks,
        share=_SHARE,
        shortfall_bits=_SHORTFALL_BITS,
    )
    if plan.target.schedule == "cpu":
        kernel.launch_items(body, ceil_div(entries, _SHARE))
    else:
        local = min(64, plan.target.max_group)
        kernel.launch_groups(body, (ceil_div(entries, local),), (local,))


def _emit_points(
    plan: Plan,
    sampler: Sampler,
    source: View,
    result: View,
    across: _Axis,
    down: _Axis,
    sparse: bool,
) -> None:
    kernel = plan.kernel()
    height, width, _ = result.shape
    kernel.size("height", height)
    kernel.size("width", width)
    dtype = None if sampler.taps == 1 else dtypes.float32
    body = kernel.render(
        "image/resize_points.cl.j2",
        sampler=sampler,
        src=kernel.input("src", source, dtype, fixed=dense_axes(source), fuses=sparse),
        dst=kernel.output("dst", result, fixed=dense_axes(result)),
        across=across.tables(kernel),
        down=down.tables(kernel),
    )
    if plan.target.schedule == "cpu":
        kernel.launch_items(body, height)
    else:
        launch_pixels(kernel, body, height, width)


def _emit_rows(
    plan: Plan,
    sampler: Sampler,
    source: View,
    result: View,
    across: _Axis,
    down: _Axis,
    reads: Reads,
    tile: int,
) -> None:
    kernel = plan.kernel()
    height, width, _ = result.shape
    tiles = ceil_div(width, tile)
    for name, size in {
        "columns": across.inputs,
        "width": width,
        "tile": tile,
        "tiles": tiles,
    }.items():
        kernel.size(name, size)
    source, result = (joined(view) or view for view in (source, result))
    body = kernel.render(
        "image/resize_rows_cpu.cl.j2",
        sampler=sampler,
        src=kernel.input("src", source, dtypes.float32, fixed=dense_axes(source)),
        dst=kernel.output("dst", result, fixed=dense_axes(result)),
        across=across.tables(kernel),
        down=down.tables(kernel),
        reads=reads,
        capacity=_LINE,
        margin=_MARGIN,
    )
    kernel.launch_items(body, height * tiles)
