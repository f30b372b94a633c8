"""Arithmetic, logic, bits, casts and activations."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import xlk
from xlk import nn
from xlk.calls.dispatch import apply
from xlk.compiler.codegen import ctype
from xlk.compiler.codegen import expression as ex
from xlk.compiler.plans.maps.elementwise import plan_map
from xlk.core import dtypes
from xlk.core.dtypes import DType
from xlk.errors import ModelError
from xlk.models.ops.table import Array, namespace, op
from xlk.tensor import Tensor

# The op, and its function in both xlk and NumPy.
_UNARY = {
    **{name: name.lower() for name in "Abs Ceil Floor Round Sign Sqrt Reciprocal IsNaN".split()},
    **{name: name.lower() for name in "Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan".split()},
    **{name: name.lower() for name in "Sinh Cosh Tanh Asinh Acosh Atanh".split()},
    "Neg": "negative", "Not": "logical_not", "BitwiseNot": "bitwise_invert",
}  # fmt: skip
_BINARY = {
    "Add": "add", "Sub": "subtract", "Mul": "multiply", "Equal": "equal", "Less": "less",
    "LessOrEqual": "less_equal", "Greater": "greater", "GreaterOrEqual": "greater_equal",
    "And": "logical_and", "Or": "logical_or", "Xor": "logical_xor", "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or", "BitwiseXor": "bitwise_xor",
}  # fmt: skip
_VARIADIC = {"Max": "maximum", "Min": "minimum", "Sum": "add"}
# These have no counterpart in NumPy, so they do not fold.
_ON_DEVICE = {
    "Erf": xlk.erf, "Relu": nn.relu, "Sigmoid": nn.sigmoid, "HardSwish": nn.hardswish,
    "Mish": nn.mish, "Softplus": nn.softplus, "Softsign": nn.softsign,
}  # fmt: skip


def _unary(name: str) -> Callable[..., Array]:
    return lambda x: getattr(namespace(x), name)(x)


def _binary(name: str) -> Callable[..., Array]:
    return lambda a, b: getattr(namespace(a, b), name)(a, b)


def _variadic(name: str) -> Callable[..., Array]:
    return lambda first, *rest: functools.reduce(_binary(name), rest, first)


def _on_device(function: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x: function(x)


for _rows, _make in ((_UNARY, _unary), (_BINARY, _binary), (_VARIADIC, _variadic)):
    for _op, _name in _rows.items():
        op(_op, folds=True, pointwise=True)(_make(_name))
for _op, _function in _ON_DEVICE.items():
    op(_op, pointwise=True)(_on_device(_function))


def converted(x: Array, dtype: DType) -> Array:
    return x if x.dtype == dtype else x.astype(dtype)


def widened(x: Array) -> Array:
    """In the dtype of its arithmetic, as squares and exponentials would overflow a narrow float."""
    return converted(x, dtypes.compute_dtype(x.dtype))


@op("Div", folds=True, pointwise=True)
def divide(a: Array, b: Array) -> Array:
    xp = namespace(a, b)
    if dtypes.is_float(a.dtype):
        return xp.divide(a, b)
    return xp.floor_divide(xp.subtract(a, xp.fmod(a, b)), b)  # rounds towards zero


@op("Mod", folds=True, pointwise=True)
def modulo(a: Array, b: Array, *, fmod: int = 0) -> Array:
    xp = namespace(a, b)
    return xp.fmod(a, b) if fmod else xp.remainder(a, b)


@op("Pow", folds=True, pointwise=True)
def power(base: Array, exponent: Array) -> Array:
    if dtypes.is_float(base.dtype):
        exponent = converted(exponent, dtypes.compute_dtype(base.dtype))
    elif dtypes.is_integer(exponent.dtype):
        exponent = converted(exponent, base.dtype)
    else:  # an error of one bit in a float32 power would truncate to another integer
        exponent = converted(exponent, dtypes.float64)
    return converted(namespace(base, exponent).pow(base, exponent), base.dtype)


@op("Mean", folds=True, pointwise=True)
def mean(first: Array, *rest: Array) -> Array:
    return _variadic("add")(first, *rest) / (1 + len(rest))


@op("BitShift", folds=True, pointwise=True)
def shift(x: Array, count: Array, *, direction: str) -> Array:
    xp = namespace(x, count)
    return {"LEFT": xp.left_shift, "RIGHT": xp.right_shift}[direction](x, count)


@op("Where", folds=True, pointwise=True)
def where(condition: Array, a: Array, b: Array) -> Array:
    return namespace(condition, a, b).where(condition, a, b)


@op("Clip", folds=True, pointwise=True)
def clip(x: Array, low: Array = None, high: Array = None) -> Array:
    if low is None and high is None:
        return x
    # Before opset 11 the bounds were float32 attributes, whatever the dtype of x.
    bounds = [None if bound is None else converted(bound, x.dtype) for bound in (low, high)]
    if isinstance(x, Tensor) and all(type(b) is np.float32 and np.isfinite(b) for b in bounds):
        return _between(x, *bounds)
    return namespace(x, low, high).clip(x, *bounds)


def _between(x: Tensor, low: Any, high: Any) -> Tensor:
    """`clip` takes three times the instructions, as it allows for bounds that are NaN."""
    raised = xlk.where(x < low, low, x)
    return xlk.where(raised > high, high, raised)


@op("IsInf", folds=True, pointwise=True)
def is_infinite(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    return ((x == np.inf) & bool(detect_positive)) | ((x == -np.inf) & bool(detect_negative))


@op("Cast", folds=True, pointwise=True)
def cast(x: Array, *, to: DType, saturate: int = 1, round_mode: str = "up") -> Array:
    """`saturate` concerns only float8, and `round_mode` only a dtype that xlk lacks."""
    if to == dtypes.float8_e4m3fn != x.dtype and saturate:
        x = namespace(x).clip(converted(x, dtypes.float32), *dtypes.finite_range(to))
    return converted(x, to)


@op("CastLike", measures=["like"], folds=True)
def cast_like(x: Array, like: Any, *, saturate: int = 1, round_mode: str = "up") -> Array:
    return cast(x, to=like.dtype, saturate=saturate)


def _with_bits(dtype: DType, x: ex.Expression) -> ex.Expression:
    bits = f"as_{ctype.storage_type(dtype)}({ctype.encode('{0}', x.dtype)})"
    return ex.Operation(ctype.decode(bits, dtype), (x,), dtype, exact=True)


@op("BitCast", folds=True, pointwise=True)
def bit_cast(x: Array, *, to: DType) -> Array:
    if to.itemsize != x.dtype.itemsize:
        raise ModelError(f"{x.dtype} and {to} differ in width")
    if not isinstance(x, Tensor):
        return x.view(to)
    return x != 0 if to == dtypes.bool_ else apply("bit_cast", plan_map, (x,), (_with_bits, to))


@op("LeakyRelu", pointwise=True)
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return nn.leaky_relu(x, alpha)


@op("PRelu", pointwise=True)
def prelu(x: Array, slope: Array) -> Tensor:
    return xlk.where(xlk.less(x, 0), xlk.multiply(x, slope), x)


@op("Elu", pointwise=True)
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return nn.elu(x, alpha)


@op("Selu", pointwise=True)
def selu(
    x: Tensor, *, alpha: float = 1.67326319217681885, gamma: float = 1.05070102214813232
) -> Any:
    return nn.elu(x, alpha) * gamma


@op("Celu", pointwise=True)
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return xlk.where(x > 0, x, xlk.expm1(x / alpha) * alpha)


@op("Gelu", "com.microsoft.Gelu", pointwise=True)
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return nn.gelu(x, approximate)  # type: ignore[arg-type]  # it checks the name


@op("Swish", pointwise=True)
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return nn.silu(x) if alpha == 1 else xlk.multiply(x, nn.sigmoid(x * alpha))


@op("SwiGLU")
def swiglu(gate: Tensor, value: Tensor, *, alpha: float = 1.0) -> Tensor:
    return xlk.multiply(swish(gate, alpha=alpha), value)


@op("GeGLU")
def geglu(gate: Tensor, value: Tensor, *, approximate: str = "none") -> Tensor:
    return xlk.multiply(gelu(gate, approximate=approximate), value)


@op("HardSigmoid", pointwise=True)
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return _between(x * alpha + beta, 0.0, 1.0)


@op("ThresholdedRelu", pointwise=True)
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return xlk.where(x > alpha, x, 0)


@op("Shrink", pointwise=True)
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Array:
    return converted(xlk.where(x < -lambd, x + bias, xlk.where(x > lambd, x - bias, 0)), x.dtype)


@op("Dropout", host=["ratio", "training"], folds=True)
def dropout(x: Array, ratio: Array = None, training: Array = None, *, seed: int = 0) -> Array:
    if training is not None and training.item() and (ratio is None or ratio.item()):
        raise ModelError("training mode is not supported")
    return x, np.broadcast_to(np.True_, x.shape)
