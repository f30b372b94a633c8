"""3x3 convolution on a CPU by Winograd's F(4x4, 3x3), which needs a quarter of the multiplies.

The weights are transformed as they are used. Transformed once they would be four times as large,
and a network's deep layers already wait for memory.
"""

from __future__ import annotations

import math
from dataclasses import replace
from types import SimpleNamespace

from xlk.compiler.codegen.ctype import compute_type
from xlk.compiler.codegen.view import View
from xlk.compiler.plans.conv.problem import Convolution
from xlk.compiler.plans.gemm.cpu import Blocking
from xlk.compiler.plans.plan import Plan
from xlk.core.layout import ceil_div, round_up

# The transforms evaluate at 0, ±5/8, ±3/2 and infinity. These are exact in binary, and lose
# less to rounding than the usual ±1 and ±2.
_POINTS = (0.625, 1.5)
_DEPTH = 32  # input channels at a time: six panels of this depth stay in L1
_MAX_TILES = 54
_ITEMS_PER_CORE, _LONG_RUN = 4, 64
_SEGMENT = 7  # tiles of a row whose input is transformed together
_INPUT_BYTES = 2**15  # of a block's transformed input, at each of the 36 positions
# Cycles to transform a vector of weights, and one of a tile's input; to multiply a tile by one.
_WEIGHT_COST, _INPUT_COST, _TILE_COST = 45, 130, 18


def _share(plan: Plan, problem: Convolution, tiles: int, blocking: Blocking) -> tuple[int, int]:
    """The tiles and the output channels of an item. Each item transforms all the weights and all
    the input that it needs, so both should be many, as far as that is even between the cores."""
    (groups, inputs), cores = problem.x.shape[3:], plan.target.compute_units
    panels = ceil_div(problem.out.shape[4], blocking.width)
    room = _INPUT_BYTES // (problem.dtype.itemsize * round_up(inputs, _DEPTH))

    def cost(shape: tuple[int, int]) -> float:
        rows, columns = shape
        items = groups * ceil_div(tiles, rows) * ceil_div(panels, columns)
        busy = rows + (0 < rows % blocking.height < 4) * 2  # a low tile waits for its own sums
        each = 2 * columns * (_WEIGHT_COST + busy * _TILE_COST)
        return ceil_div(items, cores) * (each + rows * _INPUT_COST / blocking.lanes)

    most = min(tiles, room, _MAX_TILES)
    shapes = (
        (rows, ceil_div(panels, parts))
        for rows in range(1, most + 1)
        for parts in range(1, min(panels, cores) + 1)
    )
    rows, columns = min(shapes, key=cost)
    rows = min(most, math.ceil(rows * plan.choose("winograd tiles", (1, 0.5, 0.75, 1.5))))
    columns = min(panels, math.ceil(columns * plan.choose("winograd outputs", (1, 0.5, 2))))
    return rows, columns * blocking.width


def _room(problem: Convolution, tiles: int, blocking: Blocking) -> int:
    """The elements of a task's sums and transformed input, and of a margin to align them."""
    stretches = ceil_div(problem.x.shape[4], _DEPTH)
    at_a_position = 2 * (tiles | 1) * blocking.lanes + stretches * (
        tiles * _DEPTH + 2 * blocking.lanes
    )
    return 36 * at_a_position + 32


def _pace(plan: Plan, problem: Convolution, blocking: Blocking) -> int:
    """The turns of winograd_ahead.cl.j2 for each register tile; none if the images are cached."""
    x, out = problem.x, problem.out
    if x.layout.nbytes + out.layout.nbytes < plan.target.streamed_bytes // 2:
        return 0
    line = 64 // max(x.dtype.itemsize, out.dtype.itemsize)
    turns = 4 * blocking.height * ceil_div(max(x.shape[4], out.shape[4]), line)
    stages = ceil_div(out.shape[4], blocking.width) * ceil_div(x.shape[4], _DEPTH)
    return ceil_div(turns, 36 * stages)


def emit(plan: Plan, problem: Convolution, weight: View) -> None:
    """`weight` is (group, panel, input, row, column, output in the panel)."""
    target, kernel = plan.target, plan.kernel()
    blocking = Blocking.of(target, problem.dtype)
    blocking = replace(blocking, lanes=max(blocking.lanes, 4), depth=_DEPTH)
    images, height, width, groups, outputs = problem.out.shape
    gap = problem.rows.dilation
    down, across = ceil_div(height, 4 * gap), ceil_div(width, 4 * gap)
    tiles = images * down * across * gap**2
    block_tiles, block_outputs = _share(plan, problem, tiles, blocking)
    blocks, parts = ceil_div(tiles, block_tiles), ceil_div(outputs, block_outputs)
    tasks, cores, t = groups * blocks * parts, target.compute_units, compute_type(problem.dtype)
    kernel.sizes(down=down, across=across, all_tiles=tiles, block_tiles=block_tiles)
    kernel.sizes(block_outputs=block_outputs, blocks=blocks, parts=parts, tasks=tasks)
    kernel.sizes(pace=_pace(plan, problem, blocking))
    problem.declare(kernel)
    # Each item's room starts out cold, so there are more than one for each core only in long runs.
    items = min(tasks, cores * (_ITEMS_PER_CORE if tasks >= _LONG_RUN * cores else 1))
    room = kernel.output(
        "room", plan.scratch((items, _room(problem, block_tiles, blocking)), t.dtype)
    )
    body = kernel.render(
        "conv/winograd_cpu.cl.j2",
        **problem.hooks(kernel, weight, w=[2, 3, 4]),
        s=blocking,
        room=room,
        in_room=SimpleNamespace(operand=room, in_place=True),
        private=SimpleNamespace(type=t, in_place=False, streams=False),
        points=_POINTS,
        gap=gap,
        segment=_SEGMENT,
        channels_last=problem.channels_last,
    )
    kernel.launch_items(body, items)
