"""A device's queue, with its copies to and from the host."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from xlk.core.layout import Layout
from xlk.errors import OutOfMemoryError
from xlk.runtime import driver
from xlk.runtime.command_queue import BATCH, CommandQueue
from xlk.runtime.host.host_memory import HostArray, HostMemory, address_of, as_bytes, bytes_at
from xlk.runtime.host.staging import Staging
from xlk.runtime.in_flight import Span
from xlk.runtime.pool import size_class

# A host array of up to this size is copied aside, so that uploading it does not drain the queue.
_SMALL_BYTES = 65536
_LEAST_SHARED_COPY = 2**18  # bytes, of a copy that the crew helps with
_MOST_LANDING_BYTES = 2**27  # pinned memory cannot be swapped out


class WorkQueue(CommandQueue):
    @cached_property
    def host_memory(self) -> HostMemory:
        driver.claim()
        with self.lock:
            return HostMemory(self.cl_queue, self.pool.flags)

    @cached_property
    def _staging(self) -> Staging:
        return Staging(self.cl_queue, self._enqueue_copy, self.wait)

    def write(self, buffer: Any, offset: int, array: HostArray, overlapped: bool) -> None:
        """Uploads an array's elements in C order. The caller may change it as soon as this returns.
        `overlapped` does not wait for queued work, so none of that may touch the buffer."""
        is_large = array.nbytes > _SMALL_BYTES
        memory = self.memory(buffer)
        if memory is not None and (is_large or self._are_free(buffer)):
            if is_large and not overlapped:
                self.wait_for([_span(buffer, writes=True)])
            self._copy_in_the_host(np.ndarray(array.shape, array.dtype, memory, offset), array)
        elif not is_large:
            self._write_small(buffer, offset, as_bytes(np.array(array, order="C")))
        elif self.host_memory.is_shared:
            data = as_bytes(np.ascontiguousarray(array))
            if overlapped:
                side = self._side_queues[0]
                self._block(partial(self._enqueue_copy, side, buffer, data, dst_offset=offset))
            else:
                self._copy(buffer, data, dst_offset=offset)
        else:
            queue = self._side_queues[0] if overlapped else self.cl_queue
            with self.errors():
                with self.lock:
                    self._note_a_command()
                last = self._staging.write(queue, buffer, offset, array)
            if overlapped:
                self.wait([last])

    def _write_small(self, buffer: Any, offset: int, data: HostArray) -> None:
        with self.lock, self.errors():
            # Each event keeps its host array alive, and waits for the copy if it is dropped.
            self._open_gate()
            self._note_a_command()
            self._drop_staged(BATCH - 1)
            copy = self._enqueue_copy(
                self.cl_queue, buffer, data, dst_offset=offset, is_blocking=False
            )
            self._staged.append(copy)

    def read(self, buffer: Any, offset: int, array: HostArray) -> None:
        """Downloads consecutive elements into an array, in C order."""
        if (memory := self.memory(buffer)) is not None:
            self.wait_for([_span(buffer, writes=False)])
            self._copy_in_the_host(array, np.ndarray(array.shape, array.dtype, memory, offset))
        elif array.nbytes > _SMALL_BYTES and not self.host_memory.is_shared:
            with self.errors():
                self._staging.read(self.cl_queue, buffer, offset, array)
        elif array.flags.c_contiguous:
            self._copy(as_bytes(array), buffer, src_offset=offset)
        else:
            self.read(buffer, offset, dense := np.empty(array.shape, array.dtype))
            array[...] = dense

    def read_at_once(self, buffer: Any, offset: int, layout: Layout) -> HostArray | None:
        """A new array of consecutive elements, if they are few and nothing has to be waited for."""
        if layout.nbytes >= _LEAST_SHARED_COPY or self._chains.running or self._is_unsettled:
            return None
        if driver.is_forked() or (memory := self.memory(buffer)) is None:
            return None
        return np.ndarray(layout.shape, layout.dtype, memory, offset * layout.dtype.itemsize).copy()

    def copy(self, target: Any, source: Any, offset: int, count: int) -> None:
        """Copies bytes from `offset` in one buffer to the start of another. It does not wait."""
        to, whole = self.memory(target), self.memory(source)
        if to is not None and whole is not None and self._are_free(source, target):
            return self._copy_in_the_host(to[:count], whole[offset : offset + count])
        with self.lock, self.errors():
            self._note_a_command()
            self._enqueue_copy(self.cl_queue, target, source, src_offset=offset, byte_count=count)

    def _copy_in_the_host(self, to: HostArray, source: HostArray) -> None:
        if self.crew and (count := to.nbytes) >= _LEAST_SHARED_COPY:
            first, second = address_of(to), address_of(source)
            are_dense = to.flags.c_contiguous and source.flags.c_contiguous
            if are_dense and abs(first - second) >= count and not self._chains.queued:
                self.crew.copy_bytes(first, second, count)
                return
        to[...] = source

    def _are_free(self, *buffers: Any) -> bool:
        """Whether the host could use the `memory` of these buffers without waiting."""
        with self.lock:
            if not (self._chains.running or self.may_be_busy()):
                return True
            self._wait_for_runs(spans := [_span(x, writes=True) for x in buffers])
            self._drop_finished_chains()
            return not (self._has_other_work() or self._chains.last_meeting(spans))

    def memory(self, buffer: Any) -> HostArray | None:
        """On PoCL, the bytes of one of the pool's buffers. Its kernels work in the very memory that
        it maps, and a copy by the driver would wake a worker."""
        if not (self._works_in_place and self.pool.made(buffer)):
            return None
        if not hasattr(buffer, "memory"):
            buffer.memory = bytes_at(buffer.address, buffer.size)
        memory: HostArray = buffer.memory
        return memory

    def map(self, buffer: Any) -> HostArray:
        """A buffer's own bytes, on a device that `maps_in_place`. It does not wait. The array
        does not keep the buffer out of the pool, and the bytes last only as long as it does."""
        if (memory := self.memory(buffer)) is not None:
            return memory
        flags = self._cl.map_flags.READ | self._cl.map_flags.WRITE
        with self.lock, self.errors():
            self._note_a_command()
            mapped: HostArray = self._cl.enqueue_map_buffer(
                self.cl_queue, buffer, flags, 0, buffer.size, "u1", is_blocking=False
            )[0]
        return mapped

    def landing(self, size: int) -> HostArray | None:
        """Pinned bytes for `start_read`, on a device with memory of its own. A driver may finish a
        copy into other memory before it returns, and then nothing overlaps."""
        if not self.host_memory.is_shared and size <= _MOST_LANDING_BYTES:
            with suppress(OutOfMemoryError), self.errors():
                return self._staging.pin(size_class(size))
        return None

    def start_read(self, buffer: Any, offset: int, data: HostArray, overlapped: bool) -> Any:
        if self.memory(buffer) is not None and self._are_free(buffer):
            self.read(buffer, offset, data)
            return self._done
        after = [self.marker()]
        with self.lock, self.errors():
            self._note_a_command()
            queue = self._side_queues[1] if overlapped else self.cl_queue
            event = self._enqueue_copy(
                queue, data, buffer, src_offset=offset, is_blocking=False, wait_for=after
            )
            queue.flush()
        return event

    @cached_property
    def _side_queues(self) -> list[Any]:
        """For uploads and for downloads, so that a GPU's copy engines run while it computes."""
        return [self._cl.CommandQueue(self.context, self.cl_queue.device) for _ in range(2)]

    def _copy(self, destination: Any, source: Any, **offset: int) -> None:
        self._wait_for_all(
            partial(self._enqueue_copy, self.cl_queue, destination, source, **offset)
        )

    def _enqueue_copy(self, *places: Any, **options: Any) -> Any:
        try:
            return self._cl.enqueue_copy(*places, **options)
        except self._cl.Error as error:
            self._make_room(error)
            return self._cl.enqueue_copy(*places, **options)


def _span(buffer: Any, *, writes: bool) -> Span:
    return buffer.address, buffer.address + len(buffer.memory), writes
