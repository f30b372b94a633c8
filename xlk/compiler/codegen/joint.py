"""Several GPU kernels in one launch, since a small layer takes less time than its launch does.

    work-groups   0 ... 11                      12 ... 14
    strand        depthwise                     1x1 of another branch
                  (barrier) 1x1 (barrier) 1x1

Each *strand* has work-groups of its own. The members of a strand follow one another in each of
those, so a later one may read only what the same work-group has written. `tracing/joining.py` makes
sure of that. A member's source is that of its kernel, as a function.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache

from xlk.compiler.codegen import bundle
from xlk.compiler.codegen.arguments import MAX_ARGUMENT_BYTES, Binding
from xlk.compiler.codegen.ctype import CType
from xlk.compiler.codegen.environment import environment, indent
from xlk.compiler.codegen.frame import Frame, source_of
from xlk.compiler.codegen.kernel import Bands, Launch
from xlk.core.layout import Layout
from xlk.core.target import Target

MAX_MEMBERS = 6  # the time to compile grows with them
_MAX_NAME = 80  # a driver may put it in the path of a file


@dataclass(frozen=True)
class _Call:
    """The C arguments of a member."""

    number: int  # of its function
    pointers: tuple[str, ...]
    numbers: tuple[str, ...]
    sizes: tuple[str, ...]


def can_join(launch: Launch) -> bool:
    """Its numbers must all have 32 bits, and it must hold no text of a user's."""
    if launch.bands is None or launch.explain:
        return False
    frame = launch.bands.frame
    is_far = any(abs(offset) >= 2**31 for _, offset in launch.binding.buffers)
    is_wide = frame.wide or is_far or any(x.field_type.bits > 32 for x in frame.fields)
    return not (is_wide or frame.spills or frame.has_doubles)


def fits(members: Sequence[Launch]) -> bool:
    bindings = [x.binding for x in members]
    slots = {slot for x in bindings for slot, _ in x.buffers}
    numbers = sum(1 + len(x.buffers) + len(x.scalars) + len(x.sizes) // 8 for x in bindings)
    return len(members) <= MAX_MEMBERS and 16 * len(slots) + 4 * numbers <= MAX_ARGUMENT_BYTES


def bands_of(launch: Launch) -> Bands:
    assert launch.bands is not None
    return launch.bands


def joined(
    strands: Sequence[Sequence[Launch]],
    target: Target,
    unchanged: Collection[int],
    aligned: Collection[int],
) -> Launch:
    """`unchanged` has the slots whose memory no member writes. Those that are `aligned` start at a
    multiple of four elements."""
    members = [x for strand in strands for x in strand]
    types: dict[int, CType] = {}
    for x in members:
        for (slot, _), pointer in zip(x.binding.buffers, bands_of(x).frame.pointers, strict=True):
            types.setdefault(slot, pointer.type)
    slots, scalars = list(types), [scalar for x in members for scalar in x.binding.scalars]
    integers = list(itertools.accumulate(x[0].grid[0] // x[0].local[0] for x in strands))
    frames: dict[Frame, int] = {}
    values = itertools.count()

    def integer(value: int) -> str:
        integers.append(value)
        return f"xlk_args.integers[{len(integers) - 1}]"

    def call(launch: Launch) -> _Call:
        frame, binding = _as_member(launch, aligned), launch.binding
        places = [slots.index(slot) for slot, _ in binding.buffers]
        pairs = zip(places, frame.pointers, binding.buffers, strict=True)
        pointers, offsets = [], []
        for place, pointer, (_, offset) in pairs:
            pointers.append(f"(__global {pointer.type} *)xlk_buffer{place}")
            offsets.append(f"xlk_args.offset{place} + {integer(offset)}")
        numbers = (*offsets, *(f"xlk_args.value{next(values)}" for _ in binding.scalars))
        sizes = tuple(integer(size) for (size,) in struct.iter_unpack("=q", binding.sizes))
        return _Call(frames.setdefault(frame, len(frames)), tuple(pointers), numbers, sizes)

    groups, calls = integers[-1], tuple(tuple(map(call, strand)) for strand in strands)
    fields = [value.field_type for x in members for value in bands_of(x).frame.fields]
    integers += [0] * ((len(scalars) + len(integers)) % 2)  # the struct ends on a whole word
    packing = "".join(x.binding.packing[1 + len(x.binding.buffers) :].rstrip("x") for x in members)
    binding = Binding(
        buffers=tuple((slot, 0) for slot in slots),
        written=frozenset(slot for x in members for slot in x.binding.written),
        scalars=tuple(scalars),
        packing="=" + "q" * len(slots) + packing,
        sizes=struct.pack(f"={len(integers)}i", *integers),
        spilled=b"",
    )
    name = "_".join(dict.fromkeys(x.name for x in members))[:_MAX_NAME]
    buffers = tuple((kind, slot in unchanged) for slot, kind in types.items())
    source = _source(name, tuple(frames), calls, buffers, tuple(fields), len(integers), target)
    (local,), cost = members[0].local, sum(x.cost for x in members)
    return Launch(name, source, (groups * local,), (local,), binding, cost)


def _as_member(launch: Launch, aligned: Collection[int]) -> Frame:
    """Only the kernel itself says `restrict`, of what no member writes: a driver may read that
    through a cache that does not see this launch's stores."""
    bands = bands_of(launch)
    uses = zip(bands.frame.pointers, launch.binding.buffers, bands.layouts, strict=True)
    pointers = tuple(
        pointer._replace(
            is_unique=False,
            is_aligned=pointer.is_aligned
            or (slot in aligned and offset % 4 == 0 and _is_in_fours(layout)),
        )
        for pointer, (slot, offset), layout in uses
    )
    return bands.frame._replace(name="", pointers=pointers, is_member=True)


def _is_in_fours(layout: Layout) -> bool:
    """Whether every step is of whole vectors, apart from that along the vectors."""
    steps = (step for n, step in zip(layout.shape, layout.strides, strict=True) if n > 1)
    return [step for step in steps if step % 4] == [1]


@lru_cache(maxsize=256)
def _source(
    name: str,
    frames: tuple[Frame, ...],
    strands: tuple[tuple[_Call, ...], ...],
    buffers: tuple[tuple[CType, bool], ...],
    fields: tuple[CType, ...],
    integers: int,
    target: Target,
) -> str:
    kernel = environment.get_template("program/joint.cl.j2").render(
        target=target,
        name=name,
        strands=strands,
        buffers=buffers,
        fields=fields,
        integers=integers,
        local=frames[0].local[0],
        room=max(1, *(frame.room or 0 for frame in frames)),
        suffix=bundle.suffix,
    )
    members = (bundle.renamed(source_of(x, target), number) for number, x in enumerate(frames))
    return "\n\n".join([*members, indent(kernel)])
