"""Takes the ops that ONNX Runtime's optimiser fuses apart again. The passes then fuse them anew."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from xlk.errors import ModelError
from xlk.models.onnx_building import Nodes

# The attributes that a fused activation's numbers are, in their order.
_ACTIVATIONS = {
    **dict.fromkeys("Identity Relu Sigmoid Tanh HardSwish Softplus Softsign".split(), ()),
    **dict.fromkeys("LeakyRelu Elu ThresholdedRelu".split(), ("alpha",)),
    **dict.fromkeys("HardSigmoid ScaledTanh ParametricSoftplus".split(), ("alpha", "beta")),
    "Clip": ("min", "max"), "Selu": ("alpha", "gamma"),
}  # fmt: skip


def _activated(new: Nodes, x: str, activation: str, **numbers: Any) -> str:
    if activation not in _ACTIVATIONS or not numbers.keys() <= set(_ACTIVATIONS[activation]):
        raise ModelError(f"the activation {activation} with {numbers} is not supported")
    if activation == "Clip":
        return new.Clip(x, np.float32(numbers["min"]), np.float32(numbers["max"]))
    return new.add(activation, x, **numbers)


def _plus(new: Nodes, x: str, other: str) -> str:
    return new.Add(x, other) if other else x


def _convolution(
    new: Nodes, x: str, w: str, bias: str = "", other: str = "", /, *,
    activation: str = "Identity", activation_params: Any = (), **attributes: Any,
) -> str:  # fmt: skip
    names = _ACTIVATIONS.get(activation, ())
    if activation not in _ACTIVATIONS or np.shape(activation_params) != (len(names),):
        raise ModelError(f"the activation {activation}{activation_params} is not supported")
    y = _plus(new, new.Conv(x, w, bias, **attributes), other)
    return _activated(new, y, activation, **dict(zip(names, activation_params, strict=True)))


def _gemm(new: Nodes, /, *operands: str, activation: str = "Identity", **attributes: Any) -> str:
    names = [name for name in attributes if name.startswith("activation_")]
    numbers = {name.removeprefix("activation_"): attributes.pop(name) for name in names}
    return _activated(new, new.Gemm(*operands, **attributes), activation, **numbers)


def _product(
    new: Nodes, a: str, b: str, /, *, alpha: float = 1.0, transA: int = 0, transB: int = 0,
    transBatchA: int = 0, transBatchB: int = 0,
) -> str:  # fmt: skip
    """The factor goes into a weight if there is one. Before the product, it leaves attention in
    the form that the passes know."""
    if alpha != 1 and b in new.constants:
        b = new.Affine(b, alpha=alpha)
    elif alpha != 1:
        a = new.Affine(a, alpha=alpha)
    a, b = (
        new.AsMatrices(x, swaps=swaps, rows_first=rows_first) if swaps or rows_first else x
        for x, swaps, rows_first in ((a, transA, transBatchA), (b, transB, transBatchB))
    )
    return new.MatMul(a, b)


def _fast_gelu(new: Nodes, x: str, bias: str = "", /) -> str:
    return new.Gelu(_plus(new, x, bias), approximate="tanh")


def _skip_norm(
    new: Nodes, x: str, skip: str, gain: str, offset: str = "", bias: str = "", /, *,
    epsilon: float = 1e-12,
) -> list[str]:  # fmt: skip
    total = new.Add(_plus(new, x, bias), skip)
    return [*new.several(3, "LayerNormalization", total, gain, offset, epsilon=epsilon), total]


def _skip_rms_norm(
    new: Nodes, x: str, skip: str, gain: str, bias: str = "", /, *, epsilon: float = 1e-12
) -> list[str]:
    total = new.Add(_plus(new, x, bias), skip)
    return [new.RMSNormalization(total, gain, epsilon=epsilon), "", "", total]


def _attend(new: Nodes, *operands: str, **attributes: Any) -> list[str]:
    """The attributes that are left are refused by name, unless they are turned off."""
    for name in ("do_rotary", "past_present_share_buffer", "rotary_embedding_dim"):
        if not attributes.get(name):
            attributes.pop(name, None)
    return new.several(2, "PackedAttention", *operands, **attributes)


def _attention(
    new: Nodes, x: str, w: str, bias: str = "", /, *others: str, **attributes: Any
) -> list[str]:
    return _attend(new, _plus(new, new.MatMul(x, w), bias), *others, **attributes)


def _quantized_attention(
    new: Nodes, x: str, w: str, bias: str, scale: str, w_scale: str, mask: str = "",
    zero: str = "", w_zero: str = "", past: str = "", /, **attributes: Any,
) -> list[str]:  # fmt: skip
    packed = new.add("com.microsoft.MatMulIntegerToFloat", x, w, scale, w_scale, zero, w_zero, bias)
    return _attend(new, packed, mask, past, **attributes)


def _with_channels_last(op: str) -> Callable[..., str]:
    def rewrite(new: Nodes, x: str, /, *others: str, channels_last: int = 0, **rest: Any) -> str:
        if op == "QLinearConv" and not channels_last:
            return new.add(op, x, *others, **rest)
        y = new.add(op, new.MoveAxis(x, source=-1, destination=1), *others, **rest)
        return new.MoveAxis(y, source=1, destination=-1)

    return rewrite


# Each takes a `Nodes`, the operands and the attributes, and gives the names of the results.
_REWRITES: dict[str, Callable[..., Any]] = {
    "Attention": _attention,
    "BiasGelu": lambda new, x, bias, /: new.Gelu(new.Add(x, bias)),
    "FastGelu": _fast_gelu,
    "FusedConv": _convolution,
    "FusedGemm": _gemm,
    "FusedMatMul": _product,
    "NhwcMaxPool": _with_channels_last("MaxPool"),
    "QAttention": _quantized_attention,
    "QLinearConv": _with_channels_last("QLinearConv"),
    "QuickGelu": lambda new, x, /, *, alpha=1.702: new.Swish(x, alpha=alpha),
    "SkipLayerNormalization": _skip_norm,
    "SkipSimplifiedLayerNormalization": _skip_rms_norm,
    "TransposeMatMul": _product,
}
FUSED = {f"com.microsoft.{name}": rewrite for name, rewrite in _REWRITES.items()}
