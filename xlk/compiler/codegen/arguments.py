"""A kernel's arguments: its buffers, then one struct of offsets, scalars, extents and strides.

One struct is one call into the driver however many numbers it holds, and none of those numbers is
in the source, so a new value compiles nothing.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from xlk.compiler.codegen.ctype import CType, compute_type
from xlk.compiler.codegen.view import View
from xlk.core import dtypes
from xlk.core.dtypes import DType

# OpenCL promises 1,024 bytes of arguments. Sizes that would pass this go in a buffer.
MAX_ARGUMENT_BYTES = 1000
_PACKING = {"int": "i", "uint": "I", "long": "q", "ulong": "Q", "float": "f", "double": "d"}
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least magnitude that rounds to infinity


@dataclass(frozen=True)
class Pointer:
    name: str
    view: View
    writable: bool


@dataclass(frozen=True)
class Value:
    """A host scalar, converted to `dtype` at each call."""

    name: str
    slot: int
    dtype: DType

    @property
    def field_type(self) -> CType:
        own = compute_type(self.dtype)
        return own if own.bits >= 32 else own.of("int")


@dataclass(frozen=True)
class Binding:
    """How to fill in the arguments from the operands in a plan's slots."""

    buffers: tuple[tuple[int, int], ...]  # (slot, offset in elements)
    written: frozenset[int]  # the slots of the buffers that the kernel may store to
    scalars: tuple[tuple[int, Callable[[Any], float]], ...]  # (slot, converter)
    packing: str  # of the offsets and then the scalars, for `struct`
    sizes: bytes  # the rest of the struct, which is the same at each call
    spilled: bytes  # the sizes instead, if they are passed in a buffer after the struct


@dataclass
class Arguments:
    """Collects what a template uses while it is rendered."""

    general: bool = False  # as for a `Target`
    is_for_gpu: bool = False
    may_overlap: bool = False
    in_bands: bool = False  # see `KernelBuilder.work_in_bands`
    pointers: dict[str, Pointer] = field(default_factory=dict)
    values: dict[str, Value] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    # Which method of which hook has added each of those, and with what: see `reuse`.
    requests: list[tuple[object, str, tuple[int, ...]]] = field(default_factory=list)

    def size(self, name: str, value: int) -> str:
        if self.sizes.setdefault(name, value) != value:
            raise RuntimeError(f"two run-time sizes are called {name}")
        return name

    @property
    def fields(self) -> list[Value]:
        """The scalars, widest first, so that no compiler pads between them."""
        return sorted(self.values.values(), key=lambda value: -value.field_type.bits)

    @property
    def spills(self) -> bool:
        words = 2 * len(self.pointers) + len(self.values) + len(self.sizes)
        return 8 * words > MAX_ARGUMENT_BYTES

    def is_unique(self, pointer: Pointer) -> bool:
        """Whether `restrict` holds: no other pointer has this slot, unless all only read it."""
        sharing = [p for p in self.pointers.values() if p.view.slot == pointer.view.slot]
        return not self.may_overlap and (len(sharing) == 1 or not any(p.writable for p in sharing))

    def binding(self) -> Binding:
        fields = self.fields
        packing = "=" + "q" * len(self.pointers)
        packing += "".join(_PACKING[str(value.field_type)] for value in fields)
        packing += "x" * (-struct.calcsize(packing) % 8)
        sizes = struct.pack(f"={len(self.sizes)}q", *self.sizes.values())
        return Binding(
            buffers=tuple((p.view.slot, p.view.offset) for p in self.pointers.values()),
            written=frozenset(p.view.slot for p in self.pointers.values() if p.writable),
            scalars=tuple((value.slot, converter(value.dtype)) for value in fields),
            packing=packing,
            sizes=b"" if self.spills else sizes,
            spilled=sizes if self.spills else b"",
        )


def _to_float64(value: Any) -> float:
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def _to_float32(value: Any) -> float:
    if type(value) in (float, int) and -1e38 < value < 1e38:  # the usual case, without a call
        return float(value)
    number = _to_float64(value)
    return math.copysign(math.inf, number) if abs(number) >= _FLOAT32_OVERFLOW else number


@cache
def converter(dtype: DType) -> Callable[[Any], float]:
    """Converts a host scalar to the number that a kernel is given for it as a `dtype`."""
    if dtype == dtypes.bool_:
        return bool
    if dtype in (dtypes.float32, dtypes.float64):
        return _to_float32 if dtype == dtypes.float32 else _to_float64
    low, high = dtypes.finite_range(dtype)

    def to_narrow_float(value: Any) -> float:
        with np.errstate(over="ignore"):
            return float(dtype.type(_to_float64(value)))

    def to_integer(value: Any) -> int:
        number = int(value)
        if not low <= number <= high:
            raise OverflowError(f"the scalar {value} is out of bounds for {dtype}")
        return number

    return to_narrow_float if dtypes.is_float(dtype) else to_integer
