"""Convolutions and matrix products of 8-bit integers, on a CPU that multiplies four at a time.

The kernel takes unsigned inputs and signed weights without a zero point. So signed inputs are moved
up by 128, and the input's zero point is taken off afterwards, times the total of the weights.
A depthwise layer has no sum over channels, and multiplies its bytes one at a time, in 16 bits.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

import xlk
from xlk.calls.dispatch import apply
from xlk.calls.transfers import HostArray
from xlk.compiler.plans.conv.byte_depthwise import MAX_TAPS, plan_byte_depthwise
from xlk.compiler.plans.conv.weights import Filters
from xlk.compiler.plans.gemm import bytes as byte_product
from xlk.core import dtypes
from xlk.core.layout import Layout
from xlk.models.constants import upload
from xlk.models.ops.elementwise import converted
from xlk.models.ops.quantization import elementwise
from xlk.models.ops.table import Array
from xlk.models.ops.windows import padding_after
from xlk.runtime.device import Device
from xlk.tensor import Tensor

# With fewer channels, gathering the windows takes longer than the float kernel does.
_MIN_GATHERED_CHANNELS = 16


class ByteWeights(NamedTuple):
    panels: Tensor
    totals: Tensor  # of each output's weights
    shape: tuple[int, ...]  # out, in

    @staticmethod
    def of(weights: HostArray, device: Device) -> ByteWeights | None:
        """For centred weights of `[out, in]`, if they suit the device."""
        if not byte_product.suits(device._target, weights):
            return None
        panels = byte_product.packed(device._target, weights)
        totals = weights.sum(axis=1, dtype=np.int32)
        return ByteWeights(upload(panels, device), upload(totals, device), weights.shape)

    def on_host(self) -> HostArray:
        return byte_product.unpacked(self.panels.numpy(), self.shape).astype(np.int32)


def _unsigned(x: Array) -> Array:
    return x if x.dtype == dtypes.uint8 else converted(x, dtypes.uint8) ^ np.uint8(128)


def _zero_point(x: Tensor, zero: Array) -> Array:
    return _unsigned(np.zeros((), x.dtype) if zero is None else zero)


def multiply(x: Tensor, zero: Array, weights: ByteWeights) -> Tensor:
    """`(x - zero) @ weights.T` in int32."""
    return _product(_unsigned(x), _zero_point(x, zero), weights)


def _product(x: Tensor, zero: Array, weights: ByteWeights) -> Tensor:
    outputs, depth = weights.shape
    if x.shape[-1:] != (depth,):
        raise ValueError(f"the input has shape {x.shape}, but the weight takes {depth} features")
    rows = x.reshape(math.prod(x.shape[:-1]), depth)
    if depth % 4:
        rows = xlk.pad(rows, ((0, 0), (0, -depth % 4)))
    elif rows.strides[1] != 1:
        rows = xlk.copy(rows)
    sums = apply("integer_product", byte_product.plan_product, (rows, weights.panels), (outputs,))

    def centred(sums: Array, zero: Array, totals: Array) -> Array:
        return sums - converted(zero, dtypes.int32) * totals

    result: Tensor = sums.reshape(*x.shape[:-1], outputs)
    if isinstance(zero, Tensor) or zero.any():
        result = elementwise(centred, result, zero, weights.totals)
    return result


def can_convolve(filters: Filters, zero: Array) -> bool:
    """Padding is filled with the zero point, so that has to be known."""
    _, inputs, *window = filters.shape
    can_pad = not isinstance(zero, Tensor) or not any(filters.window.padding or [1])
    return (
        filters.groups == 1 and can_pad and (window == [1, 1] or inputs >= _MIN_GATHERED_CHANNELS)
    )


def convolve(images: Tensor, zero: Array, weights: ByteWeights, filters: Filters) -> Tensor:
    """`images` have their channels last, and `weights` are `[out, row * column * in]`."""
    x, zero = _unsigned(images), _zero_point(images, zero)
    axes = filters.window.axes(*x.shape[1:3])
    sides = [(0, 0), *((axis.before, padding_after(axis)) for axis in axes), (0, 0)]
    if np.any(sides):
        x = xlk.pad(x, sides, constant_values=int(zero))
    (rows, columns), (image, row, column, channel) = axes, x._layout.strides
    shape = (len(x), rows.outputs, columns.outputs, rows.kernel, columns.kernel, x.shape[3])
    steps = (row * rows.stride, column * columns.stride)
    taps = (row * rows.dilation, column * columns.dilation)
    windows = x._view(Layout(shape, x.dtype, (image, *steps, *taps, channel)))
    return _product(windows.reshape(*shape[:3], math.prod(shape[3:])), zero, weights)


def is_depthwise(filters: Filters, x: Tensor) -> bool:
    """Whether `depthwise` suits a layer and its input of `[N, C, ...]`."""
    target, (channels, inputs, *window) = x.device._target, filters.shape
    if not (target.byte_products and x.size and math.prod(window) <= MAX_TAPS):
        return False
    return inputs == 1 and channels == filters.groups == x.shape[1] >= target.vector_width


def depthwise_weights(centred: HostArray, shape: tuple[int, ...], device: Device) -> Tensor:
    by_taps = centred.reshape(shape)[:, 0].transpose(1, 2, 0)
    return upload(by_taps.view(np.uint16).astype(np.int32), device)


def depthwise(images: Tensor, zero: Array, weights: Tensor, filters: Filters) -> Tensor:
    """`images` have their channels last."""
    if zero is not None and not isinstance(zero, Tensor):
        zero = np.int32(zero) if zero else None
    return apply("ConvInteger", plan_byte_depthwise, (images, zero, weights), (filters,))
