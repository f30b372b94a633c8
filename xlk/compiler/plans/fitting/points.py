"""The planners that fit a transform to pairs of points, and that move and smooth points."""

from __future__ import annotations

import math
from typing import NamedTuple

from xlk.compiler.codegen.view import View
from xlk.compiler.plans.color.pixels import Pixels, dot, formula
from xlk.compiler.plans.maps.elementwise import reshaped
from xlk.compiler.plans.plan import Plan
from xlk.core import dtypes
from xlk.core.dtypes import float32
from xlk.core.layout import broadcast_shapes, ceil_div

_MAX_POINTS = 2**24  # which float32 still counts exactly


class _Unknown(NamedTuple):
    """A parameter of kernels/fitting/model.cl.j2: how it moves a point's x and y, and the C that
    changes it by `step`."""

    x: str
    y: str
    update: str


_SHIFT = _Unknown("1.0f", "", "m.to.x += step"), _Unknown("", "1.0f", "m.to.y += step")
_LINEAR = (
    _Unknown("u", "", "m.linear.s0 += step"),
    _Unknown("v", "", "m.linear.s1 += step"),
    _Unknown("", "u", "m.linear.s2 += step"),
    _Unknown("", "v", "m.linear.s3 += step"),
)
_TURN = (
    _Unknown("u", "v", "m.linear.s03 += step"),
    _Unknown("-v", "u", "m.linear.s12 += (float2)(-step, step)"),
)
_TILT = (
    _Unknown("-u * x", "-u * y", "m.tilt.x += step"),
    _Unknown("-v * x", "-v * y", "m.tilt.y += step"),
)
MODELS = {
    "translation": _SHIFT,
    "similarity": _SHIFT + _TURN,
    "affine": _SHIFT + _LINEAR,
    "homography": _SHIFT + _LINEAR + _TILT,
}


def _point_sets(view: View) -> View:
    """As `(..., N, 2)`. An empty list will do too, and OpenCV's `(N, 1, 2)`."""
    if view.shape == (0,):
        return view.restride((0, 2), (2, 1))
    return view[:, 0] if view.shape[1:] == (1, 2) else view


def plan_estimate(plan: Plan, model: str) -> None:
    """The operands are the two sets of points, the threshold and the seed."""
    source, target = _point_sets(plan.tensor(0)), _point_sets(plan.tensor(1))
    threshold, seed = plan.inputs_from(2)
    if source.ndim < 2 or source.shape[-1] != 2 or source.shape[-2:] != target.shape[-2:]:
        shapes = f"{source.shape} and {target.shape}"
        raise ValueError(f"both sets of points must have one shape (N, 2), not {shapes}")
    shape, rows = broadcast_shapes(source.shape, target.shape), 3 if model == "homography" else 2
    problems, count = math.prod(shape[:-2]), shape[-2]
    if count > _MAX_POINTS:
        raise ValueError(f"there may be at most {_MAX_POINTS:,} points, not {count:,}")
    matrix = plan.output((*shape[:-2], rows, 3), float32, contiguous=True)
    inliers = plan.output(shape[:-1], dtypes.bool_, contiguous=True)
    if not (problems or plan.target.warming):
        return
    source, target = (
        reshaped(plan, x.broadcast_to(shape), (problems, count, 2)) for x in (source, target)
    )
    on_cpu = plan.target.schedule == "cpu"
    lanes, group = (plan.target.vector_width, 1) if on_cpu else (1, min(plan.target.max_group, 64))
    pairs = plan.scratch((problems, 4, ceil_div(count + 1, lanes) * lanes), float32)
    kernel = plan.kernel()
    body = kernel.render(
        "fitting/consensus.cl.j2",
        source=kernel.input("source", source, float32),
        target_points=kernel.input("target_points", target, float32),
        pairs=kernel.output("pairs", pairs, fixed=[2]),
        matrix=kernel.output("matrix", matrix.restride((problems, rows, 3), (3 * rows, 3, 1))),
        inliers=kernel.output("inliers", inliers.restride((problems, count), (count, 1))),
        threshold=kernel.source("threshold", threshold, float32).load(),
        seed=kernel.source("seed", seed, dtypes.uint64).load(),
        unknowns=MODELS[model],
        lanes=lanes,
        group=group,
    )
    if on_cpu:
        kernel.launch_items(body, problems or 1)
    else:
        kernel.launch_groups(body, (problems or 1,), (group,))


def plan_transform(plan: Plan) -> None:
    points, matrix = plan.tensor(0), plan.tensor(1)
    if points.shape == (0,):
        points = _point_sets(points)
    if points.shape[-1:] != (2,):
        raise ValueError(f"the points must have shape (N, 2), not {points.shape}")
    if matrix.shape[-2:] not in ((2, 3), (3, 3)):
        raise ValueError(f"the matrix must have shape (2, 3) or (3, 3), not {matrix.shape}")
    if matrix.ndim > 2:
        matrix = matrix[..., None, :, :]
    each = Pixels(plan, broadcast_shapes(points.shape[:-1], matrix.shape[:-2]))
    out, place = plan.output((*each.shape, 2), float32), each.channels(points)
    rows = (each.channels(matrix[..., row, :]) for row in range(matrix.shape[-2]))
    x, y, *depth = (dot(row[:2], place, row[2]) for row in rows)
    each.store_channels(out, [formula("{0} / {1}", z, *depth) if depth else z for z in (x, y)])
    each.emit()


def plan_smooth(plan: Plan) -> None:
    """A step of the one-euro filter (Casiez, Roussel and Vogel, 2012). The operands are the points,
    their last places and speeds, the seconds since then, `min_cutoff` and `beta`."""
    points, state, *numbers = plan.inputs
    if not points.ndim or not 1 <= points.shape[-1] <= 4:
        raise ValueError(f"the points must end in 1 to 4 coordinates, not {points.shape}")
    out, later = plan.output(points.shape, float32), plan.output(state.shape, float32)
    each = Pixels(plan, points.shape[:-1])
    elapsed, min_cutoff, beta = (each.load(x, float32) for x in numbers)
    places = each.channels(points)
    spoilt = formula(" + ".join(f"{{{i}}} * 0" for i in range(len(places))), *places)  # NaN or 0
    turn = formula("{0} * {1}", elapsed, 2 * math.pi)
    for axis, place in enumerate(places):
        last, speed = (each.load(state[k, ..., axis]) for k in (0, 1))
        gap = formula("{0} - {1} + {2}", place, last, spoilt)
        # The speed has a cutoff of 1 Hz. In this form no time need have passed.
        speed = formula("({0} + {1} * {2}) / (1 + {3})", speed, gap, 2 * math.pi, turn)
        pull = formula("{0} * ({1} + {2} * xlk_fabs_float({3}))", turn, min_cutoff, beta, speed)
        smooth = formula("{0} - ({1} == {1} ? {1} / (1 + {2}) : {3})", place, gap, pull, spoilt)
        each.store(out[..., axis], smooth)
        each.store(later[0, ..., axis], smooth)
        each.store(later[1, ..., axis], formula("{0} == {0} ? {0} : 0", speed))
    each.emit()
