"""The process-wide cache from a call's signature to its executable."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from xlk.errors import DeviceError
from xlk.plans.plan import Plan
from xlk.runtime import programs
from xlk.runtime.device import Device
from xlk.runtime.executable import Executable, GroupTooLarge
from xlk.runtime.programs import counters
from xlk.target import Target

MAX_SIGNATURES = 4096
# Gives, by the slots of the plan that was made last, the values that are the same at each call.
Constants = Callable[[], Mapping[int, Any]]

# Read without a lock, so that a hit never waits for another thread's compile.
entries: dict[Hashable, Executable] = {}
_lock = threading.Lock()


@dataclass(frozen=True)
class CacheInfo:
    """`hits`, `misses`, `size` and `maxsize` count signatures. Many signatures share a program,
    and `compiles` and `disk_hits` count those."""

    hits: int
    misses: int
    compiles: int
    disk_hits: int
    size: int
    maxsize: int


def executable(
    device: Device, make_plan: Callable[[Target], Plan], constants: Constants | None = None
) -> Executable:
    """A replay gives `constants`. Its kernels are built as few programs, and launched together."""
    target = device._target
    while True:
        plan = make_plan(target)
        try:
            return Executable(device, plan, constants and constants())
        except GroupTooLarge as refusal:
            if target.max_group <= refusal.limit:
                limit = f"at most {refusal.limit} work-items in a group"
                raise DeviceError(
                    f"{plan.name}: the device runs this kernel with {limit}"
                ) from None
            target = replace(target, max_group=1 << (refusal.limit.bit_length() - 1))


def build(signature: Hashable, device: Device, make_plan: Callable[[Target], Plan]) -> Executable:
    built = executable(device, make_plan)
    with _lock:
        counters.misses += 1
        while len(entries) >= MAX_SIGNATURES:  # second chance: a hit only has to set a flag
            key = next(iter(entries))
            oldest = entries.pop(key)
            if oldest.used:
                oldest.used = False
                entries[key] = oldest
        entries[signature] = built
    return built


def cache_info() -> CacheInfo:
    """The op cache's `hits`, `misses`, `compiles`, `disk_hits`, `size` and `maxsize`."""
    return CacheInfo(**vars(counters), size=len(entries), maxsize=MAX_SIGNATURES)


def clear_cache() -> None:
    """Empties the caches in memory and zeroes their counters. Binaries on disk are kept."""
    programs.clear()
    with _lock:
        entries.clear()
        counters.hits = counters.misses = counters.compiles = counters.disk_hits = 0
