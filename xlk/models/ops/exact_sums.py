"""Convolutions and matrix products of 8-bit integers, summed exactly.

Where the device and the weights suit `byte_sums`, that does it. Otherwise the float kernels do:
float32 holds every integer up to 2**24, so a sum of products of integers is exact, in any order, if
no partial sum can pass that. Nearly every layer's weights are small enough. Those of the others are
cut into digits, whose products are added up in int32.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import xlk
from xlk import nn
from xlk.calls.dispatch import apply
from xlk.calls.transfers import HostArray
from xlk.compiler.plans.conv.planner import plan_convolution
from xlk.compiler.plans.conv.weights import Filters, Method, plan_pack, plan_unpack
from xlk.compiler.plans.plan import Plan
from xlk.core import dtypes
from xlk.core.target import Target
from xlk.errors import ModelError
from xlk.models.constants import Constant, as_tensor, upload
from xlk.models.ops import byte_sums
from xlk.models.ops.byte_sums import ByteWeights
from xlk.models.ops.convolution import weight_of
from xlk.models.ops.elementwise import converted
from xlk.models.ops.quantization import Parameter, elementwise, for_axis, for_columns, for_rows
from xlk.models.ops.table import Array, namespace
from xlk.models.ops.windows import LayerWindow, as_images, from_images
from xlk.nn.convolution import checked_filters
from xlk.tensor import Tensor

# The inputs span 255 levels that include 0. So a partial sum is at most 255 times the total of an
# output's positive weights, or of its negative ones, whichever is more.
_MAX_TOTAL = 2**24 // 255


class _Digit(NamedTuple):
    place: int  # its value, a power of two
    weights: Any


def _centred(x: Array, zero: Array, dtype: dtypes.DType) -> Array:
    def subtract(x: Array, zero: Array) -> Array:
        return converted(x, dtype) if zero is None else converted(x, dtype) - converted(zero, dtype)

    _check_bytes(x, zero)
    return elementwise(subtract, x, zero)


def _check_bytes(x: Array, zero: Array) -> None:
    for operand in (x,) if zero is None else (x, zero):
        if operand.dtype != x.dtype or x.dtype not in (dtypes.int8, dtypes.uint8):
            raise ModelError(f"{operand.dtype} is not supported here, only int8 and uint8")


def _digits(weights: Array) -> list[_Digit]:
    """Splits centred int32 weights, whose first axis is the outputs', into the fewest digits."""
    xp, depth = namespace(weights), weights.size // max(len(weights), 1)

    def is_exact(digit: Array, bits: int) -> bool:
        if depth * (2**bits - 1) <= _MAX_TOTAL:
            return True
        if isinstance(digit, Tensor):  # its values are not known
            return False
        rows = digit.reshape(len(digit), depth)
        return all((sign * rows).clip(0).sum(axis=1).max() <= _MAX_TOTAL for sign in (1, -1))

    def digit(shift: int, bits: int) -> Array:
        return weights if bits == 8 else xp.sign(weights) * (abs(weights) >> shift & 2**bits - 1)

    for bits in (8, 4, 2, 1):
        digits = {2**shift: digit(shift, bits) for shift in range(0, 8, bits)}
        if all(is_exact(each, bits) for each in digits.values()):
            return [_Digit(place, each.astype(dtypes.float32)) for place, each in digits.items()]
    raise ModelError(f"a sum of {depth:,} products is not supported")


def _total(digits: Sequence[_Digit], product: Callable[[Any], Array]) -> Array:
    """In int32, which wraps."""
    first, *rest = ((place, product(weights).astype(dtypes.int32)) for place, weights in digits)
    return sum((part * place for place, part in rest), first[1])


def _packed(
    weights: Constant,
    zero: Constant | None,
    key: Any,
    outputs_first: Callable[[HostArray], HostArray],
    pack: Callable[[Tensor], Any],
    unpack: Callable[[Any], HostArray],
    *,
    tries_bytes: bool = True,
) -> ByteWeights | list[_Digit]:
    """Constant weights, packed once: as bytes, or digit by digit. `outputs_first` is its own
    inverse."""
    shape = outputs_first(np.broadcast_to(0, weights.shape)).shape
    inputs_last = (shape[0], *shape[2:], shape[1])

    def offsets() -> Any:
        return for_axis(zero and zero.host().ravel(), shape, 0)

    def split(array: HostArray) -> ByteWeights | list[_Digit]:
        array = _centred(outputs_first(array), offsets(), dtypes.int32)
        rows = np.moveaxis(array, 1, -1).reshape(shape[0], math.prod(shape[1:]))
        if tries_bytes and (as_bytes := ByteWeights.of(rows, weights.device)):
            return as_bytes
        return [_Digit(place, pack(upload(each, weights.device))) for place, each in _digits(array)]

    def join(packed: ByteWeights | list[_Digit]) -> HostArray:
        if isinstance(packed, ByteWeights):
            array = np.moveaxis(packed.on_host().reshape(inputs_last), -1, 1)
        else:
            array = _total(packed, unpack)
        array = array if zero is None else array + offsets()
        return outputs_first(array).astype(weights.dtype)

    return weights.packed((key, zero, tries_bytes), split, join)


