"""The tensor that a traced function has in place of a NumPy array.

Its operators and methods give more of its kind, as an array's give arrays. An xlk function takes it
as it takes an array: it checks host data on the host, and what it returns shares no memory with it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import xlk
from xlk import interception
from xlk.tensor import Tensor, wrap


class ArrayTensor(interception.UploadedArray):
    __slots__ = ()

    def on_host(self) -> Any:
        arrays = getattr(interception.tracer(), "arrays", None)
        return self if arrays is None else arrays.on_host(self)

    def taken(self) -> Tensor:
        arrays = getattr(interception.tracer(), "arrays", None)
        tensor: Tensor = plain(self) if arrays is None else arrays.taken(plain(self))
        return tensor

    def __getitem__(self, key: Any) -> Tensor:
        item = plain(self)[key]
        is_scalar = not item.ndim and not any(x is ... for x in np.index_exp[key])
        return as_array_tensor(item.copy() if is_scalar else item)  # NumPy's is no view either

    @property
    def T(self) -> Tensor:
        return as_array_tensor(plain(self).T)

    @property
    def mT(self) -> Tensor:
        return as_array_tensor(plain(self).mT)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:  # type: ignore[override]
        if method != "__call__" or options or not hasattr(xlk, ufunc.__name__):
            raise TypeError(f"{_ADVICE} np.{ufunc.__name__}, and give no array as its `out`")
        inputs = tuple(x[()] if type(x) is np.ndarray and not x.ndim else x for x in inputs)
        return _like_an_array(getattr(xlk, ufunc.__name__))(*inputs)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{_ADVICE} .{name}")


_ADVICE = "in a jitted function a NumPy argument is an xlk.Tensor. Use xlk's functions in place of"


def plain(x: Any) -> Any:
    return wrap(x._storage, x._offset, x._layout, x._device) if type(x) is ArrayTensor else x


def as_array_tensor(x: Tensor) -> ArrayTensor:
    result = object.__new__(ArrayTensor)
    result._storage, result._offset = x._storage, x._offset
    result._layout, result._device = x._layout, x._device
    return result


def _like_an_array(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(*operands: Any, **keywords: Any) -> Any:
        result = function(first := plain(operands[0]), *operands[1:], **keywords)
        if result is first:
            return operands[0]
        is_array = type(result) is Tensor and not any(type(x) is Tensor for x in operands)
        return as_array_tensor(result) if is_array else result

    return method


_METHODS = (
    "astype reshape transpose flatten copy ravel squeeze swapaxes clip round repeat take sum prod "
    "mean var std max min argmax argmin any all cumsum cumprod argsort searchsorted dot diagonal "
    "trace view __copy__"
).split()
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
_OPERATORS = [
    *"lt le gt ge eq ne neg pos abs invert".split(),
    *(form + name for name in _ARITHMETIC for form in ("", "r", "i")),
]
for _name in (*_METHODS, *(f"__{name}__" for name in _OPERATORS)):
    setattr(ArrayTensor, _name, _like_an_array(getattr(Tensor, _name)))
