"""The loop nest of an elementwise map: which axes merge, which unroll, and who runs what."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from xlk.compiler.codegen.hooks import Index, Operand, Source
from xlk.compiler.codegen.kernel import MAX_GPU_GROUPS, SMALL_GRID, KernelBuilder
from xlk.compiler.codegen.view import NO_SLOT, View
from xlk.compiler.plans.maps import packets, planes
from xlk.compiler.plans.maps.packets import Packet
from xlk.core.choices import SCALES
from xlk.core.dtypes import DType, bfloat16, float16
from xlk.core.layout import Layout, Shape, ceil_div, merge_axes, round_up

# Extents and strides up to this are written into the source; all others are arguments.
_SHORT = 4
_MAX_UNROLL = 16
_DEEP_BYTES = 128  # of the vectors that go through a long chain side by side
# Fewer elements than this do not repay waking another core.
_MIN_ITEM = 8192
_ITEMS_PER_CORE = 64
_POSITIONS_PER_GPU_ITEM = 4
_LEAST_TUNED = 2**16  # elements
# Rows and columns of a tile for transposed operands, and how many such operands get one.
TILE = {"cpu": (1024, 32), "gpu": (32, 32)}
_MAX_TILES = 3
_MAX_TILE_BYTES = 2**17  # of them all, on a CPU's stack
_STREAMED_ROW_BYTES = 1024
# A general nest has at least this many axes, so that one kernel serves the usual ranks.
GENERAL_RANK = 4

Statement: TypeAlias = Callable[[list[Index]], str]


def counter(shape: Shape, dtype: DType, axis: int | None = None) -> View:
    """An operand without memory: the flat C-order index, or the coordinate along `axis`.

    As it has strides like any other, axes merge exactly where its values allow.
    """
    strides = None if axis is None else tuple(int(a == axis) for a in range(len(shape)))
    return View(NO_SLOT, Layout(shape, dtype, strides))


def outer_loops(kernel: KernelBuilder, shape: Sequence[int]) -> dict[str, list[str]]:
    """A template's `outer` and `extents`: the names of some axes' indices, and of their extents."""
    return {
        "outer": [f"i{axis}" for axis in range(len(shape))],
        "extents": [kernel.size(f"n{axis}", extent) for axis, extent in enumerate(shape)],
    }


class _Tile(Source):
    """An operand that is read from a transposed copy of the present tile."""

    def __init__(self, operand: Operand, lanes: int) -> None:
        self.operand, self.lanes = operand, lanes
        self.name, self.value_dtype = f"xlk_tile_{operand.name}", operand.value_dtype

    def load(self, *index: Index) -> str:
        return f"{self.name}[r][c]"


class Nest:
    """Views of one shape, rearranged as (outer axes..., one long axis, short axes...).

    The order follows the first view's memory. With `channels`, each view has one more axis, its
    last, that is left as it is. A `rigid` nest merges and unrolls nothing, so that its source is
    the same for all extents. In a general kernel it is the same for all strides too.
    """

    def __init__(
        self,
        kernel: KernelBuilder,
        views: Sequence[View],
        *,
        channels: bool = False,
        rigid: bool = False,
    ) -> None:
        self.kernel, leader = kernel, views[0]
        rank = leader.ndim - channels
        order = sorted(range(rank), key=lambda axis: -abs(leader.strides[axis]))
        shape = tuple(leader.shape[axis] for axis in order)
        strides = [tuple(view.strides[axis] for axis in order) for view in views]
        self._is_general = kernel.target.general
        if self._is_general:
            shape, strides = _general_axes(shape, strides)
        elif not rigid:
            shape, strides = merge_axes(shape, strides)
        if not shape:  # one position: any stride will do, and these share the usual program
            shape, strides = (1,), [(view.shape[-1] if channels else 1,) for view in views]
        self._long = len(shape) - 1
        self._unrolled = leader.shape[-1] if channels else 1
        short = 0 if rigid or self._is_general else _SHORT
        while self._long and shape[self._long] <= min(short, _MAX_UNROLL // self._unrolled):
            self._unrolled *= shape[self._long]
            self._long -= 1

        self._tiles: list[_Tile] = []
        self._packets: list[Packet] = []
        self._can_tile = self._unrolled == 1 and not (channels or self._is_general)
        axes = list(range(len(shape)))
        if self._can_tile:  # the axis along which a transposed operand lies goes second to last
            lying = (
                axis
                for view, walk in zip(views, strides, strict=True)
                for axis in axes[:-1]
                if view.slot != NO_SLOT and _lies_across(shape[axis], walk[axis], walk[-1])
            )
            if (across := next(lying, None)) is not None:
                axes.insert(-1, axes.pop(across))
        self.shape = tuple(shape[axis] for axis in axes)
        self._views = {
            view: view.restride(
                self.shape + view.shape[rank:], (*(walk[a] for a in axes), *view.strides[rank:])
            )
            for view, walk in zip(views, strides, strict=True)
        }

    def __getitem__(self, view: View) -> View:
        return self._views[view]

    def fixed(self, view: View) -> list[int]:
        """The axes whose strides enter the source, so that the compiler sees the interleaving."""
        view = self[view]
        inner = () if self._is_general else range(self._long, view.ndim)
        blocks = {math.prod(view.shape[axis + 1 :]) for axis in inner}
        return [a for a in inner if (s := abs(view.strides[a])) <= _SHORT or s in blocks]

    def has_interleaved_bytes(self) -> bool:
        return any(
            view.slot != NO_SLOT
            and view.dtype.itemsize == 1
            and 1 < abs(view.strides[self._long]) <= _SHORT
            for view in self._views.values()
        )

    def _has_plain_words(self, *others: DType) -> bool:
        """Whether every operand is a constant, or a run along the long axis: of 32-bit elements, or
        of one of the `others`."""
        tensors = [view for view in self._views.values() if not view.scalar]
        if self._unrolled > 1 or self._is_general:
            return False
        are_words = all(x.dtype.itemsize == 4 or x.dtype in others for x in tensors)
        return are_words and all(x.strides[self._long] in (0, 1) for x in tensors)

    def source(self, name: str, view: View, dtype: DType | None = None) -> Source:
        """The hook for a tensor, a host scalar or a `counter`."""
        kernel, own = self.kernel, self[view]
        if view.slot == NO_SLOT:
            return kernel.counter(name, own, fixed=self.fixed(view))
        source = kernel.source(name, own, dtype, fixed=self.fixed(view))
        room = self._can_tile and own.ndim > 1 and len(self._tiles) < _MAX_TILES
        if room and isinstance(source, Operand) and _lies_across(own.shape[-2], *own.strides[-2:]):
            self._tiles.append(_Tile(source, kernel.target.lanes(source.value_dtype)))
            return self._tiles[-1]
        return source

    def output(self, name: str, view: View) -> Operand:
        return self.kernel.output(name, self[view], fixed=self.fixed(view))

    def packet(self, operand: Operand) -> Packet:
        """A hook that may move in words or planes. The operand must be reached through no other."""
        self._packets.append(Packet(operand, self._long))
        return self._packets[-1]

    def launch(
        self,
        statement: Statement,
        *,
        element_bytes: int,
        copy: Operand | None = None,
        original: Source | None = None,
        instead: Mapping[str, Statement] | None = None,
        in_words: bool = False,
        is_deep: bool = False,
    ) -> None:
        """Runs `statement(index)` at every index. `element_bytes` sizes the CPU's vectors.

        `copy` is the output, if the statement only moves the bits of one operand there, the
        `original`. `instead` has other statements for a CPU, by the C condition for each.
        `in_words` says that most of the arithmetic is in 32 bits, whatever the operands are.
        `is_deep` says that it is one long chain of steps, of which several should then overlap.
        """
        kernel, target = self.kernel, self.kernel.target
        *outer, length = self.shape[: self._long + 1]
        rows = outer.pop() if self._tiles else 1
        short = list(itertools.product(*map(range, self.shape[self._long + 1 :])))
        height, breadth = TILE[target.schedule]
        if target.schedule == "cpu":
            breadth = max(breadth, 64 // element_bytes)
            row_bytes = breadth * sum(tile.type.dtype.itemsize for tile in self._tiles)
            while height * row_bytes > _MAX_TILE_BYTES:
                height //= 2
        is_plain_copy = target.inline_math and not self._tiles and self._unrolled == 1
        is_plain_copy &= all(isinstance(x, Operand) and x.is_unit(-1) for x in (copy, original))
        if is_plain_copy:
            is_long = length * element_bytes >= _STREAMED_ROW_BYTES
            kernel.size(
                "streams",
                is_long and math.prod(self.shape) * element_bytes >= target.streamed_bytes,
            )
        width = target.vector_width * 4 // element_bytes
        if is_deep and not (outer or self._tiles or self._unrolled > 1):
            width = _DEEP_BYTES // element_bytes
        render = partial(
            kernel.render,
            **outer_loops(kernel, outer),
            length=kernel.size("n", length) if outer or self._tiles else "total",
            width=width,
            tiles=self._tiles,
            copy=copy if copy and copy.is_unit(-1) else None,
            original=original if is_plain_copy else None,
            after_packets=False,
            vectors=None,
            masks_tails=bool(outer)
            and self._has_plain_words(float16, bfloat16)
            and not kernel.unbounded,
            height=height,
            breadth=breadth,
        )

        def loops(each: Statement, kind: str = "tiled_" * bool(self._tiles), **more: Any) -> str:
            return render(
                f"maps/map_{kind}{target.schedule}.cl.j2",
                element=lambda index: "\n".join(each([*index, *at]) for at in short),
                **more,
            )

        others = (instead or {}).items()
        body = "".join(f"if ({test}) {{\n{loops(each)}\ncontinue;\n}}\n" for test, each in others)
        vectors = None
        has_vectors = target.inline_math and not (self._tiles or self._is_general)
        if has_vectors and self._packets and not kernel.unbounded:
            for at in short:  # shows the packets what is read and written
                statement([*(f"i{axis}" for axis in range(len(outer))), "i", *at])
            if in_words and (apart := planes.choose(self._packets, target.vector_width)):
                with packets.opened([x.packet for x in apart], in_planes=True):
                    vectors = loops(statement, "planes_", planes=apart, spare=planes.spare(apart))
            elif not (outer or is_plain_copy or is_deep) and (result := self._streamable()):
                kernel.size("streams", self._outgrows_the_cache())
                with packets.opened([result]):
                    vectors = loops(statement, "streams_", result=result)
        body += loops(statement, vectors=vectors)
        if self._tiles:
            kernel.size("m", rows)
            least = target.streamed_bytes // 2  # a tile's short rows gain sooner
            kernel.size("streams", math.prod(self.shape) * element_bytes >= least)
            kernel.size("tiles_down", down := ceil_div(rows, height))
            kernel.size("tiles_across", across := ceil_div(length, breadth))
            self._launch_tiles(body, math.prod(outer) * down * across)
        else:
            kernel.size("total", total := math.prod(outer) * length)
            each = ceil_div(_POSITIONS_PER_GPU_ITEM, self._unrolled)
            moved, lanes = packets.choose(self._packets)
            if moved and target.schedule == "gpu" and not kernel.unbounded:
                whole = not outer or (
                    length % lanes == 0 and all(x.rows_are_aligned(lanes) for x in moved)
                )
                kernel.size("packed", total // lanes * lanes if whole else 0)
                rest, each = loops(statement, after_packets=True), lanes if whole else each
                with packets.opened(moved):
                    body = loops(statement, "packed_", packets=moved, lanes=lanes) + f"\n{rest}"
            self.launch_positions(body, total, each)

    def _streamable(self) -> Packet | None:
        """The one result, if it is a run of words that is not read too."""
        results = [x for x in self._packets if x.written]
        if len(results) != 1 or not self._has_plain_words():
            return None
        (result,) = results
        return result if result.block == result.operand.ndim == 1 and not result.read else None

    def _outgrows_the_cache(self) -> bool:
        sizes = [x.operand.view.layout.nbytes for x in self._packets if x.block]
        least = self.kernel.target.streamed_bytes
        return max(sizes) >= least and sum(sizes) >= 3 * least

    def _launch_tiles(self, body: str, count: int) -> None:
        if self.kernel.target.schedule == "cpu":
            self.kernel.launch_items(body, count)
        else:
            self.kernel.launch_groups(body, (count,), (self.kernel.target.max_group,))

    def launch_positions(self, body: str, total: int, per_gpu_item: int) -> None:
        """Shares out `total` positions. A CPU's item takes a `chunk` of them."""
        kernel, target = self.kernel, self.kernel.target
        is_large = total * self._unrolled >= _LEAST_TUNED
        scale = kernel.choose("map", (body, self.shape), SCALES) if is_large else 1
        if target.schedule == "cpu":
            least = 1 if kernel.unbounded else _MIN_ITEM // self._unrolled
            share = ceil_div(total, _ITEMS_PER_CORE * target.compute_units)
            chunk = round_up(math.ceil(max(least, share) * scale), 64)
            kernel.size("chunk", chunk)
            kernel.launch_items(body, ceil_div(total, chunk))
        else:
            local = target.max_group
            most = (SMALL_GRID - 1) // local if target.is_cpu else MAX_GPU_GROUPS
            each = 1 if kernel.unbounded else math.ceil(per_gpu_item * scale)
            kernel.launch_groups(body, (min(most, ceil_div(total, local * each)),), (local,))


def _general_axes(shape: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """Merged, with a long axis last, and then as many as before. Only a warming plan is empty."""
    rank = max(GENERAL_RANK, len(shape))
    shape, walks = merge_axes(tuple(extent or 1 for extent in shape), strides)
    axes = list(range(len(shape)))
    if shape and shape[-1] < _MAX_UNROLL:
        axes.append(axes.pop(max(axes, key=lambda axis: (min(shape[axis], _MAX_UNROLL), axis))))

    def padded(numbers: Shape, filling: int) -> Shape:
        return (filling,) * (rank - len(axes)) + tuple(numbers[axis] for axis in axes)

    return padded(shape, 1), [padded(walk, 0) for walk in walks]


def _lies_across(extent: int, stride: int, inner_stride: int) -> bool:
    """Whether an operand is contiguous along an outer axis, and far from it along the inner one."""
    return extent > _SHORT and stride == 1 and abs(inner_stride) > _SHORT
