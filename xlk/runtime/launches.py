"""Kernels that the driver launches: one by itself, or the many of a replay."""

from __future__ import annotations

import math
import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from xlk.compiler.codegen.kernel import Launch
from xlk.runtime import adapter, driver, profiler
from xlk.runtime.build import programs
from xlk.runtime.device import Device


class GroupTooLarge(Exception):
    """A built kernel allows only `limit` work-items in a group: the plan must be made again."""

    def __init__(self, limit: int) -> None:
        self.limit = limit


class Step:
    """One launch. Its kernel may be shared, so it sets all the arguments each time."""

    __slots__ = (
        "buffers", "cost", "grid", "has_items", "kernel", "local", "name", "packing", "queue",
        "scalars", "set_bytes", "sizes", "source", "spilled",
    )  # fmt: skip

    def __init__(self, device: Device, launch: Launch, kernel: Any) -> None:
        cl = driver.opencl()
        self.queue, self.kernel = device._queue, kernel
        info = cl.kernel_work_group_info.WORK_GROUP_SIZE
        limit = self.kernel.get_work_group_info(info, device._cl_device)
        if math.prod(launch.local) > limit:
            raise GroupTooLarge(limit)
        self.name, self.source, self.has_items = launch.name, launch.source, launch.items > 0
        self.grid, self.local, self.cost = launch.grid, launch.local, launch.cost
        binding = launch.binding
        self.buffers, self.scalars, self.sizes = binding.buffers, binding.scalars, binding.sizes
        self.packing, self.set_bytes = binding.packing, adapter.bytes_setter(self.kernel)
        self.spilled = self._buffer(binding.spilled) if binding.spilled else None

    def _buffer(self, data: bytes) -> Any:
        cl = driver.opencl()
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self.queue.context, flags, hostbuf=data)

    @property
    def sources(self) -> list[str]:
        return [self.source]

    def parts(self) -> list[object]:
        return [self, self.set_bytes, self.buffers, self.scalars, *self.buffers, *self.scalars]

    def run(self, slots: Sequence[Any]) -> None:
        with self.queue.lock:
            self.queue.make_way()
            self.bind(slots)
            self.launch()

    def bind(self, slots: Sequence[Any]) -> None:
        kernel = self.kernel
        numbers: list[float] = []
        position = 0
        for slot, offset in self.buffers:
            tensor = slots[slot]
            kernel.set_arg(position, tensor._storage.buffer)
            numbers.append(tensor._offset + offset)
            position += 1
        for slot, convert in self.scalars:
            numbers.append(convert(slots[slot]))
        self.set_bytes(position, struct.pack(self.packing, *numbers) + self.sizes)
        if self.spilled is not None:
            kernel.set_arg(position + 1, self.spilled)

    def launch(self) -> None:
        if profiler.active.get():
            seconds = self.queue.launch_timed(self.kernel, self.grid, self.local)
            profiler.record(self.name, self.source, seconds)
        else:
            self.queue.launch(self.kernel, self.grid, self.local, self.cost)

    def prime(self) -> None:
        """With zeros for its sizes, a kernel that shares out items has none."""
        if self.has_items:
            count, size = len(self.buffers), struct.calcsize(self.packing) + len(self.sizes)
            zeros = self._buffer(bytes(1 if self.spilled is None else self.spilled.size))
            for position in range(count):
                self.kernel.set_arg(position, zeros)
            self.set_bytes(count, bytes(size))
            if self.spilled is not None:
                self.kernel.set_arg(count + 1, zeros)
            self.queue.launch(self.kernel, self.grid, self.local, math.inf)


class BoundSteps:
    """Launches in a row, each with a kernel object of its own that keeps its arguments. The pool
    hands a replay the same buffers as a rule, so a run sets only its inputs and results."""

    def __init__(
        self, device: Device, launches: Sequence[tuple[Any, Launch]], constants: Mapping[int, Any]
    ) -> None:
        self._queue = device._queue
        self.steps = [
            Step(device, launch, programs.entry_point(*kernel.origin))
            for kernel, launch in launches
        ]
        self._enqueued = [(step.kernel, step.grid, step.local) for step in self.steps]
        self._cost = sum(step.cost for step in self.steps)
        self.sources = [step.source for step in self.steps]
        self.scalars = [x for step in self.steps for x in step.scalars if x[0] not in constants]
        readers: defaultdict[int, set[Step]] = defaultdict(set)
        for step in self.steps:
            for slot, _ in step.buffers:
                if slot not in constants:
                    readers[slot].add(step)
        self._slots, self._readers = list(readers), list(readers.values())
        self._with_scalars = {
            step for step in self.steps if any(slot not in constants for slot, _ in step.scalars)
        }
        self._bound: list[object] | None = None  # for each of `_slots`, the place that was set

    def run(self, slots: Sequence[Any]) -> None:
        for slot, convert in self.scalars:  # refuse a bad scalar before the first launch
            convert(slots[slot])
        places = [_place(slots[slot]) for slot in self._slots]
        with self._queue.lock:
            self._queue.make_way()
            earlier, self._bound = self._bound, None  # in case this is interrupted
            stale = self._with_scalars if earlier is not None else set(self.steps)
            if earlier is not None and earlier != places:
                changes = zip(self._readers, earlier, places, strict=True)
                stale = stale.union(*(steps for steps, old, new in changes if old != new))
            for step in stale:
                step.bind(slots)
            if profiler.active.get():
                for step in self.steps:
                    step.launch()
            else:
                self._queue.launch_all(self._enqueued, self._cost)
            self._bound = places

    def parts(self) -> list[object]:
        return []

    def prime(self) -> None:
        self._bound = None
        for step in self.steps:
            step.prime()


def _place(tensor: Any) -> object:
    """It does not keep the buffer alive. Only the pool's buffers have numbers, and any other is
    taken for a new one: the driver may give it the handle of one that has gone."""
    buffer = tensor._storage.buffer
    return (buffer.number, tensor._offset) if hasattr(buffer, "number") else object()
