"""A CPU's depthwise convolution of bytes, which sums in int32."""

from __future__ import annotations

from xlk.compiler.plans.conv import depthwise
from xlk.compiler.plans.conv.problem import Convolution
from xlk.compiler.plans.conv.weights import Filters
from xlk.compiler.plans.plan import Plan
from xlk.core import dtypes

MAX_TAPS = 2**15  # so that no sum leaves int32


def plan_byte_depthwise(plan: Plan, filters: Filters) -> None:
    """The operands are bytes of (image, row, column, channel), their zero point or None, and
    weights of (row, column, channel). Each of those is an int16 in the low half of an int32."""
    x, zero, weight = plan.tensor(0), plan.optional(1), plan.tensor(2)
    rows, columns = filters.window.axes(*x.shape[1:3])
    out = plan.output((x.shape[0], rows.outputs, columns.outputs, x.shape[3]), dtypes.int32)
    if out.size:
        problem = Convolution(x[..., None], out[..., None], rows, columns, out.dtype, None, True)
        by_channels = weight.permute((2, 0, 1))[:, None, None]
        depthwise.emit_pixels(plan, problem, by_channels, plan.target.lanes(out.dtype), zero=zero)
