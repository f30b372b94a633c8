"""Moving data between the host and a device."""

from __future__ import annotations

from typing import Any

import numpy as np

from xlk import dispatch, dtypes, sharing, transfers
from xlk.dtypes import DType, DTypeLike
from xlk.errors import naming
from xlk.functions.casting import ascontiguousarray, astype
from xlk.interception import tracer
from xlk.runtime.device import Device
from xlk.runtime.selection import DeviceLike, get_device
from xlk.tensor import Tensor
from xlk.transfers import HostArray

__all__ = ["array", "asarray"]


def asarray(
    obj: Any, dtype: DTypeLike = None, device: DeviceLike = None, copy: bool | None = None
) -> Tensor:
    """A tensor from anything that NumPy makes an array of, or from a CPU torch tensor.

    Python floats become float32. The data has been taken when this returns, so `obj` may be
    reused at once. A Tensor that needs no change is returned as it is, unless `copy` is true.
    With `copy=False` the tensor shares an array's memory, or else a ValueError says why it cannot.
    """
    with naming("asarray"):
        dtype = None if dtype is None else dtypes.as_dtype(dtype)
        if isinstance(obj, Tensor) and (device is None or get_device(device) is obj.device):
            if dtype is not None and dtype != obj.dtype and copy is False:
                raise ValueError(f"copy=False, but casting {obj.dtype} to {dtype} takes a copy")
            return astype(obj, obj.dtype if dtype is None else dtype, copy=bool(copy))
        where = get_device(device)
        if copy is False:
            return _shared(obj, dtype, where)
        data = transfers.host_array(obj, dtype)
        if dtype is None:
            return transfers.upload(data, where)
        data = transfers.narrowed_for(data, dtype, where)
        return astype(transfers.upload(data, where), dtype, copy=False)


def _shared(obj: Any, dtype: DType | None, device: Device) -> Tensor:
    if tracer():
        raise ValueError("copy=False cannot be traced; share the array outside the jitted function")
    if isinstance(obj, Tensor):
        raise ValueError("copy=False, but moving a tensor to another device takes a copy")
    try:
        data = np.asarray(transfers.from_torch(obj) if transfers.is_torch(obj) else obj, copy=False)
    except ValueError:
        raise ValueError(f"copy=False, but a {type(obj).__name__} has no memory to share") from None
    own = dtypes.as_dtype(data.dtype)
    if dtype is not None and dtype != own:
        raise ValueError(f"copy=False, but casting {own} to {dtype} takes a copy")
    return sharing.share(data, device) if data.size else transfers.allocate(data.shape, own, device)


def array(
    obj: Any, dtype: DTypeLike = None, *, device: DeviceLike = None, copy: bool | None = True
) -> Tensor:
    """`asarray` that copies by default, as NumPy's `array` does."""
    return asarray(obj, dtype, device, copy)


def download(tensor: Tensor, out: HostArray | None, copy: bool = True) -> HostArray:
    if copy is False:
        transfers.refuse_to_read_in_a_trace()
        with naming("numpy"):
            if out is not None:
                raise ValueError("copy=False, but filling out takes a copy")
            return sharing.view(tensor)
    if out is None:
        out = np.empty(tensor.shape, tensor.dtype)
    elif not isinstance(out, np.ndarray):
        raise TypeError(f"numpy: out must be a NumPy array, not {type(out).__name__}")
    elif out.shape != tensor.shape:
        raise ValueError(f"numpy: out has shape {out.shape}, but the tensor has {tensor.shape}")
    elif out.dtype != tensor.dtype:
        raise TypeError(f"numpy: out has dtype {out.dtype}, but the tensor has {tensor.dtype}")
    elif not out.flags.writeable:
        raise ValueError("numpy: out is read-only")
    gathers = not tensor._layout.is_contiguous and out.flags.c_contiguous
    place = (
        sharing.borrow(out, tensor.device) if gathers and sharing.is_worth_borrowing(out) else None
    )
    if place is None:
        transfers.read(ascontiguousarray(tensor), out)
    else:  # the kernel that gathers the elements may as well put them where they are wanted
        dispatch.copy(tensor, place)
        tensor.device._queue.finish()
    return out
