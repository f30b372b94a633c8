"""Matrix products."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from xlk.dispatch import apply, borrowing
from xlk.dtypes import DTypeLike, as_dtype
from xlk.errors import naming
from xlk.layout import Shape, ShapeLike, as_ints, is_one_int
from xlk.plans.gemm.contractions import plan_matmul, plan_tensordot, plan_vecdot
from xlk.tensor import Tensor
from xlk.transfers import Out, TensorLike, as_tensors

__all__ = ["matmul", "tensordot", "vecdot"]


def matmul(a: TensorLike, b: TensorLike, /, *, dtype: DTypeLike = None, out: Out = None) -> Tensor:
    """The matrix product `a @ b`, with NumPy's rules for vectors and for batches that broadcast.
    Integers wrap in the promoted dtype; `dtype` converts the operands first, so `dtype=xlk.int32`
    gives the exact product of int8 matrices. 16-bit floats are summed in float32."""
    if dtype is not None:
        with naming("matmul"):
            dtype = as_dtype(dtype)
    return apply("matmul", plan_matmul, (a, b), () if dtype is None else (dtype,), out)


@naming("tensordot")
@borrowing
def tensordot(
    a: TensorLike,
    b: TensorLike,
    /,
    axes: int | Sequence[ShapeLike] = 2,
    *,
    out: Out = None,
) -> Tensor:
    """The sum of products over the last `axes` axes of `a` and the first of `b`, or over a pair of
    lists of axes. The result has the other axes of `a`, and then those of `b`."""
    summed: int | tuple[Shape, Shape]
    if is_one_int(axes):
        summed = operator.index(axes)  # type: ignore[arg-type]
    elif len(pair := list(axes)) == 2:  # type: ignore[arg-type]
        summed = as_ints(pair[0]), as_ints(pair[1])
    else:
        raise ValueError(f"axes is a count or a pair of lists of axes, not {axes!r}")
    return apply("tensordot", plan_tensordot, as_tensors(a, b), (summed,), out)


@naming("vecdot")
def vecdot(a: TensorLike, b: TensorLike, /, *, axis: int = -1, out: Out = None) -> Tensor:
    """The dot products of the vectors along `axis`. The other axes broadcast."""
    return apply("vecdot", plan_vecdot, (a, b), (operator.index(axis),), out)
