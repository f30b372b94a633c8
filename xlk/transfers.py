"""Host data to tensors and back: conversions, uploads and downloads."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from xlk import dtypes
from xlk.aliasing import byte_span
from xlk.dtypes import DType, DTypeLike, is_scalar
from xlk.interception import UploadedArray, compute, tracer
from xlk.layout import Layout
from xlk.runtime.device import Device
from xlk.runtime.pool import Storage, size_class
from xlk.runtime.selection import DeviceLike, get_device
from xlk.tensor import Tensor, wrap

# A Tensor, anything that NumPy makes an array of, or a Python or NumPy scalar.
TensorLike: TypeAlias = Any
HostArray: TypeAlias = np.ndarray[Any, Any]


def common_device(*operands: Any, device: Device | None = None) -> Device:
    """The one device of the tensors among `operands`; failing that, the default."""
    for x in operands:
        if isinstance(x, Tensor):
            if device not in (None, x._device):
                raise ValueError(f"tensors are on different devices: {device} and {x._device}")
            device = x._device
    return device or get_device()


def as_operand(x: Any, device: Device, operands: Sequence[Any]) -> Any:
    """One of `operands` as a plain Tensor, a scalar or None."""
    if isinstance(x, Tensor):
        return x if type(x) is Tensor else wrap(x._storage, x._offset, x._layout, device)
    return x if x is None or is_scalar(x) else _upload_among(x, device, operands)


def as_tensor(x: TensorLike, device: DeviceLike = None) -> Tensor:
    """`x` itself if it is a Tensor, wherever it lives; otherwise an upload to `device`."""
    return taken(x) if isinstance(x, Tensor) else _upload_among(x, get_device(device), ())


def as_tensors(*operands: TensorLike, out: Any = None) -> list[Tensor]:
    """The operands of one call, on the device that they and `out` are on."""
    device = common_device(*operands, out)
    return [
        taken(x) if isinstance(x, Tensor) else _upload_among(x, device, operands) for x in operands
    ]


def taken(x: Tensor) -> Tensor:
    """`x` itself, unless it stands for a NumPy array: a write to the result must not reach that."""
    return x.taken() if isinstance(x, UploadedArray) else x


def _upload_among(obj: Any, device: Device, operands: Sequence[Any]) -> Tensor:
    """Python floats keep their precision beside a float64 array."""
    arrays = (x for x in operands if isinstance(x, Tensor | np.ndarray))
    doubles = any(x.dtype == dtypes.float64 for x in arrays)
    return upload(host_array(obj, doubles=doubles), device)


def host_array(obj: Any, dtype: DType | None = None, *, doubles: bool = False) -> HostArray:
    """A NumPy array of a supported dtype. `dtype` applies to Python data, which has none; without
    it, Python floats become float32 unless `doubles` is set."""
    array: HostArray = compute(_host_array, obj, dtype, doubles)
    return array


def _host_array(obj: Any, dtype: DType | None, doubles: bool) -> HostArray:
    if is_torch(obj):
        obj = _from_torch(obj)
    if obj is None:
        raise TypeError("None is not an operand")
    is_python = isinstance(obj, float | int | range) or (
        isinstance(obj, list | tuple) and not _holds_arrays(obj)
    )
    with np.errstate(over="ignore"):
        array = np.asarray(obj, dtype if is_python else None)
        if is_python and dtype is None and not doubles and array.dtype == dtypes.float64:
            return array.astype(dtypes.float32)
    return array.astype(dtypes.as_dtype(array.dtype), copy=False)


def _holds_arrays(items: Sequence[Any]) -> bool:
    first = items[0] if items else None
    if isinstance(first, list | tuple):
        return _holds_arrays(first)
    return hasattr(first, "__array__") and not isinstance(first, np.generic)


def is_torch(obj: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(obj, torch.Tensor)


def _from_torch(tensor: Any) -> Any:
    """NumPy has no bfloat16 or float8 of its own, so torch cannot hand those over."""
    tensor = tensor.detach()
    name = str(tensor.dtype).removeprefix("torch.")
    if name not in ("bfloat16", "float8_e4m3fn"):
        return tensor.numpy()
    torch = sys.modules["torch"]
    bits = tensor.view(torch.int16 if name == "bfloat16" else torch.uint8)
    return bits.numpy().view(dtypes.as_dtype(name))


def assignable(value: TensorLike, destination: Tensor) -> Any:
    """`value` as a Tensor, a scalar, or a host array that the destination's device can hold."""
    if isinstance(value, Tensor) or is_scalar(value):
        return value
    return narrowed_for(host_array(value, destination.dtype), destination.dtype, destination.device)


