"""A device's command queue: launches, copies, and waits that Ctrl-C can interrupt."""

from __future__ import annotations

import atexit
import os
import threading
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np

from xlk.errors import DeviceError, Error, OutOfMemoryError
from xlk.runtime import driver, waiting
from xlk.runtime.pool import Pool, is_out_of_memory

# Queued work of up to this cost is waited for inside the driver, which wakes soonest but is deaf
# to signals.
_SHORT_WORK = 2**27
# A caller may run at most two batches of launches ahead, or the driver's memory grows unbounded.
_BATCH = 256
# A host array of up to this size is staged, so that uploading it does not drain the queue.
_STAGED_BYTES = 65536
# Waking PoCL's workers costs more than a launch of up to this cost does. So after a few such
# launches in a row, the next ones wait behind a gate and are let through together.
_TINY_WORK, _BURST, _HELD = 2**15, 4, 64

_streams: weakref.WeakSet[Stream] = weakref.WeakSet()


class Stream:
    """Hold `lock` from setting a kernel's arguments until it is enqueued: kernels are shared."""

    def __init__(self, queue: Any) -> None:
        self._cl = cl = driver.opencl()
        self.queue, self.context = queue, queue.context
        self.lock: AbstractContextManager[Any] = threading.RLock()
        self.pool = Pool(queue, self.finish)
        self._enqueue = cl.enqueue_nd_range_kernel
        # Other drivers may hold commands back until they are flushed.
        self._flushes = not driver.is_pocl(queue.device)
        self._cost, self._count = 0.0, 0
        self._milestone: Any = None
        self._staged: deque[Any] = deque()
        self._timed_queue: Any = None
        self._may_hold = not self._flushes
        self._gate: Any = None
        self._tiny = self._waiters = 0
        _streams.add(self)

    def launch(
        self, kernel: Any, grid: tuple[int, ...], local: tuple[int, ...], cost: float
    ) -> None:
        self._tiny = self._tiny + 1 if cost <= _TINY_WORK else 0
        if self._gate is not None:
            if not self._tiny % _HELD:
                self._open_gate()
        elif self._tiny > _BURST and self._may_hold and not self._waiters:
            self._gate = self._cl.UserEvent(self.context)
            self._cl.enqueue_marker(self.queue, wait_for=[self._gate])
        event = self._enqueue(self.queue, kernel, grid, local)
        if self._flushes:
            self.queue.flush()
        self._cost += cost
        self._count += 1
        if not self._count % _BATCH:
            earlier, self._milestone = self._milestone, event
            if earlier is not None:
                self._wait(earlier)

    def launch_timed(self, kernel: Any, grid: tuple[int, ...], local: tuple[int, ...]) -> float:
        """Runs a kernel alone, and gives its seconds by the device's clock."""
        if self._timed_queue is None:
            timed = self._cl.command_queue_properties.PROFILING_ENABLE
            self._timed_queue = self._cl.CommandQueue(self.context, self.queue.device, timed)
        self.finish()
        event = self._enqueue(self._timed_queue, kernel, grid, local)
        event.wait()
        return float(event.profile.end - event.profile.start) * 1e-9

    def write(self, buffer: Any, offset: int, data: np.ndarray[Any, Any], beside: bool) -> None:
        """Uploads contiguous bytes. The caller may change `data` as soon as this returns."""
        if beside and data.nbytes > _STAGED_BYTES:
            with self.errors():
                self._cl.enqueue_copy(self._side_queues[0], buffer, data, dst_offset=offset)
            return
        if data.nbytes > _STAGED_BYTES:
            self._copy(buffer, data, dst_offset=offset)
            return
        with self.lock, self.errors():
            # Each event keeps its host array alive, and waits for the copy if it is dropped.
            self._open_gate()
            staged = self._staged
            while staged and (len(staged) >= _BATCH or staged[0].command_execution_status <= 0):
                staged.popleft()
            copy = self._cl.enqueue_copy
            staged.append(
                copy(self.queue, buffer, data.copy(), dst_offset=offset, is_blocking=False)
            )

    def read(self, buffer: Any, offset: int, data: np.ndarray[Any, Any]) -> None:
        self._copy(data, buffer, src_offset=offset)

    def start_read(self, buffer: Any, offset: int, data: np.ndarray[Any, Any], beside: bool) -> Any:
        queue = self._side_queues[1] if beside else self.queue
        after = [self.marker()]
        with self.errors():
            event = self._cl.enqueue_copy(
                queue, data, buffer, src_offset=offset, is_blocking=False, wait_for=after
            )
            queue.flush()
        return event

    def marker(self) -> Any:
        """An event for the end of the work that is queued now."""
        with self.lock, self.errors():
            self._open_gate()
            event = self._cl.enqueue_marker(self.queue)
            self.queue.flush()
        return event

    def wait(self, events: Sequence[Any]) -> None:
        with self.errors():
            for event in events:
                if event.command_execution_status:
                    self._wait(event)

    @cached_property
    def _side_queues(self) -> list[Any]:
        """For uploads and for downloads, so that a GPU's copy engines run while it computes."""
        return [self._cl.CommandQueue(self.context, self.queue.device) for _ in range(2)]

    def finish(self) -> None:
        with self._waiting():
            self.queue.finish()

    def share(self) -> Any:
        """The queue, for other code to use. That code could not open a gate, so none is made."""
        with self.lock:
            self._may_hold = False
            self._open_gate()
        return self.queue

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except self._cl.Error as error:
            raise translate(error) from error

    def _copy(self, destination: Any, source: Any, **offset: int) -> None:
        with self._waiting():
            self._cl.enqueue_copy(self.queue, destination, source, **offset)

    def _open_gate(self) -> None:
        if self._gate is not None:
            self._gate.set_status(self._cl.command_execution_status.COMPLETE)
            self._gate = None

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        """Surrounds a blocking call, and leaves only short work for that call to wait for."""
        with self.lock:
            self._open_gate()
            self._tiny = 0
            self._waiters += 1
            cost, count = self._cost, self._count
        try:
            with self.errors():
                if cost > _SHORT_WORK:
                    self._wait(self._cl.enqueue_marker(self.queue))
                yield
            if count == self._count:
                self._cost = 0.0
        finally:
            with self.lock:
                self._waiters -= 1

    def _wait(self, event: Any) -> None:
        if self._cost > _SHORT_WORK:
            waiting.wait(event)
        else:
            event.wait()


def translate(error: Any) -> Error:
    """xlk's exception for one of pyopencl's."""
    if is_out_of_memory(error):
        return OutOfMemoryError(f"the device is out of memory: {error}")
    return DeviceError(f"the OpenCL driver failed: {error}")


class _Forked(AbstractContextManager[None]):
    """Takes a lock's place in a forked child, so the fast path needs no check of its own."""

    def __enter__(self) -> None:
        raise DeviceError(driver.FORK_MESSAGE)

    def __exit__(self, *details: object) -> None:
        pass


def _refuse_in_child() -> None:
    for stream in _streams:
        stream.lock = _Forked()


@atexit.register
def finish_all() -> None:
    """A driver may crash if the process exits with work queued."""
    for stream in list(_streams):
        with suppress(Error):
            stream.finish()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_refuse_in_child)
