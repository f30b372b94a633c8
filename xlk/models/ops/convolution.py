"""Convolutions and matrix products, whose constant weights are packed once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

import xlk
from xlk import nn
from xlk.calls.transfers import HostArray
from xlk.compiler.plans.conv.weights import Pairs
from xlk.compiler.plans.window import PaddingLike
from xlk.core import dtypes
from xlk.core.dtypes import DType
from xlk.models.constants import Constant, as_tensor, upload
from xlk.models.ops import volumes
from xlk.models.ops.elementwise import converted
from xlk.models.ops.layout import pointwise
from xlk.models.ops.shapes import pad, pad_widths
from xlk.models.ops.table import OPS, ints, op
from xlk.models.ops.windows import as_images, from_images, geometry
from xlk.models.precision import Weights
from xlk.runtime.device import Device
from xlk.tensor import Tensor

# A pointwise op to apply to a layer's result: its name, the numbers that are its other operands,
# and its attributes as pairs.
Activation: TypeAlias = tuple[str, tuple[float | None, ...], tuple[tuple[str, Any], ...]]


def as_function(activation: Activation | None) -> Callable[[Tensor], Tensor] | None:
    if activation is None:
        return None
    name, numbers, attributes = activation
    function = functools.partial(OPS[name].function, **dict(attributes))
    return lambda x: function(
        x, *(None if n is None else np.asarray(n, x.dtype)[()] for n in numbers)
    )


def weight_of(layer: nn.Conv2d | nn.Linear) -> HostArray:
    weight: Tensor = layer.__getstate__()["weight"]
    return weight.numpy()


@op("Conv", packs=["weight", "bias"], host=["margins", "margin_axes"], passes_on=geometry)
def convolution(
    x: Tensor,
    weight: Tensor | Constant,
    bias: Tensor | Constant | None = None,
    margins: HostArray | None = None,
    margin_axes: HostArray | None = None,
    *,
    group: int = 1,
    activation: Activation | None = None,
    weights: Weights | None = None,
    **attributes: Any,
) -> Tensor:
    """The passes add the activation, and the margins, which are the operands of a Pad before it."""
    if x.ndim == 5:
        x = x if margins is None else pad(x, margins, None, margin_axes)
        y = volumes.convolve(convolution, x, weight, bias, group, **attributes)
        return volumes.activated(y, as_function(activation))
    widths = [(0, 0)] * x.ndim if margins is None else pad_widths(margins, margin_axes, x.ndim)
    if margins is not None and (np.any(widths[:2]) or np.min(widths) < 0):
        x, widths = pad(x, margins, None, margin_axes), [(0, 0)] * x.ndim
    padded = [n + sum(sides) for n, sides in zip(x.shape, widths, strict=True)]
    window = geometry(padded, weight.shape[2:], **attributes)
    shape, activate = (*weight.shape[:2], *window.kernel), as_function(activation)
    sides = np.add(window.padding, np.ravel([(0, 0), *widths[2:]][-2:]))
    # "same" suits every size of input, so one layer serves all the plans.
    is_same = attributes.get("auto_pad") == "SAME_UPPER" and not np.any(widths)
    padding: PaddingLike = "same" if is_same else ints(sides)
    settings = (window.stride, padding, window.dilation, group)
    if isinstance(weight, Tensor) or isinstance(bias, Tensor):
        plain, offsets = as_tensor(weight).reshape(shape), None if bias is None else as_tensor(bias)
        y = nn.conv2d(as_images(x), plain, offsets, *settings, layout="NHWC")
        return from_images(activate(y) if activate else y, x.ndim)

    # A first layer gathers its windows in any case, so it reads planes as they are.
    gathers = x.ndim == 4 and group == 1 and x.shape[1] <= 4 and max(window.kernel) > 1
    has_planes = weights is Weights.PAIRS and gathers and x.strides[3] < x.strides[1]
    pairs: Pairs = "planes" if has_planes and window.kernel[1] > 1 else "pixels"

    def pack(array: HostArray) -> nn.Conv2d:
        return _layer(x.device, array.reshape(shape), bias, settings, activation, weights, pairs)

    key = "Conv", bias, settings, activation, weights, pairs
    layer = weight.packed(key, pack, None if weights else weight_of)
    return from_images(layer(xlk.moveaxis(x, 1, -1) if gathers else as_images(x)), x.ndim)


class PairedConv2d(nn.Conv2d):
    """It multiplies in bfloat16, on a CPU."""

    def __init__(self, pairs: Pairs, *operands: Any, **options: Any) -> None:
        self._pairs = pairs
        super().__init__(*operands, **options)


def _layer(
    device: Device,
    weight: HostArray,
    bias: Constant | None,
    settings: tuple[Any, ...],
    activation: Activation | None,
    weights: Weights | None,
    pairs: Pairs = "pixels",
) -> nn.Conv2d:
    offsets = bias and bias.host()
    if weights is Weights.HALVES:  # the bias keeps the result in float32
        offsets = np.zeros(len(weight), np.float32) if offsets is None else offsets
        weight = weight.astype(np.float16)
    kind = functools.partial(PairedConv2d, pairs) if weights is Weights.PAIRS else nn.Conv2d
    with xlk.use_device(device):
        return kind(weight, offsets, *settings, activation=as_function(activation), layout="NHWC")


@op("Narrow", internal=True)
def narrow(x: Tensor, *, to: DType, least: int = 0) -> Any:
    """A float32 tensor of at least so many elements is stored in 16 bits: see precision.py."""
    is_large = x.dtype == dtypes.float32 and x.size >= least
    return pointwise(lambda x: x.astype(to), x) if is_large else x


@op("MatMul", packs=["b", "bias"])
def matmul(
    a: Tensor,
    b: Tensor | Constant,
    bias: Constant | None = None,
    *,
    activation: Activation | None = None,
    weights: Weights | None = None,
) -> Tensor:
    """The passes add the bias and the activation, if b is a constant matrix."""
    if isinstance(b, Tensor) or b.ndim != 2:
        return xlk.matmul(a, as_tensor(b))

    is_float = dtypes.is_float(a.dtype) and a.size and b.size and a.shape[-1:] == b.shape[:1]
    if is_float and (weights or a.device._target.schedule == "gpu"):
        return _as_convolution(a, b, bias, activation, weights)

    def pack(array: HostArray) -> nn.Linear:
        plain = upload(array.T, a.device)
        return nn.Linear(plain, bias and bias.host(), activation=as_function(activation))

    return b.packed(("MatMul", bias, activation), pack, lambda layer: weight_of(layer).T)(a)


def _as_convolution(
    a: Tensor,
    b: Constant,
    bias: Constant | None,
    activation: Activation | None,
    weights: Weights | None,
) -> Tensor:
    """On a GPU, a 1x1 convolution suits the sizes of a network better, and can share its launch. It
    is also the layer that takes weights in 16 bits."""

    def pack(array: HostArray) -> nn.Conv2d:
        return _layer(a.device, array.T[:, :, None, None], bias, (), activation, weights)

    def unpack(layer: nn.Conv2d) -> HostArray:
        return weight_of(layer)[:, :, 0, 0].T

    layer = b.packed(("MatMul", bias, activation, weights), pack, None if weights else unpack)
    return layer(a.reshape(1, -1, a.shape[-1])).reshape(*a.shape[:-1], b.shape[1])


@op("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    """With constant weights, a pass has made this a MatMul."""
    y = xlk.matmul(a.mT if transA and a.ndim > 1 else a, b.T if transB else b)
    y = y if alpha == 1 else y * alpha
    if c is not None and beta:
        y = y + (c if beta == 1 else c * beta)
    return converted(y, a.dtype)
