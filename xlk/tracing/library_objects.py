"""The state inside Python's and NumPy's own objects, whose code a trace does not follow."""

from __future__ import annotations

import contextvars
import enum
import functools
import gc
import io
import operator
import queue
import re
import threading
import types
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from xlk.tracing import ownership
from xlk.tracing.code_reads import ANY_USE
from xlk.tracing.history import Care, TraceAgain
from xlk.tracing.holders import MISSING
from xlk.tracing.watched import Way

if TYPE_CHECKING:
    from xlk.tracing.watcher import Watcher

_CACHED = type(functools.cache(len))
_CONSUMED = (Iterator, queue.Queue, queue.SimpleQueue)
_VIEWS: tuple[type, ...] = (
    types.MappingProxyType,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)


def look_inside(watcher: Watcher, value: Any, variable: Any, way: Way) -> None:
    """Watches what an object of one of these kinds refers to."""
    kind, program, inner = type(value), watcher.program, Way(way.label)

    def watch_always(*parts: Any) -> None:
        for part in parts:
            watcher.watch(part, part, inner)

    if issubclass(kind, weakref.ref):
        watcher.watch(value(), program.assign(value(), "{}()", variable), inner)
    elif kind in weakref.ProxyTypes:
        watch_always(value.__repr__.__self__)
    elif kind is contextvars.ContextVar:
        now = value.get(MISSING)
        watcher.watch(now, program.assign(now, "{}.get({})", variable, MISSING), inner)
    elif issubclass(kind, _VIEWS):
        watch_always(*(x for x in gc.get_referents(value) if x is not kind))
    elif issubclass(kind, enum.Enum):
        watch_always(value._value_)
    elif kind is frozenset:
        watcher.watch_keys(value, way)
    elif kind is np.ndarray and value.dtype == object:
        watch_always(*value.flat)
    elif issubclass(kind, np.ma.MaskedArray | np.poly1d):
        for name in ("_mask", "coeffs"):
            part = getattr(value, name, None)
            watcher.watch(part, program.call(part, getattr, variable, name, None), inner)
    elif kind is _CACHED:
        watcher.caches.append((value, value.cache_info()))
        for result in ownership.cached_objects(value):
            watcher.watch(result, result, Way(f"{way.label}()"))
    elif kind in (operator.attrgetter, operator.methodcaller):
        watcher.reads.attributes.update(names := re.findall(r"\w+", repr(value)))
        watcher.reads.uses.update({name: {ANY_USE} for name in names})
    elif issubclass(kind, threading.Event):
        watcher.reads.attributes.add("_flag")
        watcher.reads.stored.add("_flag")
    elif _is_consumed(kind):
        watcher.consumed = f"it reads {way.label}, an iterator or a queue; pass the item instead"
        if Care.SINGLE_USE not in watcher.care:
            raise TraceAgain(Care.SINGLE_USE)


def _is_consumed(kind: type) -> bool:
    """Whether using an instance changes it, in a way that cannot be seen or taken back."""
    is_hidden = not (issubclass(kind, io.IOBase) or ownership.is_plain_class(kind))
    return is_hidden and issubclass(kind, _CONSUMED)


def guard_caches(watcher: Watcher) -> None:
    """What the function took from an `lru_cache` holds only while the cache keeps it."""
    for cache, before in watcher.caches:
        if cache.cache_info() != before:
            held = ownership.cache_contents(cache)
            cause = f"the cache of {cache.__name__} keeps being cleared"
            watcher.program.require(cause, "{}({}, {})", _still_holds, cache, held)


def _still_holds(cache: Any, held: list[Any]) -> bool:
    return set(map(id, ownership.cache_contents(cache))).issuperset(map(id, held))
