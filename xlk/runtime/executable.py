"""A plan with its kernels built: all that is left for a call to do is bind and enqueue."""

from __future__ import annotations

import math
import struct
import time
from collections.abc import Sequence
from typing import Any

from xlk.codegen.kernel import Launch
from xlk.plans.plan import Plan
from xlk.runtime import driver, profiler, programs
from xlk.runtime.device import Device
from xlk.runtime.pool import size_class
from xlk.runtime.work_queue import translate


class GroupTooLarge(Exception):
    """A built kernel allows only `limit` work-items in a group: the plan must be made again."""

    def __init__(self, limit: int) -> None:
        self.limit = limit


class _Step:
    __slots__ = ("buffers", "kernel", "launch", "pack", "scalars", "sizes", "spilled")

    def __init__(self, device: Device, launch: Launch) -> None:
        cl = driver.opencl()
        self.launch = launch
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


class Executable:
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

    def __init__(self, device: Device, plan: Plan) -> None:
        self._queue = device._queue
        self._error = driver.opencl().Error
        with self._queue.errors():
            self._steps = [_Step(device, launch) for launch in plan.launches]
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
                kernel, launch = step.kernel, step.launch
                numbers: list[float] = []
                with queue.lock:
                    position = 0
                    for slot, offset in step.buffers:
                        tensor = slots[slot]
                        kernel.set_arg(position, tensor._storage.buffer)
                        numbers.append(tensor._offset + offset)
                        position += 1
                    for slot, convert in step.scalars:
                        numbers.append(convert(slots[slot]))
                    # `set_arg` finds out that this is bytes by raising, which takes 30 µs.
                    kernel._set_arg_buf(position, step.pack(*numbers) + step.sizes)
                    if step.spilled is not None:
                        kernel.set_arg(position + 1, step.spilled)
                    if profiler.active.get():
                        self._profile(kernel, launch)
                    else:
                        queue.launch(kernel, launch.grid, launch.local, launch.cost)
        except self._error as error:
            raise translate(error) from error

    def prime(self) -> None:
        """Launches each CPU kernel with no work. PoCL compiles again at the first launch."""
        queue = self._queue
        unused = queue.pool.take(size_class(1))
        for step in {step.launch.source: step for step in self._steps}.values():
            if (idle := step.launch.binding.idle) is not None:
                zeros = [0] * (len(step.buffers) + len(step.scalars))
                with queue.lock, queue.errors():
                    for position in range(len(step.buffers)):
                        step.kernel.set_arg(position, unused.buffer)
                    step.kernel._set_arg_buf(len(step.buffers), step.pack(*zeros) + idle)
                    queue.launch(step.kernel, step.launch.grid, step.launch.local, math.inf)
        queue.finish()

    def _profile(self, kernel: Any, launch: Launch) -> None:
        seconds = self._queue.launch_timed(kernel, launch.grid, launch.local)
        start = time.perf_counter() - seconds
        for record in profiler.active.get():
            record.launches.append(
                profiler.ProfiledLaunch(launch.name, launch.source, seconds, start)
            )
