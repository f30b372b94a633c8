"""The planners for batches of small systems of linear equations."""

from __future__ import annotations

import math

import numpy as np

from xlk.compiler.codegen.view import View
from xlk.compiler.plans.maps.elementwise import reshaped
from xlk.compiler.plans.plan import Plan
from xlk.core import dtypes
from xlk.core.dtypes import DType
from xlk.core.layout import Shape, broadcast_shapes, ceil_div, contiguous_strides

MAX_COLUMNS = 32
_UNROLLED = 4  # up to this size a matrix has a kernel of its own, which keeps it in registers
_SIDES = {"cpu": 1024, "gpu": MAX_COLUMNS}  # the right sides that share one elimination
_ROWS = {"cpu": 512, "gpu": 128}  # that are made a triangle together
_CHUNK = 2**14  # operations that repay waking a core


def _checked(a: View, *, square: bool) -> int:
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        form = "square, (..., N, N)" if square else "(..., M, N)"
        raise ValueError(f"the matrix must be {form}, not {a.shape}")
    if a.shape[-1] > MAX_COLUMNS:
        raise ValueError(f"the matrix may have at most {MAX_COLUMNS} columns, not {a.shape[-1]}")
    return a.shape[-1]


def _result_dtype(*views: View) -> DType:
    return dtypes.to_float(dtypes.promote(views[0].dtype, views[-1].dtype))


def _stacked(plan: Plan, view: View, batch: Shape) -> View:
    """As (problem, row, column)."""
    last = view.shape[-2:]
    return reshaped(plan, view.broadcast_to((*batch, *last)), (math.prod(batch), *last))


def _system(plan: Plan) -> tuple[View, View, Shape, Shape]:
    """The stacked matrices and right sides; and the axes of the batch, and of the sides."""
    a, given = plan.tensor(0), plan.tensor(1)
    b = given[:, None] if given.ndim == 1 else given
    if b.ndim < 2 or b.shape[-2] != a.shape[-2]:
        rows = a.shape[-2]
        raise ValueError(
            f"for a of shape {a.shape}, b must be ({rows},) or (..., {rows}, K), not {given.shape}"
        )
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    sides = () if given.ndim == 1 else b.shape[-1:]
    return _stacked(plan, a, batch), _stacked(plan, b, batch), batch, sides


def _output(plan: Plan, shape: Shape, dtype: DType, seen_as: Shape) -> View:
    return plan.output(shape, dtype, contiguous=True).restride(seen_as, contiguous_strides(seen_as))


def plan_solve(plan: Plan) -> None:
    size = _checked(plan.tensor(0), square=True)
    a, b, batch, sides = _system(plan)
    x = _output(plan, (*batch, size, *sides), _result_dtype(a, b), b.shape)
    _eliminate(plan, a, b, x)


def plan_inverse(plan: Plan) -> None:
    _checked(given := plan.tensor(0), square=True)
    a = _stacked(plan, given, given.shape[:-2])
    _eliminate(plan, a, None, _output(plan, given.shape, _result_dtype(a), a.shape))


def plan_determinant(plan: Plan) -> None:
    _checked(given := plan.tensor(0), square=True)
    a = _stacked(plan, given, given.shape[:-2])
    _eliminate(plan, a, None, _output(plan, given.shape[:-2], _result_dtype(a), a.shape[:1]))


def _eliminate(plan: Plan, a: View, b: View | None, result: View) -> None:
    target, (problems, size, _) = plan.target, a.shape
    if not (result.size or target.warming):
        return
    real, on_cpu = dtypes.compute_dtype(result.dtype), target.schedule == "cpu"
    lanes, sides = target.lanes(real) if on_cpu else 1, _SIDES[target.schedule]
    parts = ceil_div(result.shape[2], sides) if result.ndim == 3 else 1
    count = max(ceil_div(problems, lanes) * parts, 1)
    is_unrolled = 0 < size <= _UNROLLED and not target.general
    kernel, room = plan.kernel(), None
    kernel.sizes(problems=problems, parts=parts)
    if not (on_cpu or is_unrolled):  # a GPU would set private memory aside for every thread it has
        room = kernel.output("room", plan.scratch((size * (size + 3) + 1, count), real), fixed=[1])
    body = kernel.render(
        "fitting/eliminate.cl.j2",
        a=kernel.input("a", a, real),
        b=b and kernel.input("b", b, real),
        result=kernel.output("result", result, real),
        room=room,
        size=size if is_unrolled else kernel.size("size", size),
        most=size if is_unrolled else MAX_COLUMNS,
        lanes=lanes,
        sides=sides,
    )
    work = lanes * size * size + size * result.size // count
    kernel.launch_range(body, count, chunk=ceil_div(_CHUNK, work + 1))


def plan_least_squares(plan: Plan) -> None:
    """The third operand is `rcond`."""
    size = _checked(plan.tensor(0), square=False)
    a, b, batch, sides = _system(plan)
    (problems, rows, count), dtype = b.shape, _result_dtype(a, b)
    missed, kept = count if rows > size else 0, min(rows, size)
    results = {
        "x": _output(plan, (*batch, size, *sides), dtype, (problems, size, count)),
        "residuals": _output(plan, (*batch, missed), dtype, (problems, missed)),
        "rank": _output(plan, batch, dtypes.int32, (problems,)),
        "singular": _output(plan, (*batch, kept), dtype, (problems, kept)),
    }
    if not (problems or plan.target.warming):
        return
    real = dtypes.compute_dtype(dtype)
    triangle = _triangles(plan, a, b, real)
    again = plan.target.warming
    while triangle.shape[1] > size + 1 or again:
        triangle, again = _triangles(plan, triangle[..., :size], triangle[..., size:], real), False
    kernel = plan.kernel()
    kernel.size("size", size)
    body = kernel.render(
        "fitting/least_squares.cl.j2",
        r=kernel.output("r", triangle, fixed=[2]),
        rcond=kernel.source("rcond", plan.inputs[2], real).load(),
        epsilon=float(np.finfo(real).eps),
        **{
            name: kernel.output(name, view, None if name == "rank" else real)
            for name, view in results.items()
        },
    )
    kernel.launch_range(body, problems or 1, chunk=ceil_div(_CHUNK, 64 * size * size + 1))


def _triangles(plan: Plan, a: View, b: View, real: DType) -> View:
    """A shorter system with the same solutions and residuals, with `a` and `b` side by side."""
    (problems, rows, size), schedule = a.shape, plan.target.schedule
    columns, parts = size + b.shape[2], max(ceil_div(rows, _ROWS[schedule]), 1)
    count, length = max(problems * parts, 1), ceil_div(rows, parts)
    order = (0, 1, 2) if schedule == "cpu" else (1, 2, 0)
    room = plan.scratch_in_order((count, max(columns, 1), max(length, 1)), real, order)
    shorter = plan.scratch((problems, parts * (size + 1), max(columns, 1)), real)[..., :columns]
    kernel = plan.kernel("triangles")
    kernel.sizes(parts=parts, length=length)
    body = kernel.render(
        "fitting/triangles.cl.j2",
        a=kernel.input("a", a, real),
        b=kernel.input("b", b, real),
        room=kernel.output("room", room, fixed=order[-1:]),
        shorter=kernel.output("shorter", shorter),
        epsilon=float(np.finfo(real).eps),
        lanes=plan.target.lanes(real),
    )
    kernel.launch_range(body, count, chunk=ceil_div(_CHUNK, length * size * columns + 1))
    return shorter
