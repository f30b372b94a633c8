"""Copies and conversions between dtypes."""

from __future__ import annotations

from xlk import dispatch, transfers
from xlk.dispatch import apply
from xlk.dtypes import DTypeLike, as_dtype
from xlk.errors import naming
from xlk.interception import UploadedArray
from xlk.plans import elementwise
from xlk.runtime.selection import DeviceLike, get_device
from xlk.tensor import Tensor
from xlk.transfers import Out, TensorLike, as_tensor

__all__ = ["ascontiguousarray", "astype", "copy", "saturate_cast"]


def astype(
    x: TensorLike,
    dtype: DTypeLike,
    /,
    *,
    copy: bool = True,
    device: DeviceLike = None,
    out: Out = None,
) -> Tensor:
    """Casts to `dtype`. From float to integer it truncates and saturates, and NaN gives 0."""
    with naming("astype"):
        dtype = as_dtype(dtype)
        if device is not None and getattr(x, "device", None) is not get_device(device):
            x = transfers.upload(transfers.host_array(x), get_device(device))
    if isinstance(x, UploadedArray) and x.dtype == dtype:
        x = x.taken()
    if type(x) is Tensor and x.dtype == dtype:
        return dispatch.copy(x, out) if copy or out is not None else x
    return apply("astype", elementwise.plan_map, (x,), (elementwise.cast, dtype), out)


def saturate_cast(x: TensorLike, dtype: DTypeLike, *, out: Out = None) -> Tensor:
    """Rounds to nearest even and clamps to `dtype`'s finite range. To an integer, NaN gives 0."""
    with naming("saturate_cast"):
        dtype = as_dtype(dtype)
    return apply("saturate_cast", elementwise.plan_map, (x,), (elementwise.saturate, dtype), out)


def copy(x: TensorLike, *, out: Out = None) -> Tensor:
    """A contiguous copy."""
    return dispatch.copy(transfers.as_shaped(x, out), out)


def ascontiguousarray(x: TensorLike) -> Tensor:
    """`x` itself if it is contiguous in C order, and otherwise a copy that is."""
    dispatch.warm_copies(tensor := as_tensor(x))
    return tensor if tensor._layout.is_contiguous else dispatch.copy(tensor)
