"""Transposed convolution: each input pixel adds a window of values to the result.

| Case | Launches |
|---|---|
| On a GPU, channels last and a stride of up to 2 | A direct convolution for each phase |
| Channels last, and windows that tile the result | A product for each tap, stored in its place |
| The same with few outputs | One product makes every window, and maps put them in place |
| One input and one output in each group | Each output pixel multiplies and adds up its taps |
| All others | One product makes every window, in scratch, and each output pixel adds up its taps |
"""

from __future__ import annotations

import itertools
import math
import operator
from typing import NamedTuple

from xlk.compiler.codegen import expression as ex
from xlk.compiler.codegen.kernel import Epilogue
from xlk.compiler.codegen.view import View
from xlk.compiler.plans.conv import direct, general
from xlk.compiler.plans.conv.problem import Convolution, layer_store
from xlk.compiler.plans.conv.weights import split_axis
from xlk.compiler.plans.gemm.emit import emit_empty_sum, emit_product
from xlk.compiler.plans.gemm.linear import FusedActivation
from xlk.compiler.plans.gemm.product import with_operands
from xlk.compiler.plans.geometry.walk import Walk
from xlk.compiler.plans.maps.elementwise import emit_copy, emit_map, reshaped
from xlk.compiler.plans.plan import Plan
from xlk.compiler.plans.window import (
    MAX_EXTENT,
    Axis,
    Pair,
    channels_last,
    image_size,
    with_image_size,
)
from xlk.core.dtypes import DType
from xlk.core.layout import ceil_div

# The weight is (input, output, row, column). A product reads it with its axes in this order.
WEIGHT_ORDER = {"NCHW": (0, 1, 2, 3), "NHWC": (0, 2, 3, 1)}
# A product for each tap needs this many outputs and columns to fill its tiles.
_MIN_TILED_OUTPUTS = 8
_MIN_TILED_COLUMNS = 16
_MAX_PHASES = 4


class Spread(NamedTuple):
    """Along one axis, tap t of input i lands on output i·stride + t·dilation − before. The result
    ends `after` short of the last tap. Where either is negative, the result is longer instead."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    def outputs(self, inputs: int) -> int:
        whole = (inputs - 1) * self.stride + (self.kernel - 1) * self.dilation + 1
        return whole - self.before - self.after

    @property
    def is_tiling(self) -> bool:
        dense = self.dilation == 1 or self.kernel == 1
        return dense and self.kernel == self.stride and self.before == self.after == 0


class TransposedFilters(NamedTuple):
    rows: Spread
    columns: Spread
    groups: int
    layout: str


def plan_transposed(
    plan: Plan, activation: FusedActivation | None, filters: TransposedFilters
) -> None:
    """The operands are as for `layer_store`."""
    x, weight = plan.tensor(0), plan.tensor(3)
    layout, features = filters.layout, weight.shape[1] * filters.groups
    size = _output_size(image_size(x.shape, layout), filters)
    channel_axis = x.ndim - (1 if layout == "NHWC" else 3)
    if x.shape[channel_axis] != weight.shape[0]:
        raise ValueError(
            f"the {layout} input {x.shape} has {x.shape[channel_axis]} channels, "
            f"but the weight {weight.shape} takes {weight.shape[0]}"
        )
    total, expression, operands = layer_store(plan, activation, features)

    shape = with_image_size(x.shape, layout, *size)
    shape = (*shape[:channel_axis], features, *shape[channel_axis + 1 :])
    x, out = (channels_last(v, layout) for v in (x, plan.output(shape, expression.dtype)))
    if not out.size:
        return
    stored_with = tuple(view.broadcast_to(out.shape) for view in operands)
    epilogue = Epilogue(expression, stored_with) if operands or activation else None
    if plan.target.general:
        _emit_general(plan, filters, x, weight, out, total, epilogue)
    elif not x.size:
        emit_empty_sum(plan, out, epilogue)
    elif _takes_phases(plan, filters, weight):
        _emit_phases(plan, filters, x, _packed(plan, weight, layout), out, total, epilogue)
    elif _tiles(filters) and features < _MIN_TILED_OUTPUTS and weight.shape[0] > 1:
        _emit_shuffle(
            plan, _windows(plan, filters, x, _packed(plan, weight, layout), total), out, epilogue
        )
    elif weight.shape[:2] == (filters.groups, 1):
        taps = x[:, :, :, None, None].broadcast_to((*x.shape[:3], *weight.shape[2:], features))
        _emit_sums(plan, filters, taps, weight[:, 0].permute((1, 2, 0)), out, total, epilogue)
    elif _is_tiled(filters, x, out):
        _emit_tiles(plan, x, _packed(plan, weight, layout), out, epilogue)
    else:
        taps = _windows(plan, filters, x, _packed(plan, weight, layout), total)
        _emit_sums(plan, filters, taps, None, out, total, epilogue)


def _output_size(size: Pair, filters: TransposedFilters) -> Pair:
    if 0 in size:
        raise ValueError(f"the input's height and width must be positive, not {size}")
    height, width = filters.rows.outputs(size[0]), filters.columns.outputs(size[1])
    if min(height, width) < 1:
        raise ValueError(f"the padding leaves a height and width of {height} and {width}")
    if max(height + abs(filters.rows.before), width + abs(filters.columns.before)) > MAX_EXTENT:
        raise ValueError(f"a result of {height} by {width} passes the limit of {MAX_EXTENT}")
    return height, width


def _packed(plan: Plan, weight: View, layout: str) -> View:
    """The weight, contiguous and with its axes in the layout's order: where it lies if it is so."""
    arranged = weight.permute(WEIGHT_ORDER[layout])
    if arranged.layout.is_contiguous:
        return arranged
    packed = plan.scratch(arranged.shape, weight.dtype)
    emit_copy(plan, arranged, packed, name="pack")
    return packed


