"""The planner of every resize. Each axis has an `AxisRule`, and this picks the schedule.

| Schedule | Takes | Its taps |
|---|---|---|
| Tiles | Images on a CPU, by OpenCV's rules | Each tile works them out |
| Points | The same on a GPU, and where tiles cannot fuse or have no room | Each pixel does |
| Tables | Any rule, axes and dtype | The host works them out, and uploads them once |
| Antialiased | Images, by Pillow's rules | A kernel tabulates them |

The first two take a new size in one launch, with no upload.
"""

from __future__ import annotations

from xlk.compiler.codegen.view import View
from xlk.compiler.plans.geometry.antialias import emit_antialiased
from xlk.compiler.plans.geometry.axis_rules import FILTERS, AxisRule, Placement
from xlk.compiler.plans.geometry.resize_images import ImageResize
from xlk.compiler.plans.geometry.resize_tables import Table, emit_passes, resized, warm_passes
from xlk.compiler.plans.geometry.sampler import check_extents, in_dense_rows, joined
from xlk.compiler.plans.images import MAX_CHANNELS, check_dtype
from xlk.compiler.plans.maps.elementwise import emit_copy
from xlk.compiler.plans.plan import Plan
from xlk.core.layout import Shape


def plan_resize(plan: Plan, axes: Shape, ragged: tuple[bool, ...]) -> None:
    """The operands are x, and then the indices and the weights of each of `axes`."""
    x = plan.tensor(0)
    tables = [
        Table(axis, plan.tensor(1 + 2 * i), plan.optional(2 + 2 * i), is_ragged)
        for i, (axis, is_ragged) in enumerate(zip(axes, ragged, strict=True))
    ]
    out = plan.output(resized(x.shape, tables), x.dtype)
    if plan.target.warming and x.size:
        warm_passes(plan, x)
    if tables:
        emit_passes(plan, x, out, tables)
    else:
        emit_copy(plan, x, out)


def opencv_rule(inputs: int, outputs: int, name: str) -> AxisRule:
    if name in ("nearest", "area", "enlarged_area"):  # from the corner, by a ratio rounded twice
        return AxisRule(inputs, outputs, FILTERS[name], Placement(1 / (outputs / inputs)))
    centres = Placement(inputs, outputs, centre=0.5, back=0.5)
    return AxisRule(inputs, outputs, FILTERS[name], centres)


def plan_resize_images(
    plan: Plan, height: int, width: int, interpolation: str, antialias: bool = False
) -> None:
    """Each image of a batch, and each four of its channels, is resized by itself."""
    given = plan.tensor(0)
    if given.ndim not in (2, 3, 4):
        shapes = "(H, W), (H, W, C) or (N, H, W, C)"
        raise ValueError(f"the image must be {shapes}, not {given.shape}")
    check_dtype(given)
    batch = given.shape[: given.ndim == 4]
    check_extents(given.shape[len(batch) :], height, width)
    out = plan.output((*batch, height, width, *given.shape[len(batch) + 2 :]), given.dtype)
    sources, results = (
        x[None, ..., None] if x.ndim == 2 else x[(None,) * (4 - x.ndim)] for x in (given, out)
    )
    for number in range(sources.shape[0] if out.size else 0):
        for first in range(0, sources.shape[3], MAX_CHANNELS):
            part = number, ..., slice(first, first + MAX_CHANNELS)
            emit_resize(plan, sources[part], results[part], interpolation, antialias)


def emit_resize(
    plan: Plan, source: View, result: View, interpolation: str, antialias: bool = False
) -> None:
    (rows, columns, _), (height, width, _) = source.shape, result.shape
    # The kernel of "nearest" gives a copy too, and sliding through that size then compiles nothing.
    keeps_its_kernel = interpolation == "nearest" and not plan.target.general
    if source.shape == result.shape and not keeps_its_kernel and not plan.target.warming:
        emit_copy(plan, source, result)
        return
    if antialias and interpolation != "area":
        emit_antialiased(plan, source, result, interpolation)
        return
    names = [interpolation]
    if interpolation == "area":
        enlarges = height > rows or width > columns
        names = plan.target.every("enlarged_area" if enlarges else "area", "area", "enlarged_area")
    with in_dense_rows(plan, source, result) as images:
        for name in names:
            down, across = opencv_rule(rows, height, name), opencv_rule(columns, width, name)
            _emit_image(plan, ImageResize(plan, down, across, *images))


def _emit_image(plan: Plan, resize: ImageResize) -> None:
    source, result, name = resize.source, resize.result, resize.sampler.interpolation
    # Tiles read whole rows of memory, and those of "nearest" write memory too.
    needs_hooks = resize.is_sparse and (plan.is_fused(source) or not joined(source))
    needs_hooks |= name == "nearest" and (plan.is_fused(result) or not joined(result))
    if plan.target.schedule == "gpu" or needs_hooks:
        resize.emit_points()
        return
    for fits in plan.target.every(name != "area" or resize.float_tile() > 0, True, name != "area"):
        (resize.emit_tiles if fits else resize.emit_points)()
