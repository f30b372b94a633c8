"""The buffer pool. A fresh buffer page-faults on first use, which costs more than most kernels."""

from __future__ import annotations

import ctypes
import gc
import itertools
import mmap
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from xlk.errors import DeviceError, OutOfMemoryError
from xlk.runtime import driver
from xlk.runtime.pocl import traits

_numbers = itertools.count()  # that tell one buffer from any other, gone or not
_HUGE_PAGE = 2**21
_IDLE_BYTES = 2**27  # that the pool may always keep
# Beyond those, a buffer is freed once it has not been taken for so many ticks. The pool's clock
# runs only while kernels are launched, so a stream that pauses finds its buffers as it left them.
_TICK_SECONDS, _PATIENCE = 0.25, 8
_FREED_AT_ONCE = 2**28  # bytes, which take some milliseconds


@dataclass(frozen=True)
class MemoryInfo:
    """Device memory in bytes. `peak_bytes` is the most that was live at once since the last
    `release_memory`, and `allocations` counts the buffers ever asked of the driver."""

    live_bytes: int
    pooled_bytes: int
    peak_bytes: int
    allocations: int


class Memory:
    """What a tensor and its views share. One kind of it can become another in place, as when the
    result of a gathered call gets its buffer. So all the kinds have the same fields."""

    __slots__ = ("__weakref__", "address", "buffer", "nbytes", "owner", "pool", "slot", "tape")

    buffer: Any
    nbytes: int
    pool: Any  # None if other memory may have the same bytes
    tape: Any  # that has yet to compute it, or None
    slot: int  # on that tape
    address: int  # in the host's memory, where that is known
    owner: Any

    def become(self, other: Memory) -> None:
        """Takes over the buffer of a storage that nothing else refers to."""
        _set_buffer(self, other.buffer)
        _set_pool(self, other.pool)
        _set_address(self, other.address)
        self.nbytes, self.owner = other.nbytes, None
        self.__class__, other.pool = Storage, None

    def disown(self) -> None:
        """Keeps the buffer out of the pool for good, because another library now refers to it."""
        pool, self.pool = self.pool, None
        if pool is not None:
            pool.live -= self.nbytes


# A kind of memory that has no buffer yet hides these fields.
_set_buffer, _set_pool, _set_address = (
    vars(Memory)[name].__set__ for name in ("buffer", "pool", "address")
)


class Storage(Memory):
    """One buffer. The last reference returns it to the pool."""

    __slots__ = ()
    tape = None

    def __init__(self, buffer: Any, nbytes: int, pool: Pool | None, address: int) -> None:
        self.buffer, self.nbytes, self.pool, self.address = buffer, nbytes, pool, address

    def __del__(self) -> None:
        # No lock: the collector may run this in a thread that holds one. The queue is in order,
        # so the next user of the buffer runs after any kernel that still reads it.
        if (pool := self.pool) is not None:
            pool.live -= self.nbytes
            pool.free[self.nbytes].append(self.buffer)


class Loan:
    """Takes a buffer from its last tensor, and returns it to the pool when it is dropped itself.
    Meanwhile the memory is the host's, and does not count as live."""

    __slots__ = ("_buffer", "_idle", "mapping")

    def __init__(self, storage: Memory, mapping: object) -> None:
        assert storage.pool is not None
        self._buffer, self._idle = storage.buffer, storage.pool.free[storage.nbytes]
        self.mapping = mapping
        storage.disown()

    def __del__(self) -> None:
        self.mapping = None
        self._idle.append(self._buffer)


