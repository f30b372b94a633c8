"""Host data that image functions take beside the image: matrices, tables, kernels and colours."""

from __future__ import annotations

from typing import Any

import numpy as np

from xlk import dtypes, interception, transfers
from xlk.tensor import Tensor
from xlk.transfers import TensorLike


def narrowed(x: TensorLike, *, integers_too: bool = False) -> Any:
    """`x` in a form that needs no float64 on the device. A Tensor or a scalar is unchanged."""
    x = interception.on_host(x)
    if isinstance(x, Tensor) or dtypes.is_scalar(x):
        return x
    array = transfers.host_array(x)
    return transfers.as_float32(array) if integers_too or array.dtype == dtypes.float64 else array


def colour(value: TensorLike) -> list[Any]:
    """One operand, or one for each channel. Host numbers go as scalars, which need no upload."""
    if type(value) is int:
        return [value]
    value = interception.on_host(value)
    if isinstance(value, np.ndarray) and value.ndim < 2:
        value = interception.compute(_as_list, value)
    return list(value) if isinstance(value, list | tuple) else [narrowed(value)]


def _as_list(array: transfers.HostArray) -> Any:
    return array.tolist()
