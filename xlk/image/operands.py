"""Host data that image functions take beside the image: numbers, matrices, tables and colours."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from xlk.calls import interception, transfers
from xlk.calls.transfers import TensorLike
from xlk.core import dtypes
from xlk.functions.assembly import stack
from xlk.functions.casting import astype
from xlk.tensor import Tensor


def narrowed(x: TensorLike, *, integers_too: bool = False) -> Any:
    """`x` in a form that needs no float64 on the device. A Tensor or a scalar is unchanged."""
    if isinstance(x, Tensor) and (
        x.dtype == dtypes.float64 or (integers_too and x.dtype != dtypes.float32)
    ):
        x = interception.on_host(x)
    if isinstance(x, Tensor) or dtypes.is_scalar(x):
        return x
    array = transfers.host_array(x)
    return transfers.as_float32(array) if integers_too or array.dtype == dtypes.float64 else array


def coordinates(x: TensorLike) -> Any:
    """Points, boxes or a matrix: a Tensor as it is, and host data as float32."""
    if type(x) is Tensor:
        return x
    if isinstance(x, list | tuple) and any(isinstance(item, Tensor) for item in x):
        return stack([astype(item, dtypes.float32) for item in transfers.as_tensors(*x)])
    return narrowed(x, integers_too=True)


def place(at: TensorLike) -> tuple[Any, Any]:
    """An (x, y) as two operands: its numbers, or else an array and None."""
    at = interception.on_host(at)
    if isinstance(at, list | tuple) and len(at) == 2 and all(map(dtypes.is_scalar, at)):
        return at[0], at[1]
    return coordinates(at), None


def colour(value: TensorLike) -> list[Any]:
    """One operand, or one for each channel. Host numbers go as scalars, which need no upload."""
    if type(value) is int:
        return [value]
    value = interception.on_host(value)
    if isinstance(value, np.ndarray) and value.ndim < 2:
        value = value.tolist()
    return list(value) if isinstance(value, list | tuple) else [narrowed(value)]


def whole_number(name: str, value: Any, least: float, most: float) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an int, not {value!r}") from None
    if not least <= number <= most:
        bound = f"at most {most}" if number > most else f"at least {least}"
        raise ValueError(f"{name} must be {bound}, not {number}")
    return number


def at_least_zero(name: str, value: Any) -> float:
    if value is None or isinstance(value, str | tuple | list):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not (number := float(value)) >= 0:
        raise ValueError(f"{name} must be 0 or more, not {value}")
    return number


def above_zero(name: str, value: Any) -> float:
    if dtypes.is_scalar(value) and not value > 0:
        raise ValueError(f"{name} must be above 0, not {value}")
    return at_least_zero(name, value)
