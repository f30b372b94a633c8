"""From a trace to one plan: its launches in order, and temporaries that share buffers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from xlk.compiler.codegen.arguments import Binding
from xlk.compiler.codegen.kernel import KernelBuilder, Launch
from xlk.compiler.codegen.view import View
from xlk.compiler.plans.maps import banded, launching
from xlk.compiler.plans.plan import Map, Plan, Signature
from xlk.core import dtypes
from xlk.core.layout import Layout
from xlk.core.target import Target
from xlk.runtime.executable import LateLaunch
from xlk.runtime.pool import size_class
from xlk.tracing.fusion import fuse
from xlk.tracing.joining import Member, join
from xlk.tracing.trace import Call, Trace, remembered, sketch
from xlk.tracing.weaving import Step, weave
from xlk.tracing.woven_plan import FIRST_TRACE_SLOT


class TracePlan(Plan):
    """Its first slots are the trace's. `slots` says which buffer each temporary has instead.

    `fused` has the names of the ops that each launch stands for. With `plan_alone`, which plans
    one call, nothing is fused.
    """

    def __init__(
        self,
        name: str,
        trace: Trace,
        target: Target,
        plan_alone: Callable[[Signature, Target], Plan] | None = None,
    ) -> None:
        trace = replace(trace, roots=list(trace.roots), temporaries=dict(trace.temporaries))
        self.given, self.is_unfused = len(trace.roots), plan_alone is not None
        super().__init__(name, target, [None] * self.given)
        self.slots = {slot: slot for slot in range(self.given) if slot not in trace.temporaries}
        if plan_alone is None:
            steps = weave(fuse(trace, target), trace, target)
        else:
            steps = [
                Step([x.signature.name], [], [], x, plan=plan_alone(x.signature, target))
                for x in trace.calls
            ]
        self.steps = steps
        made = [(step, _launches(step, trace, target)) for step in steps]
        members = [Member(launch, step.names) for step, own in made for launch in own]
        if plan_alone is None and any(x.launch.bands for x in members):
            members = join([x for each in made for x in _members(*each, target)], trace, target)
        launches, self.fused = [x.launch for x in members], [x.names for x in members]
        self._allocate(launches, trace)
        self.launches = [
            _rebound(x, {slot: View(self.slots[slot], _ANY) for slot in _slots(x)})
            for x in launches
        ]

    def _allocate(self, launches: list[Launch], trace: Trace) -> None:
        def buffer(size: int) -> int:
            layout = Layout((min(size, self.target.max_allocation),), dtypes.uint8)
            return self.scratch(layout.shape, layout.dtype).slot

        sizes = {slot: size_class(layout.nbytes) for slot, layout in trace.temporaries.items()}
        for slot in sorted(trace.kept):
            self.slots[slot] = buffer(sizes[slot])
        uses = [
            [root for root in dict.fromkeys(trace.roots[s] for s in _slots(x)) if root in sizes]
            for x in launches
        ]
        last = {root: number for number, roots in enumerate(uses) for root in roots}
        free: defaultdict[int, list[int]] = defaultdict(list)
        for number, roots in enumerate(uses):
            for root in roots:
                if root not in self.slots:
                    fits = (size for size, idle in free.items() if idle and size >= sizes[root])
                    size = sizes[root] = min(fits, default=sizes[root])
                    self.slots[root] = free[size].pop() if free[size] else buffer(size)
            for root in roots:
                if last[root] == number and root not in trace.kept:
                    free[sizes[root]].append(self.slots[root])


_ANY = Layout((), dtypes.uint8)


def _launches(step: Step, trace: Trace, target: Target) -> list[Launch]:
    if step.call is None:
        work = step.work
        return remembered(partial(_map_launches, work, target), target, [work]) if work else []
    if step.call.late is not None:
        return [_late_launch(step.call, step.call.late)]
    plan = step.plan or sketch(step.call.signature, target, keeps_maps=False)
    places = step.call.places(plan, trace.temporary)

    def placed(slot: int) -> View:
        return places[slot] if slot < FIRST_TRACE_SLOT else View(slot - FIRST_TRACE_SLOT, _ANY)

    return [_rebound(x, {slot: placed(slot) for slot in _slots(x)}) for x in plan.launches]


def _members(step: Step, launches: list[Launch], target: Target) -> list[Member]:
    work = step.work
    if work is None or len(launches) != 1 or launches[0].explain or not banded.suits(work, target):
        return [Member(launch, step.names) for launch in launches]
    make = partial(_map_launches, work, target, banded.launch)
    return [Member(launches[0], step.names, remembered(make, target, [work], "banded")[0])]


def _map_launches(
    work: Map, target: Target, launch: Callable[[KernelBuilder, Map], None] = launching.launch
) -> list[Launch]:
    launches: list[Launch] = []
    launch(KernelBuilder(work.name, target, launches), work)
    return launches


def _late_launch(call: Call, executable_slot: int) -> Launch:
    """It is run with its results as its outs."""
    views = (*call.operands, *call.results)
    buffers = tuple((x.slot, x.offset) for x in views if x and x.is_memory)
    numbers = [executable_slot, *(x.slot for x in views if x and x.scalar)]
    written = frozenset(x.slot for x in call.results)
    binding = Binding(buffers, written, tuple((slot, float) for slot in numbers), "", b"", b"")
    kinds: Any = tuple(x and ("scalar" if x.scalar else "buffer") for x in views)
    return LateLaunch(call.signature.name, "", (), (), binding, 0, kinds=kinds)


def _slots(launch: Launch) -> list[int]:
    return [slot for slot, _ in (*launch.binding.buffers, *launch.binding.scalars)]


def _rebound(launch: Launch, places: dict[int, View]) -> Launch:
    binding = replace(
        launch.binding,
        buffers=tuple((places[s].slot, places[s].offset + at) for s, at in launch.binding.buffers),
        written=frozenset(places[s].slot for s in launch.binding.written),
        scalars=tuple((places[s].slot, convert) for s, convert in launch.binding.scalars),
    )
    return replace(launch, binding=binding)
