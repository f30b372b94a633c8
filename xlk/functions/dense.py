"""The call behind every linear layer: a product, a bias, an activation and a gate in one kernel."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from xlk import dispatch, epilogue
from xlk.codegen import expression as ex
from xlk.dispatch import TensorLike, apply
from xlk.dtypes import DType
from xlk.errors import naming
from xlk.functions.elementwise import multiply
from xlk.functions.views import reshape
from xlk.plans.gemm.linear import Emit, Fusion, plan_dense, result_dtype
from xlk.runtime.device import Device
from xlk.tensor import Tensor

_fusions: WeakValueDictionary[Hashable, Fusion] = WeakValueDictionary()


def _fusion(expression: ex.Expression, scalars: int) -> Fusion:
    """One object for each distinct expression, so that a function traced anew is a cache hit."""
    key = (ex.render_function("", expression), *ex.arguments(expression), expression.dtype, scalars)
    return _fusions.setdefault(key, Fusion(expression, scalars))


@dataclass(frozen=True)
class Weights:
    """A layer's weights as they lie on the device, and the planner step that multiplies by them.

    `emit(plan, x, out, epilogue, views, *parameters)` is given `x` and `out` as `[rows, features]`,
    or, if it is `batched`, with their leading axes.
    """

    shape: tuple[int, int]  # out, in
    dtype: DType | None  # None for weights that take on the input's float dtype
    tensors: tuple[Tensor | None, ...]
    emit: Emit
    parameters: tuple[Hashable, ...] = ()
    batched: bool = False


class HasWeights(ABC):
    """A weight matrix in a format of its own, which `linear` accepts."""

    __slots__ = ()

    @abstractmethod
    def _weights(self) -> Weights: ...


class Activation:
    """A function of tensors, traced once for each dtype that it meets."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        self.function = function
        self._traces: dict[Hashable, tuple[Fusion | None, tuple[Any, ...]]] = {}

    def fused(
        self, dtypes: tuple[DType, DType | None, DType | None], device: Device
    ) -> tuple[Fusion | None, tuple[Any, ...]]:
        """The expression and its scalars, for a layer with these input, weight and bias dtypes.
        There is no expression for a function that is not elementwise."""
        found = self._traces.get(dtypes)
        if found is None:
            traced = epilogue.trace(self.function, result_dtype(*dtypes), device)
            scalars = traced.scalars if traced else ()
            fusion = _fusion(traced.expression, len(scalars)) if traced else None
            found = self._traces[dtypes] = fusion, scalars
        return found


def dense(
    name: str,
    x: TensorLike,
    weights: Weights,
    bias: TensorLike = None,
    activation: Activation | None = None,
    multiplier: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`activation(x @ weights.T + bias) * multiplier`."""
    tensors = weights.tensors
    if type(x) is not Tensor or not (bias is None or type(bias) is Tensor):
        with naming(name):
            device = dispatch.common_device(x, bias, out, *tensors)
            x = dispatch.as_tensor(x, device)
            bias = None if bias is None else dispatch.as_tensor(bias, device)
    form = (len(tensors), weights.shape, weights.dtype, weights.emit, weights.parameters)
    fusion, scalars = None, ()
    if activation is not None:
        with naming(name):
            dtypes = (x.dtype, weights.dtype, None if bias is None else bias.dtype)
            fusion, scalars = activation.fused(dtypes, x._device)
        if fusion is None:
            product = dense(name, x, weights, bias)
            return _activate_afterwards(name, product, activation, multiplier, out)
    operands = (x, bias, multiplier, *tensors, *scalars)
    return apply(name, plan_dense, operands, (fusion, *form, weights.batched), out)


def _activate_afterwards(
    name: str, x: Tensor, activation: Activation, multiplier: Tensor | None, out: Tensor | None
) -> Tensor:
    *leading, features = x.shape
    rows = math.prod(leading)
    result = activation.function(reshape(x, (rows, features)))
    with naming(name):
        if not isinstance(result, Tensor):
            raise TypeError(f"the activation returned {type(result).__name__}, not a Tensor")
        if result.ndim != 2 or len(result) != rows:
            raise ValueError(f"the activation turned shape {(rows, features)} into {result.shape}")
        result = reshape(result, (*leading, result.shape[1]))
        if multiplier is not None:
            return multiply(result, multiplier, out=out)
        return result if out is None else dispatch.copy(result, out)