def narrowed_for(array: HostArray, dtype: DType, device: Device) -> HostArray:
    """Narrows float64 data on the host if it is bound for float32, or the device lacks float64."""
    if array.dtype == dtypes.float64 != dtype and (
        dtype == dtypes.float32 or not device._target.fp64
    ):
        return as_float32(array)
    return array


def as_float32(array: HostArray) -> HostArray:
    narrowed: HostArray = compute(_as_float32, array)
    return narrowed


def _as_float32(array: HostArray) -> HostArray:
    with np.errstate(over="ignore"):
        return array.astype(dtypes.float32, copy=False)


def narrowed_on(array: HostArray, device: Device) -> HostArray:
    """float64 is narrowed where the device lacks it, so that a host matrix works anywhere."""
    return array if device._target.fp64 else narrowed_for(array, dtypes.float32, device)


def allocate(shape: tuple[int, ...], dtype: DTypeLike, device: Device) -> Tensor:
    layout = Layout(shape, dtype)
    device._target.check_allocation(layout)
    if (active := tracer()) is not None:
        return active.allocate(layout, device)
    return wrap(device._queue.pool.take(size_class(layout.nbytes)), 0, layout, device)


def upload(array: HostArray, device: Device) -> Tensor:
    dtype = dtypes.as_dtype(array.dtype)
    if (active := tracer()) is not None:
        device._target.check_allocation(layout := Layout(array.shape, dtype))
        return active.upload(array, layout, device)
    result = allocate(array.shape, dtype, device)
    write(result, array)
    return result


def borrowed(array: HostArray, device: Device) -> Tensor | None:
    """A tensor that is only to be read, and is the array's own memory, where that beats a copy.
    The caller hands it to `give_back` before the array's owner goes on."""
    if (
        tracer()
        or array.dtype == dtypes.bool_
        or not (array.flags.c_contiguous and array.flags.aligned)
    ):
        return None
    layout = Layout(array.shape, array.dtype)
    device._target.check_allocation(layout)
    buffer = device._queue.borrow(_bytes(array))
    return buffer and wrap(Storage(buffer, array.nbytes, None), 0, layout, device)


def give_back(tensors: Sequence[Tensor]) -> None:
    """Waits until no kernel reads these borrowed tensors."""
    if tensors:
        tensors[0]._device._queue.give_back([x._storage.buffer for x in tensors])


def write(tensor: Tensor, array: HostArray, *, overlapped: bool = False) -> None:
    """Copies an array into a contiguous tensor of the same size and dtype. `overlapped` does not
    wait for queued work, so none of that may touch the tensor."""
    if tensor.size:
        data = _bytes(np.ascontiguousarray(array))
        if array.dtype == dtypes.bool_:  # kernels take true to be 1, and Pillow stores 255
            data = data != 0
        tensor._device._queue.write(tensor._storage.buffer, byte_span(tensor)[0], data, overlapped)


def read(tensor: Tensor, array: HostArray) -> None:
    """Copies a contiguous tensor into a contiguous array of the same size and dtype."""
    if (active := tracer()) is not None:
        active.refusal = TypeError(
            "a tensor's value cannot be read while a jitted function is traced, and its NumPy "
            "arguments are tensors too. Use xlk's functions in place of NumPy's and xlk.where in "
            "place of `if`, or return the tensor and read it outside"
        )
        raise active.refusal
    if tensor.size:
        tensor._device._queue.read(tensor._storage.buffer, byte_span(tensor)[0], _bytes(array))


def start_read(tensor: Tensor, array: HostArray, *, overlapped: bool) -> Any:
    """Gives the event of a copy between a contiguous tensor and array. With `overlapped`, later
    work does not wait for the copy, so none of that may write to the tensor."""
    place = tensor._storage.buffer, byte_span(tensor)[0]
    return tensor._device._queue.start_read(*place, _bytes(array), overlapped)


def _bytes(array: HostArray) -> HostArray:
    """The buffer protocol refuses the ml_dtypes types."""
    return np.asarray(array).reshape(-1).view(np.uint8)
