"""The exact Euclidean distance to the nearest zero of a mask: first within columns, then rows.

Along a row, the column with the nearest zero never moves to the left. So a few pixels far apart
search the whole row, and those between them search only between their answers.
"""

from __future__ import annotations

from typing import Any

from xlk.compiler.codegen.view import View
from xlk.compiler.plans.geometry.sampler import check_extents
from xlk.compiler.plans.images import plane
from xlk.compiler.plans.plan import Plan
from xlk.core.dtypes import float32, int32
from xlk.core.layout import ceil_div, round_up

_BAND = 24  # rows, whose bits a float holds exactly
_CPU_SPAN, _NEAR = 512, 32  # columns
_GPU_FAN = 8  # from the spacing of one launch's pixels to that of the next


def plan_distances(plan: Plan) -> None:
    mask = plane(given := plan.tensor(0))
    check_extents(mask.shape, 0, 0)
    out = plane(plan.output(given.shape, float32))
    if not out.size:
        return
    (height, width), on_cpu = mask.shape, plan.target.schedule == "cpu"
    bands, span = ceil_div(height, _BAND), _CPU_SPAN if on_cpu else 1
    columns, spans = plan.scratch((3, bands, round_up(width + 1, 16)), int32), ceil_div(width, span)

    def launch(template: str, count: int, sizes: dict[str, int], **views: View) -> None:
        kernel = plan.kernel()
        kernel.sizes(height=height, width=width, **sizes)
        hooks: dict[str, Any] = {"mask": None}
        for name, view in views.items():
            if view is mask:
                hooks[name] = kernel.input(name, view, fuses=True)
            else:
                hooks[name] = kernel.output(name, view, fixed=() if view is out else [-1])
        body = kernel.render(f"shapes/{template}.cl.j2", band=_BAND, span=span, near=_NEAR, **hooks)
        kernel.launch_range(body, count)

    launch("zeros_in_columns", bands * spans, {"spans": spans}, mask=mask, columns=columns)
    launch("zeros_in_columns", spans, {"spans": spans}, columns=columns)
    if on_cpu:
        room = round_up(width + 2 * _NEAR + 32, 16)
        lines, nearest = plan.scratch((bands, room), float32), plan.scratch((bands, room), int32)
        launch("distances_cpu", bands, {}, columns=columns, lines=lines, nearest=nearest, out=out)
        return
    lines, nearest = (plan.scratch((height, width + 1), dtype) for dtype in (float32, int32))
    launch("heights_gpu", mask.size, {}, columns=columns, lines=lines)
    spacing = 1
    while spacing * _GPU_FAN < width:
        spacing *= _GPU_FAN
    while spacing:
        sizes = {"spacing": spacing, "wider": spacing * _GPU_FAN, "spots": ceil_div(width, spacing)}
        launch(
            "distances_gpu", height * sizes["spots"], sizes, lines=lines, nearest=nearest, out=out
        )
        spacing //= _GPU_FAN
