"""Moving data between the host and a device."""

from __future__ import annotations

from typing import Any

import numpy as np

from xlk.calls import dispatch, faults, sharing, transfers
from xlk.calls.interception import UploadedArray, here
from xlk.calls.transfers import HostArray
from xlk.core import dtypes
from xlk.core.dtypes import DType, DTypeLike
from xlk.errors import naming
from xlk.functions.casting import astype
from xlk.runtime.device import Device
from xlk.runtime.selection import DeviceLike, get_device
from xlk.tensor import Tensor

__all__ = ["array", "asarray", "synchronize"]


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
    if isinstance(obj, Tensor):
        raise ValueError("copy=False, but moving a tensor to another device takes a copy")
    try:
        data = np.asarray(transfers.from_torch(obj) if transfers.is_torch(obj) else obj, copy=False)
    except ValueError:
        raise ValueError(f"copy=False, but a {type(obj).__name__} has no memory to share") from None
    if here.tape is not None:
        here.tape.before_using(data, writes=True)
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
        with naming("numpy"):
            if out is not None:
                raise ValueError("copy=False, but filling out takes a copy")
            array = sharing.view(tensor)
        faults.raise_any(tensor._storage)
        return array
    if out is None and (small := transfers.read_at_once(tensor)) is not None:
        faults.raise_any(tensor._storage)
        return small
    if isinstance(out, UploadedArray):  # a jitted function's argument
        dispatch.copy(tensor, out)
        return out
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
    if here.tape is not None:
        here.tape.before_using(out, writes=True)
    dispatch.warm_copies(tensor)
    is_dense = tensor._layout.is_contiguous
    if not is_dense and out.flags.c_contiguous and sharing.is_worth_borrowing(out):
        # The kernel that gathers the elements may as well put them where they are wanted.
        dispatch.copy(tensor, out)
    else:
        transfers.read(tensor if is_dense else dispatch.copy(tensor), out)
        if here.tape is not None:
            here.tape.after_writing(out)
    faults.raise_any(tensor._storage)
    return out


def synchronize(device: DeviceLike = None) -> None:
    """Waits until the device has finished all the work given to it."""
    if here.tape is not None:
        here.tape.run()
    get_device(device)._queue.finish()
    faults.raise_any()
