"""New tensors, filled on the device."""

from __future__ import annotations

from typing import Any

from xlk import dispatch, dtypes
from xlk.dtypes import DTypeLike, as_dtype, describe_scalar
from xlk.errors import naming
from xlk.layout import ShapeLike, as_shape
from xlk.runtime.selection import DeviceLike, get_device
from xlk.tensor import Tensor

__all__ = ["empty", "full", "ones", "zeros"]


def empty(shape: ShapeLike, dtype: DTypeLike = None, *, device: DeviceLike = None) -> Tensor:
    """An uninitialised tensor, float32 by default."""
    with naming("empty"):
        dtype = dtypes.float32 if dtype is None else as_dtype(dtype)
        return dispatch.allocate(as_shape(shape), dtype, get_device(device))


def full(
    shape: ShapeLike, fill_value: Any, dtype: DTypeLike = None, *, device: DeviceLike = None
) -> Tensor:
    result = empty(
        shape,
        dtypes.promote(describe_scalar(fill_value)) if dtype is None else dtype,
        device=device,
    )
    dispatch.assign(result, fill_value)
    return result


def zeros(shape: ShapeLike, dtype: DTypeLike = None, *, device: DeviceLike = None) -> Tensor:
    return full(shape, 0, dtypes.float32 if dtype is None else dtype, device=device)


def ones(shape: ShapeLike, dtype: DTypeLike = None, *, device: DeviceLike = None) -> Tensor:
    return full(shape, 1, dtypes.float32 if dtype is None else dtype, device=device)
