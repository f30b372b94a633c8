"""Convolutions and matrix products, whose constant weights are packed once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

import xlk
from xlk import nn
from xlk.models.constants import Constant, as_tensor, upload
from xlk.models.ops.elementwise import converted
from xlk.models.ops.table import OPS, op
from xlk.models.ops.windows import as_images, from_images, geometry
from xlk.tensor import Tensor
from xlk.transfers import HostArray

# A pointwise op to apply to a layer's result: its name, the numbers that are its other operands,
# and its attributes as pairs.
Activation: TypeAlias = tuple[str, tuple[float | None, ...], tuple[tuple[str, Any], ...]]


def _function(activation: Activation | None) -> Callable[[Tensor], Tensor] | None:
    if activation is None:
        return None
    name, numbers, attributes = activation
    function = functools.partial(OPS[name].function, **dict(attributes))
    return lambda x: function(
        x, *(None if n is None else np.asarray(n, x.dtype)[()] for n in numbers)
    )


def _weight_of(layer: nn.Conv2d | nn.Linear) -> HostArray:
    weight: Tensor = layer.__getstate__()["weight"]
    return weight.numpy()


@op("Conv", packs=["weight", "bias"])
def convolution(
    x: Tensor,
    weight: Tensor | Constant,
    bias: Tensor | Constant | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    activation: Activation | None = None,
) -> Tensor:
    window = geometry(x.shape, weight.shape[2:], strides, dilations, pads, auto_pad)
    shape, activate = (*weight.shape[:2], *window.kernel), _function(activation)
    # "same" suits every size of input, so one layer serves all the plans.
    padding = "same" if auto_pad == "SAME_UPPER" else window.padding
    settings = (window.stride, padding, window.dilation, group)
    if isinstance(weight, Tensor) or isinstance(bias, Tensor):
        plain, offsets = as_tensor(weight).reshape(shape), None if bias is None else as_tensor(bias)
        y = nn.conv2d(as_images(x), plain, offsets, *settings, layout="NHWC")
        return from_images(activate(y) if activate else y, x.ndim)

    def pack(array: HostArray) -> nn.Conv2d:
        plain, offsets = upload(array.reshape(shape), x.device), bias and bias.host()
        return nn.Conv2d(plain, offsets, *settings, activation=activate, layout="NHWC")

    layer = weight.packed(("Conv", bias, settings, activation), pack, _weight_of)
    return from_images(layer(as_images(x)), x.ndim)


@op("MatMul", packs=["b", "bias"])
def matmul(
    a: Tensor,
    b: Tensor | Constant,
    bias: Constant | None = None,
    *,
    activation: Activation | None = None,
    transposed: bool = False,
) -> Tensor:
    """The passes add the bias, the activation and `transposed`, which says that b is `[N, K]`."""
    activate = _function(activation)
    if isinstance(b, Tensor) or b.ndim != 2:
        return xlk.matmul(a, as_tensor(b))

    def pack(array: HostArray) -> nn.Linear:
        plain = upload(array if transposed else array.T, a.device)
        return nn.Linear(plain, bias and bias.host(), activation=activate)

    def unpack(layer: nn.Linear) -> HostArray:
        return _weight_of(layer) if transposed else _weight_of(layer).T

    return b.packed(("MatMul", bias, transposed, activation), pack, unpack)(a)


@op("Gemm", packs=["b"])
def gemm(
    a: Tensor,
    b: Tensor | Constant,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    if isinstance(b, Tensor) and transB:
        b = b.T
    y = matmul(a.T if transA else a, b, transposed=bool(transB))
    y = y if alpha == 1 else y * alpha
    if c is not None and beta:
        y = y + (c if beta == 1 else c * beta)
    return converted(y, a.dtype)
