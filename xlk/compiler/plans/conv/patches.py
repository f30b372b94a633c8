"""Convolutions of few inputs or few outputs on a CPU, which read from a padded patch."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from xlk.compiler.codegen.library import exchanges
from xlk.compiler.codegen.view import View
from xlk.compiler.plans.conv.problem import Convolution
from xlk.compiler.plans.conv.weights import Pairs
from xlk.compiler.plans.gemm.tiles import Tile
from xlk.compiler.plans.plan import Plan
from xlk.core.layout import ceil_div, round_up

_CAPACITY = 4096  # elements of a patch: with the weights, it stays in L1
_MAX_STRIP = 64  # columns of output
_LINE = 1024  # elements of a patch's row, unless one tile needs more
_MAX_TAPS, _MAX_SIZE = 1024, 16384
_SHORT = 16  # a step of the input up to this is a constant
_MIN_WORK = 2**17  # multiply-adds that repay waking another core
_FEW_OUTPUTS, _FEW_IN_A_ROW = 7, 4  # the second for a window of one row
_LANE_SUM_COST = 6  # of adding up a vector's lanes and storing the sum, in multiply-adds


class Patch(NamedTuple):
    """`row`, `column` and `channel` are steps in elements. `distances` has each tap's, from the
    corner of its window, in the order of the weights."""

    size: int
    strip: int  # the most columns of output
    columns: int
    row: int
    column: int
    channel: int
    distances: list[int]
    is_plain: bool  # a row of it, or of a plane, is a stretch of the input's memory
    in_pairs: bool  # it holds the bits of bfloat16, and a tap is two neighbours


def _takes_dots(plan: Plan, problem: Convolution) -> bool:
    """Whether vectors along a window's rows take fewer steps than vectors of outputs do."""
    rows, columns, outputs = problem.rows, problem.columns, problem.out.shape[4]
    lanes, run = plan.target.lanes(problem.dtype), columns.kernel * problem.x.shape[4]
    is_few = outputs <= (_FEW_OUTPUTS if rows.kernel > 1 else _FEW_IN_A_ROW)
    fits = outputs * rows.kernel * run <= 2 * _MAX_SIZE  # the weights are copied to the stack
    if not (is_few and fits) or columns.span != columns.kernel or lanes < 4:
        return False
    return outputs * (rows.kernel * ceil_div(run, lanes) + _LANE_SUM_COST) < rows.kernel * run


def _tiles(plan: Plan, problem: Convolution) -> list[Tile]:
    if _takes_dots(plan, problem):
        lanes = plan.target.lanes(problem.dtype)
        return [Tile(lanes, 1, lanes)]
    tiles = Tile.candidates(plan.target, problem.dtype, problem.out.shape[4])
    return [tile.taller(plan.target) for tile in tiles]


def _patch(plan: Plan, problem: Convolution, tile: Tile, pairs: Pairs = None) -> Patch:
    """It lies as the input does: by pixels, or by planes within each row."""
    rows, columns, x = problem.rows, problem.columns, problem.x
    inputs, in_pairs = x.shape[4], pairs is not None
    most = (_LINE << in_pairs) // (inputs * columns.stride)
    strip = round_up(max(1, min(_MAX_STRIP, most)), tile.height)
    width = (strip - 1) * columns.stride + columns.span
    has_planes = abs(x.strides[2]) < abs(x.strides[4]) and not _takes_dots(plan, problem)
    by_planes = inputs == 1 or (pairs == "planes" if pairs else has_planes)
    column, channel = (1, round_up(width, tile.lanes)) if by_planes else (inputs, 1)
    row = round_up(inputs * (channel if by_planes else width), tile.lanes)
    if pairs:
        runs, run = (inputs, columns.kernel) if by_planes else (1, columns.kernel * inputs)
        words = itertools.product(range(runs), range(0, run, 2))
        in_a_row = [c * channel + min(at, run - 2) for c, at in words]
    else:
        taps = itertools.product(range(columns.kernel), range(inputs))
        in_a_row = [j * columns.dilation * column + c * channel for j, c in taps]
    distances = [i * rows.dilation * row + at for i in range(rows.kernel) for at in in_a_row]
    is_dense = x.strides[2] == 1 if by_planes else x.strides[2::2] == (inputs, 1)
    is_plain = is_dense and not plan.target.general and (in_pairs or x.dtype == problem.dtype)
    ample = min((_MAX_SIZE << in_pairs) // row, rows.span + 5 * rows.stride) * row
    size = max(_CAPACITY << in_pairs, ample, rows.span * row)
    return Patch(size, strip, width, row, column, channel, distances, is_plain, in_pairs)


def suits(plan: Plan, problem: Convolution, weight: View) -> bool:
    rows, columns, inputs = problem.rows, problem.columns, problem.x.shape[4]
    taps = rows.kernel * columns.kernel * inputs
    if weight.ndim != 6 or not (inputs < taps <= _MAX_TAPS or _takes_dots(plan, problem)):
        return False
    return _patch(plan, problem, _tiles(plan, problem)[0]).size <= _MAX_SIZE


def emit(plan: Plan, problem: Convolution, weight: View, pairs: Pairs = None) -> None:
    """`weight` is (group, panel, row, column, input, output in the panel). With `pairs` it is as in
    pairs.py, and the patch holds bfloat16."""
    target, kernel, rows = plan.target, plan.kernel(), problem.rows
    takes_dots = _takes_dots(plan, problem)
    assert not (pairs and takes_dots)  # that kernel has only floats
    patches = {x: _patch(plan, problem, x, pairs) for x in _tiles(plan, problem)}
    fitting = (x for x, patch in patches.items() if pairs or patch.size <= _MAX_SIZE)
    patch = patches[tile := plan.choose("patch tile", fitting)]
    images, height, width, groups, outputs = problem.out.shape
    across = ceil_div(width, patch.strip)
    strip = round_up(ceil_div(width, across), tile.height)
    across = ceil_div(width, strip)

    work = problem.out.size * len(patch.distances)
    wanted = plan.choose_count(
        "patch items", max(1, min(work // _MIN_WORK, 8 * target.compute_units))
    )
    tallest = (patch.size // patch.row - rows.span) // rows.stride + 1
    band = min(tallest, ceil_div(height, ceil_div(wanted, images * across * groups)))
    down = ceil_div(height, band)
    kernel.sizes(band=band, strip=strip, down=down, across=across)
    problem.declare(kernel)
    short = [axis for axis in (2, 4) if abs(problem.x.strides[axis]) <= _SHORT]
    by_pixels = [2] if problem.out.strides[2] == groups * outputs else []
    if target.general:
        short = by_pixels = []
    items = images * down * across * groups
    if takes_dots:
        kernel.size("tasks", items)
        items = min(items, round_up(wanted, target.compute_units))
    body = kernel.render(
        "conv/patch_dots_cpu.cl.j2" if takes_dots else "conv/patches_cpu.cl.j2",
        **problem.hooks(kernel, weight, x=short, out=by_pixels),
        problem=problem,
        tile=tile,
        patch=patch,
        exchanges=list(exchanges(tile.lanes)),
        ragged=outputs % tile.lanes != 0,
    )
    kernel.launch_items(body, items)
