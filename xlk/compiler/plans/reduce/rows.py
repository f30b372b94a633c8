"""The geometry that reductions, norms and scans share: rows, and who walks which part of them.

A row is the set of elements that differ only in the chosen axes. The other axes are kept.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from xlk.compiler.codegen.hooks import Index
from xlk.compiler.codegen.kernel import KernelBuilder
from xlk.compiler.codegen.view import View
from xlk.compiler.plans.maps.nest import Nest
from xlk.compiler.plans.plan import Plan
from xlk.core.dtypes import DType, compute_dtype
from xlk.core.layout import Shape, ceil_div, merge_axes, round_up
from xlk.core.target import Target

# Rows of up to this many elements are unrolled into an elementwise map.
SHORT_ROW = 4
# Fewer elements than this do not repay a second launch.
_MIN_PART = 32768
# A part has at least this many elements of a row, so that scratch is smaller than the input.
_MIN_CHUNK = 128
_ITEMS_PER_CORE = 12
_GROUPS_PER_GPU_UNIT = 8
# Bounds the private arrays of a CPU item that walks across rows.
_MAX_TILE = 1024
_MIN_TILE = 256
# Rows whose neighbouring elements fill a GPU's memory transaction.
_COALESCED = 32
# A GPU work-item takes more elements of a row than this, and if it can at most twice as many.
_PER_MEMBER = 8


class Rows:
    """Views of one shape, rearranged as (kept axes..., row axes...), with at least one of each.

    The last kept axis numbers `columns`, and the last row axis has `inner` elements. The order
    follows the first view's memory, except that `ordered` rows keep their C order. For a general
    plan, axes of extent 1 make up for those that have merged.
    """

    def __init__(
        self, target: Target, views: Sequence[View], axes: Shape, *, ordered: bool = False
    ) -> None:
        leader = views[0]
        others = [axis for axis in range(leader.ndim) if axis not in axes]
        free = others if ordered else range(leader.ndim)
        forward = tuple(
            slice(None, None, -1 if stride < 0 and axis in free else 1)
            for axis, stride in enumerate(leader.strides)
        )
        turned = [view[forward] for view in views] if min(leader.strides, default=0) < 0 else views
        self.kept, kept_strides = _merge(turned, _by_memory(leader, others))
        self.row, row_strides = _merge(
            turned, sorted(axes) if ordered else _by_memory(leader, axes)
        )
        if not ordered and self.row[-1] <= SHORT_ROW < max(self.row):
            order = sorted(range(len(self.row)), key=lambda axis: self.row[axis] > SHORT_ROW)
            self.row, *row_strides = (tuple(s[i] for i in order) for s in (self.row, *row_strides))
        if target.general:
            self.kept, kept_strides = _padded(self.kept, kept_strides, len(others))
            self.row, row_strides = _padded(self.row, row_strides, len(axes))
        self._views = {
            view: new.restride(self.kept + self.row, kept + row)
            for view, new, kept, row in zip(views, turned, kept_strides, row_strides, strict=True)
        }
        self.count, self.length = math.prod(self.kept), math.prod(self.row)
        self.columns, self.inner = self.kept[-1], self.row[-1]
        self.column_stride, self.inner_stride = kept_strides[0][-1], row_strides[0][-1]
        self.are_short = self.length <= SHORT_ROW and not target.general  # and so are unrolled

    def __getitem__(self, view: View) -> View:
        return self._views[view]

    def fixed(self, view: View) -> list[int]:
        """As for `Unrolled`. Loops need no strides in their source."""
        return []

    def per_row(self, view: View) -> View:
        """The first element of each row, as a view over the kept axes."""
        return self[view].permute(range(len(self.kept)))

    def scratch(self, plan: Plan, parts: int, dtype: DType) -> View:
        """A value for each part of each row, laid out so that it is walked as the rows are."""
        if self.is_dense or self.columns <= SHORT_ROW:
            return plan.scratch((*self.kept, parts), dtype)
        return plan.scratch((parts, *self.kept), dtype).permute([*range(1, len(self.kept) + 1), 0])

    @property
    def is_dense(self) -> bool:
        """Whether a row's elements lie closer together than neighbouring rows do."""
        return (abs(self.inner_stride) or math.inf) <= (self.column_stride or math.inf)


def _by_memory(view: View, axes: Sequence[int]) -> list[int]:
    return sorted(axes, key=lambda axis: -(abs(view.strides[axis]) or math.inf))


def _merge(views: Sequence[View], axes: Sequence[int]) -> tuple[Shape, list[Shape]]:
    extents = tuple(views[0].shape[axis] for axis in axes)
    shape, strides = merge_axes(extents, [tuple(x.strides[axis] for axis in axes) for x in views])
    return (shape, strides) if shape else ((1,), [(0,)] * len(views))