class _WithoutWinograd(Filters):
    """Winograd's transforms have fractions, so they round."""

    def method(self, target: Target) -> Method:
        method = super().method(target)
        return "product" if method == "winograd" else method


def _plan_convolution(plan: Plan, filters: Filters, is_packed: bool) -> None:
    plan_convolution(plan, None, _WithoutWinograd(*filters), is_packed)


def _plan_packing(plan: Plan, filters: Filters, unpacks: bool) -> None:
    (plan_unpack if unpacks else plan_pack)(plan, _WithoutWinograd(*filters))


def convolve(
    x: Tensor, zero: Parameter, w: Parameter, w_zero: Parameter, window: LayerWindow, groups: int
) -> Tensor:
    """The int32 convolution of `x - zero` with `w - w_zero`. Each output may have a `w_zero`."""
    shape = (*w.shape[:2], *window.kernel)
    filters = checked_filters(shape, window.stride, window.padding, window.dilation, groups, "NHWC")
    is_constant = isinstance(w, Constant) and not isinstance(w_zero, Tensor)

    def pack(plain: Tensor) -> Tensor:
        return apply("pack", _plan_packing, (plain.reshape(shape),), (filters, False))

    def unpack(packed: Tensor) -> HostArray:
        return apply("unpack", _plan_packing, (packed,), (filters, True)).numpy().reshape(w.shape)

    if zero is not None and zero.size != 1:
        raise ModelError("more than one zero point for the input is not supported")
    _check_bytes(x, zero := for_axis(zero, x.shape, 0))
    if is_constant and byte_sums.is_depthwise(filters, x):
        offsets = for_axis(w_zero and w_zero.host().ravel(), w.shape, 0)

        def by_taps(array: HostArray) -> Tensor:
            return byte_sums.depthwise_weights(
                _centred(array, offsets, dtypes.int16), shape, x.device
            )

        weights = w.packed(("depthwise", w_zero), by_taps)
        return from_images(byte_sums.depthwise(as_images(x), zero, weights, filters), x.ndim)
    if is_constant:
        key = ("ConvInteger", window.stride, window.dilation, groups)
        tries_bytes = byte_sums.can_convolve(filters, zero) and x.shape[1] == shape[1]
        digits = _packed(w, w_zero, key, np.asarray, pack, unpack, tries_bytes=tries_bytes)
    else:
        plain = _centred(as_tensor(w), for_axis(w_zero, w.shape, 0), dtypes.int32)
        digits = _digits(plain.reshape(shape))
    if isinstance(digits, ByteWeights):
        return from_images(byte_sums.convolve(as_images(x), zero, digits, filters), x.ndim)
    images = as_images(_centred(x, zero, dtypes.float32))

    def product(weights: Tensor) -> Tensor:
        operands = (images, None, None, weights)
        return apply("ConvInteger", _plan_convolution, operands, (filters, is_constant))

    return from_images(_total(digits, product), x.ndim)


def multiply(
    a: Tensor, zero: Parameter, b: Parameter, b_zero: Parameter, transposed: bool = False
) -> Tensor:
    """The int32 product `(a - zero) @ (b - b_zero)`. If `transposed`, b is `[N, K]`."""
    if isinstance(b, Constant) and b.ndim == 2 and not isinstance(b_zero, Tensor):
        order = np.asarray if transposed else np.transpose
        key = ("MatMulInteger", transposed)
        digits = _packed(b, b_zero, key, order, nn.Linear, weight_of)
        if isinstance(digits, ByteWeights):
            _check_bytes(a, for_rows(zero))
            return byte_sums.multiply(a, for_rows(zero), digits)
        rows = _centred(a, for_rows(zero), dtypes.float32)
        total: Tensor = _total(digits, lambda layer: layer(rows))
        return total
    b = as_tensor(b).T if transposed else as_tensor(b)
    columns = _centred(b, for_columns(b_zero), dtypes.int32)
    return xlk.matmul(_centred(a, for_rows(zero), dtypes.int32), columns)
