"""One OpenCL device, with the queue that xlk runs on."""

from __future__ import annotations

import os
import threading
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal
from weakref import WeakValueDictionary

from xlk.core.choices import Choices
from xlk.core.target import Target, Vendor
from xlk.errors import DeviceError
from xlk.runtime import driver, tuning
from xlk.runtime.pocl import traits
from xlk.runtime.work_queue import WorkQueue

# By words in a driver's name for its vendor. Mesa's drivers give the chip's maker there too.
_VENDORS: dict[str, Vendor] = {
    "advanced micro": "amd", "amd": "amd", "apple": "apple", "intel": "intel", "nvidia": "nvidia"
}  # fmt: skip

_lock = threading.RLock()
_by_queue: WeakValueDictionary[int, Device] = WeakValueDictionary()


class Device:
    """An OpenCL device. Get one from `get_device`, `devices` or `Device.from_queue`.

    `name`, `platform` and `kind` ("gpu", "cpu" or "accelerator") describe it.
    """

    def __init__(self, cl_device: Any) -> None:
        types = driver.opencl().device_type
        self._cl_device = cl_device
        self.name: str = cl_device.name.strip()
        self.platform: str = cl_device.platform.name.strip()
        self.kind: Literal["gpu", "cpu", "accelerator"] = (
            "gpu" if cl_device.type & types.GPU
            else "cpu" if cl_device.type & types.CPU
            else "accelerator"
        )  # fmt: skip
        target = _describe(cl_device, is_cpu=self.kind == "cpu")
        self._target = replace(target, choices=Choices(tuning.load(cl_device, target)))

    def __repr__(self) -> str:
        return f"<xlk.Device {self.kind} {self.name!r}>"

    @staticmethod
    def from_queue(queue: Any) -> Device:
        """The device that runs on a pyopencl queue of the host application."""
        driver.claim()
        cl = driver.opencl()
        if not isinstance(queue, cl.CommandQueue):
            raise TypeError(f"from_queue: expected a pyopencl.CommandQueue, not {type(queue)}")
        if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise ValueError("from_queue: the queue must run its commands in order")
        with _lock:
            device = _by_queue.get(queue.int_ptr)
            if device is None:
                device = Device(queue.device)
                device._adopt(queue).share()
            return device

    @property
    def queue(self) -> Any:
        """The `pyopencl.CommandQueue` that all of this device's work is on."""
        return self._queue.share()

    @property
    def shares_host_memory(self) -> bool:
        """Whether kernels work in NumPy's arrays themselves, as on CPUs and integrated GPUs."""
        return self._queue.host_memory.is_shared

    @cached_property
    def _queue(self) -> WorkQueue:
        driver.claim()
        cl = driver.opencl()
        with _lock:
            if "_queue" in vars(self):
                return self._queue
            try:
                with driver.settings():
                    # Named, because on Intel's runtime a queue does not keep its context valid.
                    context = cl.Context([self._cl_device])
                    return self._adopt(cl.CommandQueue(context))
            except cl.Error as error:
                raise DeviceError(f"could not open {self.name}: {error}") from error

    def _adopt(self, queue: Any) -> WorkQueue:
        self._queue = WorkQueue(queue)
        _by_queue[queue.int_ptr] = self
        return self._queue


def _describe(device: Any, *, is_cpu: bool) -> Target:
    forced = os.environ.get("XLK_SCHEDULE", "").lower()
    if forced not in ("", "cpu", "gpu"):
        raise ValueError(f"XLK_SCHEDULE must be 'cpu' or 'gpu', not {forced!r}")
    width = max(device.native_vector_width_float, device.preferred_vector_width_float)
    if traits.mixes_instruction_sets(device):
        width = 8
    group = min(256, device.max_work_group_size, device.max_work_item_sizes[0])
    # Mesa makes a CPU act as a GPU, with a work-item in each lane of a vector. It compiles the CPU
    # schedules for minutes, and runs them several times slower.
    acts_as_cpu = is_cpu and device.platform.name != "rusticl"
    for_cpu = forced == "cpu" or (acts_as_cpu and not forced)
    flags = _cpu_flags() if for_cpu and is_cpu and traits.is_pocl(device) else []
    vendors = (name for word, name in _VENDORS.items() if word in device.vendor.lower())
    return Target(
        schedule="cpu" if for_cpu else "gpu",
        is_cpu=is_cpu,
        vendor="other" if is_cpu else next(vendors, "other"),
        compute_units=device.max_compute_units,
        vector_width=16 if width >= 16 else 8 if width >= 8 else 4,
        last_cache=device.global_mem_cache_size or Target.last_cache,
        max_group=1 << (group.bit_length() - 1),
        local_memory=min(32768, device.local_mem_size),
        fp64="cl_khr_fp64" in device.extensions,
        max_allocation=device.max_mem_alloc_size,
        byte_products=_byte_products(width, flags),
        # Intel's cores have the instruction too, but none has been measured to gain from it.
        pair_products=width >= 16 and "avx512_bf16" in flags and "AMD" in device.vendor,
    )


def _cpu_flags() -> list[str]:
    """The CPU's own: PoCL 3.1 takes a Zen 5 for a Skylake, which lacks its newer instructions."""
    try:
        with Path("/proc/cpuinfo").open() as lines:
            return next((line.split() for line in lines if line.startswith("flags")), [])
    except OSError:
        return []


def _byte_products(width: int, flags: list[str]) -> Literal["vnni", "pairs", None]:
    if width < 8 or "avx2" not in flags:
        return None
    return "vnni" if ("avx512_vnni" if width >= 16 else "avx_vnni") in flags else "pairs"
