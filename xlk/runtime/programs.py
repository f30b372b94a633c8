"""From source to a kernel that can be launched: out of memory, off the disk, or compiled."""

from __future__ import annotations

import atexit
import hashlib
import platform
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from xlk.errors import CompileError
from xlk.runtime import disk_cache, driver
from xlk.runtime.device import Device
from xlk.runtime.stream import finish_all

MAX_PROGRAMS = 2048
# PoCL never unmaps a kernel, and aborts when the process runs out of mappings at about 21,000.
MAX_POCL_PROGRAMS = 15000
_SAVE_SECONDS = 20


@dataclass
class Counters:
    hits: int = 0
    misses: int = 0
    compiles: int = 0
    disk_hits: int = 0


counters = Counters()
_compiling_allowed = ContextVar("xlk_compiling_allowed", default=True)
_lock = threading.Lock()  # over the tables, and never held while the driver works
_build_lock = threading.RLock()
_kernels: OrderedDict[tuple[Device, str], Any] = OrderedDict()
_unsaved: dict[str, Any] = {}
_mapped: set[str] = set()


@contextmanager
def no_compile() -> Iterator[None]:
    """Inside the block, a kernel that would have to be compiled raises `CompileError` instead.

    It applies to the calling thread. Kernels in memory or in the disk cache still load.
    """
    token = _compiling_allowed.set(False)
    try:
        yield
    finally:
        _compiling_allowed.reset(token)


def kernel(device: Device, name: str, source: str, explain: Callable[[str], str] | None) -> Any:
    """The `pyopencl.Kernel` for `source`, which defines the kernel `name`."""
    if (found := _remembered(device, source)) is not None:
        return found
    key = _disk_key(device, source)
    program = _load(device, key)
    if program is None and not _compiling_allowed.get():
        raise CompileError(f"{name}: a kernel would have to be compiled, inside no_compile()")
    if program is not None:
        counters.disk_hits += 1
        return _remember(device, name, source, program)
    with _build_lock:
        if (found := _remembered(device, source)) is not None:
            return found
        program = _compile(device, key, name, source, explain)
        counters.compiles += 1
        return _remember(device, name, source, program)


def uncounted_kernel(device: Device, name: str, source: str) -> Any:
    """For the check of a device, which is not one of the user's kernels."""
    key = _disk_key(device, source)
    return _entry_point(_load(device, key) or _compile(device, key, name, source, None), name)


def clear() -> None:
    save_binaries()
    with _lock:
        _kernels.clear()


@atexit.register
def save_binaries() -> None:
    """Writes new binaries to disk.

    For PoCL this waits for exit: it compiles once more to hand a binary over, and blocks every
    launch meanwhile. By then the binary also holds the code that the first launch compiled.
    """
    if not _unsaved or driver.is_forked():
        return
    finish_all()
    deadline = time.monotonic() + _SAVE_SECONDS
    with _build_lock:
        while _unsaved and time.monotonic() < deadline:
            _save(*_unsaved.popitem())
    disk_cache.trim()


def _remembered(device: Device, source: str) -> Any:
    with _lock:
        if (found := _kernels.get((device, source))) is not None:
            _kernels.move_to_end((device, source))
        return found


def _remember(device: Device, name: str, source: str, program: Any) -> Any:
    found = _entry_point(program, name)
    with _lock:
        _kernels[device, source] = found
        while len(_kernels) > MAX_PROGRAMS:
            _kernels.popitem(last=False)
    return found


def _entry_point(program: Any, name: str) -> Any:
    return driver.opencl().Kernel(program, f"xlk_kernel_{name}")


def _options(device: Device) -> bytes:
    exact = driver.opencl().device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    if device._cl_device.single_fp_config & exact:
        return b"-w -cl-fp32-correctly-rounded-divide-sqrt"
    return b"-w"


def _disk_key(device: Device, source: str) -> str:
    driver.claim()
    hardware = device._cl_device
    facts = (hardware.platform.version, hardware.name, hardware.version, hardware.driver_version)
    text = repr((*facts, platform.machine(), _options(device), source))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _load(device: Device, key: str) -> Any:
    if (binary := disk_cache.load(key)) is None:
        return None
    cl = driver.opencl()
    _count_mapping(device, key)
    try:
        program = cl._cl._Program(device._stream.context, [device._cl_device], [binary])
        program._build(_options(device), [device._cl_device])
    except cl.Error:
        return None
    return program


def _compile(
    device: Device, key: str, name: str, source: str, explain: Callable[[str], str] | None
) -> Any:
    cl = driver.opencl()
    _count_mapping(device, key)
    # pyopencl.Program would add a cache of its own, and warnings that hold the whole build log.
    program = cl._cl._Program(device._stream.context, source.encode(errors="replace"))
    try:
        program._build(_options(device), [device._cl_device])
    except cl.Error as error:
        log = program.get_build_info(device._cl_device, cl.program_build_info.LOG) or str(error)
        message = explain(log) if explain else f"{name}: the driver could not build it:\n{log}"
        raise CompileError(message) from None
    if disk_cache.folder() is not None:
        if not driver.is_pocl(device._cl_device):
            _save(key, program)
            disk_cache.trim()
        elif len(_unsaved) < MAX_PROGRAMS:
            _unsaved[key] = program
    return program


def _count_mapping(device: Device, key: str) -> None:
    if driver.is_pocl(device._cl_device) and key not in _mapped:
        if len(_mapped) >= MAX_POCL_PROGRAMS:
            raise CompileError(
                f"PoCL cannot hold more than {MAX_POCL_PROGRAMS} kernels in a process; pass "
                "changing values as operands, not inside the text or as template parameters"
            )
        _mapped.add(key)


def _save(key: str, program: Any) -> None:
    cl = driver.opencl()
    with suppress(cl.Error):
        for binary in filter(None, program.get_info(cl.program_info.BINARIES)):
            disk_cache.save(key, bytes(binary))
