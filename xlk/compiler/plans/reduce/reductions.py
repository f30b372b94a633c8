"""Reductions over any set of axes.

One launch reduces each row, or, where rows are few or very long, each part of a row to a state in
scratch. The same templates then reduce those states. No atomics: the order is fixed by the plan.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from xlk.compiler.codegen import expression as ex
from xlk.compiler.codegen.ctype import compute_type
from xlk.compiler.codegen.hooks import Index, Operand
from xlk.compiler.codegen.kernel import Epilogue, KernelBuilder
from xlk.compiler.codegen.view import View
from xlk.compiler.plans.maps.elementwise import emit_constant, warm_constant
from xlk.compiler.plans.plan import Plan
from xlk.compiler.plans.reduce.reducers import Reducer, Steps, make_reducer, result_dtype
from xlk.compiler.plans.reduce.rows import (
    SHORT_ROW,
    Along,
    Rows,
    Schedule,
    Unrolled,
    choose_schedule,
    launch_walk,
    spread,
)
from xlk.core import dtypes
from xlk.core.dtypes import DType
from xlk.core.layout import Shape, ceil_div, normalize_axes

# The result for a row without elements. The kinds that are missing here have none.
_OF_NOTHING = {
    **dict.fromkeys(("sum", "any", "count_nonzero"), 0),
    **dict.fromkeys(("prod", "all"), 1),
    **dict.fromkeys(("mean", "var", "std"), math.nan),
}
_MIN_INTERLEAVED = 16
_MIN_SEARCHED = 48  # in a shorter row, argmax would spend its time on comparing a vector's lanes
_QUICK_BYTES = 2**18
_ANY_LENGTH = 2**62


def plan_reduce(
    plan: Plan, kind: str, axes: Shape | None, keepdims: bool, dtype: DType | None
) -> None:
    """The operands are the tensor and, for `var` and `std`, the correction."""
    x, *correction = plan.inputs
    axes = normalize_axes(axes, x.ndim)
    if correction and correction[0].ndim:
        raise ValueError(f"the correction must be one number, but has shape {correction[0].shape}")
    if dtype is None:
        dtype = result_dtype(kind, x.dtype)
    elif kind in ("mean", "var", "std") and not dtypes.is_float(dtype):
        raise TypeError(f"dtype must be a float, not {dtype}")
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))
    out = plan.output(shape if keepdims else x.permute(kept).shape, dtype)
    emit_reduce(plan, kind, x, axes, out.permute(kept) if keepdims else out, *correction)


def emit_reduce(
    plan: Plan, kind: str, x: View, axes: Sequence[int], out: View, correction: View | None = None
) -> None:
    """Launches that reduce `x` over `axes` into `out`, which has x's shape without them.

    `kind` is the name of the public function, and the result is computed for `out`'s dtype: a mean
    into integers is a float32 mean, rounded to nearest even. `argmax` and `argmin` count in the C
    order of `axes`. `correction` is a scalar that `var` and `std` take from the count.
    """
    axes = normalize_axes(axes, x.ndim)
    length = math.prod(x.shape[axis] for axis in axes)
    if not length:
        if kind not in _OF_NOTHING:
            raise ValueError(f"shape {x.shape} has no elements along axes {axes} to choose from")
        emit_constant(plan, _OF_NOTHING[kind], out)
    elif out.size:
        dtype = dtypes.to_float(out.dtype) if kind == "mean" else out.dtype
        reducer = make_reducer(kind, x.dtype, dtype, _ANY_LENGTH if plan.target.general else length)
        if kind in _OF_NOTHING:
            warm_constant(plan, _OF_NOTHING[kind], out)
        _Pass(plan, reducer, length, correction).emit([x], axes, [out])


def emit_states(plan: Plan, reducer: Reducer, x: View, axes: Shape) -> list[View]:
    """Reduces rows that are not short, and gives the fields of their states, unfinished."""
    shape = tuple(extent for axis, extent in enumerate(x.shape) if axis not in axes)
    fields = [plan.scratch(shape, t.dtype) for t in reducer.state.values()]
    _Pass(plan, reducer, x.size // fields[0].size, None, finishes=False).emit([x], axes, fields)
    return fields


@dataclass(frozen=True)
class _Pass:
    plan: Plan
    reducer: Reducer
    length: int  # of the rows that the first pass was given
    correction: View | None
    merges: bool = False
    finishes: bool = True  # or else the outputs are the fields of the states

    def emit(self, inputs: Sequence[View], axes: Shape, outs: Sequence[View]) -> None:
        reducer, target = self.reducer, self.plan.target
        outs = [spread(out, axes, inputs[0].shape) for out in outs]
        rows = Rows(target, [*inputs, *outs], axes, ordered="position" in reducer.state)
        if rows.are_short and not self.merges:
            self._emit_short(rows, inputs[0], outs[0])
            return

        may_interleave = target.schedule == "cpu" and not target.general
        channels = rows.columns if may_interleave and _is_interleaved(rows) else 1
        whole = rows.length if target.general and self.merges else 0
        if may_interleave and rows.count == channels and self._is_quick(inputs[0]):
            whole = rows.length
        shortest = _MIN_SEARCHED if "position" in reducer.state and not self.merges else SHORT_ROW
        schedule = choose_schedule(
            target, rows, reducer.lane_dtype, whole=whole, channels=channels, shortest=shortest
        )
        views = [rows[view] for view in inputs]
        if channels > 1:
            views = [_flatten_channels(view, len(rows.kept) - 1) for view in views]
        if self.merges and isinstance(schedule, Along) and channels == 1:
            schedule = replace(schedule, width=1, unroll=1)  # few states: one program serves all
        parts = ceil_div(rows.length, schedule.chunk)
        for split in target.every(parts > 1, False, not self.merges):
            self._emit_parts(rows, schedule, views, [rows.per_row(x) for x in outs], split=split)

    def _is_quick(self, x: View) -> bool:
        """Whether one core sums it before a second launch would have begun."""
        is_plain = x.layout.is_contiguous and not self.plan.is_fused(x)
        reducer = self.reducer  # a sum in floats needs its parts, to stay accurate
        is_exact = reducer.kind in ("sum", "mean") and dtypes.is_integer(reducer.loaded)
        is_narrow = dtypes.is_integer(x.dtype) and x.dtype.itemsize <= 2
        return is_plain and is_exact and is_narrow and x.layout.nbytes <= _QUICK_BYTES

    def _emit_parts(
        self,
        rows: Rows,
        schedule: Schedule,
        views: Sequence[View],
        outs: list[View],
        *,
        split: bool,
    ) -> None:
        plan, reducer, parts = self.plan, self.reducer, ceil_div(rows.length, schedule.chunk)
        states = [rows.scratch(plan, parts, t.dtype) for t in reducer.state.values() if split]

        kernel = plan.kernel(f"{plan.name}_merge" if self.merges else None)
        fields, is_partial = states or [out[..., None] for out in outs], split or not self.finishes
        if is_partial:
            outputs = [kernel.output(f"out{i}", view) for i, view in enumerate(fields)]
        else:
            outputs = [self._output(kernel, fields[0])]
        steps = self._steps(kernel, views, outputs, schedule.width, partial=is_partial)
        launch_walk(kernel, "reduce", rows, schedule, split, steps=steps)
        if states:
            replace(self, merges=True).emit(states, (len(rows.kept),), outs)

    def _emit_short(self, rows: Rows, x: View, out: View) -> None:
        kernel = self.plan.kernel()
        unrolled = Unrolled(kernel, rows, [x, out])
        result = self._output(kernel, unrolled[out], unrolled.fixed(out))
        steps = self._steps(kernel, [unrolled[x]], [result], 1, fixed=unrolled.fixed(x))

        def statement(row: list[list[Index]]) -> str:
            run = steps.start(1, row[0], 0)
            for position, index in enumerate(row[1:], 1):
                run = steps.step(1, run, index, position)
            return steps.store(1, steps.close(1, run, len(row)), row[0])

        widest = max(self.reducer.lane_dtype, out.dtype, key=lambda dtype: dtype.itemsize)
        unrolled.launch(statement, widest)

    def _output(self, kernel: KernelBuilder, out: View, fixed: Collection[int] = ()) -> Operand:
        dtype = self.reducer.result
        rounding = (
            Epilogue(ex.saturate(ex.Arg(0, dtype), out.dtype)) if dtype != out.dtype else None
        )
        return kernel.output("out", out, dtype, epilogue=rounding, fixed=fixed)

    def _steps(
        self,
        kernel: KernelBuilder,
        inputs: Sequence[View],
        outputs: Sequence[Operand],
        width: int,
        *,
        partial: bool = False,
        fixed: Collection[int] = (),
    ) -> Steps:
        reducer = self.reducer
        for lanes in sorted({1, width}):
            reducer.define(kernel, lanes)
        loaded = None if self.merges else reducer.loaded
        sources = [
            kernel.source(f"in{i}", x, loaded, fixed=fixed, fuses=True)
            for i, x in enumerate(inputs)
        ]
        arguments = kernel.size("n_reduced", self.length)
        if reducer.template == "moments" and not partial:
            real, given = compute_type(reducer.result).dtype, self.correction
            arguments += f", {kernel.source('correction', given, real).load() if given else 0}"
        return Steps(reducer, sources, outputs, self.merges, partial, arguments)


def _is_interleaved(rows: Rows) -> bool:
    """Whether a few long rows alternate in memory, as the channels of a frame do."""
    packed = (rows.column_stride, rows.inner_stride) == (1, rows.columns)
    return (
        packed and rows.columns <= SHORT_ROW and rows.inner >= 4 and rows.length >= _MIN_INTERLEAVED
    )


def _flatten_channels(view: View, axis: int) -> View:
    """Interleaved rows as one, with the channels of `axis` folded into the last axis."""
    shape, strides = list(view.shape), list(view.strides)
    shape[-1], strides[-1] = shape[-1] * shape[axis], 1
    shape[axis], strides[axis] = 1, 0
    return view.restride(tuple(shape), tuple(strides))
