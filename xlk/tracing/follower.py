"""Tells the watcher of each piece of code that a traced function enters, before it runs."""

from __future__ import annotations

import gc
import importlib.util
import sys
import threading
import types
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from xlk.tracing import ownership
from xlk.tracing.code_reads import CodeReads, reads_of
from xlk.tracing.history import Care, TraceAgain
from xlk.tracing.run_time_values import RunTimeNumber
from xlk.tracing.watched import Way
from xlk.tracing.watcher import Watcher

# Their functions read every attribute of their first argument.
_COPYING_MODULES = ("copy", "dataclasses")


class Follower:
    """A callback for `sys.setprofile`."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._entered: dict[int, types.CodeType] = {}  # by id, which is quick to hash
        self._settled: set[int] = set()  # code whose arguments need no look either
        self._nested: set[int] = set()  # code whose functions are made by code that was entered
        self._imports: set[str] = set()
        self._importing: types.FrameType | None = None
        self._is_collecting = False

    @contextmanager
    def ignoring_the_collector(self) -> Iterator[None]:
        """Its callbacks and finalizers interrupt the function, and are no part of it."""
        thread = threading.get_ident()

        def first(phase: str, details: object) -> None:
            self._is_collecting |= phase == "start" and threading.get_ident() == thread

        def last(phase: str, details: object) -> None:
            self._is_collecting &= phase == "start"

        gc.callbacks[:] = [first, *gc.callbacks, last]
        try:
            yield
        finally:
            gc.callbacks[:] = [x for x in gc.callbacks if x is not first and x is not last]

    def __call__(self, frame: types.FrameType, event: str, argument: Any) -> None:
        if self._is_collecting:
            return
        if self._importing is not None:
            if event == "return" and frame is self._importing:
                self._importing = None
                self._walk()
        elif event == "call" and id(frame.f_code) not in self._settled:
            self._enter(frame)

    def _enter(self, frame: types.FrameType) -> None:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if ownership.is_used_by_a_library(frame):
            return
        is_new = id(code) not in self._entered
        self._entered[id(code)] = code
        if "importlib" in module and code.co_name == "_find_and_load":
            self._importing = frame  # what an import does is done once, and is no effect to replay
            return
        if module in _COPYING_MODULES and code.co_argcount:
            self._watcher.open(frame.f_locals.get(code.co_varnames[0]))
        elif ownership.is_users_namespace(frame.f_globals):
            reads = reads_of(code)
            if is_new:
                self._first_entry(frame, reads)
            self._look_at_arguments(frame, reads)
        else:
            self._settled.add(id(code))
            return
        self._walk()

    def _first_entry(self, frame: types.FrameType, reads: CodeReads) -> None:
        watcher, code = self._watcher, frame.f_code
        if reads.compares_identity:
            self._take(Care.IDENTITY)
        if "__class__" in reads.stored:
            watcher.consumed = "it assigns to `__class__`"
            self._take(Care.SINGLE_USE)
        if reads.typed - reads.parameters:
            self._take(Care.PLAIN_NUMBERS)  # `type` cannot be deceived as `isinstance` can
        watcher.reads.update(reads)
        namespace = watcher.namespace(frame.f_globals)
        namespace.global_names |= reads.globals
        namespace.is_open |= not reads.reflected.isdisjoint(("globals", "eval"))
        for name, dots in reads.imports:
            with suppress(ImportError, TypeError):
                package = frame.f_globals.get("__package__")
                full = importlib.util.resolve_name("." * dots + name, package)
                self._imports |= {full, full.partition(".")[0]}
        self._nested.update(id(x) for x in code.co_consts if isinstance(x, types.CodeType))
        if id(code) not in watcher.reached_code and id(code) not in self._nested:
            # Its function lies where the walk does not go, as an activation does in a layer.
            for name in code.co_freevars:
                value = frame.f_locals.get(name)
                watcher.watch(value, value, Way(name))

    def _look_at_arguments(self, frame: types.FrameType, reads: CodeReads) -> None:
        if reads.parameters.isdisjoint(reads.typed | reads.reflected | reads.taken_whole):
            self._settled.add(id(frame.f_code))
            return
        for name in reads.parameters:
            value = frame.f_locals.get(name)
            is_whole = name in reads.taken_whole and type(value) is types.SimpleNamespace
            if name in reads.reflected or is_whole:
                self._watcher.open(value)
            if name in reads.typed and type(value) is RunTimeNumber:
                self._take(Care.PLAIN_NUMBERS)

    def _take(self, care: Care) -> None:
        if care not in self._watcher.care:
            raise TraceAgain(care)

    def _walk(self) -> None:
        for name in self._imports & sys.modules.keys():
            self._imports.remove(name)
            self._watcher.watch(sys.modules[name], sys.modules[name], Way(name, name))
        self._watcher.walk()