def _takes_phases(plan: Plan, filters: TransposedFilters, weight: View) -> bool:
    is_dense = plan.target.schedule == "gpu" and weight.shape[0] > filters.groups
    phases = filters.rows.stride * filters.columns.stride
    return is_dense and filters.layout == "NHWC" and phases <= _MAX_PHASES


def _phase(spread: Spread, size: int, first: int) -> tuple[Axis, list[int]]:
    """The outputs from `first` on, a stride apart, all get the same taps. Those taps, from the last
    to the first, are the window of a plain convolution."""
    reach = [first + spread.before - tap * spread.dilation for tap in range(spread.kernel)]
    taps = [tap for tap in reversed(range(spread.kernel)) if reach[tap] % spread.stride == 0]
    outputs = len(range(first, spread.outputs(size), spread.stride))
    gap = spread.dilation // math.gcd(spread.stride, spread.dilation)
    before = -reach[taps[0]] // spread.stride if taps else 0
    return Axis(size, outputs, len(taps), 1, gap, before), taps


def _emit_phases(
    plan: Plan,
    filters: TransposedFilters,
    x: View,
    weight: View,
    out: View,
    dtype: DType,
    epilogue: Epilogue | None,
) -> None:
    """`weight` is (input, row, column, output)."""
    down, across = filters.rows.stride, filters.columns.stride
    by_groups = split_axis(weight, 0, filters.groups).permute((0, 2, 3, 1, 4))[:, None]
    for top, left in itertools.product(range(down), range(across)):
        rows, row_taps = _phase(filters.rows, x.shape[1], top)
        columns, column_taps = _phase(filters.columns, x.shape[2], left)
        phase = operator.itemgetter(
            (slice(None), slice(top, None, down), slice(left, None, across))
        )
        problem = Convolution(
            x, phase(out), rows, columns, dtype, with_operands(epilogue, phase), True
        )
        if not problem.taps:
            emit_empty_sum(plan, problem.out, problem.epilogue)
        elif problem.out.size:
            taps = by_groups[:, :, _backwards(row_taps), _backwards(column_taps)]
            grouped = problem.with_views(lambda view: split_axis(view, 3, filters.groups))
            direct.emit(plan, grouped, taps, is_packed=False)


def _backwards(taps: list[int]) -> slice:
    """For evenly spaced taps, from the highest to the first that there can be."""
    return slice(taps[0], None, taps[1] - taps[0]) if taps[1:] else slice(taps[0], taps[0] + 1)


def _tiles(filters: TransposedFilters) -> bool:
    tiling = filters.rows.is_tiling and filters.columns.is_tiling
    return tiling and filters.groups == 1 and filters.layout == "NHWC"


def _is_tiled(filters: TransposedFilters, x: View, out: View) -> bool:
    large = out.shape[3] >= _MIN_TILED_OUTPUTS and x.shape[2] >= _MIN_TILED_COLUMNS
    return _tiles(filters) and large


def _emit_shuffle(plan: Plan, taps: View, out: View, epilogue: Epilogue | None) -> None:
    """`taps` is as `_windows` gives it. The epilogue is a map of its own, so that its vectors are
    full whatever the window's width."""
    by_rows = taps.permute((0, 1, 3, 2, 4, 5))
    emit_copy(plan, by_rows, sums := plan.scratch(by_rows.shape, taps.dtype), name="copy")
    epilogue = epilogue or Epilogue(ex.Arg(0, taps.dtype))
    operands = [reshaped(plan, sums, out.shape), *epilogue.operands]
    emit_map(plan, ex.cast(epilogue.expression, out.dtype), operands, out)


