"""Elementwise functions. Each is a row of the op table."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from xlk import dtypes
from xlk.codegen import ops
from xlk.dispatch import TensorLike, apply
from xlk.plans.elementwise import plan_map
from xlk.tensor import Tensor

__all__ = [
    "abs", "add", "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "clip", "div", "divide", "equal", "exp", "floor_divide",
    "greater", "greater_equal", "less", "less_equal", "max_", "maximum", "min_", "minimum", "mul",
    "multiply", "negative", "not_equal", "positive", "pow", "remainder", "sqrt", "square", "sub",
    "subtract", "tanh", "where",
]  # fmt: skip


class Unary(Protocol):
    def __call__(self, x: TensorLike, /, *, out: Tensor | None = None) -> Tensor: ...


class Binary(Protocol):
    def __call__(
        self, x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None
    ) -> Tensor: ...


def map_op(name: str, *operands: TensorLike, out: Tensor | None, row: str | None = None) -> Tensor:
    """The public function `name`, which is the op table's `row` of the same name by default."""
    return apply(name, plan_map, operands, (ops.call, row or name), out)


def unary(name: str, doc: str) -> Unary:
    parameters = (ops.call, name)

    def function(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
        return apply(name, plan_map, (x,), parameters, out)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def binary(name: str, doc: str) -> Binary:
    parameters = (ops.call, name)

    def function(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
        return apply(name, plan_map, (x1, x2), parameters, out)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


add = binary("add", "x1 + x2.")
subtract = binary("subtract", "x1 - x2.")
multiply = binary("multiply", "x1 * x2.")
divide = binary("divide", "x1 / x2. Integers give float32.")
floor_divide = binary("floor_divide", "x1 // x2. An integer divided by zero gives 0.")
remainder = binary("remainder", "x1 % x2, with the sign of x2. An integer modulo zero gives 0.")
pow = binary("pow", "x1 ** x2.")
maximum = binary("maximum", "The larger operand, or NaN if either is.")
minimum = binary("minimum", "The smaller operand, or NaN if either is.")
negative = unary("negative", "-x.")
positive = unary("positive", "+x: a copy.")
abs = unary("abs", "The absolute value.")
square = unary("square", "x * x.")
sqrt = unary("sqrt", "The square root.")
exp = unary("exp", "e ** x.")
tanh = unary("tanh", "The hyperbolic tangent.")
equal = binary("equal", "x1 == x2.")
not_equal = binary("not_equal", "x1 != x2.")
less = binary("less", "x1 < x2.")
less_equal = binary("less_equal", "x1 <= x2.")
greater = binary("greater", "x1 > x2.")
greater_equal = binary("greater_equal", "x1 >= x2.")
bitwise_and = binary("bitwise_and", "x1 & x2.")
bitwise_or = binary("bitwise_or", "x1 | x2.")
bitwise_xor = binary("bitwise_xor", "x1 ^ x2.")
bitwise_invert = unary("bitwise_invert", "~x.")
bitwise_left_shift = binary("bitwise_left_shift", "x1 << x2.")
bitwise_right_shift = binary("bitwise_right_shift", "x1 >> x2.")

sub, mul, div, min_, max_ = subtract, multiply, divide, minimum, maximum


def where(
    condition: TensorLike, x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None
) -> Tensor:
    """x1 where `condition` is true, and x2 elsewhere."""
    return apply("where", plan_map, (condition, x1, x2), (ops.call, "where"), out)


def clip(
    x: TensorLike, /, min: TensorLike = None, max: TensorLike = None, *, out: Tensor | None = None
) -> Tensor:
    """x, raised to `min` and then lowered to `max`. Either may be None. NaN passes through."""
    dtype = getattr(x, "dtype", None)
    if isinstance(dtype, np.dtype) and dtypes.is_integer(dtype):
        lowest, highest = dtypes.finite_range(dtype)
        min = lowest if type(min) is int and min < lowest else min
        max = highest if type(max) is int and max > highest else max
    if min is None and max is None:
        return map_op("clip", x, out=out, row="positive")
    if min is None:
        return map_op("clip", x, max, out=out, row="minimum")
    if max is None:
        return map_op("clip", x, min, out=out, row="maximum")
    return map_op("clip", x, min, max, out=out)
