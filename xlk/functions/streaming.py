"""`xlk.stream`: uploads, computes and downloads a sequence of frames, overlapped."""

from __future__ import annotations

import operator
import sys
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xlk.calls import dispatch, faults, interception, sharing, transfers
from xlk.core import trees
from xlk.core.per_thread import PerThread
from xlk.errors import ModelError, naming
from xlk.runtime import driver
from xlk.runtime.host.host_memory import HostArray, as_bytes
from xlk.runtime.selection import get_device
from xlk.tensor import Tensor

__all__ = ["stream"]


def stream(
    step: Callable[..., Any], items: Iterable[Any], /, *args: Any, depth: int = 2
) -> Generator[Any, None, None]:
    """Yields `step(item, *args)` for each item, in order, with its tensors as new NumPy arrays.

    The arrays of an item reach `step` as tensors, and the source may reuse them at once. At most
    `depth` items are in flight, so 1 gives the least delay and 2 or more overlap the transfers.
    """
    with naming("stream"):
        if not callable(step):
            raise TypeError(f"the step must be a function, not {type(step).__name__}")
        if operator.index(depth) < 1:
            raise ValueError(f"depth must be at least 1, not {depth}")
        return _Pipeline(step, args).run(iter(items), depth)


_reminders: PerThread[list[Callable[[], object]] | None] = PerThread(None)


def remind(action: Callable[[], object]) -> None:
    """For a source that knows which of its items is in hand, although a stream takes them ahead.
    If one is taking an item now, it does `action` just before it yields that item's result."""
    if (reminders := _reminders.get()) is not None:
        reminders.append(action)


@dataclass
class _Job:
    result: Any = None
    events: list[Any] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)  # kept out of the pool until they are read
    landed: list[tuple[HostArray, HostArray]] = field(default_factory=list)  # array, pinned bytes
    checks: list[tuple[Any, faults.Check]] = field(default_factory=list)  # each with its flag
    inputs: list[Tensor] = field(default_factory=list)  # free for another item once it is done
    reminders: list[Callable[[], object]] = field(default_factory=list)


