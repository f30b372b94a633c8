"""Decides which groups run inside a neighbouring call: in its stores, or in its loads."""

from __future__ import annotations

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from xlk.compiler.codegen.view import View
from xlk.compiler.plans.maps.launching import Map, argument_words
from xlk.compiler.plans.plan import Plan
from xlk.core.target import Target
from xlk.errors import CompileError
from xlk.tracing import regions
from xlk.tracing.fusion import Opaque, Unit
from xlk.tracing.group import MAX_WORDS
from xlk.tracing.trace import Call, Trace, remembered
from xlk.tracing.woven_plan import Unfusable, WovenPlan


@dataclass
class Step:
    """A `call`, a map (`work`), or a call with maps in its hooks, whose `plan` is then made.

    A step with both a call and a map is the call, which is that map.
    """

    names: list[str]  # of the ops that it stands for
    reads: list[View]
    writes: list[View]
    call: Call | None = None
    work: Map | None = None
    before: dict[int, Map] = field(default_factory=dict)
    after: Map | None = None
    plan: Plan | None = None


def _step(unit: Unit) -> Step:
    if isinstance(unit, Opaque):
        return Step([unit.call.signature.name], unit.call.reads, [*unit.call.results], unit.call)
    work = unit.merged()
    return Step(unit.names, work.reads, work.results, unit.origin, work)


def weave(units: Sequence[Unit], trace: Trace, target: Target) -> list[Step]:
    weaver = _Weaver([_step(unit) for unit in units], trace, target)
    for attempt in (weaver.into_store, weaver.into_loads):
        for position in list(weaver.steps):
            if position in weaver.steps:
                attempt(position)
    return [weaver.steps[position] for position in sorted(weaver.steps)]


def _woven_plan(*arguments: Any) -> Plan | None:
    try:
        return WovenPlan(*arguments)
    except (Unfusable, CompileError):  # a user's template turns the one into the other
        return None


class _Weaver:
    """Of two steps that become one, the earlier always moves down to the later."""

    def __init__(self, steps: list[Step], trace: Trace, target: Target) -> None:
        self.steps, self._trace, self._target = dict(enumerate(steps)), trace, target
        self._readers: defaultdict[int, set[int]] = defaultdict(set)
        self._writers: defaultdict[int, list[int]] = defaultdict(list)
        for position, step in self.steps.items():
            for root in self._roots(step.reads):
                self._readers[root].add(position)
            for root in self._roots(step.writes):
                insort(self._writers[root], position)

    def _roots(self, views: Sequence[View]) -> set[int]:
        return set(map(self._trace.root, views))

    def _sole_writers(self, position: int) -> list[tuple[int, int]]:
        """(position, slot) of each step that could move down to here, as it only makes a temporary
        that only this step reads. The latest comes first."""
        found, step = [], self.steps[position]
        for root in self._roots([view for view in step.reads if self._trace.is_private(view)]):
            if self._readers[root] != {position} or len(self._writers[root]) != 1:
                continue
            source = self.steps[at := self._writers[root][0]]
            views = [*source.writes, *(x for x in step.reads if self._trace.root(x) == root)]
            is_plain = at < position and all(view.slot == root for view in views)
            if is_plain and not any(self._is_written(x, at, position) for x in source.reads):
                found.append((at, root))
        return sorted(found, reverse=True)

    def _is_written(self, view: View, after: int, until: int) -> bool:
        writers = self._writers[self._trace.root(view)]
        between = writers[bisect_right(writers, after) : bisect_right(writers, until)]
        return any(
            at not in self.steps or self._meets(view, self.steps[at].writes) for at in between
        )

    def _meets(self, view: View, others: Sequence[View]) -> bool:
        root = self._trace.root
        return any(root(x) == root(view) and regions.meet(x, view) for x in others)

    def into_store(self, position: int) -> None:
        step = self.steps[position]
        work = step.work
        # A template may store an element twice, so the map must not read what it writes.
        reads_its_writes = any(self._meets(view, step.reads) for view in step.writes)
        if work is None or len(work.stores) > 1 or reads_its_writes:
            return
        for at, slot in self._sole_writers(position):
            source = self.steps[at]
            if source.work or source.after or not source.call or source.call.outs:
                continue
            (load, *others) = (view for view in step.reads if view.slot == slot)
            once = not others and load in work.loads and not load.layout.is_broadcast
            if once and load.size == source.writes[0].size:
                woven = replace(source, after=work, writes=step.writes)
                if self._merge(woven, at, position, slot):
                    return

    def into_loads(self, position: int) -> None:
        for at, slot in self._sole_writers(position):
            step, work = self.steps[position], self.steps[at].work
            stored = (*step.after.loads, *step.after.tables) if step.after else ()
            if work and step.call and not step.work and all(x.slot != slot for x in stored):
                self._merge(replace(step, before=step.before | {slot: work}), at, position, slot)

    def _merge(self, woven: Step, at: int, position: int, slot: int) -> bool:
        maps = [*woven.before.values(), *filter(None, [woven.after])]
        words = sum(argument_words(x.loads, apart=True) + 2 * len(x.tables) for x in maps)
        if woven.call is None or woven.call.late is not None or words > MAX_WORDS // 2:
            return False
        make = partial(_woven_plan, woven.call, self._target, woven.before, woven.after)
        woven.plan = remembered(make, self._target, maps, woven.call, *woven.before)
        if woven.plan is None:
            return False
        source, step = self.steps.pop(at), self.steps[position]
        woven.names = source.names + step.names
        woven.reads = [view for view in (*source.reads, *step.reads) if view.slot != slot]
        self.steps[position] = woven
        for root in self._roots(source.reads):
            self._readers[root].discard(at)
            self._readers[root].add(position)
        return True