def size_class(nbytes: int) -> int:
    """Rounds up by at most a sixteenth, so that nearby sizes share buffers."""
    step = max(256, 1 << max(0, nbytes.bit_length() - 5))
    return max(1, -(-nbytes // step)) * step


class Pool:
    def __init__(self, queue: Any, finish: Callable[[], None]) -> None:
        cl, device = driver.opencl(), queue.device
        self._context, self._finish = queue.context, finish
        self._largest: int = device.max_mem_alloc_size
        self._capacity: int = device.global_mem_size
        self.flags = cl.mem_flags.READ_WRITE
        is_cpu = bool(device.type & cl.device_type.CPU)
        # Another driver's map may be a copy, which must not be unmapped before it has been made.
        maps_its_memory = traits.works_in_place(device)
        self._map_queue = cl.CommandQueue(queue.context, device) if maps_its_memory else None
        if is_cpu:
            # Otherwise PoCL allocates at first use, and aborts the process if it cannot.
            self.flags |= cl.mem_flags.ALLOC_HOST_PTR
        self._buffer_type = type("Buffer", (cl.Buffer,), {})  # which can have attributes
        self._lock = threading.Lock()
        self.free: dict[int, list[Any]] = {}
        self.live = self._peak = self._allocations = 0
        self.next_tick, self._ticks = 0.0, 0
        self._patience: dict[int, int] = {}  # by size, for those that were freed too soon
        self._expired: dict[int, int] = {}  # by size, the tick at which it had last been taken

    def take(self, size: int) -> Storage:
        """A buffer of `size` bytes, which is a `size_class`."""
        try:
            buffer = self.free[size].pop()
        except (KeyError, IndexError):
            buffer = self._allocate(size)
        buffer.taken_at = self._ticks
        self.live += size
        if self.live > self._peak:
            self._peak = self.live
        return Storage(buffer, size, self, buffer.address)

    def tick(self, now: float) -> None:
        """Frees what has lain idle for long. The driver keeps it for any work that is queued."""
        self.next_tick, self._ticks = now + _TICK_SECONDS, self._ticks + 1
        excess = min(self._pooled() - _IDLE_BYTES, _FREED_AT_ONCE)
        for size in sorted(self.free, reverse=True) if excess > 0 else ():
            buffers, oldest = self.free[size], self._ticks - self._patience.get(size, _PATIENCE)
            with suppress(IndexError):  # `take` has no lock, and works from the other end
                while excess > 0 and buffers[0].taken_at < oldest:
                    self._expired[size] = buffers.pop(0).taken_at
                    excess -= size

    def finish_mapping(self) -> None:
        if self._map_queue is not None:
            self._map_queue.finish()

    def made(self, buffer: Any) -> bool:
        return type(buffer) is self._buffer_type

    def info(self) -> MemoryInfo:
        return MemoryInfo(self.live, self._pooled(), self._peak, self._allocations)

    def release(self) -> None:
        self.trim(0)
        self._peak = self.live

    def _pooled(self) -> int:
        return sum(size * len(buffers) for size, buffers in list(self.free.items()))

    def trim(self, keep: int) -> None:
        """Frees idle buffers, those of the longest-known sizes first, down to `keep` bytes."""
        excess = self._pooled() - keep
        for size, buffers in list(self.free.items()):
            if excess > 0:
                excess -= size * len(buffers)
                buffers.clear()

    def _allocate(self, size: int) -> Any:
        driver.claim()
        cl = driver.opencl()
        if (taken_at := self._expired.pop(size, None)) is not None:
            self._patience[size] = 2 * (self._ticks - taken_at)  # it may come round as often
        # A program whose sizes keep changing must not hoard every size that it ever used.
        limit = min(max(2 * self._peak, _IDLE_BYTES), (self._capacity - self.live - size) // 2)
        if self._pooled() > max(limit, 0):
            self._finish()  # or the driver would hold on to them for queued work, uncounted
            self.trim(limit * 3 // 4)  # so that the next allocation need not wait again
        with self._lock:
            self.free.setdefault(size, [])
            for last_try in (False, True):
                try:
                    if self.live + size <= self._capacity:
                        buffer = self._buffer_type(
                            self._context, self.flags, min(size, self._largest)
                        )
                        buffer.address, buffer.number = 0, next(_numbers)
                        if self._map_queue is not None:
                            _find_in_the_host(self._map_queue, buffer)
                        self._allocations += 1
                        return buffer
                except cl.Error as error:
                    if not is_out_of_memory(error):
                        raise DeviceError(f"could not allocate {size:,} bytes: {error}") from error
                if not last_try:
                    gc.collect()
                    self._finish()
                    self.trim(0)
        raise OutOfMemoryError(f"the device has no room for {size:,} bytes; {self.live:,} are live")


def _find_in_the_host(queue: Any, buffer: Any) -> None:
    """Notes the `address` that PoCL maps for a buffer."""
    cl = driver.opencl()
    mapped, _ = cl.enqueue_map_buffer(
        queue, buffer, cl.map_flags.READ, 0, buffer.size, "u1", is_blocking=False
    )
    buffer.address = start = mapped.ctypes.data
    mapped.base.release(queue)
    # As NumPy does on Linux. With small pages, each step down a column misses the TLB.
    if buffer.size >= 2 * _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -start % mmap.PAGESIZE
        region = ctypes.c_void_p(start + skipped), ctypes.c_size_t(buffer.size - skipped)
        ctypes.CDLL(None).madvise(*region, mmap.MADV_HUGEPAGE)


def is_out_of_memory(error: Any) -> bool:
    codes = driver.opencl().status_code
    return error.code in (codes.MEM_OBJECT_ALLOCATION_FAILURE, codes.OUT_OF_HOST_MEMORY)
