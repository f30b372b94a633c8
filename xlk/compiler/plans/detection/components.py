"""Connected components, for their own sake and for the hysteresis of Canny's detector.

A CPU joins runs of foreground, band by band. A GPU joins pixels, through atomics.
"""

from __future__ import annotations

from typing import Any

from xlk.compiler.codegen import expression as ex
from xlk.compiler.codegen.view import View
from xlk.compiler.plans.color.pixels import Pixels
from xlk.compiler.plans.images import plane
from xlk.compiler.plans.maps.elementwise import emit_constant, emit_copy, warm_constant
from xlk.compiler.plans.plan import Plan
from xlk.compiler.plans.reduce.scan import emit_scan
from xlk.core import dtypes
from xlk.core.dtypes import int32
from xlk.core.layout import ceil_div

_MAX_PIXELS = 2**31 - 2**26
_BANDS_PER_CORE, _MIN_BAND = 8, 8


def plan_components(plan: Plan, connectivity: int, max_count: int) -> None:
    mask = plane(plan.tensor(0))
    labels = plan.output(mask.shape, int32)
    stats, count = plan.output((max_count, 5), int32), plan.output((), int32)
    for result in (stats, count):
        (warm_constant if mask.size else emit_constant)(plan, 0, result)
    if mask.size:
        _emit(plan, mask, labels, int(connectivity == 8), (stats, count))


def emit_hysteresis(plan: Plan, marks: View, edges: View, connectivity: int = 8) -> None:
    """Stores 255 for each component of `marks` that holds a 2, and 0 elsewhere."""
    _emit(plan, marks, edges, int(connectivity == 8), None)


def _emit(plan: Plan, x: View, y: View, reach: int, summary: tuple[View, View] | None) -> None:
    if x.size > _MAX_PIXELS:
        raise ValueError(f"the image {x.shape} has more than {_MAX_PIXELS:,} pixels")
    (_join_runs if plan.target.schedule == "cpu" else _join_pixels)(plan, x, y, reach, summary)


def _join_runs(plan: Plan, x: View, y: View, reach: int, summary: tuple[View, View] | None) -> None:
    height, width = x.shape
    band = max(ceil_div(height, _BANDS_PER_CORE * plan.target.compute_units), _MIN_BAND)
    bands, most = ceil_div(height, band), 1 + height * ceil_div(width, 2)
    shapes = {"edges": (2 * most,), "parents": (most,), "rows": (height, 2)}
    runs = {name: plan.scratch(shape, int32) for name, shape in shapes.items()}

    def launch(name: str, items: int, reads_x: bool = False, **written: View) -> None:
        kernel = plan.kernel(name)
        kernel.sizes(height=height, width=width, band=band, reach=reach)
        hooks: dict[str, Any] = {k: kernel.output(k, view, fixed=[-1]) for k, view in runs.items()}
        hooks |= {k: kernel.output(k, view) for k, view in written.items()}
        if reads_x:
            hooks["x"] = kernel.input("x", x, fuses=True)
        body = kernel.render(f"detection/{name}_cpu.cl.j2", hysteresis=not summary, **hooks)
        kernel.launch_range(body, items)

    launch("find_runs", bands, reads_x=True)
    if summary:
        boxes = plan.scratch(summary[0].shape, int32)
        launch("number_runs", 1, stats=summary[0], count=summary[1], boxes=boxes)
    else:
        launch("number_runs", 1)
    launch("paint_runs", bands, y=y, lines=plan.scratch((bands, width + 128), y.dtype))


def _join_pixels(
    plan: Plan, x: View, y: View, reach: int, summary: tuple[View, View] | None
) -> None:
    parents, starts, roots = (plan.scratch((x.size + 1,), int32) for _ in range(3))

    def launch(step: str, read: dict[str, View], **written: View) -> None:
        kernel = plan.kernel(f"components_{step}")
        kernel.sizes(width=x.shape[1], reach=reach)
        hooks = {name: kernel.input(name, view) for name, view in read.items()}
        hooks |= {name: kernel.output(name, view) for name, view in written.items()}
        options = {"step": step, "hysteresis": not summary}
        kernel.launch_range(kernel.render("detection/pixels_gpu.cl.j2", **options, **hooks), x.size)

    launch("start", {"x": x}, parents=parents, starts=starts)
    launch("join", {"x": x}, parents=parents)
    if not summary:
        launch("resolve", {"starts": starts}, parents=parents, roots=roots)
        launch("label", {"starts": starts, "roots": roots}, y=y)
        return
    is_root, numbers = plan.scratch((x.size,), dtypes.uint8), parents[: x.size]
    launch("resolve", {"starts": starts}, parents=parents, roots=roots, is_root=is_root)
    emit_scan(plan, "sum", is_root, 0, numbers)
    boxes = plan.scratch(summary[0].shape, dtypes.uint32)
    emit_constant(plan, 0, boxes)
    launch("label", {"starts": starts, "roots": roots, "numbers": numbers}, y=y, boxes=boxes)
    emit_copy(plan, numbers[-1], summary[1])
    _emit_stats(plan, boxes, summary[0])


def _emit_stats(plan: Plan, boxes: View, stats: View) -> None:
    """From the boxes of kernels/detection/pixels_gpu.cl.j2."""
    rows = Pixels(plan, boxes.shape[:1])
    fields = tuple(rows.channels(boxes))
    codes = "~{0}", "~{1}", "{2} - ~{0}", "{3} - ~{1}", "{4}"
    rows.store_channels(
        stats, [ex.Operation(f"{{4}} ? (int)({x}) : 0", fields, int32) for x in codes]
    )
    rows.emit()
