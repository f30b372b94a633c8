"""From source to a kernel that can be launched: out of memory, off the disk, or compiled."""

from __future__ import annotations

import atexit
import hashlib
import platform
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from xlk.compiler.codegen import bundle
from xlk.compiler.codegen.environment import environment
from xlk.compiler.codegen.kernel import SMALL_GRID, Launch
from xlk.core.cache import Cache
from xlk.core.layout import ceil_div
from xlk.core.per_thread import PerThread
from xlk.errors import CompileError
from xlk.runtime import driver
from xlk.runtime.build import building, disk_cache, templates
from xlk.runtime.build.job import Job, options
from xlk.runtime.device import Device
from xlk.runtime.pocl import crew, library, stages
from xlk.runtime.pocl.crew import Crew
from xlk.runtime.pocl.helper_main import IdleLaunch
from xlk.runtime.process import lifetime, signals

_MAX_BUNDLE = 12
_STEPS_PER_BUILDER = 4  # fewer do not repay the start of a helper
# On disk, the entry of a kernel that was built with others is this, their key and its suffix.
_LINK = b"xlk bundle "


@dataclass
class Counters:
    hits: int = 0
    misses: int = 0
    compiles: int = 0
    disk_hits: int = 0


environment.bytecode_cache = templates.OnDisk()
counters = Counters()
_compiling_allowed = PerThread(True)
fusing_allowed = PerThread(True)
build_lock, _crew_lock = threading.RLock(), threading.RLock()
_kernels: Cache[tuple[Device, str], Any] = Cache(2048)
lifetime.inherited.append(_kernels)
atexit.register(lifetime.wind_down, build_lock)


@contextmanager
def no_compile(*, retrace: bool = True) -> Iterator[None]:
    """Inside the block, a kernel that would have to be compiled raises `CompileError` instead. With
    `retrace=False`, so does a jitted function whose sequence of calls has not been fused before.

    It applies to the calling thread. Kernels in memory or in the disk cache still load.
    """
    with (
        _compiling_allowed.set_to(False),
        fusing_allowed.set_to(retrace and fusing_allowed.get()),
    ):
        yield


@contextmanager
def compiling_allowed() -> Iterator[None]:
    """Lifts `no_compile` for work that the program can no longer do without."""
    with _compiling_allowed.set_to(True), fusing_allowed.set_to(True):
        yield


def may_compile() -> bool:
    return _compiling_allowed.get()


def is_loaded(device: Device, source: str) -> bool:
    return _kernels.use((device, source)) is not None


def has(device: Device, launch: Launch) -> bool:
    """Whether `kernel` would compile nothing."""
    return is_loaded(device, launch.source) or _is_on_disk(_key(device, launch))


def crew_of(device: Device) -> Crew | None:
    """None if the device's kernels can only be launched."""
    queue = device._queue
    if queue.crew is None and queue.may_have_a_crew:
        with _crew_lock, queue.errors(), suppress(CompileError):
            if queue.crew is None and queue.may_have_a_crew:
                text = crew.source(device._cl_device.max_compute_units)
                program = uncounted_program(device, "crew", text, [crew.IDLE_LAUNCH])
                with signals.holding_interrupts():
                    queue.crew = Crew(queue.cl_queue, program, has_workers=not queue.is_shared)
        queue.may_have_a_crew = False
    found: Crew | None = queue.crew
    return found


def _is_step(device: Device, launch: Launch) -> bool:
    return device._target.inline_math and crew_of(device) is not None and library.can_hold(launch)


def _key(device: Device, launch: Launch) -> str:
    return disk_key(device, library.EDITION * _is_step(device, launch) + launch.source)


def kernel(device: Device, launch: Launch) -> Any:
    """The `pyopencl.Kernel` for a launch, or else the address of its step."""
    name, source = launch.name, launch.source
    if (found := _kernels.use((device, source))) is not None:
        return found
    program, suffix = _load(device, _key(device, launch))
    if program is None and not _compiling_allowed.get():
        raise CompileError(f"{name}: a kernel would have to be compiled, inside no_compile()")
    if program is not None:
        counters.disk_hits += 1
        return _remember(device, launch, suffix, program)
    with build_lock:
        if (found := _kernels.use((device, source))) is not None:
            return found
        if _is_step(device, launch):
            with suppress(CompileError):  # as a kernel, its log has the lines that the user knows
                return _remember(
                    device, launch, "", *compiled(device, [_library(device, [launch])])
                )
        return _remember(device, launch, "", *compiled(device, [_job(device, [launch])]))


