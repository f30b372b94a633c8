"""Large copies between the host and a device with memory of its own.

Such a device copies fastest from memory that the driver has pinned, which an array's is not. So an
array goes through a few pinned buffers, a piece at a time: the host fills one while the device
empties another. An upload then need not wait for the work that is queued before it.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xlk.runtime import driver
from xlk.runtime.host.host_memory import HostArray

PIECE_BYTES = 2**21
_PIECES = 8


@dataclass
class _Pinned:
    memory: HostArray
    event: Any = None  # of the last copy that used it

    def like(self, piece: HostArray) -> HostArray:
        return np.ndarray(piece.shape, piece.dtype, self.memory)


class Staging:
    def __init__(
        self, queue: Any, enqueue_copy: Callable[..., Any], wait: Callable[[Sequence[Any]], None]
    ) -> None:
        self._enqueue_copy, self._wait = enqueue_copy, wait
        self._mapping_queue = driver.opencl().CommandQueue(queue.context, queue.device)
        self._pinned: deque[_Pinned] = deque()
        self._lock = threading.RLock()

    def write(self, queue: Any, buffer: Any, offset: int, array: HostArray) -> Any:
        """Gives the event of the last copy. It is done with `array` by then."""
        with self._lock:
            for piece in _pieces(array):
                pinned = self._take()
                pinned.like(piece)[...] = piece
                data = pinned.memory[: piece.nbytes]
                pinned.event = self._copy(queue, buffer, data, dst_offset=offset)
                offset += piece.nbytes
            return pinned.event

    def read(self, queue: Any, buffer: Any, offset: int, array: HostArray) -> None:
        started: deque[tuple[HostArray, _Pinned]] = deque()

        def finish_one() -> None:
            piece, pinned = started.popleft()
            self._wait([pinned.event])
            piece[...] = pinned.like(piece)

        with self._lock:
            for piece in _pieces(array):
                if len(started) == _PIECES:
                    finish_one()
                pinned = self._take()
                data = pinned.memory[: piece.nbytes]
                pinned.event = self._copy(queue, data, buffer, src_offset=offset)
                started.append((piece, pinned))
                offset += piece.nbytes
            while started:
                finish_one()

    def pin(self, size: int) -> HostArray:
        """New pinned bytes. The array keeps their buffer alive."""
        cl, queue = driver.opencl(), self._mapping_queue
        buffer = cl.Buffer(queue.context, cl.mem_flags.ALLOC_HOST_PTR, size)
        flags = cl.map_flags.READ | cl.map_flags.WRITE
        memory: HostArray = cl.enqueue_map_buffer(queue, buffer, flags, 0, size, "u1")[0]
        return memory

    def _copy(self, queue: Any, destination: Any, source: Any, **offset: int) -> Any:
        event = self._enqueue_copy(queue, destination, source, is_blocking=False, **offset)
        queue.flush()
        return event

    def _take(self) -> _Pinned:
        """The buffers take turns."""
        if len(self._pinned) < _PIECES:
            self._pinned.appendleft(_Pinned(self.pin(PIECE_BYTES)))
        pinned = self._pinned[0]
        if pinned.event is not None:
            self._wait([pinned.event])
        self._pinned.rotate(-1)
        return pinned


def _pieces(array: HostArray) -> Iterator[HostArray]:
    """Views that cover the array in C order, each of which fits a pinned buffer."""
    if array.nbytes <= PIECE_BYTES:
        yield array
    elif (rows := PIECE_BYTES // array[:1].nbytes) == 0:
        for row in array:
            yield from _pieces(row)
    else:
        for start in range(0, len(array), rows):
            yield array[start : start + rows]