def _padded(shape: Shape, strides: list[Shape], rank: int) -> tuple[Shape, list[Shape]]:
    missing = rank - len(shape)
    return (1,) * missing + shape, [(0,) * missing + walk for walk in strides]


def spread(view: View, axes: Shape, shape: Shape) -> View:
    """`view`, which has `shape` less `axes`, broadcast along those axes."""
    strides = iter(view.strides)
    return view.restride(shape, tuple(0 if a in axes else next(strides) for a in range(len(shape))))


class Unrolled:
    """Short rows as an elementwise map over the kept axes, with every row index written out."""

    def __init__(self, kernel: KernelBuilder, rows: Rows, views: Sequence[View]) -> None:
        self._rows = rows
        self._nest = Nest(kernel, [rows.per_row(view) for view in views])
        self._within = list(itertools.product(*map(range, rows.row)))

    def __getitem__(self, view: View) -> View:
        rows = self._rows
        kept = self._nest[rows.per_row(view)]
        strides = rows[view].strides[len(rows.kept) :]
        return kept.restride(kept.shape + rows.row, kept.strides + strides)

    def fixed(self, view: View) -> list[int]:
        """The axes whose strides enter the source, so that the compiler sees the interleaving."""
        return [a for a, stride in enumerate(self[view].strides) if abs(stride) <= 2 * SHORT_ROW]

    def launch(self, statement: Callable[[list[list[Index]]], str], dtype: DType) -> None:
        """Runs `statement(the indices of a row's elements)`, which computes in `dtype`."""
        self._nest.launch(
            lambda index: statement([[*index, *at] for at in self._within]),
            element_bytes=compute_dtype(dtype).itemsize,
        )