def build_together(device: Device, launches: Sequence[Launch]) -> None:
    """Builds those kernels that are neither in memory nor on disk, as few programs.

    A user's text stays in a program of its own, where its macros and overloads reach nothing else.
    """
    distinct = {x.source: x for x in launches if x.explain is None}.values()
    missing = [x for x in distinct if not has(device, x)] if _compiling_allowed.get() else []
    if len(missing) < 2:
        return
    with build_lock:
        missing = [x for x in missing if not is_loaded(device, x.source)]
        steps = [x for x in missing if _is_step(device, x)]
        others = [x for x in missing if not _is_step(device, x)]
        count = min(stages.builders(device), ceil_div(len(steps), _STEPS_PER_BUILDER))
        libraries = _dealt_out(steps, count)
        bundles = _dealt_out(others, ceil_div(len(others), _MAX_BUNDLE))
        jobs = [_library(device, x) for x in libraries] + [_job(device, x) for x in bundles]
        try:
            built = compiled(device, jobs)
        except CompileError:
            return  # one by one, the kernel at fault is named
        for members, job, program in zip(libraries + bundles, jobs, built, strict=True):
            for number, launch in enumerate(members):
                suffix = bundle.suffix(number) * (len(members) > 1)
                _remember(device, launch, suffix, program)
                if suffix:
                    disk_cache.save(_key(device, launch), _LINK + f"{job.key} {suffix}".encode())


def _dealt_out(launches: Sequence[Launch], count: int) -> list[list[Launch]]:
    """In parts of about as much text."""
    parts: list[list[Launch]] = [[] for _ in range(count)]
    for launch in sorted(launches, key=lambda x: -len(x.source)):
        min(parts, key=lambda part: sum(len(x.source) for x in part)).append(launch)
    return parts


def _library(device: Device, launches: Sequence[Launch]) -> Job:
    first, source = launches[0], library.source([x.source for x in launches])
    key = disk_key(device, source) if len(launches) > 1 else _key(device, first)
    return Job(key, first.name, source, steps=len(launches))


def _job(device: Device, launches: Sequence[Launch]) -> Job:
    """For the program of one kernel, or for a bundle of several."""
    is_bundle, idle, groups = len(launches) > 1, [], []
    for number, launch in enumerate(launches):
        name, binding = launch.name + bundle.suffix(number) * is_bundle, launch.binding
        if launch.items:
            size = struct.calcsize(binding.packing) + len(binding.sizes)
            idle.append((entry_name(name), len(binding.buffers), size))
        else:
            local = "-".join(map(str, (*launch.local, 1, 1)[:3]))
            groups.append(f"{local}-goffs0" + "-smallgrid" * (max(launch.grid) < SMALL_GRID))
    first = launches[0]
    source = bundle.bundle([x.source for x in launches]) if is_bundle else first.source
    key = disk_key(device, source) if is_bundle else _key(device, first)
    return Job(key, first.name, source, idle, groups, first.explain)


def uncounted_program(device: Device, name: str, source: str, idle: Sequence[IdleLaunch]) -> Any:
    """For the check of a device, which is not one of the user's kernels."""
    key = disk_key(device, source)
    if (program := _load(device, key)[0]) is None:
        if not device._queue.is_shared:
            stages.get_ready(device)  # the cache is cold
        (program,) = building.build(device, [Job(key, name, source, idle)])
    return program


def clear() -> None:
    _kernels.clear()
    _load_bundle.cache_clear()


def _remember(device: Device, launch: Launch, suffix: str, program: Any) -> Any:
    if isinstance(program, list):
        return _kernels.keep((device, launch.source), program[int(suffix.strip("_") or 0)])
    return _kernels.keep((device, launch.source), entry_point(program, launch.name + suffix))


def entry_point(program: Any, name: str) -> Any:
    kernel = driver.opencl().Kernel(program, entry_name(name))
    kernel.origin = program, name  # on Intel's runtime, a kernel does not keep its program valid
    return kernel


def entry_name(name: str) -> str:
    return f"xlk_kernel_{name}"


def disk_key(device: Device, source: str) -> str:
    driver.claim()
    hardware = device._cl_device
    facts = (hardware.platform.version, hardware.name, hardware.version, hardware.driver_version)
    text = repr((*facts, platform.machine(), options(device), source))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _link_in(entry: bytes | None) -> list[str]:
    """The key of the bundle that an entry points to and the suffix there, or else nothing."""
    return entry[len(_LINK) :].decode().split() if entry and entry.startswith(_LINK) else []


def _is_on_disk(key: str) -> bool:
    """A link may outlive its bundle, which the cache may have dropped."""
    entry = disk_cache.load(key)
    return bool(disk_cache.load(link[0]) if (link := _link_in(entry)) else entry)


def _load(device: Device, key: str) -> tuple[Any, str]:
    """The program from disk, if it is there, and the suffix of the kernel's name in it."""
    entry = disk_cache.load(key)
    if link := _link_in(entry):
        return _load_bundle(device, link[0]), link[1]
    return building.from_binary(device, key, entry), ""


@lru_cache(maxsize=16)
def _load_bundle(device: Device, key: str) -> Any:
    return building.from_binary(device, key, disk_cache.load(key))


def compiled(device: Device, jobs: Sequence[Job]) -> list[Any]:
    programs = building.build(device, jobs)
    counters.compiles += len(programs)
    return programs
