"""Moving data between the host and a device."""

from __future__ import annotations

from typing import Any

import numpy as np

from xlk import dtypes, transfers
from xlk.dtypes import DTypeLike
from xlk.errors import naming
from xlk.functions.casting import ascontiguousarray, astype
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
    """
    with naming("asarray"):
        dtype = None if dtype is None else dtypes.as_dtype(dtype)
        if isinstance(obj, Tensor) and (device is None or get_device(device) is obj.device):
            if dtype is not None and dtype != obj.dtype and copy is False:
                raise ValueError(f"copy=False, but casting {obj.dtype} to {dtype} takes a copy")
            return astype(obj, obj.dtype if dtype is None else dtype, copy=bool(copy))
        if copy is False:
            raise ValueError("copy=False, but moving data to the device takes a copy")
        where = get_device(device)
        data = transfers.host_array(obj, dtype)
        if dtype is None:
            return transfers.upload(data, where)
        data = transfers.narrowed_for(data, dtype, where)
        return astype(transfers.upload(data, where), dtype, copy=False)


def array(
    obj: Any, dtype: DTypeLike = None, *, device: DeviceLike = None, copy: bool | None = True
) -> Tensor:
    """`asarray` that copies by default, as NumPy's `array` does."""
    return asarray(obj, dtype, device, copy)


def download(tensor: Tensor, out: HostArray | None) -> HostArray:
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
    if out.flags.c_contiguous:
        transfers.read(ascontiguousarray(tensor), out)
    else:
        out[...] = download(tensor, None)
    return out