@dataclass(frozen=True)
class Along:
    """CPU: an item owns `chunk` elements of a row, and vectors lie along it."""

    width: int
    unroll: int
    chunk: int
    channels: int = 1  # interleaved rows that the item walks together
    name = "along"

    def template_state(self) -> object:
        return self.width, self.unroll, self.channels

    @property
    def swaps(self) -> list[str]:
        """The swizzles that swap a vector's halves, then its quarters, and so on."""
        lanes, distances = range(self.width), [d for d in (8, 4, 2, 1) if d < self.width]
        return ["s" + "".join(f"{lane ^ d:x}" for lane in lanes) for d in distances]

    def places(self, width: int, vector: int) -> list[int]:
        """For one of `channels` vectors in a row: how far along its own row each lane lies."""
        return [(vector * width + lane) // self.channels for lane in range(width)]

    def launch(self, kernel: KernelBuilder, body: str, rows: Rows) -> None:
        kernel.launch_items(body, rows.count // self.channels * _parts(kernel, rows, self.chunk))


@dataclass(frozen=True)
class Across:
    """CPU: an item owns `chunk` elements of `tile` rows, and each lane of a vector is a row."""

    width: int
    unroll: int
    chunk: int
    tile: int
    depth: int  # elements that are taken from one vector of rows before going on to the next
    capacity: int  # no tile has more vectors
    name = "across"

    def template_state(self) -> object:
        return self.width, self.unroll, self.capacity

    def launch(self, kernel: KernelBuilder, body: str, rows: Rows) -> None:
        tiles = ceil_div(rows.columns, self.tile)
        kernel.sizes(tile=self.tile, n_tiles=tiles, depth=self.depth)
        items = rows.count // rows.columns * tiles
        kernel.launch_items(body, items * _parts(kernel, rows, self.chunk))


@dataclass(frozen=True)
class Teams:
    """GPU: a work-group has `teams` teams of `team` work-items, and a team owns `chunk` elements
    of a row. Neighbouring work-items share a team if rows are `dense`, and otherwise do not."""

    group: int
    team: int  # a power of two
    teams: int
    chunk: int
    dense: bool
    name = "gpu"
    width = 1

    def template_state(self) -> object:
        return self.group, self.dense

    def launch(self, kernel: KernelBuilder, body: str, rows: Rows) -> None:
        kernel.sizes(team=self.team, teams=self.teams)
        groups = ceil_div(rows.count, self.teams) * _parts(kernel, rows, self.chunk)
        kernel.launch_groups(body, (groups,), (self.group,))


Schedule: TypeAlias = Along | Across | Teams


def _parts(kernel: KernelBuilder, rows: Rows, chunk: int) -> int:
    parts = ceil_div(rows.length, chunk)
    kernel.sizes(chunk=chunk, n_parts=parts)
    return parts


@dataclass(frozen=True)
class Walk:
    """What the templates and the macros of `reduce/loops.cl.j2` know of the rows."""

    schedule: Schedule
    split: bool  # whether rows are cut into parts of `chunk` elements
    kept: list[str]  # the indices of the kept axes before the columns
    outer: list[str]  # the indices of a row's axes before its last
    kept_extents: list[str]
    outer_extents: list[str]

    @property
    def column_axis(self) -> int:
        return len(self.kept)

    def at(self, column: Index, i: Index) -> list[Index]:
        """A tensor's index, for a column and a place on the last row axis."""
        return [*self.kept, column, *self.outer, i]

    def part(self, number: str) -> list[str]:
        """The index in `Rows.scratch` of a part of the row at `column`."""
        return [*self.kept, "column", number]


def launch_walk(
    kernel: KernelBuilder, family: str, rows: Rows, schedule: Schedule, split: bool, **given: Any
) -> None:
    """Launches the template that `family` has for this schedule. It is `given` a `walk` too."""
    kernel.sizes(n_count=rows.count, n_length=rows.length)
    kernel.sizes(n_columns=rows.columns, n_inner=rows.inner)
    kept = [f"k{axis}" for axis in range(len(rows.kept) - 1)]
    outer = [f"r{axis}" for axis in range(len(rows.row) - 1)]
    kept_extents = [kernel.size(f"n_{name}", rows.kept[i]) for i, name in enumerate(kept)]
    outer_extents = [kernel.size(f"n_{name}", rows.row[i]) for i, name in enumerate(outer)]
    walk = Walk(schedule, split, kept, outer, kept_extents, outer_extents)
    body = kernel.render(f"reduce/{family}_{schedule.name}.cl.j2", walk=walk, **given)
    schedule.launch(kernel, body, rows)


def choose_schedule(
    target: Target,
    rows: Rows,
    dtype: DType,
    *,
    whole: int = 0,
    max_parts: int | None = None,
    channels: int = 1,
    shortest: int = SHORT_ROW,
) -> Schedule:
    """The schedule for `rows` of values that are computed in `dtype`.

    Rows are cut into parts if there are too few to occupy the device, or if they are so long that
    one accumulator would lose accuracy; but never if they have at most `whole` elements.
    A CPU's vectors do not lie along rows with fewer elements than `shortest`, if those are many.
    """

    def chunk(owners: int, wanted: int, least: int, most: int) -> int:
        if rows.length <= whole:
            return rows.length
        size = min(most, max(least, ceil_div(rows.length, ceil_div(wanted, owners))))
        size = max(size, ceil_div(rows.length, max_parts or rows.length))
        return rows.length if rows.length < 2 * size else round_up(size, _MIN_CHUNK)

    if target.schedule == "gpu":
        group = target.max_group
        team = min(group, power_below((rows.length - 1) // _PER_MEMBER))
        is_dense = rows.is_dense or target.general
        if not is_dense:
            team = min(team, power_below(group // min(rows.columns, _COALESCED)))
        teams = min(group // team, rows.count)
        wanted = _GROUPS_PER_GPU_UNIT * target.compute_units
        size = chunk(ceil_div(rows.count, teams), wanted, 32 * team, 1024 * team)
        return Teams(group, team, teams, size, is_dense)

    wanted = _ITEMS_PER_CORE * target.compute_units
    lanes = target.lanes(dtype)
    if target.general:
        # Half the accumulators take half as much, or their errors would add up further.
        return Along(lanes, 2, chunk(rows.count, wanted, _MIN_PART, 2 * _MIN_PART))
    if channels > 1 or _runs_along(rows, shortest):
        width = min(lanes, power_below(rows.inner))
        unroll = max(2, 4 // channels) if rows.inner >= 8 * lanes else 1
        size = chunk(
            rows.count // channels, wanted, _MIN_PART // channels, 4 * _MIN_PART // channels
        )
        return Along(width, unroll, size, channels)

    width = min(lanes, power_below(rows.columns))
    unroll = 4 if rows.columns >= 4 * lanes else 1
    tile = _MAX_TILE
    if rows.length < max(whole + 1, 4 * _MIN_CHUNK):  # narrower tiles make up for few parts
        tile = min(tile, max(_MIN_TILE, rows.count // wanted))
    tile = round_up(ceil_div(rows.columns, ceil_div(rows.columns, tile)), width * unroll)
    owners = rows.count // rows.columns * ceil_div(rows.columns, tile)
    size = chunk(owners, wanted, max(_MIN_CHUNK, _MIN_PART // tile), 1024)
    # Each element of the depth is a stream for the prefetcher, unless they are close together.
    depth = 32 if abs(rows.inner_stride) <= 128 else 8
    return Across(width, unroll, size, tile, depth, _MAX_TILE // width if unroll > 1 else 4)


def _runs_along(rows: Rows, shortest: int) -> bool:
    """Memory order decides, unless it would leave most lanes of a vector empty."""
    if rows.is_dense:
        return rows.inner >= min(shortest, rows.columns)
    return rows.columns < SHORT_ROW and rows.inner > 4 * rows.columns


def power_below(n: int) -> int:
    """The largest power of two up to `n`, or else 1."""
    return 1 << (max(n, 1).bit_length() - 1)
