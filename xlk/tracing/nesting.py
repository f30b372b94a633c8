"""Lets a value live inside the concatenation or the padding that it would be copied into.

If the copy is the value's only reader, it is fused into the writer anyway. So any other readers
are sent to the copy's place, and the copy moves up to the writer.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from xlk.compiler.codegen.expression import Arg
from xlk.compiler.codegen.view import View
from xlk.compiler.plans.plan import Map
from xlk.core.layout import merge_axes
from xlk.core.target import Target
from xlk.tracing import regions
from xlk.tracing.trace import Call, Trace, sketch

_MIN_RUN = 16  # elements between gaps. Readers lose more on shorter runs than the copy costs
_MAX_USERS = 64  # of a place's temporary. Each is compared with all the others


@dataclass(eq=False)
class Part:
    """A map, or else a call with kernels of its own. A map has an `origin` if it is all of that."""

    work: Map | Call
    origin: Call | None = None


def nest(given: Iterable[Part], trace: Trace, target: Target) -> list[Part]:
    parts = _with_splits_mended(given, trace)
    order = {part: float(position) for position, part in enumerate(parts)}
    users: defaultdict[int, set[Part]] = defaultdict(set)  # by root
    for part in parts:
        for view in (*part.work.reads, *part.work.results):
            users[trace.root(view)].add(part)

    def writing(view: View) -> set[Part]:
        root = trace.root(view)
        stores = ((x, y) for x in users[root] for y in x.work.results if trace.root(y) == root)
        return {part for part, stored in stores if regions.meet(stored, view)}

    for copy in reversed(parts):
        if (ends := _ends(copy, trace)) is None or not _suits(*ends, trace):
            continue
        value, place = ends
        if len(users[place.slot]) > _MAX_USERS:
            continue
        writers = writing(value)
        readers = users[value.slot] - writers - {copy}
        # Without a call among its readers, the value may need no memory at all.
        if not _has_call(readers) or writing(place) != {copy}:
            continue
        is_kept = _has_call(writers)  # a call's result is contiguous, until the copy is woven in
        if any(order[x] > order[copy] for x in writers) or (is_kept and len(writers) > 1):
            continue
        moving = readers if is_kept else readers | writers
        moved = {x: work for x in moving if (work := _moved(x.work, value, place, trace, target))}
        if len(moved) < len(moving):
            continue
        for part, work in moved.items():
            part.work, part.origin = work, None
        users[value.slot] -= moving
        users[place.slot] |= moving
        if is_kept:
            order[copy] = order[writers.pop()] + 0.5
        else:
            users[place.slot].remove(copy)
            del order[copy]
    return sorted(order, key=order.__getitem__)


def _has_call(parts: Iterable[Part]) -> bool:
    return any(isinstance(part.work, Call) for part in parts)


def _ends(part: Part, trace: Trace) -> tuple[View, View] | None:
    """The source and the place of a plain copy from one temporary to another."""
    work = part.work
    if isinstance(work, Call) or len(work.stores) != 1 or len(work.loads) != 1:
        return None
    (source,), ((place, value),) = work.loads, work.stores
    is_copy = type(value) is Arg and value.dtype == source.dtype == place.dtype
    are_ours = all(x.slot in trace.temporaries and trace.is_private(x) for x in (source, place))
    return (source, place) if is_copy and are_ours and source.slot != place.slot else None


def _suits(value: View, place: View, trace: Trace) -> bool:
    """Whether the value is a whole temporary, and its place has evenly spaced runs."""
    if not value.layout.is_contiguous or value.layout.nbytes < trace.temporaries[value.slot].nbytes:
        return False
    shape, (strides,) = merge_axes(place.shape, [place.strides])
    return len(shape) in (1, 2) and shape[-1] >= _MIN_RUN and strides[-1] == 1 <= strides[0]


def _moved(
    work: Map | Call, value: View, place: View, trace: Trace, target: Target
) -> Map | Call | None:
    """The work with the place instead of the value, if it then gives the same bits."""
    route, new = regions.Route([value, place]), {}
    for view in (*work.reads, *work.results):
        if trace.root(view) == value.slot:
            if (found := route.follow(view)) is None:
                return None
            steps = zip(view.shape, found[1].strides, view.strides, strict=True)
            new[view] = found[1].restride(view.shape, tuple(a if n > 1 else b for n, a, b in steps))
    if isinstance(work, Map):
        loads = tuple(new.get(x, x) for x in work.loads)
        stores = tuple((new.get(x, x), stored) for x, stored in work.stores)
        is_table = any(x in new for x in work.tables)
        return None if is_table else replace(work, loads=loads, stores=stores)
    if work.outs or work.late is not None:
        return None
    forms, outs, identical = work.signature.arguments
    ignoring = sketch(work.signature, target).ignores_gaps_in
    for slot, x in enumerate(work.operands):
        if x and x in new and x.layout != new[x].layout:
            if slot not in ignoring or not (_is_by_pixels(x) and _is_by_pixels(new[x])):
                return None
            forms = (*forms[:slot], new[x].layout, *forms[slot + 1 :])
    signature = replace(work.signature, arguments=(forms, outs, identical))
    return replace(
        work, signature=signature, operands=tuple(x and new.get(x, x) for x in work.operands)
    )


def _is_by_pixels(view: View) -> bool:
    """Whether the channels of a pixel lie together, and all the pixels are evenly spaced."""
    spacing = view.reshape((math.prod(view.shape[:-1]), view.shape[-1]))
    return spacing is not None and view.strides[-1] == 1


def _with_splits_mended(parts: Iterable[Part], trace: Trace) -> list[Part]:
    """Two copies become one, if they put the pieces of a split side by side again."""
    mended: list[Part] = []
    for part in parts:
        if mended and (second := _ends(part, trace)) and (first := _ends(mended[-1], trace)):
            for axis in range(first[0].ndim):
                source, place = (_beside(pair, axis) for pair in zip(first, second, strict=True))
                if source and place and not regions.meet(first[1], second[1]):
                    mended.pop()
                    part = Part(Map("concat", source.shape, (source,), ((place, source.arg(0)),)))
                    break
        mended.append(part)
    return mended


def _beside(pair: Sequence[View], axis: int) -> View | None:
    """The view that is those two, one after the other along the axis."""
    a, b = pair
    if (a.slot, a.dtype, a.strides) != (b.slot, b.dtype, b.strides):
        return None
    before, after = a.shape[:axis], a.shape[axis + 1 :]
    follows = b.offset == a.offset + a.shape[axis] * a.strides[axis]
    if not follows or b.shape != (*before, b.shape[axis], *after):
        return None
    return a.restride((*before, a.shape[axis] + b.shape[axis], *after), a.strides)
