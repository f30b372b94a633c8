"""The loop nest of an elementwise map: which axes merge, which unroll, and who runs what."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from xlk.codegen.hooks import Index, Source
from xlk.codegen.kernel import SMALL_GRID, Kernel
from xlk.codegen.view import View
from xlk.dtypes import DType
from xlk.layout import ceil_div, merge_axes, round_up

# Extents and strides up to this are written into the source; all others are arguments.
_SHORT = 4
_MAX_UNROLL = 16
# Fewer elements than this do not repay waking another core.
_MIN_ITEM = 8192
_ITEMS_PER_CORE = 64
_POSITIONS_PER_GPU_ITEM = 4
_MAX_GPU_GROUPS = 2**16

Statement: TypeAlias = Callable[[list[Index]], str]


class Nest:
    """Views of one shape, rearranged as (outer axes..., one long axis, short axes...).

    The order follows the first view's memory. With `channels`, each view has one more axis, its
    last, that is left as it is.
    """

    def __init__(self, kernel: Kernel, views: Sequence[View], *, channels: bool = False) -> None:
        self.kernel, leader = kernel, views[0]
        rank = leader.ndim - channels
        order = sorted(range(rank), key=lambda axis: -abs(leader.strides[axis]))
        shape, strides = merge_axes(
            tuple(leader.shape[axis] for axis in order),
            [tuple(view.strides[axis] for axis in order) for view in views],
        )
        if not shape:  # one position: any stride will do, and these share the usual program
            shape, strides = (1,), [(view.shape[-1] if channels else 1,) for view in views]
        self.shape = shape
        self._views = {
            view: view.restride(shape + view.shape[rank:], walk + view.strides[rank:])
            for view, walk in zip(views, strides, strict=True)
        }
        self._long = len(shape) - 1
        self._unrolled = leader.shape[-1] if channels else 1
        while self._long and shape[self._long] <= min(_SHORT, _MAX_UNROLL // self._unrolled):
            self._unrolled *= shape[self._long]
            self._long -= 1

    def __getitem__(self, view: View) -> View:
        return self._views[view]

    def fixed(self, view: View) -> list[int]:
        """The axes whose strides enter the source, so that the compiler sees the interleaving."""
        view = self[view]
        block = math.prod(view.shape[self._long + 1 :])
        inner = range(self._long, view.ndim)
        blocks = {block, *(math.prod(view.shape[axis + 1 :]) for axis in inner)}
        return [a for a in inner if (s := abs(view.strides[a])) <= _SHORT or s in blocks]

    def source(self, name: str, view: View, dtype: DType | None = None) -> Source:
        return self.kernel.source(name, self[view], dtype, fixed=self.fixed(view))

    def launch(self, statement: Statement, *, element_bytes: int) -> None:
        """Runs `statement(index)` at every index. `element_bytes` sizes the CPU's vectors."""
        kernel, target = self.kernel, self.kernel.target
        *outer, length = self.shape[: self._long + 1]
        total = math.prod(outer) * length
        short = list(itertools.product(*map(range, self.shape[self._long + 1 :])))
        kernel.size("total", total)
        body = kernel.render(
            f"map_{target.schedule}.cl.j2",
            outer=[f"i{axis}" for axis in range(len(outer))],
            extents=[kernel.size(f"n{axis}", extent) for axis, extent in enumerate(outer)],
            length=kernel.size("n", length) if outer else "total",
            width=target.vector_width * 4 // element_bytes,
            element=lambda index: "\n".join(statement([*index, *at]) for at in short),
        )
        if target.schedule == "cpu":
            least = 1 if kernel.unbounded else _MIN_ITEM // self._unrolled
            share = ceil_div(total, _ITEMS_PER_CORE * target.compute_units)
            chunk = round_up(max(least, share), 64)
            kernel.size("chunk", chunk)
            kernel.launch_items(body, ceil_div(total, chunk))
        else:
            local = target.max_group
            most = (SMALL_GRID - 1) // local if target.is_cpu else _MAX_GPU_GROUPS
            each = 1 if kernel.unbounded else ceil_div(_POSITIONS_PER_GPU_ITEM, self._unrolled)
            kernel.launch_groups(body, (min(most, ceil_div(total, local * each)),), (local,))
