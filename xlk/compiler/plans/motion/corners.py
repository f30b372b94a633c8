"""Shi and Tomasi's corners. One launch finds the peaks of their strength, and one picks from those.

A peak is a 64-bit key: the bits of its strength, and then its place in a bitmap of the image. No
two peaks touch, so a square of four pixels has at most one.
"""

from __future__ import annotations

import math

from xlk.compiler.codegen.view import View
from xlk.compiler.plans.geometry.sampler import check_extents
from xlk.compiler.plans.images import image
from xlk.compiler.plans.maps.elementwise import emit_constant, warm_constant
from xlk.compiler.plans.motion.frames import Team, grey
from xlk.compiler.plans.plan import Plan
from xlk.compiler.plans.sorting.sort import MAX_LENGTH, Sort
from xlk.core.dtypes import float32, int32, uint32, uint64
from xlk.core.layout import ceil_div, round_up

# A tile's rows and columns, and how many tiles a team takes. With its margin of three, a CPU's tile
# is whole vectors wide and stays in the first cache.
_TILES = {"cpu": (32, 58, 6), "gpu": (16, 26, 1)}


def plan_good_features(plan: Plan, max_count: int) -> None:
    """The operands are the image, the quality, the least distance and any mask."""
    x, mask = image(plan.tensor(0)), plan.optional(3) and plan.tensor(3)
    size = x.shape[:2]
    check_extents(size, 0, 0)
    if size[0] * round_up(size[1], 32) > MAX_LENGTH:
        raise ValueError(f"the image {size} has more than {MAX_LENGTH:,} pixels")
    if mask and mask.shape not in (size, (*size, 1)):
        raise ValueError(f"the mask must have shape {size}, not {mask.shape}")
    quality, distance = plan.optional(1), plan.optional(2)
    if not (quality and distance) or quality.ndim or distance.ndim:
        raise TypeError("quality and min_distance must each be one number")
    corners = plan.output((max_count, 2), float32)
    warm_constant(plan, math.nan, corners)
    if x.size and (max_count or plan.target.warming):
        peaks = _find_peaks(plan, grey(plan, x), mask and mask.permute((0, 1)), quality)
        _choose(plan, peaks, size, quality, distance, corners)
    else:
        emit_constant(plan, math.nan, corners)


def _find_peaks(plan: Plan, x: View, mask: View | None, quality: View) -> dict[str, View]:
    (height, width), (rows, columns, run) = x.shape, _TILES[plan.target.schedule]
    across = ceil_div(width, columns)
    tiles, team = across * ceil_div(height, rows), Team.of(plan.target, 128)
    teams = ceil_div(tiles, run)
    peaks = {
        "keys": plan.scratch((teams, run * rows * columns // 4), uint64),
        "strongest": plan.scratch((teams,), float32),
        "counts": plan.scratch((teams,), int32),
    }
    kernel = plan.kernel("corner_peaks")
    kernel.sizes(height=height, width=width, across=across, tiles=tiles, words=ceil_div(width, 32))
    body = kernel.render(
        "motion/corner_peaks.cl.j2",
        image=kernel.input("image", x, float32, fixed=[1]),
        mask=mask and kernel.input("mask", mask, float32),
        quality=kernel.source("quality", quality, float32).load(),
        rows=rows,
        columns=columns,
        run=run,
        team=team,
        **{name: kernel.output(name, view, fixed=[-1]) for name, view in peaks.items()},
    )
    team.launch(kernel, body, teams)
    return peaks


def _choose(
    plan: Plan,
    peaks: dict[str, View],
    size: tuple[int, ...],
    quality: View,
    distance: View,
    corners: View,
) -> None:
    team, (height, width) = Team.of(plan.target, 256), size
    if team.is_group:
        line = peaks["keys"].restride((1, peaks["keys"].size, 1), (0, 1, 0))
        ranked = plan.scratch(line.shape, uint64)
        Sort(plan, line, True, ranked, None).emit()
        peaks = peaks | {"keys": ranked[0, :, 0]}
    else:
        peaks = peaks | {"batch": plan.scratch((peaks["keys"].size,), uint64)}
    kernel, words = plan.kernel("corner_choice"), ceil_div(width, 32)
    kernel.sizes(height=height, width=width, words=words)
    body = kernel.render(
        f"motion/corner_choice_{plan.target.schedule}.cl.j2",
        taken=kernel.output("taken", plan.scratch((height * words,), uint32), fixed=[0]),
        corners=kernel.output("corners", corners),
        quality=kernel.source("quality", quality, float32).load(),
        distance=kernel.source("distance", distance, float32).load(),
        team=team,
        **{name: kernel.output(name, view, fixed=[-1]) for name, view in peaks.items()},
    )
    team.launch(kernel, body, 1)
