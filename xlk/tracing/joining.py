"""Gathers a GPU's small layers into joint launches: see `compiler/codegen/joint.py`.

Each launch in turn moves up as far as what it reads and writes allows. If it needs only its own
pixels of the launch that stops it, it goes on in that launch's work-groups. Otherwise it runs
beside the first later one that has room.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xlk.compiler.codegen import joint
from xlk.compiler.codegen.kernel import Launch
from xlk.compiler.codegen.view import View
from xlk.core.target import Target
from xlk.tracing import regions
from xlk.tracing.trace import Trace

_REACH = 16  # launches. Moving further up would keep many results in memory at once


class _Use(NamedTuple):
    """Of a buffer. Without a view it may be of any part. `is_own` says that each work-group keeps
    to the pixels of its band."""

    slot: int
    view: View | None
    writes: bool
    is_own: bool


@dataclass(eq=False)
class Member:
    """A launch in the trace's slots, and the ops that it stands for. A map has another form, which
    is `banded`."""

    launch: Launch
    names: list[str]
    banded: Launch | None = None
    place: int = 0  # the number of its joint launch

    @property
    def joining(self) -> Launch:
        return self.banded or self.launch

    @property
    def cut(self) -> tuple[int, int]:
        bands = self.joining.bands
        return (bands.pixels, bands.size) if bands else (0, 0)

    def uses(self) -> Iterator[_Use]:
        binding, bands = self.joining.binding, self.joining.bands
        for number, (slot, offset) in enumerate(binding.buffers):
            if bands is None:
                yield _Use(slot, None, slot in binding.written, False)
            else:
                pointer, view = (
                    bands.frame.pointers[number],
                    View(slot, bands.layouts[number], offset),
                )
                yield _Use(slot, view, pointer.writable, pointer.name not in bands.anywhere)


@dataclass
class _Joint:
    strands: list[list[Member]] = field(default_factory=list)

    @property
    def members(self) -> list[Member]:
        return [member for strand in self.strands for member in strand]

    def has_room(self, member: Member) -> bool:
        launches = [x.joining for x in (*self.members, member)]
        return all(map(joint.can_join, launches)) and joint.fits(launches)

    def follow(self, earlier: Sequence[Member], member: Member) -> None:
        """The strands of the `earlier` members become one, which `member` ends."""
        needed = [strand for strand in self.strands if any(x in strand for x in earlier)]
        self.strands = [strand for strand in self.strands if strand not in needed]
        self.strands.append([*(x for strand in needed for x in strand), member])


def join(members: Sequence[Member], trace: Trace, target: Target) -> list[Member]:
    joints: list[_Joint] = []
    history: defaultdict[int, list[tuple[Member, _Use]]] = defaultdict(list)  # by root
    for member in members:
        uses = list(member.uses())
        clashes = [
            (other, _stay_in_bands(theirs, own, member.cut[0]) and other.cut == member.cut)
            for own in uses
            for other, theirs in history[trace.roots[own.slot]]
            if _clash(theirs, own)
        ]
        last = max((other.place for other, _ in clashes), default=-1)
        nearest = [(other, can_follow) for other, can_follow in clashes if other.place == last]
        if nearest and all(can for _, can in nearest) and joints[last].has_room(member):
            member.place = last
            joints[last].follow([other for other, _ in nearest], member)
        else:
            later = range(max(last + 1, len(joints) - _REACH), len(joints))
            member.place = next((n for n in later if joints[n].has_room(member)), len(joints))
            if member.place == len(joints):
                joints.append(_Joint())
            joints[member.place].strands.append([member])
        for use in uses:
            history[trace.roots[use.slot]].append((member, use))
    return [_as_one(x, trace, target) for x in joints]


def _clash(a: _Use, b: _Use) -> bool:
    is_known = a.view is not None and b.view is not None
    return (a.writes or b.writes) and (not is_known or regions.meet(a.view, b.view))  # type: ignore[arg-type]


def _stay_in_bands(a: _Use, b: _Use, pixels: int) -> bool:
    """Whether an element that both may touch belongs to the same pixel in each."""
    if not (pixels and a.view and b.view):
        return False
    if pixels == 1:  # there is only one work-group
        return True
    if not (
        a.is_own
        and b.is_own
        and a.slot == b.slot
        and a.view.dtype.itemsize == b.view.dtype.itemsize
    ):
        return False
    first, second = _pixel(a.view, pixels), _pixel(b.view, pixels)
    if first is None or second is None or first.step != second.step:
        return False
    return max(first.high, second.high) - min(first.low, second.low) < first.step


class _Pixel(NamedTuple):
    """The lowest and highest offsets of the first pixel, and the step to the next."""

    low: int
    high: int
    step: int


def _pixel(view: View, pixels: int) -> _Pixel | None:
    axes = next((n for n in range(view.ndim + 1) if math.prod(view.shape[:n]) == pixels), None)
    flat = None if axes is None else view.reshape((pixels, *view.shape[axes:]))
    if flat is None:
        return None
    low, high = flat[0].layout.span
    return _Pixel(flat.offset + low, flat.offset + high, flat.strides[0])


def _as_one(found: _Joint, trace: Trace, target: Target) -> Member:
    first, *others = members = found.members
    if not others and (first.banded or not joint.can_join(first.launch)):
        return first
    slots = {slot for x in members for slot, _ in x.joining.binding.buffers}
    written = {trace.roots[slot] for x in members for slot in x.joining.binding.written}
    unchanged = {slot for slot in slots if trace.roots[slot] not in written}
    aligned = {slot for slot in slots if _is_aligned(slot, trace)}
    strands = [[x.joining for x in strand] for strand in found.strands]
    names = [name for each in {id(x.names): x.names for x in members}.values() for name in each]
    return Member(joint.joined(strands, target, unchanged, aligned), names)


def _is_aligned(slot: int, trace: Trace) -> bool:
    """The pool's buffers are. Where an argument lies is not known until a run."""
    weight = trace.constants.get(slot)
    if weight is None:
        return slot in trace.temporaries
    return bool(weight._storage.pool) and weight._offset % 4 == 0
