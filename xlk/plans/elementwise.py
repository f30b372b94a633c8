"""Elementwise maps: the rows of the op table, casts, copies and fills."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from xlk import dtypes
from xlk.codegen import expression as ex
from xlk.codegen.ctype import compute_type
from xlk.codegen.hooks import Source
from xlk.codegen.view import View
from xlk.dtypes import DType
from xlk.layout import broadcast_shapes
from xlk.plans.nest import Nest, Statement
from xlk.plans.plan import Plan


def emit_map(
    plan: Plan,
    expression: ex.Expression,
    inputs: Sequence[View],
    out: View,
    *,
    name: str | None = None,
    in_place: Mapping[int, int] | None = None,
    rigid: bool = False,
) -> None:
    """One launch that stores `expression` of `inputs`, which broadcast to `out`, cast to fit."""
    views = [view.broadcast_to(out.shape) for view in inputs]
    if not out.size:
        return
    cases: Sequence[tuple[ex.Node | None, ex.Expression]] = [(None, expression)]
    if isinstance(expression, ex.Node) and expression.cases and plan.target.schedule == "cpu":
        cases = expression.cases
    expression = ex.cast(expression, out.dtype)
    kernel = plan.kernel(name)
    nest = Nest(kernel, [out, *views], rigid=rigid)
    result = nest.output("out", out)
    leaves = ex.arguments(expression)

    @cache
    def source(leaf: ex.Arg) -> Source:
        view = views[leaf.index]
        if in_place and view.slot in in_place:
            return result
        return nest.source(f"in{leaves.index(leaf)}", view, leaf.dtype)

    def storing(value: ex.Expression) -> Statement:
        fused = kernel.fuse(ex.cast(value, out.dtype), source, round_result=False)
        return lambda index: result.store(*index, value=fused.load(*index)) + ";"

    *tested, (_, otherwise) = cases
    widths = [out.dtype, *(leaf.dtype for leaf in leaves)]
    moves_bits = isinstance(expression, ex.Arg) and out.dtype in dtypes.UNSIGNED
    nest.launch(
        storing(otherwise),
        instead={
            kernel.fuse(test, source).load(): storing(value) for test, value in tested if test
        },
        element_bytes=max(dtypes.compute_dtype(dtype).itemsize for dtype in widths),
        copy=result if moves_bits else None,
    )


def emit_copy(
    plan: Plan, source: View, out: View, *, name: str | None = None, rigid: bool = False
) -> None:
    """One launch that broadcasts `source` into `out`, cast as by `astype`."""
    if source.dtype == out.dtype and not source.scalar:
        source, out = source.as_bits(), out.as_bits()
    emit_map(plan, source.arg(0), [source], out, name=name, rigid=rigid)


def emit_constant(plan: Plan, value: float, out: View) -> None:
    """One launch that fills `out` with a constant of the op itself, such as an empty sum's 0."""
    literal = compute_type(out.dtype).literal(value)
    emit_map(plan, ex.Node(literal, (), out.dtype), [], out, name="fill")


def plan_map(plan: Plan, build: Callable[..., ex.Expression], *parameters: Any) -> None:
    """Maps `build(*parameters, *operands)`, a function from expressions to an expression."""
    inputs = plan.inputs
    expression = build(*parameters, *(view.arg(i) for i, view in enumerate(inputs)))
    shape = broadcast_shapes(*(view.shape for view in inputs))
    out = plan.output(shape, expression.dtype, casts=True)
    emit_map(plan, expression, inputs, out, in_place=plan.work_in_place())


def cast(dtype: DType, x: ex.Expression) -> ex.Expression:
    """`astype`. A host scalar that is bound for an integer first has its own dtype, so that it
    wraps or saturates as a tensor would."""
    return ex.cast(x if dtypes.is_float(dtype) else ex.cast(x, x.dtype), dtype)


def saturate(dtype: DType, x: ex.Expression) -> ex.Expression:
    return ex.saturate(x, dtype)


def plan_copy(plan: Plan) -> None:
    source = plan.tensor(0)
    emit_copy(plan, source, plan.output(source.shape, source.dtype, casts=True))


def plan_assign(plan: Plan) -> None:
    """`out[...] = operand`: broadcast, and cast whatever the dtypes."""
    (source,), (out,) = plan.inputs, plan.outs
    while source.ndim > out.ndim and source.shape[0] == 1:
        source = source[0]
    emit_copy(plan, source, plan.output(out.shape, out.dtype))
