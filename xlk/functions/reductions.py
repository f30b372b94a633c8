"""Reductions and cumulative sums and products.

`sum`, `max`, `min`, `any` and `all` hide Python's built-ins in this module.
"""

from __future__ import annotations

import operator
from typing import Any

from xlk.dispatch import apply, borrowing
from xlk.dtypes import DTypeLike, as_dtype
from xlk.errors import named, naming
from xlk.functions.views import reshape
from xlk.layout import Axes, as_ints
from xlk.plans.reduce import plan_reduce
from xlk.plans.scan import plan_scan
from xlk.tensor import Tensor
from xlk.transfers import Out, TensorLike, as_shaped, as_tensor, common_device

__all__ = [
    "all", "any", "argmax", "argmin", "count_nonzero", "cumprod", "cumsum", "cumulative_prod",
    "cumulative_sum", "max", "mean", "min", "prod", "std", "sum", "var",
]  # fmt: skip


def _reduce(
    kind: str,
    x: TensorLike,
    axis: Axes,
    keepdims: bool,
    out: Out,
    dtype: DTypeLike = None,
    *scalars: Any,
) -> Tensor:
    try:
        axes = None if axis is None else (axis,) if type(axis) is int else as_ints(axis)
        parameters = (kind, axes, bool(keepdims), None if dtype is None else as_dtype(dtype))
        x = as_shaped(x, out)
    except (TypeError, ValueError) as error:
        raise named(kind, error) from None
    return apply(kind, plan_reduce, (x, *scalars), parameters, out)


def sum(
    x: TensorLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Out = None,
    keepdims: bool = False,
) -> Tensor:
    """The sum over `axis`: one axis, several, or by default all. Integers and bools are summed in
    64 bits unless `dtype` is given."""
    return _reduce("sum", x, axis, keepdims, out, dtype)


def prod(
    x: TensorLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Out = None,
    keepdims: bool = False,
) -> Tensor:
    """The product over `axis`. Integers and bools are multiplied in 64 bits, which wrap, unless
    `dtype` is given."""
    return _reduce("prod", x, axis, keepdims, out, dtype)


def mean(
    x: TensorLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Out = None,
    keepdims: bool = False,
) -> Tensor:
    """The mean over `axis`, or NaN if that is empty. Integers and bools give float32."""
    return _reduce("mean", x, axis, keepdims, out, dtype)


def var(
    x: TensorLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Out = None,
    ddof: float | None = None,
    keepdims: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance over `axis`: the sum of squared deviations, divided by their number less
    `correction` (or `ddof`; by default 0). Integers and bools give float32."""
    return _reduce("var", x, axis, keepdims, out, dtype, _correction("var", ddof, correction))


def std(
    x: TensorLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Out = None,
    ddof: float | None = None,
    keepdims: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The standard deviation over `axis`: the square root of `var`."""
    return _reduce("std", x, axis, keepdims, out, dtype, _correction("std", ddof, correction))


def _correction(name: str, ddof: Any, correction: Any) -> Any:
    if ddof is not None and correction is not None:
        raise ValueError(f"{name}: give either ddof ({ddof}) or correction ({correction})")
    value = correction if ddof is None else ddof
    return 0 if value is None else value


def max(x: TensorLike, /, axis: Axes = None, out: Out = None, keepdims: bool = False) -> Tensor:
    """The largest element over `axis`, or NaN if any is."""
    return _reduce("max", x, axis, keepdims, out)


def min(x: TensorLike, /, axis: Axes = None, out: Out = None, keepdims: bool = False) -> Tensor:
    """The smallest element over `axis`, or NaN if any is."""
    return _reduce("min", x, axis, keepdims, out)


def any(x: TensorLike, /, axis: Axes = None, out: Out = None, keepdims: bool = False) -> Tensor:
    """Whether any element over `axis` is nonzero. NaN is nonzero."""
    return _reduce("any", x, axis, keepdims, out)


def all(x: TensorLike, /, axis: Axes = None, out: Out = None, keepdims: bool = False) -> Tensor:
    """Whether every element over `axis` is nonzero. NaN is nonzero."""
    return _reduce("all", x, axis, keepdims, out)


def count_nonzero(
    x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False, out: Out = None
) -> Tensor:
    """The number of nonzero elements over `axis`, as int64."""
    return _reduce("count_nonzero", x, axis, keepdims, out)


def argmax(
    x: TensorLike, /, axis: int | None = None, out: Out = None, *, keepdims: bool = False
) -> Tensor:
    """The int64 index of the first largest element, or of the first NaN, along `axis`. Without an
    axis it is an index into the flattened tensor."""
    return _reduce("argmax", x, _one_axis("argmax", axis), keepdims, out)


def argmin(
    x: TensorLike, /, axis: int | None = None, out: Out = None, *, keepdims: bool = False
) -> Tensor:
    """The int64 index of the first smallest element, or of the first NaN, along `axis`. Without an
    axis it is an index into the flattened tensor."""
    return _reduce("argmin", x, _one_axis("argmin", axis), keepdims, out)


def _one_axis(name: str, axis: int | None) -> int | None:
    try:
        return None if axis is None else operator.index(axis)
    except TypeError:
        raise TypeError(f"{name}: axis must be one integer or None, not {axis!r}") from None


@borrowing
def _scan(
    name: str,
    kind: str,
    x: TensorLike,
    axis: int | None,
    dtype: DTypeLike,
    out: Out,
    *,
    include_initial: bool = False,
    flatten: bool = False,
) -> Tensor:
    with naming(name):
        dtype = None if dtype is None else as_dtype(dtype)
        x = as_tensor(x, common_device(x, out))
    parameters = (kind, _one_axis(name, axis), dtype, bool(include_initial))
    return apply(name, plan_scan, (reshape(x, -1) if flatten else x,), parameters, out)


def cumulative_sum(
    x: TensorLike,
    /,
    axis: int | None = None,
    dtype: DTypeLike = None,
    out: Out = None,
    *,
    include_initial: bool = False,
) -> Tensor:
    """The running sum along `axis`, which only a 1-d tensor may omit. The dtype is `sum`'s, and
    `include_initial` puts a 0 first."""
    return _scan("cumulative_sum", "sum", x, axis, dtype, out, include_initial=include_initial)


def cumulative_prod(
    x: TensorLike,
    /,
    axis: int | None = None,
    dtype: DTypeLike = None,
    out: Out = None,
    *,
    include_initial: bool = False,
) -> Tensor:
    """The running product along `axis`, which only a 1-d tensor may omit. The dtype is `prod`'s,
    and `include_initial` puts a 1 first."""
    return _scan("cumulative_prod", "prod", x, axis, dtype, out, include_initial=include_initial)


def cumsum(
    x: TensorLike, /, axis: int | None = None, dtype: DTypeLike = None, out: Out = None
) -> Tensor:
    """As `cumulative_sum`, except that without an axis it runs over the flattened tensor."""
    return _scan("cumsum", "sum", x, axis, dtype, out, flatten=axis is None)


def cumprod(
    x: TensorLike, /, axis: int | None = None, dtype: DTypeLike = None, out: Out = None
) -> Tensor:
    """As `cumulative_prod`, except that without an axis it runs over the flattened tensor."""
    return _scan("cumprod", "prod", x, axis, dtype, out, flatten=axis is None)
