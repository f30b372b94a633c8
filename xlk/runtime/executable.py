"""A plan with its kernels built: all that is left for a call to do is bind and enqueue."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping, Sequence
from typing import Any

from xlk.codegen.kernel import Launch
from xlk.plans.plan import Plan
from xlk.runtime import chaining, driver, profiler, programs
from xlk.runtime.device import Device
from xlk.runtime.pool import size_class
from xlk.runtime.work_queue import translate


class GroupTooLarge(Exception):
    """A built kernel allows only `limit` work-items in a group: the plan must be made again."""

    def __init__(self, limit: int) -> None:
        self.limit = limit


class _Step:
    """One launch. Like a `Chain`, it is run and primed with the queue's lock held."""

    __slots__ = ("buffers", "kernel", "launch", "pack", "queue", "scalars", "sizes", "spilled")

    def __init__(self, device: Device, launch: Launch) -> None:
        cl = driver.opencl()
        self.queue, self.launch = device._queue, launch
        self.kernel = programs.kernel(device, launch.name, launch.source, launch.explain)
        info = cl.kernel_work_group_info.WORK_GROUP_SIZE
        limit = self.kernel.get_work_group_info(info, device._cl_device)
        if math.prod(launch.local) > limit:
            raise GroupTooLarge(limit)
        binding = launch.binding
        self.buffers, self.scalars, self.sizes = binding.buffers, binding.scalars, binding.sizes
        self.pack = struct.Struct(binding.packing).pack
        self.spilled = None
        if binding.spilled:
            flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
            self.spilled = cl.Buffer(device._queue.context, flags, hostbuf=binding.spilled)

    def run(self, slots: Sequence[Any]) -> None:
        kernel, launch = self.kernel, self.launch
        numbers: list[float] = []
        position = 0
        for slot, offset in self.buffers:
            tensor = slots[slot]
            kernel.set_arg(position, tensor._storage.buffer)
            numbers.append(tensor._offset + offset)
            position += 1
        for slot, convert in self.scalars:
            numbers.append(convert(slots[slot]))
        # `set_arg` finds out that this is bytes by raising, which takes 30 µs.
        kernel._set_arg_buf(position, self.pack(*numbers) + self.sizes)
        if self.spilled is not None:
            kernel.set_arg(position + 1, self.spilled)
        if profiler.active.get():
            profiler.record(launch, self.queue.launch_timed(kernel, launch.grid, launch.local))
        else:
            self.queue.launch(kernel, launch.grid, launch.local, launch.cost)

    def prime(self) -> None:
        if (idle := self.launch.binding.idle) is not None:
            unused = self.queue.pool.take(size_class(1))
            for position in range(len(self.buffers)):
                self.kernel.set_arg(position, unused.buffer)
            zeros = [0] * (len(self.buffers) + len(self.scalars))
            self.kernel._set_arg_buf(len(self.buffers), self.pack(*zeros) + idle)
            self.queue.launch(self.kernel, self.launch.grid, self.launch.local, math.inf)


class Executable:
    """A replay gives `constants`: by slot, the values that are the same at each call."""

    __slots__ = (
        "_error",
        "_queue",
        "_scalars",
        "_steps",
        "allocations",
        "in_place",
        "results",
        "used",
    )  # fmt: skip

    def __init__(
        self, device: Device, plan: Plan, constants: Mapping[int, Any] | None = None
    ) -> None:
        self._queue = device._queue
        self._error = driver.opencl().Error
        with self._queue.errors():
            work = chaining.chained(device, plan.launches, constants)
            if constants is not None:
                programs.build_together(device, [x for x in work if isinstance(x, Launch)])
            self._steps = [_Step(device, x) if isinstance(x, Launch) else x for x in work]
        self._scalars = [scalar for step in self._steps[1:] for scalar in step.scalars]
        self.allocations = [(layout, size_class(layout.nbytes)) for layout in plan.allocations]
        self.results = [view.slot for view in plan.results]
        self.in_place = plan.in_place
        self.used = True  # since the cache last looked for an entry to drop

    def run(self, slots: Sequence[Any]) -> None:
        """A slot holds a host scalar, or anything with a `_storage` and an `_offset` into it."""
        queue = self._queue
        for slot, convert in self._scalars:  # refuse a bad scalar before the first launch
            convert(slots[slot])
        try:
            for step in self._steps:
                with queue.lock:
                    step.run(slots)
        except self._error as error:
            raise translate(error) from error

    def prime(self) -> None:
        """Launches each CPU kernel with no work. PoCL compiles again at the first launch."""
        for step in {id(step.kernel): step for step in self._steps}.values():
            with self._queue.lock, self._queue.errors():
                step.prime()
        self._queue.finish()