def _emit_tiles(plan: Plan, x: View, weight: View, out: View, epilogue: Epilogue | None) -> None:
    """For each image, input row and tap: (column, input) @ (input, output)."""

    def by_tap(view: View) -> View:
        tiles = split_axis(split_axis(view, 2, x.shape[2]), 1, x.shape[1])
        return tiles.permute((0, 1, 2, 4, 3, 5))

    matrices, epilogue = weight.permute((1, 2, 0, 3)), with_operands(epilogue, by_tap)
    emit_product(plan, x[:, :, None, None], matrices, by_tap(out), epilogue, is_layer=True)


def _emit_general(
    plan: Plan,
    filters: TransposedFilters,
    x: View,
    weight: View,
    out: View,
    dtype: DType,
    epilogue: Epilogue | None,
) -> None:
    def grouped(view: View) -> View:
        return split_axis(view, 3, filters.groups)

    rows, columns = (
        Axis(size, outputs, spread.kernel, spread.stride, spread.dilation, spread.before)
        for spread, size, outputs in zip(
            (filters.rows, filters.columns), x.shape[1:], out.shape[1:], strict=False
        )
    )
    problem = Convolution(x, out, rows, columns, dtype, epilogue, filters.layout == "NHWC")
    by_outputs = split_axis(weight, 0, filters.groups).permute((0, 2, 1, 3, 4))[:, None]
    general.emit(plan, problem.with_views(grouped), by_outputs, is_transposed=True)


def _windows(plan: Plan, filters: TransposedFilters, x: View, weight: View, dtype: DType) -> View:
    """What each input pixel adds: (image, row, column, tap's row, tap's column, channel)."""
    (images, height, width, channels), groups = x.shape, filters.groups
    window, inputs = (filters.rows.kernel, filters.columns.kernel), channels // groups
    if filters.layout == "NCHW":
        outputs = weight.shape[1]
        taps = plan.scratch((images, groups * outputs, *window, height, width), dtype)
        pixels = reshaped(plan, x.permute((0, 3, 1, 2)), (images, groups, inputs, height * width))
        matrices = reshaped(plan, weight, (groups, inputs, outputs * math.prod(window)))
        result = reshaped(plan, taps, (images, groups, matrices.shape[2], height * width))
        emit_product(plan, matrices.permute((0, 2, 1)), pixels, result)
        return taps.permute((0, 4, 5, 2, 3, 1))

    outputs, count = weight.shape[3], images * height * width
    taps = plan.scratch((images, height, width, *window, groups * outputs), dtype)
    pixels = reshaped(plan, x, (count, groups, inputs)).permute((1, 0, 2))
    # A group's outputs are one stretch of a tap's channels, so with groups each tap is a product.
    products = math.prod(window) if groups > 1 else 1
    columns = math.prod(window) // products * outputs
    matrices = reshaped(plan, weight, (groups, inputs, products, columns)).permute((2, 0, 1, 3))
    result = reshaped(plan, taps, (count, products, groups, columns)).permute((1, 2, 0, 3))
    emit_product(plan, pixels, matrices, result, is_layer=True)
    return taps


def _axis(name: str, spread: Spread) -> dict[str, int | str]:
    """The taps that land on one output are `tap_step` apart, and their inputs `input_step`."""
    common = math.gcd(spread.stride, spread.dilation)
    tap_step, input_step = spread.stride // common, spread.dilation // common
    return {
        "name": name,
        "stride": spread.stride,
        "dilation": spread.dilation,
        "common": common,
        "tap_step": tap_step,
        "input_step": input_step,
        "inverse": pow(input_step, -1, tap_step),
        "count": ceil_div(spread.kernel, tap_step),
    }


def _emit_sums(
    plan: Plan,
    filters: TransposedFilters,
    taps: View,
    weight: View | None,
    out: View,
    dtype: DType,
    epilogue: Epilogue | None,
) -> None:
    """Adds up `taps`, as `_windows` gives them, each times its `weight` if there is one."""
    kernel = plan.kernel()
    walk = Walk(kernel, out, dtype)
    kernel.sizes(row_before=filters.rows.before, column_before=filters.columns.before)
    body = kernel.render(
        "conv/overlap_add.cl.j2",
        walk=walk,
        taps=kernel.input("taps", taps, dtype),
        w=weight and kernel.input("w", weight, dtype),
        out=kernel.output("out", out, dtype, epilogue=epilogue),
        rows=_axis("row", filters.rows),
        columns=_axis("column", filters.columns),
    )
    walk.launch(body)
