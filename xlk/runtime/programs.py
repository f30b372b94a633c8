"""From source to a kernel that can be launched: out of memory, off the disk, or compiled."""

from __future__ import annotations

import atexit
import hashlib
import platform
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from xlk.codegen import bundle, chain
from xlk.codegen.environment import environment
from xlk.codegen.kernel import Launch
from xlk.errors import CompileError, DeviceError
from xlk.runtime import disk_cache, driver, pocl, process, signals, templates
from xlk.runtime.device import Device

MAX_PROGRAMS = 2048
_MAX_CHAINS = 256
# PoCL never unmaps a kernel, and aborts when the process runs out of mappings at about 21,000.
MAX_POCL_PROGRAMS = 15000
_SAVE_SECONDS = 20
_MAX_BUNDLE = 12
# On disk, the entry of a kernel that was built with others is this, their key and its suffix.
_LINK = b"xlk bundle "


@dataclass
class Counters:
    hits: int = 0
    misses: int = 0
    compiles: int = 0
    disk_hits: int = 0


@dataclass(frozen=True)
class Home:
    """A chain's program that holds a kernel, and the kind of step that the kernel is there."""

    program: Any
    kind: int


environment.bytecode_cache = templates.OnDisk()
counters = Counters()
_compiling_allowed = ContextVar("xlk_compiling_allowed", default=True)
tracing_allowed = ContextVar("xlk_tracing_allowed", default=True)
_lock = threading.Lock()  # over the tables, and never held while the driver works
_build_lock = threading.RLock()
_kernels: OrderedDict[tuple[Device, str], Any] = OrderedDict()
_chains: OrderedDict[tuple[Device, str], Any] = OrderedDict()  # programs, by their keys on disk
_links: dict[str, list[str]] = {}  # to the kernels' homes, for when there is no disk cache
_unsaved: dict[str, tuple[Device, Any]] = {}
_mapped: set[tuple[str, int]] = set()
process.inherited += [_kernels, _chains, _unsaved]


@contextmanager
def no_compile(*, retrace: bool = True) -> Iterator[None]:
    """Inside the block, a kernel that would have to be compiled raises `CompileError` instead. With
    `retrace=False`, so does a jitted function that would have to be traced.

    It applies to the calling thread. Kernels in memory or in the disk cache still load.
    """
    compiling = _compiling_allowed.set(False)
    tracing = tracing_allowed.set(retrace and tracing_allowed.get())
    try:
        yield
    finally:
        tracing_allowed.reset(tracing)
        _compiling_allowed.reset(compiling)


def may_compile() -> bool:
    return _compiling_allowed.get()


def has(device: Device, source: str) -> bool:
    """Whether `kernel` would compile nothing."""
    return _remembered(device, source) is not None or _is_on_disk(_disk_key(device, source))


def kernel(device: Device, name: str, source: str, explain: Callable[[str], str] | None) -> Any:
    """The `pyopencl.Kernel` for `source`, which defines the kernel `name`."""
    if (found := _remembered(device, source)) is not None:
        return found
    key = _disk_key(device, source)
    program, suffix = _load(device, key)
    if program is None and not _compiling_allowed.get():
        raise CompileError(f"{name}: a kernel would have to be compiled, inside no_compile()")
    if program is not None:
        counters.disk_hits += 1
        return _remember(device, name + suffix, source, program)
    with _build_lock:
        if (found := _remembered(device, source)) is not None:
            return found
        program = _compile(device, key, name, source, explain)
        counters.compiles += 1
        return _remember(device, name, source, program)


def build_together(device: Device, launches: Sequence[Launch]) -> None:
    """Builds those kernels that are neither in memory nor on disk, as few programs.

    A user's text stays in a program of its own, where its macros and overloads reach nothing else.
    """
    names = {x.source: x.name for x in launches if x.explain is None}
    if all(_remembered(device, source) is not None for source in names):
        return  # without waiting for another thread's build
    driver.claim()  # a forked child may have inherited the lock held
    with _build_lock:
        missing = [source for source in names if not has(device, source)]
        while len(missing) > 1 and _compiling_allowed.get():
            sources, missing = missing[:_MAX_BUNDLE], missing[_MAX_BUNDLE:]
            key = _disk_key(device, whole := bundle.bundle(sources))
            try:
                program = _compile(device, key, "jit", whole, None, kernels=len(sources))
            except CompileError:
                return  # one by one, the kernel at fault is named
            counters.compiles += 1
            for number, source in enumerate(sources):
                _remember(device, names[source] + bundle.suffix(number), source, program)
                link = f"{key} {bundle.suffix(number)}"
                disk_cache.save(_disk_key(device, source), _LINK + link.encode())


def homes(device: Device, whole: str, sources: Sequence[str], *, builds: bool) -> dict[str, Home]:
    """`whole` is the chain of `sources`. Gives nothing if it is not built, unless this `builds`."""
    key = _disk_key(device, whole)
    if (program := _chain(device, key)) is None and builds:
        with _build_lock:
            if (program := _chain(device, key)) is None:
                program = _compile(device, key, "jit", whole, None)
                counters.compiles += 1
                _remember_chain(device, key, program)
                for kind, source in enumerate(sources):
                    _links[step := _step_key(device, source)] = [key, str(kind)]
                    disk_cache.save(step, _LINK + f"{key} {kind}".encode())
    if program is None:
        return {}
    return {source: Home(program, kind) for kind, source in enumerate(sources)}


def known_homes(device: Device, sources: Sequence[str]) -> dict[str, Home]:
    """For each of these kernels that some chain holds, the one that was built last."""
    found = {}
    for source in sources:
        step = _step_key(device, source)
        link = _links.get(step) or _link(disk_cache.load(step))
        if link and (program := _chain(device, link[0])) is not None:
            found[source] = Home(program, int(link[1]))
    return found


