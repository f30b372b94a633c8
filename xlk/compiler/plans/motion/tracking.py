"""Lucas and Kanade's tracker, with a launch for each level of two pyramids, from the coarsest,
and one that decides which points are lost."""

from __future__ import annotations

import math

from xlk.compiler.codegen.view import View
from xlk.compiler.plans.drawing.planner import rows_of
from xlk.compiler.plans.geometry.pyramid import emit_pyr_down
from xlk.compiler.plans.images import full_scale
from xlk.compiler.plans.maps.elementwise import emit_constant, warm_constant
from xlk.compiler.plans.motion.frames import Team, grey, two_frames
from xlk.compiler.plans.plan import Plan, adjustable
from xlk.core.dtypes import float32, int32
from xlk.core.layout import ceil_div, round_up

_TEAMS_PER_CORE, _MOST_GROUPS, _MOST_SCRATCH = 8, 2048, 2**23


@adjustable
def plan_track_points(plan: Plan, window: int, levels: int) -> None:
    """The operands are the two frames, the points and any guess."""
    frames, points = two_frames(plan), rows_of(plan.tensor(2), 2, "the points")
    guess = rows_of(plan.tensor(3), 2, "the guess") if plan.optional(3) else points
    if guess.shape != points.shape:
        raise ValueError(f"the guess must have the points' shape {points.shape}, not {guess.shape}")
    found = plan.output(points.shape, float32)
    warm_constant(plan, math.nan, found)
    if not (found.size and frames[0].size):
        emit_constant(plan, math.nan, found)
        return

    pyramid = [[grey(plan, frame) for frame in frames]]
    while len(pyramid) <= levels and min(pyramid[-1][0].shape) > 2 * window:
        pyramid.append([_halved(plan, x) for x in pyramid[-1]])
    if plan.target.warming:
        _halved(plan, pyramid[0][0])

    team, count = Team.of(plan.target, 64), points.shape[0]
    block = 4, window + 3, round_up(window + 3, team.type.width) + team.type.width
    most = _MOST_GROUPS if team.is_group else _TEAMS_PER_CORE * plan.target.compute_units
    teams = min(count, most, ceil_div(_MOST_SCRATCH, math.prod(block)))
    blocks, shifts = plan.scratch((teams, *block), float32), plan.scratch(points.shape, float32)
    grades = plan.scratch((count,), int32)
    for level, (before, after) in reversed(list(enumerate(pyramid))):
        kernel, (height, width) = plan.kernel(), before.shape
        kernel.sizes(height=height, width=width, window=window, count=count, teams=teams)
        kernel.sizes(level=level, is_first=level == len(pyramid) - 1)
        body = kernel.render(
            "motion/track.cl.j2",
            before=kernel.input("before", before, float32, fixed=[1]),
            after=kernel.input("after", after, float32, fixed=[1]),
            points=kernel.input("points", points, float32),
            guess=kernel.input("guess", guess, float32),
            shifts=kernel.output("shifts", shifts, fixed=[0, 1]),
            blocks=kernel.output("blocks", blocks, fixed=[3]),
            grades=kernel.output("grades", grades, fixed=[0]),
            white=full_scale(before.dtype),
            team=team,
        )
        team.launch(kernel, body, teams)
    _judge(plan, points, shifts, grades, found)


def _judge(plan: Plan, points: View, shifts: View, grades: View, found: View) -> None:
    kernel, team = plan.kernel("track_verdicts"), Team.of(plan.target, 256)
    body = kernel.render(
        "motion/track_verdicts.cl.j2",
        points=kernel.input("points", points, float32),
        shifts=kernel.input("shifts", shifts, fixed=[0, 1]),
        grades=kernel.input("grades", grades, fixed=[0]),
        found=kernel.output("found", found),
        team=team,
    )
    team.launch(kernel, body, 1)


def _halved(plan: Plan, x: View) -> View:
    half = plan.scratch(tuple(ceil_div(extent, 2) for extent in x.shape), x.dtype)
    emit_pyr_down(plan, x[..., None], half)
    return half
