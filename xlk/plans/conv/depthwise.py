"""Convolutions whose groups are too small for a product: one input channel, or a few."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from functools import partial

from xlk.codegen.ctype import compute_type
from xlk.codegen.view import View
from xlk.layout import ceil_div, round_up
from xlk.plans.conv.problem import Convolution
from xlk.plans.gemm.tiles import Tile
from xlk.plans.plan import Plan
from xlk.plans.window import Axis

_AT_ONCE = 4  # outputs that share their loads: neighbours in a row, or in a column
_GPU_AT_ONCE = _PIXELS = 8
_UNROLLED = 7  # the longest side of a window whose loop is unrolled
_MIN_CHANNELS = 4  # for vectors across them, where they lie together
_PATCH = 6144  # elements of padded input that an item of the planes kernel keeps
_STRIP = 256  # the most columns that it takes
_MIN_WORK = 2**16  # multiply-adds that repay waking another core
_ITEMS_PER_CORE = 16


def emit(plan: Plan, problem: Convolution, weight: View) -> None:
    """`weight` is (group, output, input, row, column). Only the CPU's pixels kernel takes several
    inputs: as many as there are outputs, and a power of two."""
    target, kernel, inputs = plan.target, plan.kernel(), weight.shape[2]
    if inputs > 1:
        problem, weight = problem.with_views(_flatten_groups), _flatten_groups(weight, 0)
    images, height, width, groups, outputs = problem.out.shape
    lanes = max(target.lanes(problem.dtype), inputs)
    render = partial(
        kernel.render,
        **problem.hooks(kernel),
        w=kernel.input("w", weight, problem.dtype),
        t=compute_type(problem.dtype),
        problem=problem,
        lanes=lanes,
        at_once=_AT_ONCE,
        unrolled=_UNROLLED,
    )
    if target.schedule == "gpu":
        kernel.size("down", down := ceil_div(height, _GPU_AT_ONCE))
        kernel.size("threads", threads := images * down * width * groups * outputs)
        body = render("conv/depthwise_gpu.cl.j2", at_once=_GPU_AT_ONCE)
        kernel.launch_groups(body, (ceil_div(threads, target.max_group),), (target.max_group,))
        return

    by_pixels = inputs > 1 or (problem.channels_last and groups >= _MIN_CHANNELS)
    patch = None if by_pixels else _patch(problem, lanes)
    if patch is None:
        tile = Tile(_PIXELS, 1, lanes)
        readers = _readers(problem.columns) if problem.columns.kernel <= _UNROLLED else None
        body = render("conv/depthwise_pixels_cpu.cl.j2", tile=tile, readers=readers)
        steps = images * height * outputs
    else:
        band, strip = patch
        kernel.size("band", band)
        kernel.size("strip", strip)
        kernel.size("pitch", _pitch(problem.columns, strip, lanes))
        kernel.size("down", down := ceil_div(height, band))
        kernel.size("across", across := ceil_div(width, strip))
        body = render("conv/depthwise_planes_cpu.cl.j2", capacity=_PATCH)
        steps = images * groups * down * across
    work = problem.out.size * math.prod(weight.shape[2:])
    items = max(1, min(steps, work // _MIN_WORK, _ITEMS_PER_CORE * target.compute_units))
    kernel.size("steps", steps)
    kernel.size("run", run := ceil_div(steps, items))
    kernel.launch_items(body, ceil_div(steps, run))


def _flatten_groups(view: View, axis: int = 3) -> View:
    """Each channel as a group of its own, so that a vector can span several true groups."""
    groups, channels = view.shape[axis : axis + 2]
    flat = view.reshape((*view.shape[:axis], groups * channels, 1, *view.shape[axis + 2 :]))
    assert flat is not None
    return flat


def _readers(columns: Axis) -> dict[int, list[tuple[int, int]]]:
    """By the columns that a tile's windows cover, from the left: each window and tap on it."""
    found = defaultdict(list)
    for window, tap in itertools.product(range(_PIXELS), range(columns.kernel)):
        found[window * columns.stride + tap * columns.dilation].append((window, tap))
    return dict(sorted(found.items()))


def _pitch(columns: Axis, strip: int, lanes: int) -> int:
    return round_up(strip * columns.stride + columns.span - 1, lanes)


def _patch(problem: Convolution, lanes: int) -> tuple[int, int] | None:
    """The rows and columns of output whose input fits a patch, unless even the fewest do not."""
    rows, columns = problem.rows, problem.columns
    for most in (_STRIP, _STRIP // 4, lanes):
        strip = round_up(ceil_div(columns.outputs, ceil_div(columns.outputs, most)), lanes)
        lines = _PATCH // _pitch(columns, strip, lanes)
        band = ((lines - rows.span) // rows.stride + 1) // _AT_ONCE * _AT_ONCE
        if band > 0:
            return round_up(ceil_div(rows.outputs, ceil_div(rows.outputs, band)), _AT_ONCE), strip
    return None
