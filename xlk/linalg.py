"""Norms of vectors and matrices, and batches of small systems of equations."""

from __future__ import annotations

import math
from typing import Any, Literal

from xlk.calls.dispatch import apply, apply_many, borrowing
from xlk.calls.transfers import Out, TensorLike, as_tensors
from xlk.compiler.plans.fitting import equations
from xlk.core import dtypes
from xlk.core.layout import Axes, normalize_axes
from xlk.errors import naming
from xlk.functions import elementwise, reductions
from xlk.functions.casting import astype
from xlk.functions.views import squeeze
from xlk.tensor import Tensor

__all__ = ["det", "inv", "lstsq", "norm", "solve", "vector_norm"]


@naming("vector_norm")
@borrowing
def vector_norm(
    x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2, out: Out = None
) -> Tensor:
    """sum(|x| ** ord) ** (1 / ord) over `axis`. An `ord` of 0 counts the nonzero elements, and an
    infinite one gives the largest or the smallest magnitude. Integers give float32."""
    (tensor,) = as_tensors(x, out=out)
    axes, power = normalize_axes(axis, tensor.ndim), ord
    if isinstance(power, str) or not dtypes.is_scalar(power):
        raise ValueError(f"the ord of a vector norm is a number, not {power!r}")
    dtype = dtypes.to_float(tensor.dtype)
    values = astype(tensor, dtypes.compute_dtype(dtype), copy=False)
    if power == 2:
        result = elementwise.sqrt(reductions.sum(values * values, axes, keepdims=keepdims))
    elif power == math.inf:
        result = reductions.max(abs(values), axes, keepdims=keepdims, initial=0)
    elif power == -math.inf:
        result = reductions.min(abs(values), axes, keepdims=keepdims)
    elif power == 0:
        result = reductions.count_nonzero(values, axes, keepdims=keepdims)
    else:
        total = reductions.sum(abs(values) ** float(power), axes, keepdims=keepdims)
        result = total ** (1 / float(power))
    return astype(result, dtype, copy=False, out=out)


@naming("norm")
@borrowing
def norm(
    x: TensorLike,
    /,
    ord: float | Literal["fro"] | None = None,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    out: Out = None,
) -> Tensor:
    """`vector_norm` over one axis, or a matrix norm over two: "fro", or with 1 or inf the largest
    sum of a column's or a row's magnitudes. Without `ord` it is the root of the sum of squares."""
    (tensor,) = as_tensors(x, out=out)
    axes = normalize_axes(axis, tensor.ndim)
    kind: Any = ord
    if len(axes) not in (1, 2) and (kind is not None or axis is not None):
        raise ValueError(f"a norm is over one axis or two, not {len(axes)}; use vector_norm")
    if kind is None or len(axes) == 1 or kind == "fro":
        power = 2 if kind is None or len(axes) == 2 else kind
        return vector_norm(tensor, axis=axes, keepdims=keepdims, ord=power, out=out)
    if kind not in (1, -1, math.inf, -math.inf):
        raise ValueError(f"the ord of a matrix norm is 'fro', 1, -1, inf or -inf, not {kind!r}")
    summed, compared = axes if abs(kind) == 1 else axes[::-1]
    sums = vector_norm(tensor, axis=summed, keepdims=True, ord=1)
    result = vector_norm(sums, axis=compared, keepdims=True, ord=math.copysign(math.inf, kind))
    return astype(result if keepdims else squeeze(result, axes), result.dtype, copy=False, out=out)


def solve(a: TensorLike, b: TensorLike, /, *, out: Out = None) -> Tensor:
    """The `x` for which `a @ x` is `b`. `a` is `(..., N, N)` with N up to 32, and `b` is `(N,)` or
    `(..., N, K)`. A singular matrix gives NaN or infinities."""
    return apply("solve", equations.plan_solve, (a, b), (), out)


def inv(a: TensorLike, /, *, out: Out = None) -> Tensor:
    """The inverse of each matrix of `(..., N, N)`, with N up to 32. A singular one gives NaN or
    infinities."""
    return apply("inv", equations.plan_inverse, (a,), (), out)


def det(a: TensorLike, /, *, out: Out = None) -> Tensor:
    """The determinant of each matrix of `(..., N, N)`, with N up to 32."""
    return apply("det", equations.plan_determinant, (a,), (), out)


def lstsq(
    a: TensorLike, b: TensorLike, rcond: float | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The shortest `x` that brings `a @ x` nearest to `b`, the sums of the squared residuals, and
    the rank and singular values of `a`, which is `(..., M, N)` with N up to 32. Singular values up
    to `rcond` times the largest count as 0."""
    if not (rcond is None or dtypes.is_scalar(rcond)):
        raise TypeError(f"lstsq: rcond must be a number or None, not {rcond!r}")
    operands = a, b, 0.0 if rcond is None else rcond
    x, residuals, rank, singular = apply_many("lstsq", equations.plan_least_squares, operands)
    return x, residuals, rank, singular
