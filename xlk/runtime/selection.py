"""Which devices there are, which of them work, and which is the default."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from xlk.compiler.codegen.environment import environment
from xlk.core.per_thread import PerThread
from xlk.errors import DeviceError, Error
from xlk.runtime import driver
from xlk.runtime.build import programs
from xlk.runtime.device import Device
from xlk.runtime.host.host_memory import address_of
from xlk.runtime.pocl import traits
from xlk.runtime.pool import MemoryInfo

if TYPE_CHECKING:
    from xlk.runtime.measuring import Verdict

DeviceLike: TypeAlias = Device | str | int | None

_lock, _measuring_lock = threading.RLock(), threading.RLock()
_devices: list[Device] = []
_faults: dict[Device, str | None] = {}
_verdicts: dict[Device, Verdict] | None = None
_default: Device | None = None
_current = PerThread[Device | None](None)


def devices() -> list[Device]:
    """Every OpenCL device: GPUs, then CPUs, and of each kind the larger first."""
    driver.claim()
    with _lock:
        if not _devices:
            _devices.extend(sorted(map(Device, driver.list_devices()), key=_rank))
        return list(_devices)


def _rank(device: Device) -> tuple[bool, int, bool, int, bool]:
    hardware = device._cl_device
    kind = ("gpu", "cpu", "accelerator").index(device.kind)
    integrated = device.kind == "gpu" and bool(hardware.host_unified_memory)
    return (
        _is_too_old(device),
        kind,
        integrated,
        -hardware.max_compute_units,
        traits.is_wheel(hardware),
    )


def _is_too_old(device: Device) -> bool:
    hardware = device._cl_device
    return any(
        re.match(r"OpenCL (C )?1\.[01]\b", x) for x in (hardware.version, hardware.opencl_c_version)
    )


def fault(device: Device) -> str | None:
    """Why the device cannot build and run a kernel, or None if it can."""
    with _lock:
        if device not in _faults:
            try:
                _probe(device)
                _faults[device] = None
            except Error as error:
                _faults[device] = str(error).strip()
        return _faults[device]


def _probe(device: Device) -> None:
    if _is_too_old(device):
        raise DeviceError(f"xlk needs OpenCL 1.2, and this is {device._cl_device.opencl_c_version}")
    traits.check_linker(device._cl_device)
    queue, result = device._queue, np.zeros(4, np.int32)
    if programs.crew_of(device):  # its program has been built and launched, so only values are left
        values = np.arange(1, 11, 3, dtype=np.int32)
        queue.crew.copy_bytes(address_of(result), address_of(values), values.nbytes)
    else:
        source = environment.get_template("program/probe.cl.j2").render()
        with queue.errors():
            cl = driver.opencl()
            program = programs.uncounted_program(device, "probe", source, [])
            kernel = programs.entry_point(program, "probe")
            buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, result.nbytes)
            kernel.set_arg(0, buffer)
            with queue.lock:
                queue.launch(kernel, (4,), (1,), 0)
            queue.read(buffer, 0, result)
    if result.tolist() != [1, 4, 7, 10]:
        raise DeviceError(f"a test kernel gave the wrong values {result.tolist()}")


def matching(spec: str | int) -> list[Device]:
    found = devices()
    text = str(spec).strip().lower()
    if match := re.fullmatch(r"(?:(gpu|cpu|accelerator):)?(\d+)", text):
        of_kind = [device for device in found if match[1] in (None, device.kind)]
        # Digits that are too many for an index are part of a name, such as "4090".
        if len(match[2]) < 3 or not isinstance(spec, str):
            return of_kind[int(match[2]) :][:1]
    if text in ("gpu", "cpu", "accelerator"):
        return [device for device in found if device.kind == text]
    return [device for device in found if text in f"{device.name}\n{device.platform}".lower()]


def _first_working(spec: str | int) -> Device:
    candidates = matching(spec)
    for device in candidates:
        if fault(device) is None:
            return device
    if candidates:
        faults = "".join(f"  {device.name}: {fault(device)}\n" for device in candidates)
        raise DeviceError(f"no device can run a kernel:\n{faults}{driver.INSTALL_HINT}")
    if not devices():
        aside = f"\nIf PoCL is installed: {problem}" if (problem := traits.folder_fault()) else ""
        raise DeviceError(f"no OpenCL device was found. {driver.INSTALL_HINT}{aside}")
    listing = ", ".join(f"{i}: {device.name} ({device.kind})" for i, device in enumerate(devices()))
    raise DeviceError(f"no device matches {spec!r}; the devices are {listing}")


def verdicts(*, afresh: bool = False) -> dict[Device, Verdict]:
    """How each device did in the probe. It is empty if there is no choice, or no way to probe."""
    global _verdicts
    if len(candidates := [device for device in devices() if not _is_too_old(device)]) < 2:
        return {}
    from xlk.runtime import measuring  # most machines have one device, and start without it

    with _measuring_lock:
        if _verdicts is None or afresh:
            _verdicts = measuring.verdicts(candidates, afresh=afresh)
        return _verdicts


def _best() -> Device:
    if not (found := verdicts()):
        return _first_working("")
    from xlk.runtime.measuring import best_first

    # What worked in the probe's process may still fail in this one.
    for device in best_first(found):
        if fault(device) is None:
            return device
    faults = "".join(f"  {x.name}: {found[x].fault or fault(x)}\n" for x in found)
    raise DeviceError(
        f"no device can run a kernel and give the right values:\n{faults}"
        f"XLK_DEVICE can name one in spite of that.\n{driver.INSTALL_HINT}"
    )


def chosen_device() -> Device | None:
    """The default device, if it has been settled."""
    return _current.get() or _default


def get_device(spec: DeviceLike = None) -> Device:
    """The device for `spec`: None (the default), "gpu", "cpu", "gpu:1", an index, or part of a
    name. Of several that match, it is the first that really builds and runs a kernel."""
    global _default
    if spec is None:
        device = _current.get() or _default
        if device is None:
            named = os.environ.get("XLK_DEVICE", "").strip()
            device = _default = _first_working(named) if named else _best()
        return device
    if isinstance(spec, Device):
        return spec
    if isinstance(spec, bool) or not isinstance(spec, str | int | np.integer):
        raise TypeError(f"a device is a Device, a string or an index, not {spec!r}")
    return _first_working(spec)


def set_default_device(spec: DeviceLike) -> None:
    """Sets the default device of the whole process. None restores the automatic choice."""
    global _default
    _default = None if spec is None else get_device(spec)


@contextmanager
def use_device(spec: DeviceLike) -> Iterator[Device]:
    """Makes a device the default inside the block, for the calling thread."""
    with _current.set_to(device := get_device(spec)):
        yield device


def memory_info(device: DeviceLike = None) -> MemoryInfo:
    """The device's `live_bytes`, `pooled_bytes`, `peak_bytes` and `allocations`."""
    return get_device(device)._queue.pool.info()


def release_memory(device: DeviceLike = None) -> None:
    """Gives the pool's idle buffers back to the driver, and starts `peak_bytes` afresh."""
    queue = get_device(device)._queue
    queue.finish()
    queue.pool.release()
