"""Checks a convolution's operands, and hands it to the method that its weights take."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xlk.compiler.codegen.kernel import Epilogue
from xlk.compiler.codegen.view import View
from xlk.compiler.plans.conv import dense, depthwise, direct, general, pairs, patches, winograd
from xlk.compiler.plans.conv.problem import Convolution, layer_store
from xlk.compiler.plans.conv.weights import Filters, Packing, split_axis
from xlk.compiler.plans.gemm.emit import emit_empty_sum
from xlk.compiler.plans.gemm.linear import FusedActivation
from xlk.compiler.plans.plan import Plan
from xlk.compiler.plans.window import channels_last, image_size, with_image_size


def plan_convolution(
    plan: Plan, activation: FusedActivation | None, filters: Filters, is_packed: bool
) -> None:
    """The operands are as for `layer_store`."""
    plan.ignores_gaps_in = (0,) if filters.layout == "NHWC" else ()
    _plan(plan, activation, filters, is_packed, has_rows=True)


def plan_convolution1d(plan: Plan, filters: Filters) -> None:
    """x, the weight and the result have no axis of rows. `filters` has one, of height 1."""
    shape = plan.tensor(0).shape
    if len(shape) not in (2, 3):
        raise ValueError(f"x has 3 dimensions, or 2 without the batch, but the shape is {shape}")
    _plan(plan, None, filters, False, has_rows=False)


def _plan(
    plan: Plan,
    activation: FusedActivation | None,
    filters: Filters,
    is_packed: bool,
    *,
    has_rows: bool,
) -> None:
    x, weight = plan.tensor(0), plan.tensor(3)
    layout, features = filters.layout, filters.shape[0]
    row_axis = x.ndim - (2 if layout == "NHWC" else 1)  # where one would go

    def as_image(view: View) -> View:
        return view if has_rows else split_axis(view, row_axis, 1)

    size = image_size(as_image(x).shape, layout)
    channel_axis = x.ndim - (1 if layout == "NHWC" else 2 + has_rows)
    _check_channels(
        x.shape, x.shape[channel_axis], filters, filters.shape if has_rows else weight.shape
    )
    rows, columns = filters.window.axes(*size)
    shape = (*x.shape[:channel_axis], features, *x.shape[channel_axis + 1 :])
    if has_rows:
        shape = with_image_size(shape, layout, rows.outputs, columns.outputs)
    else:
        shape = (*shape[:row_axis], columns.outputs, *shape[row_axis + 1 :])
        weight = split_axis(weight, 2, 1)

    total, expression, operands = layer_store(plan, activation, features)

    def arranged(view: View) -> View:
        return split_axis(channels_last(as_image(view), layout), 3, filters.groups)

    method = filters.method(plan.target)
    given = plan.outs[0] if plan.outs and plan.outs[0].shape == shape else None
    scattered = (
        given and method in ("product", "pairs") and not dense.can_store(arranged(given), layout)
    )
    out = arranged(plan.output(shape, expression.dtype, contiguous=bool(scattered)))
    if not out.size:
        return
    stored_with = tuple(
        (view if view.scalar else split_axis(view, 0, filters.groups)).broadcast_to(out.shape)
        for view in operands
    )
    epilogue = Epilogue(expression, stored_with) if operands or activation else None
    last = layout == "NHWC"
    problem = Convolution(arranged(x), out, rows, columns, total, epilogue, last)

    packing = Packing.choose(filters, plan.target)
    if method == "pairs":  # it is its own general kernel
        pairs.emit(plan, problem, weight, filters.pairs)
        return
    if plan.target.general:
        plain = split_axis(weight, 0, filters.groups)[:, None]
        general.emit(plan, problem, packing.by_panels(weight) if is_packed else plain)
        return
    if not x.size:
        emit_empty_sum(plan, out, epilogue)
        return
    if not is_packed:
        weight = _usable(plan, filters, packing, weight)
    if method in ("depthwise", "narrow"):
        depthwise.emit(plan, problem, weight.permute(map(packing.order.index, range(5))), method)
    elif method == "winograd":
        winograd.emit(plan, problem, weight)
    elif direct.suits(plan, problem):
        direct.emit(plan, problem, weight)
    elif plan.target.schedule == "cpu" and patches.suits(plan, problem, weight):
        patches.emit(plan, problem, weight)
    else:
        dense.emit(plan, problem, weight)


def _check_channels(
    shape: Sequence[int], channels: int, filters: Filters, weight: Sequence[int]
) -> None:
    groups, each = filters.groups, filters.shape[1]
    has = f"the {filters.layout} input {shape} has {channels} channels"
    if channels % groups:
        raise ValueError(f"{has}, which do not divide into {groups} groups")
    if channels != groups * each:
        split = f" ({groups} groups of {each})" if groups > 1 else ""
        raise ValueError(f"{has}, but the weight {weight} takes {groups * each}{split}")


def _usable(plan: Plan, filters: Filters, packing: Packing, weight: View) -> View:
    """A plain weight with the packing's axes: where it lies if a kernel can read it there."""
    method, view = filters.method(plan.target), packing.arranged(filters, weight)
    if method == "depthwise" and (plan.target.schedule == "gpu" or filters.layout == "NCHW"):
        return view
    is_direct = plan.target.schedule == "gpu" and filters.layout == "NHWC"
    matrices = view.reshape((*view.shape[:2], math.prod(view.shape[2:])))
    if method == "product" and matrices and not is_direct:
        return view
    packed = plan.scratch(packing.shape(filters), weight.dtype)
    packing.emit(plan, filters, weight, packed)
    return packed
