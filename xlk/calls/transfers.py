"""Host data to tensors and back: conversions, uploads and downloads."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from xlk.calls import interception, sharing
from xlk.calls.aliasing import byte_span
from xlk.calls.interception import UploadedArray, here, open_tapes
from xlk.core import dtypes
from xlk.core.dtypes import DType, DTypeLike, is_scalar
from xlk.core.layout import Layout
from xlk.runtime.device import Device
from xlk.runtime.general_plans import is_warming
from xlk.runtime.host.host_memory import HostStorage, as_bytes
from xlk.runtime.pool import Storage, size_class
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
    """One of `operands` as a Tensor, a scalar or None."""
    if isinstance(x, Tensor):
        return x
    return x if x is None or is_scalar(x) else _upload_among(x, device, operands)


def as_tensor(x: TensorLike, device: DeviceLike = None) -> Tensor:
    """`x` itself if it is a Tensor, wherever it lives; otherwise an upload to `device`."""
    if type(x) is Tensor:
        return x
    return taken(x) if isinstance(x, Tensor) else _upload_among(x, get_device(device), ())


def as_tensors(*operands: TensorLike, out: Any = None) -> list[Tensor]:
    """The operands of one call, on the device that they and `out` are on."""
    device = common_device(*operands, out)
    return [
        taken(x) if isinstance(x, Tensor) else _upload_among(x, device, operands) for x in operands
    ]


def as_shaped(x: TensorLike) -> Any:
    """A Tensor or a NumPy array, for a function that needs no more than the shape of its operand.
    `apply` is quickest with an array that is still one."""
    return x if isinstance(x, (Tensor, np.ndarray)) else host_array(x)


def taken(x: Tensor) -> Tensor:
    """`x` itself, unless it stands for a NumPy array: a write to the result must not reach that."""
    return Tensor.__copy__(x) if isinstance(x, UploadedArray) else x


def _upload_among(obj: Any, device: Device, operands: Sequence[Any]) -> Tensor:
    """Python floats keep their precision beside a float64 array."""
    if type(obj) is not np.ndarray:
        arrays = (x for x in operands if isinstance(x, Tensor | np.ndarray))
        obj = host_array(obj, doubles=any(x.dtype == dtypes.float64 for x in arrays))
    lent = sharing.borrow_operand(obj, device)
    return upload(host_array(obj), device) if lent is None else lent


def host_array(obj: Any, dtype: DType | None = None, *, doubles: bool = False) -> HostArray:
    """A NumPy array of a supported dtype. `dtype` applies to Python data, which has none; without
    it, Python floats become float32 unless `doubles` is set."""
    if type(obj) is np.ndarray and obj.dtype is dtypes.as_dtype(obj.dtype):
        return obj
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
    with np.errstate(over="ignore"):
        return array.astype(dtypes.float32, copy=False)


def narrowed_on(array: HostArray, device: Device) -> HostArray:
    """float64 is narrowed where the device lacks it, so that a host matrix works anywhere."""
    return array if device._target.fp64 else narrowed_for(array, dtypes.float32, device)


def allocate(shape: tuple[int, ...], dtype: DTypeLike, device: Device) -> Tensor:
    layout = Layout(shape, dtype)
    if here.tape is None:
        return _from_the_pool(layout, device)
    device._target.check_allocation(layout)
    return here.tape.allocate(layout, device)


def _from_the_pool(layout: Layout, device: Device) -> Tensor:
    device._target.check_allocation(layout)
    return wrap(device._queue.pool.take(size_class(layout.nbytes)), 0, layout, device)


def upload(array: HostArray, device: Device) -> Tensor:
    """It is done at once on a tape too, since Python may go on to change the array."""
    if (tape := here.tape) is not None:
        tape.before_using(array, writes=False)
    write(
        result := _from_the_pool(Layout(array.shape, dtypes.as_dtype(array.dtype)), device), array
    )
    return result if tape is None else tape.uploaded(result)


def duplicate(x: Tensor) -> Tensor:
    """A copy of a contiguous tensor that the driver makes, so that no kernel is compiled."""
    x, queue = interception.settled(x), x._device._queue
    result, first = _from_the_pool(x._layout, x._device), byte_span(x)[0]
    queue.copy(result._storage.buffer, x._storage.buffer, first, x.nbytes)
    return result


def write(tensor: Tensor, array: HostArray, *, overlapped: bool = False) -> None:
    """Copies an array into a contiguous tensor of the same size and dtype. `overlapped` does not
    wait for queued work, so none of that may touch the tensor."""
    if not tensor.size:
        return
    if open_tapes:
        interception.settle(tensor._storage, writes=True)
    sharing.wait_for(array)
    if array.dtype == dtypes.bool_:  # kernels take true to be 1, and Pillow stores 255
        array = np.asarray(array.view(np.uint8) != 0)
    if type(tensor._storage) is HostStorage:
        sharing.view(tensor).reshape(array.shape)[...] = array
    else:
        tensor._device._queue.write(tensor._storage.buffer, byte_span(tensor)[0], array, overlapped)


def read(tensor: Tensor, array: HostArray) -> None:
    """Copies a contiguous tensor into an array of the same shape and dtype."""
    tensor = interception.settled(tensor)
    if not tensor.size:
        return
    sharing.wait_for(array, writes=True)
    if type(tensor._storage) is HostStorage:
        array[...] = sharing.view(tensor)
    else:
        tensor._device._queue.read(tensor._storage.buffer, byte_span(tensor)[0], np.asarray(array))


def read_at_once(tensor: Tensor) -> HostArray | None:
    """The usual download of a small result, in few steps. For any other it gives None."""
    storage, layout = tensor._storage, tensor._layout
    if open_tapes or here.tape or type(storage) is not Storage or is_warming():
        return None
    if not (layout.is_contiguous and layout.size):
        return None
    return tensor._device._queue.read_at_once(storage.buffer, tensor._offset, layout)


def start_read(tensor: Tensor, array: HostArray, *, overlapped: bool) -> Any:
    """Gives the event of a copy between a contiguous tensor and array. With `overlapped`, later
    work does not wait for the copy, so none of that may write to the tensor."""
    tensor = interception.settled(tensor)
    place = tensor._storage.buffer, byte_span(tensor)[0]
    return tensor._device._queue.start_read(*place, as_bytes(array), overlapped)