class _Pipeline:
    def __init__(self, step: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._step, self._args = step, args
        tensors = [x for x in trees.leaves(args) if isinstance(x, Tensor)]
        self._device = tensors[0].device if tensors else get_device()
        self._idle: list[Tensor] = []  # that no queued work touches
        self._landings: list[HostArray] = []  # pinned memory that no download is using

    def run(self, items: Iterator[Any], depth: int) -> Generator[Any, None, None]:
        jobs: deque[_Job] = deque()
        queue, drains = self._device._queue, True
        unseen = object()  # it has the reference count of what only this frame refers to
        try:
            while True:
                try:
                    reminders: list[Callable[[], object]] = []
                    with _reminders.set_to(reminders):
                        item = next(items, jobs)
                    if item is jobs:
                        break
                    is_dropped = sys.getrefcount(item) == sys.getrefcount(unseen)
                    jobs.append(self._start(item, is_dropped))
                    jobs[-1].reminders = reminders
                except Exception:  # the items before it were fine, and are not lost
                    while jobs:
                        yield self._finish(jobs)
                    raise
                if len(jobs) == depth:
                    yield self._finish(jobs)
            while jobs:
                yield self._finish(jobs)
            for action in reminders:  # of the source's end
                action()
        except KeyboardInterrupt:
            drains = False  # that wait is what the user is tired of
            raise
        finally:
            queue.abandon([event for job in jobs for event in job.events])
            jobs.clear()
            self._idle.clear()
            if drains and not driver.is_forked():
                queue.finish()

    def _start(self, item: Any, is_dropped: bool) -> _Job:
        """An item `is_dropped` if its source has kept no reference to it."""
        job = _Job()
        try:
            if is_dropped:
                item = self._adopted(item)
            result = self._step(trees.mapped(lambda x: self._upload(x, job), item), *self._args)
            self._idle.clear()  # what is left is of a size that has gone
            job.outputs = [_dense(x) for x in trees.leaves(result) if isinstance(x, Tensor)]
            places = trees.mapped(lambda x: _TENSOR if isinstance(x, Tensor) else x, result)
            del result
            job.inputs = [x for x in job.inputs if _is_unshared(x)]
            arrays = iter([self._download(x, job) for x in job.outputs])
            job.checks = [(self._flag(check, job), check) for check in faults.take()]
            job.events.append(self._device._queue.marker())
            job.result = trees.mapped(lambda x: next(arrays) if x is _TENSOR else x, places)
        except BaseException:
            job.inputs.clear()  # a traceback would keep them alive
            raise
        return job

    def _adopted(self, item: Any) -> Any:
        """An array that nothing else can reach becomes a tensor's memory, for good."""
        if type(item) is not np.ndarray or weakref.getweakrefcount(item):
            return item
        is_plain = item.flags.owndata and item.flags.writeable and item.flags.c_contiguous
        if is_plain and sharing.is_worth_borrowing(item) and interception.here.tape is None:
            with suppress(ValueError, TypeError):  # an upload then converts it, or says why not
                return sharing.share(item, self._device)
        return item

    def _upload(self, x: Any, job: _Job) -> Any:
        if not (isinstance(x, np.ndarray) or transfers.is_torch(x)):
            return x
        with naming("stream"):
            array = transfers.narrowed_on(transfers.host_array(x), self._device)
            form = (array.shape, array.dtype)
            found = next((i for i, t in enumerate(self._idle) if (t.shape, t.dtype) == form), None)
            if found is None:  # earlier work may still use a buffer from the pool
                tensor = transfers.upload(array, self._device)
            else:
                transfers.write(tensor := self._idle.pop(found), array, overlapped=True)
        job.inputs.append(tensor)
        return tensor._view(tensor._layout)

    def _download(self, tensor: Tensor, job: _Job) -> HostArray:
        # A tensor that the step has kept may be written again: then the next step must wait.
        tensor = interception.settled(tensor)
        overlapped = _is_unshared(tensor)
        if overlapped and sharing.is_worth_handing_over(tensor):
            return sharing.hand_over(tensor)
        array = np.empty(tensor.shape, tensor.dtype)
        if tensor.size:
            place = array
            if (landing := self._landing(tensor)) is not None:
                place = landing[: array.nbytes]
                job.landed.append((array, landing))
            job.events.append(transfers.start_read(tensor, place, overlapped=overlapped))
        return array

    def _landing(self, tensor: Tensor) -> HostArray | None:
        spares, size = self._landings, tensor.nbytes
        if tensor.device is not self._device:
            return None
        if fitting := [i for i, x in enumerate(spares) if len(x) >= size]:
            return spares.pop(min(fitting, key=lambda i: len(spares[i])))
        del spares[:1]  # or results that grow would leave ever more behind
        return self._device._queue.landing(size)

    def _flag(self, check: faults.Check, job: _Job) -> Any:
        """Read with the results, since reading it later would wait for the next item too."""
        return self._download(check.flag, job) if isinstance(check.flag, Tensor) else check.flag

    def _finish(self, jobs: deque[_Job]) -> Any:
        job = jobs[0]
        self._device._queue.wait(job.events)
        jobs.popleft()
        self._idle += job.inputs
        for array, landing in job.landed:
            as_bytes(array)[...] = landing[: array.nbytes]
            self._landings.append(landing)
        for flag, check in job.checks:
            if flag and not check.is_reported:
                raise ModelError(check.message)
        for action in job.reminders:
            action()
        return job.result


_TENSOR = object()


def _dense(x: Tensor) -> Tensor:
    """A contiguous tensor of the pipeline's own, so that any other on its buffer is the user's."""
    dispatch.warm_copies(x)
    return x._view(x._layout) if x._layout.is_contiguous else dispatch.copy(x)


def _is_unshared(tensor: Tensor) -> bool:
    """Whether this is the only tensor on its buffer. The other reference is the call's own."""
    return sys.getrefcount(tensor._storage) == 2 and tensor._storage.pool is not None
