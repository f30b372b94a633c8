"""Host data to tensors and back: conversions, uploads and downloads."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from xlk import dtypes, sharing
from xlk.aliasing import byte_span
from xlk.dtypes import DType, DTypeLike, is_scalar
from xlk.interception import UploadedArray, compute, tracer
from xlk.layout import Layout
from xlk.runtime.device import Device
from xlk.runtime.host_memory import HostStorage, as_bytes
from xlk.runtime.pool import size_class
from xlk.runtime.selection import DeviceLike, get_device
from xlk.tensor import Tensor, wrap

# A Tensor, anything that NumPy makes an array of, or a Python or NumPy scalar.
TensorLike: TypeAlias = Any
HostArray: TypeAlias = np.ndarray[Any, Any]
# Where a function may put its result.
Out: TypeAlias = Tensor | HostArray | None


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


def as_shaped(x: TensorLike, out: Any = None) -> Any:
    """A Tensor or a NumPy array, for a function that needs no more than the shape of its operand.
    `apply` is quickest with an array that is still one."""
    if type(x) is Tensor or (type(x) is np.ndarray and not tracer()):
        return x
    return as_tensors(x, out=out)[0] if tracer() or isinstance(x, Tensor) else host_array(x)


def taken(x: Tensor) -> Tensor:
    """`x` itself, unless it stands for a NumPy array: a write to the result must not reach that."""
    return x.taken() if isinstance(x, UploadedArray) else x


def _upload_among(obj: Any, device: Device, operands: Sequence[Any]) -> Tensor:
    """Python floats keep their precision beside a float64 array."""
    if type(obj) is not np.ndarray or tracer():
        arrays = (x for x in operands if isinstance(x, Tensor | np.ndarray))
        obj = host_array(obj, doubles=any(x.dtype == dtypes.float64 for x in arrays))
    lent = sharing.borrow_operand(obj, device)
    return upload(host_array(obj), device) if lent is None else lent


def host_array(obj: Any, dtype: DType | None = None, *, doubles: bool = False) -> HostArray:
    """A NumPy array of a supported dtype. `dtype` applies to Python data, which has none; without
    it, Python floats become float32 unless `doubles` is set."""
    array: HostArray = compute(_host_array, obj, dtype, doubles)
    return array


def _host_array(obj: Any, dtype: DType | None, doubles: bool) -> HostArray:
    if is_torch(obj):
        obj = from_torch(obj)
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


def from_torch(tensor: Any) -> Any:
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


def write(tensor: Tensor, array: HostArray, *, overlapped: bool = False) -> None:
    """Copies an array into a contiguous tensor of the same size and dtype. `overlapped` does not
    wait for queued work, so none of that may touch the tensor."""
    if not tensor.size:
        return
    sharing.wait_for(array)
    if array.dtype == dtypes.bool_:  # kernels take true to be 1, and Pillow stores 255
        array = np.asarray(array.view(np.uint8) != 0)
    if type(tensor._storage) is HostStorage:
        sharing.view(tensor).reshape(array.shape)[...] = array
    else:
        tensor._device._queue.write(tensor._storage.buffer, byte_span(tensor)[0], array, overlapped)


def read(tensor: Tensor, array: HostArray) -> None:
    """Copies a contiguous tensor into an array of the same shape and dtype."""
    refuse_to_read_in_a_trace()
    if not tensor.size:
        return
    sharing.wait_for(array)
    if type(tensor._storage) is HostStorage:
        array[...] = sharing.view(tensor)
    else:
        tensor._device._queue.read(tensor._storage.buffer, byte_span(tensor)[0], np.asarray(array))


def refuse_to_read_in_a_trace() -> None:
    refuse_in_a_trace(
        "a tensor's value cannot be read while a jitted function is traced, and its NumPy "
        "arguments are tensors too. Use xlk's functions in place of NumPy's and xlk.where in "
        "place of `if`, or return the tensor and read it outside"
    )


def refuse_in_a_trace(why: str) -> None:
    """For what the plain function may do. The trace fails even if the function catches this."""
    if (active := tracer()) is not None:
        active.refusal = TypeError(why)
        raise active.refusal


def start_read(tensor: Tensor, array: HostArray, *, overlapped: bool) -> Any:
    """Gives the event of a copy between a contiguous tensor and array. With `overlapped`, later
    work does not wait for the copy, so none of that may write to the tensor."""
    place = tensor._storage.buffer, byte_span(tensor)[0]
    return tensor._device._queue.start_read(*place, as_bytes(array), overlapped)
