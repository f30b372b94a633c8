"""One run of a function on stand-ins. However it ends, the function's state is as it was before."""

from __future__ import annotations

import sys
import weakref
from dataclasses import dataclass, field
from typing import Any

from xlk import interception, trees
from xlk.layout import Layout
from xlk.runtime.device import Device
from xlk.tensor import Tensor
from xlk.tracing import claims, ownership
from xlk.tracing.argument_stand_ins import stand_ins
from xlk.tracing.code_reads import APPEND
from xlk.tracing.follower import Follower
from xlk.tracing.history import Care, History, TraceAgain
from xlk.tracing.host_program import HostProgram, same
from xlk.tracing.outcome import Outcome
from xlk.tracing.recorder import Recorder, Sources, profiled
from xlk.tracing.signatures import Invocation
from xlk.tracing.storage import TracedStorage
from xlk.tracing.trace import Trace
from xlk.tracing.watched import Change, Way
from xlk.tracing.watcher import Watcher


@dataclass
class Recording:
    """All that a replay is made from. It holds none of the stand-ins."""

    trace: Trace
    sources: Sources
    device: Device
    host: HostProgram
    outcome: HostProgram
    shown_slots: list[int]
    written_back: dict[int, Any]
    storages: weakref.WeakSet[TracedStorage]
    result_layouts: list[Layout]
    # Of the state: the objects that it stores into, and the objects and keys that it reads.
    stored: frozenset[int]
    read: list[tuple[int, Any]]
    single_use: str | None  # why it stands for this call alone, if it does
    strays: list[TracedStorage] = field(default_factory=list)
    caches: dict[Any, int] = field(default_factory=dict)  # that may hold the strays


def other_threads_exist() -> bool:
    return len(sys._current_frames()) > 1


class Attempt:
    def __init__(self, invocation: Invocation, history: History, care: Care) -> None:
        self._invocation, self._history = invocation, history
        self._recorder = Recorder(HostProgram(invocation.inputs), invocation.device, care)
        self._recorder.arrays.padded = history.padded_arrays
        self.watcher = Watcher(self._recorder, history, care)
        self.changes: list[Change] = []  # that it made, and took back
        self._single_use: str | None = None

    def run(self) -> Recording:
        watcher = self.watcher
        try:
            result = self._call()
            outcome = Outcome(self._recorder, watcher)
            written = [x for x in watcher.plain_arrays if not same(x.array, x.before)]
            for array in written:
                outcome.add_array_write(array)
        finally:
            self._take_back()
            claims.taken_back()
        for change in self.changes:
            outcome.add_change(change)
        outcome.add_result(result)
        self._learn_rewritten()
        # Another array that overlaps it has changed too, so each must stay the same one.
        if written:
            watcher.guard_plain_array_addresses()
        layouts = [x._layout for x in trees.leaves(result) if issubclass(type(x), Tensor)]
        return self._recording(outcome, layouts, has_effects=bool(self.changes or written))

    def _call(self) -> Any:
        invocation, watcher = self._invocation, self.watcher
        values = stand_ins(invocation, watcher)
        watcher.watch(invocation.function, invocation.function, Way("self"))
        watcher.walk()
        forms = [_form(value) for value in values]
        follower = Follower(watcher)
        with (
            interception.tracing(self._recorder),
            follower.ignoring_the_collector(),
            profiled(follower),
        ):
            result = invocation.call(values)
        if (refusal := self._recorder.refusal) is not None:
            raise refusal  # the function caught it, and went a way that the plain call does not
        for name, value, form in zip(invocation.names, values, forms, strict=True):
            if name not in invocation.static and _form(value)[0] != form[0]:
                raise TypeError(
                    f"the function changes the items of its argument {name!r}, which a replay "
                    "cannot do. Return the new items, keep them in a dataclass, or write into "
                    "tensors: t[...] = value"
                )
        return result

    def _take_back(self) -> None:
        watcher, is_alone = self.watcher, not other_threads_exist()
        for watched in watcher.watched:
            for change in list(watched.changes(watcher.reads)):
                if is_alone or watched.may_be_stored(change.key, watcher.reads):
                    watched.take_back(change)
                    self.changes.append(change)
                    if not watched.is_users:
                        self._single_use = f"it changes {watched.way.label}, a library's object"
                else:  # the function may have seen either value, and the guards know only one
                    self._single_use = f"another thread changes {change.label} during each trace"
            if watched.lacks_a_stand_in:
                self._single_use = f"{watched.way.label} changes during each trace"
            watched.remove_stand_ins()
        for array in watcher.plain_arrays:
            if not same(array.array, array.before):
                array.array[...] = array.before

    def _learn_rewritten(self) -> None:
        """What the function assigns will differ at the next call, so it need not be seen to."""
        labels = {x.label for x in self.changes if x.key is not APPEND} - self._history.rewritten
        self._history.rewritten |= labels
        inside = tuple(label + mark for label in labels for mark in ".[")
        is_outdated = any(x in labels or x.startswith(inside) for x in self.watcher.constants)
        if is_outdated and Care.SINGLE_USE not in self.watcher.care:
            raise TraceAgain

    def _recording(
        self, outcome: Outcome, layouts: list[Layout], *, has_effects: bool
    ) -> Recording:
        recorder, watcher = self._recorder, self.watcher
        read = [x for x in watcher.run_time_arrays if x.label in recorder.host.used]
        shown_roots = [recorder.trace.roots[slot] for slot in outcome.shown_slots]
        recorder.arrays.finish(shown_roots, [*read, *watcher.plain_arrays])
        recorder.guard_sharing()
        watcher.finish(has_effects=has_effects)
        sources = recorder.sources
        for slot, array in list(sources.foreign_arrays.items()):
            if not same(array, sources.constant_arrays[slot]):  # the function wrote to it later
                del sources.foreign_arrays[slot]
        return Recording(
            recorder.trace,
            sources,
            recorder.device or self._invocation.device,
            watcher.program,
            outcome.program,
            outcome.shown_slots,
            recorder.arrays.written_back,
            recorder.storages,
            layouts,
            frozenset(id(change.watched.target) for change in self.changes),
            [
                (id(x.target), key)
                for x in watcher.watched
                for key in (x.before if x.is_guarded_whole else x.variables)
            ],
            self._why_single_use(outcome),
        )

    def _why_single_use(self, outcome: Outcome) -> str | None:
        watcher = self.watcher
        if watcher.consumed is not None:
            return watcher.consumed
        if outcome.unrepeatable is not None:
            return f"it returns or stores a new {outcome.unrepeatable}; make that outside"
        for cache, _ in watcher.caches:
            if any(id(x) not in watcher.known for x in ownership.cached_objects(cache)):
                return f"it adds to the cache of {cache.__name__}"
        return self._single_use


def _form(argument: Any) -> tuple[str, list[Any]]:
    """Text that changes with any item or key, and the leaves, whose ids must stay in use."""
    return repr(trees.mapped(id, argument)), trees.leaves(argument)
