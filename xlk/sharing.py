"""Tensors that are NumPy arrays' own memory, and arrays that are tensors'.

A call *borrows* an array, and waits before it returns. `copy=False` *shares* one for as long as
the tensor or the array lives.
"""

from __future__ import annotations

import mmap
import weakref
from contextvars import ContextVar

import numpy as np
from numpy.lib.array_utils import byte_bounds

from xlk import dtypes
from xlk.interception import tracer
from xlk.layout import Layout
from xlk.runtime import programs
from xlk.runtime.device import Device
from xlk.runtime.host_memory import HostArray, HostStorage, Region, address_of, bytes_at, regions
from xlk.runtime.pool import Loan, Storage
from xlk.tensor import Tensor, wrap

# A smaller operand is copied sooner than the call would have waited for its kernels. NumPy takes
# much longer over a strided one.
LARGE_BYTES, _LARGE_VIEW_BYTES = 2**18, 2**16

# While a call runs that may borrow: the tensors that it has borrowed so far.
borrowed: ContextVar[list[Tensor] | None] = ContextVar("xlk_borrowed", default=None)


def layout_of(array: HostArray) -> Layout | None:
    """None if no kernel could read the array as it lies."""
    flags = array.flags
    if not (array.dtype.isnative and flags.aligned and array.size):
        return None
    dtype, size = dtypes.as_dtype(array.dtype), array.itemsize
    if flags.c_contiguous:
        return Layout(array.shape, dtype)
    if any(stride % size for stride in array.strides):
        return None
    return Layout(array.shape, dtype, tuple(stride // size for stride in array.strides))


def is_worth_borrowing(array: HostArray) -> bool:
    """Bools are copied, since kernels take true to be 1, and Pillow stores 255."""
    if tracer() or array.dtype == dtypes.bool_:
        return False
    return array.nbytes >= (LARGE_BYTES if array.flags.c_contiguous else _LARGE_VIEW_BYTES)


def borrow_operand(array: HostArray, device: Device) -> Tensor | None:
    """A tensor to read, if the running call may borrow and that beats a copy."""
    tensors = borrowed.get()
    if tensors is None or not is_worth_borrowing(array):
        return None
    # A strided operand has kernels of its own, which a warm-up with another array has not built.
    if not (array.flags.c_contiguous or programs.may_compile()):
        return None
    if (tensor := borrow(array, device)) is not None:
        tensors.append(tensor)
    return tensor


def borrow(array: HostArray, device: Device, layout: Layout | None = None) -> Tensor | None:
    """A tensor on the array's memory, if it can have one. The caller waits for the queue before
    the array's owner goes on. `layout` is the array's."""
    if not device.shares_host_memory or (layout := layout or layout_of(array)) is None:
        return None
    device._target.check_dtype(layout.dtype)
    first, size = address_of(array), array.itemsize
    start, stop = first + layout.span[0] * size, first + (layout.span[1] + 1) * size
    if met := regions.meeting(start, stop):
        return _within(met[0], array, layout, device)
    if not _fits(start, stop, device):
        return None
    with device._queue.errors():
        storage = HostStorage(device._queue, start, stop, array)
    return wrap(storage, (first - storage.address) // size, layout, device)


def share(array: HostArray, device: Device) -> Tensor:
    """A tensor on the array's memory for good, or else a ValueError that says why not."""
    layout = layout_of(array)
    if fault := _fault(array, layout, device):
        raise ValueError(f"copy=False, but {fault}")
    assert layout is not None
    device._target.check_allocation(layout)
    # The whole allocation, so that other views of it will find the same storage.
    for whole in (_whole(array), array):
        start, stop = byte_bounds(whole)
        if not _fits(start, stop, device):
            continue
        # NumPy refuses to resize an array that has a weak reference, even without `refcheck`.
        with device._queue.errors():
            storage = HostStorage(device._queue, start, stop, (array, whole, weakref.ref(whole)))
        region = Region(start, stop, storage, storage.address, device._queue)
        if (tensor := _within(regions.add(region) or region, array, layout, device)) is not None:
            return tensor
    if not _fits(start, stop, device):
        raise ValueError(f"copy=False, but the array spans more than a buffer of {device} can")
    raise ValueError(
        "copy=False, but some of the array's memory is shared already, with another device or as "
        "part of another array; share the whole once, and take views of that tensor"
    )


def _fault(array: HostArray, layout: Layout | None, device: Device) -> str | None:
    if not device.shares_host_memory:
        return f"{device} does not share the host's memory"
    if not array.flags.writeable:
        return "the array is read-only, and a tensor can be written to"
    if not array.dtype.isnative:
        return f"the array is byte-swapped ({array.dtype.str})"
    if layout is None:
        return f"the array's address or strides {array.strides} are not whole {array.dtype}s"
    if array.dtype == dtypes.bool_ and array.view(np.uint8).max() > 1:
        return "the array's true values are not all stored as 1"
    return None


def _fits(start: int, stop: int, device: Device) -> bool:
    return stop - start + 2 * mmap.PAGESIZE <= device._target.max_allocation


def _within(region: Region, array: HostArray, layout: Layout, device: Device) -> Tensor | None:
    start, stop = byte_bounds(array)
    if region.queue is not device._queue or start < region.start or region.stop < stop:
        return None
    offset, rest = divmod(address_of(array) - region.address, array.itemsize)
    return None if rest else wrap(region.storage, offset, layout, device)


def _whole(array: HostArray) -> HostArray:
    """The array that owns this one's memory, or else one that keeps its owner from moving that."""
    whole, owner = array, array.base
    while owner is not None:
        if isinstance(owner, bytearray | mmap.mmap):
            return np.frombuffer(owner, np.uint8)
        if isinstance(owner, np.ndarray) and np.may_share_memory(owner, array):
            whole = owner
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    return whole


def view(tensor: Tensor) -> HostArray:
    """Waits, and gives an array on the tensor's memory, or else a ValueError that says why not."""
    storage, queue = tensor._storage, tensor._device._queue
    if not tensor.size:
        return np.empty(tensor.shape, tensor.dtype)
    if type(storage) is HostStorage:
        memory = bytes_at(storage.address, storage.nbytes, storage)
    elif queue.host_memory.maps_in_place and queue.pool.made(storage.buffer):
        mapped = queue.map(storage.buffer)
        start, size = address_of(mapped), mapped.size
        regions.add(Region(start, start + size, storage, start, queue))
        memory = bytes_at(start, size, (mapped, storage))
    elif queue.host_memory.maps_in_place:
        raise ValueError("copy=False, but the tensor's buffer is another library's")
    else:
        raise ValueError(f"copy=False, but the host cannot reach the memory of {tensor.device}")
    if queue.may_be_busy():
        queue.finish()
    return _on(memory, tensor)


def is_worth_handing_over(tensor: Tensor) -> bool:
    """Not if it is small, or a small part of its buffer."""
    fills_it = tensor.nbytes >= max(LARGE_BYTES, tensor._storage.nbytes // 2)
    return fills_it and tensor._device._queue.host_memory.maps_in_place


def hand_over(tensor: Tensor) -> HostArray:
    """An array that takes the memory of the last tensor on a pooled buffer. It may be touched
    once the work that is queued now is done."""
    mapped = tensor._device._queue.map(tensor._storage.buffer)
    return _on(bytes_at(address_of(mapped), mapped.size, Loan(tensor._storage, mapped)), tensor)


def _on(memory: HostArray, tensor: Tensor) -> HostArray:
    first = tensor._offset * tensor.itemsize
    return np.ndarray(tensor.shape, tensor.dtype, memory, first, tensor.strides)


def storages_under(array: HostArray) -> list[Storage]:
    """Of the tensors that may share some of this array's memory."""
    return [region.storage for region in _regions_under(array)]


def wait_for(array: HostArray) -> None:
    """Lets the kernels finish that may be working in this array, through a tensor."""
    for region in _regions_under(array):
        region.queue.finish()


def _regions_under(array: HostArray) -> list[Region]:
    return regions.meeting(*byte_bounds(array)) if regions.exist and array.size else []
