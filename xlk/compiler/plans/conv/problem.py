"""A convolution in the one form that the methods know."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from xlk.compiler.codegen.ctype import compute_type
from xlk.compiler.codegen.expression import Expression
from xlk.compiler.codegen.kernel import Epilogue, KernelBuilder
from xlk.compiler.codegen.view import View
from xlk.compiler.plans.gemm.emit import accumulator
from xlk.compiler.plans.gemm.linear import (
    FusedActivation,
    check_bias,
    result_dtype,
    store_expression,
)
from xlk.compiler.plans.gemm.product import with_operands
from xlk.compiler.plans.plan import Plan
from xlk.compiler.plans.window import Axis
from xlk.core import dtypes
from xlk.core.dtypes import DType


@dataclass(frozen=True)
class Convolution:
    """`x`, `out` and the epilogue's operands are (image, row, column, group, channel), whatever
    their layout in memory, and none is empty. Sums are in `dtype`."""

    x: View
    out: View
    rows: Axis
    columns: Axis
    dtype: DType
    epilogue: Epilogue | None
    channels_last: bool

    @property
    def taps(self) -> int:
        return self.rows.kernel * self.columns.kernel

    @property
    def is_pointwise(self) -> bool:
        """Whether each pixel of the result comes from that pixel of the input alone."""
        return self.taps == 1 and self.rows.is_tiling and self.columns.is_tiling

    def with_views(self, change: Callable[[View], View]) -> Convolution:
        epilogue = with_operands(self.epilogue, change)
        return replace(self, x=change(self.x), out=change(self.out), epilogue=epilogue)

    def declare(self, kernel: KernelBuilder) -> None:
        """Gives a kernel the geometry as run-time sizes: `in_h`, `stride_w`, `inputs` and so on."""
        for suffix, axis in (("h", self.rows), ("w", self.columns)):
            sizes = {
                "in": axis.size,
                "out": axis.outputs,
                "kernel": axis.kernel,
                "stride": axis.stride,
                "dilation": axis.dilation,
                "pad": axis.before,
            }
            for name, value in sizes.items():
                kernel.size(f"{name}_{suffix}", value)
        kernel.sizes(groups=self.x.shape[3], inputs=self.x.shape[4], outputs=self.out.shape[4])

    def hooks(
        self, kernel: KernelBuilder, weight: View, **fixed: Collection[int]
    ) -> dict[str, object]:
        """A template's `x`, `w`, `out` and `t`. `fixed` has the fixed axes by a hook's name."""
        return {
            "x": kernel.input("x", self.x, self.dtype, fixed=fixed.get("x", ())),
            "w": kernel.input("w", weight, self.dtype, fixed=fixed.get("w", ())),
            "out": kernel.output(
                "out", self.out, self.dtype, epilogue=self.epilogue, fixed=fixed.get("out", ())
            ),
            "t": compute_type(self.dtype),
        }


def layer_store(
    plan: Plan, activation: FusedActivation | None, features: int
) -> tuple[DType, Expression, list[View]]:
    """The dtype of the sums, the expression that stores one, and that expression's operands.

    The plan's operands are x, a bias, no multiplier, the weight, and the activation's scalars.
    """
    x, bias, weight = plan.tensor(0), plan.optional(1), plan.tensor(3)
    if bias is not None:
        check_bias(bias.shape, features)
    dtype = result_dtype(x.dtype, weight.dtype, bias.dtype if bias else None)
    if not dtypes.is_float(dtype):
        raise TypeError(
            f"the input or the weight must be a float, not {x.dtype} and {weight.dtype}"
        )
    scalars = [plan.optional(4 + i) for i in range(activation.scalars if activation else 0)]
    return accumulator(dtype), *store_expression(dtype, bias, activation, scalars)
