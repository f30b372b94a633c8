"""A trace as data: numbered slots, and the calls that read and write them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from xlk.choices import Choices
from xlk.codegen.view import NO_SLOT, View
from xlk.dtypes import bool_
from xlk.layout import Layout
from xlk.plans.plan import Map, Plan, Signature
from xlk.target import Target


@dataclass(frozen=True)
class Call:
    """One `apply`. Its views are of the trace's slots; `results` may repeat `outs`.

    A `late` call has parameters that change. It has the slot where a replay puts its executable.
    """

    signature: Signature
    operands: tuple[View | None, ...]
    outs: tuple[View, ...]
    results: tuple[View, ...]
    late: int | None = None

    @property
    def reads(self) -> list[View]:
        """A plan may leave part of an `out` as it is, so that counts as read."""
        return [view for view in (*self.operands, *self.outs) if view and view.is_memory]

    def places(self, plan: Plan, scratch: Callable[[Layout], int]) -> list[View]:
        """Where each slot of a plan for this call is in the trace."""
        places = [view or View(NO_SLOT, Layout((), bool_)) for view in (*self.operands, *self.outs)]
        results = {own.slot: view for own, view in zip(plan.results, self.results, strict=True)}
        for layout in plan.allocations:
            places.append(results.get(len(places)) or View(scratch(layout), layout))
        return places


@dataclass
class Trace:
    """A slot is a host scalar or a stretch of memory. Slots that may overlap share a root."""

    calls: list[Call] = field(default_factory=list)
    roots: list[int] = field(default_factory=list)
    temporaries: dict[int, Layout] = field(default_factory=dict)  # allocated for each call
    constants: dict[int, Any] = field(default_factory=dict)  # host scalars
    kept: set[int] = field(default_factory=set)  # roots of temporaries that outlive a call

    def slot(self, root: int | None = None) -> int:
        self.roots.append(len(self.roots) if root is None else self.roots[root])
        return len(self.roots) - 1

    def entangle(self, slots: list[int]) -> None:
        """Gives these slots, and all that may overlap them, one root."""
        roots = {self.roots[slot] for slot in slots}
        if len(roots) > 1:
            self.roots[:] = [min(roots) if root in roots else root for root in self.roots]

    def temporary(self, layout: Layout) -> int:
        self.temporaries[slot := self.slot()] = layout
        return slot

    def root(self, view: View) -> int:
        return self.roots[view.slot]

    def is_private(self, view: View) -> bool:
        """Whether nothing sees this memory but the trace's own calls."""
        root = self.roots[view.slot]
        return root in self.temporaries and root not in self.kept

    def written(self) -> set[int]:
        return {self.root(view) for call in self.calls for view in call.results}

    def distinct_calls(self) -> Iterator[Call]:
        """The calls, less those that repeat an earlier one on unchanged operands."""
        rewritten = {self.root(view) for call in self.calls for view in call.outs}
        windowed = {root for slot, root in enumerate(self.roots) if slot != root}
        versions = [0] * len(self.roots)
        earlier: dict[object, Call] = {}
        instead: dict[int, int] = {}
        for call in self.calls:
            operands = tuple(
                replace(x, slot=instead[x.slot]) if x and x.slot in instead else x
                for x in call.operands
            )
            call = replace(call, operands=operands)
            for view in call.outs:
                versions[self.root(view)] += 1
            slots = [view.slot for view in call.results]
            if not call.outs and rewritten.isdisjoint(slots):
                read = (versions[self.root(x)] for x in call.reads)
                key = (call.signature, call.late, operands, *read)
                first = earlier.setdefault(key, call)
                if first is not call and self.kept.isdisjoint(slots) and windowed.isdisjoint(slots):
                    instead |= zip(slots, (view.slot for view in first.results), strict=True)
                    continue
            yield call


def in_memory(views: Iterable[View]) -> list[View]:
    return [view for view in views if view.is_memory]


def place(view: View, places: list[View]) -> View:
    """A view of a plan's slot, as one of the trace's."""
    if view.slot == NO_SLOT:
        return view
    base = places[view.slot]
    return replace(view, slot=base.slot, offset=base.offset + view.offset)


class Sketch(Plan):
    """A plan that keeps its maps as data. It has either those or launches."""

    def __init__(self, signature: Signature, target: Target, *, keeps_maps: bool) -> None:
        super().__init__(signature.name, target, *signature.arguments)
        self.maps: list[Map] = []
        self.keeps_maps = keeps_maps
        signature.fill(self)

    def map(self, work: Map, launch: Callable[[], None]) -> None:
        if self.keeps_maps:
            self.maps.append(work)
        else:
            launch()


def sketch(signature: Signature, target: Target, *, keeps_maps: bool = True) -> Sketch:
    return _sketch(signature, target, target.choices, keeps_maps)


@lru_cache(maxsize=1024)
def _sketch(signature: Signature, target: Target, choices: Choices, keeps_maps: bool) -> Sketch:
    """`choices` is here for the cache, since targets are equal whatever theirs are."""
    if keeps_maps:
        plan = Sketch(signature, target, keeps_maps=True)
        is_wrong = plan.maps and plan.launches
    else:
        plan = sketch(signature, target)
        is_wrong = plan.maps
    return Sketch(signature, target, keeps_maps=False) if is_wrong else plan