def _step_key(device: Device, source: str) -> str:
    """A link must not lead to a chain that another release wrote, with another form of table."""
    return _disk_key(device, _empty_chain() + source)


@cache
def _empty_chain() -> str:
    return chain.chain([])


def _chain(device: Device, key: str) -> Any:
    program = _chains.get((device, key))
    if program is None and (program := _from_binary(device, key, disk_cache.load(key))):
        counters.disk_hits += 1
        _remember_chain(device, key, program)
    return program


def _remember_chain(device: Device, key: str, program: Any) -> None:
    with _lock:
        _chains[device, key] = program
        while len(_chains) > _MAX_CHAINS:
            _chains.popitem(last=False)


def uncounted_kernel(device: Device, name: str, source: str) -> Any:
    """For the check of a device, which is not one of the user's kernels."""
    key = _disk_key(device, source)
    return entry_point(_load(device, key)[0] or _compile(device, key, name, source, None), name)


def clear() -> None:
    save_binaries()
    with _lock:
        _kernels.clear()
        _chains.clear()
        _links.clear()
    _load_bundle.cache_clear()


def save_binaries() -> None:
    """Writes new binaries to disk.

    For PoCL this waits for exit: it compiles once more to hand a binary over, and blocks every
    launch meanwhile. By then the binary also holds the code that the first launch compiled.
    """
    if not _unsaved or driver.is_forked():
        return
    process.finish_all()
    deadline = time.monotonic() + _SAVE_SECONDS
    with _build_lock:
        while _unsaved and time.monotonic() < deadline:
            key, (device, program) = _unsaved.popitem()
            with suppress(DeviceError), signals.holding_interrupts():
                pocl.check_linker(device._cl_device)
                _make_room(device, key)
                _save(key, program)
    disk_cache.trim()


@atexit.register
def _at_exit() -> None:
    process.wind_down(_build_lock)
    with suppress(KeyboardInterrupt):  # the binaries are not worth an impatient user's time
        save_binaries()


def _remembered(device: Device, source: str) -> Any:
    with _lock:
        if (found := _kernels.get((device, source))) is not None:
            _kernels.move_to_end((device, source))
        return found


def _remember(device: Device, name: str, source: str, program: Any) -> Any:
    found = entry_point(program, name)
    with _lock:
        _kernels[device, source] = found
        while len(_kernels) > MAX_PROGRAMS:
            _kernels.popitem(last=False)
    return found


def entry_point(program: Any, name: str) -> Any:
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


def _link(entry: bytes | None) -> list[str]:
    """The key of the bundle that an entry points to and the suffix there, or else nothing."""
    return entry[len(_LINK) :].decode().split() if entry and entry.startswith(_LINK) else []


def _is_on_disk(key: str) -> bool:
    """A link may outlive its bundle, which a process that was killed never saved."""
    entry = disk_cache.load(key)
    return bool(disk_cache.load(link[0]) if (link := _link(entry)) else entry)


def _load(device: Device, key: str) -> tuple[Any, str]:
    """The program from disk, if it is there, and the suffix of the kernel's name in it."""
    entry = disk_cache.load(key)
    if link := _link(entry):
        return _load_bundle(device, link[0]), link[1]
    return _from_binary(device, key, entry), ""


@lru_cache(maxsize=16)
def _load_bundle(device: Device, key: str) -> Any:
    return _from_binary(device, key, disk_cache.load(key))


def _from_binary(device: Device, key: str, binary: bytes | None) -> Any:
    if binary is None:
        return None
    cl = driver.opencl()
    _make_room(device, key)
    try:
        program = cl._cl._Program(device._queue.context, [device._cl_device], [binary])
        program._build(_options(device), [device._cl_device])
    except cl.Error:
        return None
    return program


def _compile(
    device: Device,
    key: str,
    name: str,
    source: str,
    explain: Callable[[str], str] | None,
    kernels: int = 1,
) -> Any:
    cl = driver.opencl()
    pocl.check_linker(device._cl_device)
    _make_room(device, key, kernels)
    # pyopencl.Program would add a cache of its own, and warnings that hold the whole build log.
    program = cl._cl._Program(device._queue.context, source.encode(errors="replace"))
    try:
        program._build(_options(device), [device._cl_device])
    except cl.Error as error:
        log = program.get_build_info(device._cl_device, cl.program_build_info.LOG) or str(error)
        message = explain(log) if explain else f"{name}: the driver could not build it:\n{log}"
        raise CompileError(message) from None
    if disk_cache.folder() is not None:
        if not pocl.is_pocl(device._cl_device):
            _save(key, program)
            disk_cache.trim()
        elif len(_unsaved) < MAX_PROGRAMS:
            _unsaved[key] = device, program
    return program


def _make_room(device: Device, key: str, kernels: int = 1) -> None:
    """Refuses a program for which PoCL lacks the disk space or the mappings."""
    if not pocl.is_pocl(device._cl_device):
        return
    if fault := pocl.folder_fault():
        raise DeviceError(fault)
    added = {(key, number) for number in range(kernels)} - _mapped
    if added and len(_mapped) + len(added) > MAX_POCL_PROGRAMS:
        raise CompileError(
            f"PoCL cannot hold more than {MAX_POCL_PROGRAMS} kernels in a process; pass "
            "changing values as operands, not inside the text or as template parameters"
        )
    _mapped.update(added)
    device._queue.may_be_linking = True


def _save(key: str, program: Any) -> None:
    cl = driver.opencl()
    with suppress(cl.Error):
        for binary in filter(None, program.get_info(cl.program_info.BINARIES)):
            disk_cache.save(key, bytes(binary))
