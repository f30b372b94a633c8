"""The planners of the pooling functions: shapes, results, and when a reduction will do."""

from __future__ import annotations

from xlk.compiler.codegen import expression as ex
from xlk.compiler.codegen import ops
from xlk.compiler.codegen.view import View
from xlk.compiler.plans.plan import Plan, adjustable
from xlk.compiler.plans.pooling import accumulators
from xlk.compiler.plans.pooling.arrangement import Geometry
from xlk.compiler.plans.pooling.schedules import emit_pool
from xlk.compiler.plans.reduce.reductions import emit_reduce
from xlk.compiler.plans.window import (
    MAX_EXTENT,
    Axis,
    Window,
    channels_last,
    image_size,
    row_axis,
    with_image_size,
)
from xlk.core import dtypes
from xlk.core.layout import Shape, ceil_div


@adjustable
def plan_pool(plan: Plan, kind: str, window: Window, layout: str, count_padding: bool) -> None:
    """`kind` is "max" or "mean"."""
    x = plan.tensor(0)
    _pool(plan, kind, x, window_geometry(x.shape, window, layout, count_padding), layout)


def plan_adaptive(plan: Plan, kind: str, size: tuple[int | None, int | None], layout: str) -> None:
    x = plan.tensor(0)
    extents = image_size(x.shape, layout)
    if not 0 < min(extents) <= max(extents) <= MAX_EXTENT:
        raise ValueError(f"height and width must be from 1 to {MAX_EXTENT}; the shape is {x.shape}")
    rows, columns = (_bins(have, want or have) for have, want in zip(extents, size, strict=True))
    is_adaptive = plan.target.general or not (rows.is_tiling and columns.is_tiling)
    _pool(plan, kind, x, Geometry(rows, columns, is_adaptive), layout)


def plan_located(plan: Plan, result: str, window: Window, layout: str) -> None:
    """The maxima, and where they are as `result`: "indices" or "mask"."""
    x = plan.tensor(0)
    geometry = window_geometry(x.shape, window, layout)
    shape = pooled_shape(x.shape, geometry, layout)
    views = {"x": channels_last(x, layout), "y": channels_last(plan.output(shape, x.dtype), layout)}
    if result == "indices":
        views[result] = channels_last(plan.output(shape, dtypes.int64), layout)
    else:
        mask = plan.output(mask_shape(x.shape, geometry, layout), x.dtype)
        views[result] = taps_first(mask, layout)
    emit_pool(plan, geometry, accumulators.maximum(x.dtype, locate=True), views)


def plan_quantized(plan: Plan, kind: str, window: Window, layout: str, count_padding: bool) -> None:
    """The operands are x, the scale, and the offset or None."""
    x, scale, offset = plan.tensor(0), plan.optional(1), plan.optional(2)
    if scale is None:
        raise TypeError("scale must be a number or a tensor, not None")
    geometry = window_geometry(x.shape, window, layout, count_padding)
    value: ex.Expression = ex.Arg(0, x.dtype)
    if not dtypes.is_float(x.dtype) and not dtypes.is_float(scale.dtype):
        value = ex.cast(value, dtypes.float32)  # an integer product would wrap before it saturated
    value, operands = ops.call("multiply", value, scale.arg(1)), {"scale": scale}
    if offset is not None:
        value, operands["offset"] = ops.call("add", value, offset.arg(2)), offset
    dtype = dtypes.int8 if offset is None else dtypes.uint8
    y = plan.output(pooled_shape(x.shape, geometry, layout), dtype)
    views = {"x": x, "y": y} | {name: view.broadcast_to(y.shape) for name, view in operands.items()}
    views = {name: channels_last(view, layout) for name, view in views.items()}
    accumulator = _accumulator(plan, kind, x, geometry)
    emit_pool(plan, geometry, accumulator, views, ex.saturate(value, dtype))


def window_geometry(
    shape: Shape, window: Window, layout: str, count_padding: bool = False
) -> Geometry:
    return Geometry(*window.axes(*image_size(shape, layout)), count_padding=count_padding)


def pooled_shape(shape: Shape, geometry: Geometry, layout: str) -> Shape:
    return with_image_size(shape, layout, geometry.rows.outputs, geometry.columns.outputs)


def mask_shape(shape: Shape, geometry: Geometry, layout: str) -> Shape:
    h, w = geometry.rows, geometry.columns
    return with_image_size(shape, layout, h.kernel, w.kernel, h.outputs, w.outputs)


def taps_first(mask: View, layout: str) -> View:
    """A mask as (window row, window column, then the output's axes, channels-last)."""
    axis = row_axis(mask.shape[2:], layout)
    moved = mask.permute([axis, axis + 1, *range(axis), *range(axis + 2, mask.ndim)])
    return channels_last(moved, layout, leading=2)


def _bins(size: int, outputs: int) -> Axis:
    """Adaptive bins: a window where they divide the input, and otherwise bounds on them."""
    step = ceil_div(size, outputs)
    return Axis(size, outputs, step + bool(size % outputs), step)


def _accumulator(plan: Plan, kind: str, x: View, geometry: Geometry) -> accumulators.Accumulator:
    if kind == "max":
        return accumulators.maximum(x.dtype)
    area = accumulators.MAX_AREA if plan.target.general else geometry.area
    return accumulators.mean(x.dtype, area)


def _pool(plan: Plan, kind: str, x: View, geometry: Geometry, layout: str) -> None:
    accumulator = _accumulator(plan, kind, x, geometry)
    y = plan.output(pooled_shape(x.shape, geometry, layout), x.dtype)
    views = {"x": channels_last(x, layout), "y": channels_last(y, layout)}
    would_wrap = kind == "mean" and dtypes.is_integer(x.dtype) and x.dtype.itemsize == 8
    is_whole = geometry.rows.is_whole and geometry.columns.is_whole
    plan.ignores_gaps_in = (0,) if layout == "NHWC" and not is_whole else ()
    for reduces in plan.target.every(is_whole and not would_wrap, False, not would_wrap):
        if reduces:
            _reduce(plan, kind, views["x"], views["y"], accumulator)
        else:
            emit_pool(plan, geometry, accumulator, views)


def _reduce(plan: Plan, kind: str, x: View, y: View, accumulator: accumulators.Accumulator) -> None:
    """For a window that is the whole image. The views are channels-last."""
    if kind == "max" or dtypes.is_float(x.dtype):
        emit_reduce(plan, kind, x, (-3, -2), y[..., 0, 0, :])
        return
    # A reduction's mean is a float, so it only sums. Pooling that sum as a single pixel, amid a
    # window's worth of padding, divides it exactly.
    total = plan.scratch(y.shape, dtypes.int64)
    emit_reduce(plan, "sum", x, (-3, -2), total[..., 0, 0, :])
    rows, columns = (Axis(1, 1, size, MAX_EXTENT, after=size - 1) for size in x.shape[-3:-1])
    emit_pool(plan, Geometry(rows, columns, count_padding=True), accumulator, {"x": total, "y": y})
