"""Drops dead work and gathers maps into groups, in one pass from the end of a trace to its start.

Going backwards, every reader of a value has been met when its writer is. The writer then moves
down into the first of them, if no unit in between stands in its way.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from xlk.compiler.codegen import expression as ex
from xlk.compiler.codegen.arguments import converter
from xlk.compiler.codegen.view import NO_SLOT, View
from xlk.compiler.plans.maps.launching import Map
from xlk.core.target import Target
from xlk.tracing import regions
from xlk.tracing.group import Group, Piece, pruned, unrollings
from xlk.tracing.nesting import Part, nest
from xlk.tracing.trace import Call, Trace, in_memory, place, sketch


@dataclass(eq=False)
class Opaque:
    """A call with kernels of its own. `tables` is as in a `Group`."""

    call: Call
    tables: dict[View, bool]


Unit: TypeAlias = Group | Opaque


def fuse(trace: Trace, target: Target) -> list[Unit]:
    fuser = _Fuser(trace)
    for part in reversed(nest(_parts(trace, target), trace, target)):
        if isinstance(part.work, Call):
            fuser.add_call(part.work)
        else:
            fuser.add_map(part.work, part.origin)
    return fuser.units[::-1]


def _parts(trace: Trace, target: Target) -> Iterator[Part]:
    for call in trace.distinct_calls():
        plan = sketch(call.signature, target)
        if plan.launches or call.late is not None:
            yield Part(call)
            continue
        places = call.places(plan, trace.temporary)
        for work in plan.maps:
            yield Part(placed(work, places, trace), call if len(plan.maps) == 1 else None)


def placed(work: Map, places: list[View], trace: Trace) -> Map:
    """A map of a call's plan, in the trace's slots and without axes of extent 1."""
    loads = tuple(regions.squeezed(place(view, places)) for view in work.loads)

    def settled(value: ex.Expression) -> ex.Expression:
        """The one case that holds, if the scalar that chooses is known."""
        slot = NO_SLOT
        for case in value.cases if isinstance(value, ex.Operation) else ():
            if case.test is None:
                return case.value if slot in trace.constants else value
            tested = case.test.args[0]
            slot = loads[tested.index].slot if isinstance(tested, ex.Arg) else NO_SLOT
            if (number := trace.number(slot)) is None:
                break
            if converter(tested.dtype)(number) == case.scalar:
                trace.rely_on(slot)
                return case.value
        return value

    stores = tuple((regions.squeezed(place(x, places)), settled(v)) for x, v in work.stores)
    tables = tuple(place(view, places) for view in work.tables)
    return Map(work.name, stores[0][0].shape, loads, stores, tables)


class _Fuser:
    """A unit's position is its index in `units`: the higher, the earlier it runs."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.units: list[Unit] = []
        self._waiting: defaultdict[int, set[int]] = defaultdict(set)  # by root, with open reads
        self._first_read: defaultdict[int, int] = defaultdict(lambda: -1)
        self._first_write: defaultdict[int, int] = defaultdict(lambda: -1)

    def add_call(self, call: Call) -> None:
        if any(not self._trace.is_private(x) or self._readers(x) for x in call.results):
            self._close_reads([view for view in call.results if view not in call.outs])
            self.units.append(Opaque(call, dict.fromkeys(call.reads, True)))
            self._register(len(self.units) - 1, call.reads, call.results)

    def add_map(self, work: Map, origin: Call | None) -> None:
        if not work.tables and not in_memory(work.loads):  # costs no memory to repeat
            piece = Piece.of(work, [False] * len(work.stores))
            for position in {at for view in piece.targets for at in self._readers(view)}:
                self._inline(piece, position)

        readers = {view: self._readers(view) for view, _ in work.stores}
        shown = {view for view in readers if not self._trace.is_private(view)}
        live = tuple(store for store in work.stores if readers[store[0]] or store[0] in shown)
        if not live:
            return
        whole = len(live) == len(work.stores)
        work = pruned(replace(work, stores=live))
        first = max((at for found in readers.values() for at in found), default=-1)
        piece = Piece.of(work, [view in shown or bool(readers[view] - {first}) for view, _ in live])
        if first < 0 or not self._inline(piece, first):
            piece = replace(piece, real=(True,) * len(live))
            # A map that only feeds a call stays apart, as it may yet run inside that call.
            feeds_call = not shown and isinstance(self.units[first], Opaque)
            if feeds_call or first == len(self.units) - 1 or not self._join(piece):
                self._close_reads(piece.targets)
                self.units.append(group := Group(work.shape))
                self._add(len(self.units) - 1, group, [piece], [], math.prod(work.shape))
                group.origin = origin if whole else None

    def _open(self, unit: Unit, view: View) -> Iterator[tuple[dict[View, bool], View]]:
        """The reads of a unit that may be of what is stored to `view`."""
        root = self._trace.root
        for reads in _reads(unit):
            for read, is_open in reads.items():
                if is_open and root(read) == root(view) and regions.meet(read, view):
                    yield reads, read

    def _readers(self, view: View) -> set[int]:
        waiting = self._waiting[self._trace.root(view)]
        return {at for at in waiting if any(self._open(self.units[at], view))}

    def _close_reads(self, stored: Sequence[View]) -> None:
        """Closes the reads that these stores answer in full."""
        for view in stored:
            for position in list(self._waiting[self._trace.root(view)]):
                for reads, read in self._open(self.units[position], view):
                    reads[read] = not regions.covers(view, read)
                self._stop_waiting(position, self._trace.root(view))

    def _stop_waiting(self, position: int, root: int) -> None:
        left = (
            x for reads in _reads(self.units[position]) for x, is_open in reads.items() if is_open
        )
        if root not in map(self._trace.root, left):
            self._waiting[root].discard(position)

    def _register(self, position: int, reads: Sequence[View], writes: Sequence[View]) -> None:
        for root in map(self._trace.root, in_memory(reads)):
            self._waiting[root].add(position)
            self._first_read[root] = max(self._first_read[root], position)
        for root in map(self._trace.root, writes):
            self._first_write[root] = max(self._first_write[root], position)

    def _add(
        self, position: int, group: Group, batch: list[Piece], readers: Sequence[View], size: int
    ) -> None:
        group.add(batch, readers, size)
        self.units[position] = group
        reads = [view for piece in batch for view in (*piece.work.loads, *piece.work.tables)]
        self._register(position, reads, [view for piece in batch for view in piece.stored])

    def _inline(self, piece: Piece, position: int) -> bool:
        """Moves a piece into a group that reads it."""
        unit, root, size = self.units[position], self._trace.root, math.prod(piece.work.shape)
        touched = [*piece.work.reads, *piece.targets]
        if (
            not isinstance(unit, Group)
            or any(self._first_write[root(view)] > position for view in touched)
            or any(self._first_read[root(view)] > position for view in piece.stored)
            or any(reads is unit.tables for x in piece.targets for reads, _ in self._open(unit, x))
        ):
            return False

        def readers_in(group: Group) -> list[View]:
            return list({read: 0 for view in piece.targets for _, read in self._open(group, view)})

        for group in unit.variants(piece, readers_in(unit)):
            readers = readers_in(group)
            for parts in _unrolled_forms(piece, group) if piece.stored else [[piece]]:
                batch = group.instances(parts, readers)
                if batch is None or (piece.stored and not _stores_all(batch, parts, group)):
                    continue
                if self._is_safe(group, batch) and group.fits(batch, readers, size):
                    self.units[position] = group
                    self._close_reads(piece.stored)
                    self._add(position, group, batch, readers, size)
                    for view in piece.targets:
                        self._stop_waiting(position, root(view))
                    return True
        return False

    def _join(self, piece: Piece) -> bool:
        """Runs a piece beside the group that follows it, which does not read it."""
        unit = self.units[-1] if self.units else None
        if not isinstance(unit, Group) or abs(len(unit.shape) - len(piece.work.shape)) > 1:
            return False
        longer = len(unit.shape) > len(piece.work.shape)
        for group in unit.variants(piece, []) if longer else [unit]:
            for batch in _unrolled_forms(piece, group):
                alike = batch[0].work.shape == group.shape
                if not alike or _order(batch[0].targets[0]) != _order(next(iter(group.stores))):
                    continue
                size = math.prod(piece.work.shape)
                if self._is_safe(group, batch) and group.fits(batch, [], size):
                    self._close_reads(piece.targets)
                    self._add(len(self.units) - 1, group, batch, [], size)
                    return True
        return False

    def _is_safe(self, group: Group, batch: Sequence[Piece]) -> bool:
        """Whether no index of the loop would touch an element that another index writes."""
        root = self._trace.root
        for piece in batch:
            views = [*in_memory(piece.work.loads), *piece.stored]
            for view, store in itertools.product(views, group.stores):
                if root(view) == root(store) and view != store and regions.meet(view, store):
                    return False
            if any(root(x) == root(store) for x in piece.work.tables for store in group.stores):
                return False
        return True


def _reads(unit: Unit) -> list[dict[View, bool]]:
    return [unit.tables, unit.loads] if isinstance(unit, Group) else [unit.tables]


def _unrolled_forms(piece: Piece, group: Group) -> Iterator[list[Piece]]:
    """The piece whole, and with a short axis unrolled to leave as many indices as the group has."""
    yield [piece]
    for changes in unrollings(piece.work.shape):
        if math.prod(piece.work.shape) == len(changes) * math.prod(group.shape):
            yield [piece.changed(change) for change in changes]


def _stores_all(batch: list[Piece], parts: list[Piece], group: Group) -> bool:
    """Whether the instances write each element of the parts' targets, and each just once."""
    views = [piece.targets[0] for piece in batch]
    return (
        len(batch) == len(parts)
        and math.prod(group.shape) == math.prod(parts[0].work.shape)
        and not any(view.layout.is_broadcast for view in views)
        and not any(regions.meet(a, b) for a, b in itertools.combinations(views, 2))
    )


def _order(view: View) -> list[int]:
    return sorted(range(view.ndim), key=lambda axis: -abs(view.strides[axis]))
