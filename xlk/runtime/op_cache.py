"""The process-wide cache from a call's signature to its executable."""

from __future__ import annotations

import ctypes
import gc
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from xlk.compiler.plans.plan import Plan, Signature
from xlk.core.cache import Cache
from xlk.core.layout import Layout
from xlk.core.target import Target
from xlk.errors import DeviceError
from xlk.runtime import general_plans
from xlk.runtime.build import programs
from xlk.runtime.build.programs import counters
from xlk.runtime.device import Device
from xlk.runtime.executable import Executable
from xlk.runtime.launches import GroupTooLarge

entries: Cache[Hashable, Executable] = Cache(4096)
_asked_about: set[tuple[str, ...]] = set()
_untrack = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_GC_UnTrack", ctypes.pythonapi))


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
    device: Device,
    make_plan: Callable[[Target], Plan],
    constants: Mapping[int, Any] | None = None,
) -> Executable:
    """A replay gives `constants`, and its kernels are built as few programs."""
    target = device._target
    while True:
        plan = make_plan(target)
        try:
            return Executable(device, plan, constants)
        except GroupTooLarge as refusal:
            if target.max_group <= refusal.limit:
                limit = f"at most {refusal.limit} work-items in a group"
                raise DeviceError(
                    f"{plan.name}: the device runs this kernel with {limit}"
                ) from None
            target = replace(target, max_group=1 << (refusal.limit.bit_length() - 1))


def build(key: tuple[Any, ...], signature: Signature, device: Device) -> Executable:
    """Adds the entry for a call."""
    if general_plans.is_warming():
        warm([signature], device, with_own=True)
        (built := executable(device, signature.plan)).prime()
    elif general_plans.warmed and general_plans.family(signature, device) in general_plans.warmed:
        is_built = partial(programs.is_loaded, device)
        built = executable(device, lambda x: general_plans.ready_plan(signature, x, is_built))
    else:
        built = executable(device, signature.plan)
    _hide_from_collector([key, *built.parts()])
    counters.misses += 1
    return entries.keep(key, built)


def signature_of(key: tuple[Any, ...]) -> Signature:
    """The key is the name, the planner and the parameters; a form for each operand; with an `out`,
    the tuple of identical pairs and a layout for each of its tensors; and last the device."""
    name, planner, parameters, *forms, _ = key
    forms = [Layout((), x.dtype) if type(x) is Layout and x.is_element else x for x in forms]
    count = next((i for i, form in enumerate(forms) if type(form) is tuple), len(forms))
    identical, *outs = forms[count:] or [()]
    return Signature(name, planner, parameters, (tuple(forms[:count]), tuple(outs), identical))


def find(signature: Signature, device: Device) -> Executable:
    """For a call that does not come through `dispatch`, which has its key at hand."""
    operands, outs, identical = signature.arguments
    key: tuple[Any, ...] = (signature.name, signature.planner, signature.parameters, *operands)
    key += (identical, *outs, device) if outs else (device,)
    if (found := entries.use(key)) is None or general_plans.is_warming():
        return build(key, signature, device)
    counters.hits += 1
    return found


def is_first_use(built: Executable) -> bool:
    """True the first time that it is asked about these kernels."""
    is_new = (sources := built.sources) not in _asked_about
    _asked_about.add(sources)
    return is_new


def warm(signatures: Sequence[Signature], device: Device, *, with_own: bool = False) -> None:
    """Builds the general kernels of these calls, and lets them fall back on those from now on."""

    def make_plan(target: Target) -> Plan:
        plans = [x for each in signatures for x in general_plans.warming_plans(each, target)]
        plans += [signature.plan(target) for signature in signatures if with_own]
        whole = Plan(signatures[0].name, target, ())
        whole.launches = list({x.source: x for plan in plans for x in plan.launches}.values())
        programs.build_together(device, whole.launches)
        return whole

    if signatures:
        executable(device, make_plan).prime()
        general_plans.warmed.update(general_plans.family(x, device) for x in signatures)


def _hide_from_collector(objects: Iterable[object]) -> None:
    """Entries live long, so filling the cache would set off full collections of the whole process,
    each longer than a frame. They are in no cycle, which is all that the collector looks for."""
    for x in objects:
        if gc.is_tracked(x):
            _untrack(x)
            if type(x) is Layout:
                _hide_from_collector(weakref.getweakrefs(x))
            elif isinstance(x, tuple):
                _hide_from_collector(item for item in x if isinstance(item, tuple | Layout))


def cache_info() -> CacheInfo:
    """The op cache's `hits`, `misses`, `compiles`, `disk_hits`, `size` and `maxsize`."""
    return CacheInfo(**vars(counters), size=len(entries), maxsize=entries.limit)


def clear_cache() -> None:
    """Empties the caches in memory and zeroes their counters. Binaries on disk are kept."""
    programs.clear()
    entries.clear()
    _asked_about.clear()
    general_plans.warmed.clear()
    counters.hits = counters.misses = counters.compiles = counters.disk_hits = 0
