"""Takes the device's place while a function is traced."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from xlk import interception
from xlk.codegen.view import View
from xlk.dtypes import describe_scalar
from xlk.layout import Layout
from xlk.plans.plan import Signature
from xlk.runtime.device import Device
from xlk.runtime.pool import Storage
from xlk.tensor import Tensor, wrap
from xlk.tracing.guards import Guards
from xlk.tracing.numbers import Number
from xlk.tracing.trace import Call, Trace, sketch
from xlk.transfers import HostArray

_STRAY = (
    "this value was made while a jitted function was traced, and holds no data; "
    "return it from the function, or write it into a tensor that was made outside"
)


class Unplaced(Storage):
    """The memory of a traced tensor, which is only a slot."""

    __slots__ = ("__weakref__", "owner", "slot")

    def __init__(self, slot: int, owner: object) -> None:
        self.slot, self.owner = slot, owner
        self.pool = owner  # type: ignore[assignment]  # None would mean a shared OpenCL buffer

    def __getattr__(self, name: str) -> NoReturn:
        raise TypeError(_STRAY)

    def disown(self) -> NoReturn:
        raise TypeError("a traced tensor has no buffer to share; do that outside xlk.jit")

    def __del__(self) -> None:
        pass


@dataclass
class Upload:
    """A host array that the function used. `array` gives it for as long as it may change."""

    array: Callable[[], HostArray | None]
    first: HostArray  # its value when it was used, in the dtype of the upload

    @staticmethod
    def of(array: HostArray, uploaded: HostArray) -> Upload:
        # An array that the function made for itself is gone when it returns: a constant.
        return Upload(weakref.ref(array) if array.base is None else lambda: array, uploaded.copy())


@dataclass
class Sources:
    """How the slots that are neither arguments nor temporaries are filled in."""

    captured: dict[int, Tensor] = field(default_factory=dict)
    uploads: dict[int, Upload] = field(default_factory=dict)
    # (slot, function, the slots of its arguments), in order
    computed: list[tuple[int, Callable[..., Any], list[int]]] = field(default_factory=list)
    # (slot, the slot that it is a part of, the slot of the offset from that one)
    windows: list[tuple[int, int, int]] = field(default_factory=list)


class Recorder(interception.Tracer):
    def __init__(self) -> None:
        self.trace, self.sources, self.guards = Trace(), Sources(), Guards()
        self.device: Device | None = None
        self.storages: weakref.WeakSet[Unplaced] = weakref.WeakSet()
        self._token = object()  # marks this trace's values without keeping it alive
        self._buffers: dict[int, list[int]] = {}  # the slots in each, by its address
        self._derived: dict[int, tuple[weakref.ref[HostArray], Upload]] = {}
        self._known: dict[object, int] = {}

    def tensor(self, layout: Layout, device: Device, slot: int) -> Tensor:
        self._use(device)
        self.storages.add(storage := Unplaced(slot, self._token))
        return wrap(storage, 0, layout, device)

    def number(self, example: Any, names: frozenset[str]) -> Number:
        return Number(example, self.trace.slot(), self._token, names)

    def input_slot(self, address: int, *, shared: bool) -> int:
        """For an argument in the buffer at `address`, which may be `shared` with earlier ones."""
        slots = self._buffers.setdefault(address, [])
        slots.append(self.trace.slot(slots[0] if shared and slots else None))
        return slots[-1]

    def view(self, x: Any) -> View:
        if isinstance(x, Tensor):
            return View(self._slot(x), x._layout, x._offset)
        scalar = describe_scalar(x)
        assert scalar is not None
        return View(self.scalar_slot(x), Layout((), scalar.dtype), scalar=scalar)

    def scalar_slot(self, value: Any) -> int:
        if isinstance(value, Number):
            if value.owner is not self._token:
                raise TypeError(_STRAY)
            return value.slot
        key = (type(value), repr(value))
        if key not in self._known:
            self._known[key] = slot = self.trace.slot()
            self.trace.constants[slot] = value
        return self._known[key]

    def _slot(self, x: Tensor) -> int:
        storage = x._storage
        if isinstance(storage, Unplaced):
            if storage.owner is not self._token:
                raise TypeError(_STRAY)
            return storage.slot
        key = (address := storage.buffer.int_ptr, x.dtype)
        if key not in self._known:
            self._known[key] = slot = self.input_slot(address, shared=True)
            self.trace.entangle(self._buffers[address])
            self.sources.captured[slot] = wrap(storage, 0, x._layout, x._device)
        return self._known[key]

    def _use(self, device: Device) -> None:
        if self.device not in (None, device):
            raise ValueError(
                f"a jitted function runs on one device, not on {self.device} and {device}"
            )
        self.device = device

    def works_in_place(self, signature: Signature, device: Device) -> bool:
        return sketch(signature, device._target).in_place

    def may_meet(self, a: Tensor, b: Tensor) -> bool:
        first, second = self._slot(a), self._slot(b)
        return first != second and self.trace.roots[first] == self.trace.roots[second]

    def record(
        self, signature: Signature, operands: Sequence[Any], outs: Sequence[Tensor], device: Device
    ) -> list[Tensor]:
        self._use(device)
        views = tuple(None if x is None else self.view(x) for x in operands)
        given = dict(enumerate(outs, len(operands)))
        results = [
            given[x.slot] if x.slot in given else self.allocate(x.layout, device)
            for x in sketch(signature, device._target).results
        ]
        out_views, result_views = (tuple(map(self.view, each)) for each in (outs, results))
        self.trace.calls.append(Call(signature, views, out_views, result_views))
        return results

    def allocate(self, layout: Layout, device: Device) -> Tensor:
        return self.tensor(layout, device, self.trace.temporary(layout))

    def upload(self, array: HostArray, layout: Layout, device: Device) -> Tensor:
        copy, upload = self._derived.get(id(array), (None, None))
        if upload is None or copy is None or copy() is not array:
            upload = Upload.of(array, array)
        self.sources.uploads[slot := self.trace.slot()] = upload
        return self.tensor(layout, device, slot)

    def derive(self, copy: HostArray, original: HostArray) -> None:
        self._derived[id(copy)] = weakref.ref(copy), Upload.of(original, copy)

    def compute(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        numbers = [x for x in values if isinstance(x, Number)]
        example = function(*(x.example if isinstance(x, Number) else x for x in values))
        if values and not numbers:
            return example
        if describe_scalar(example) is None:
            raise TypeError(f"a run-time number cannot be a {type(example).__name__}")
        slots = [self.scalar_slot(x) for x in values]
        result = self.number(example, frozenset().union(*(x.names for x in numbers)))
        if values:  # without any, it is a random draw, and so differs from the one before
            result.slot = self._known.setdefault((function, *slots), fresh := result.slot)
            if result.slot != fresh:
                return result
        self.sources.computed.append((result.slot, function, slots))
        return result

    def window(self, x: Tensor, offset: Any) -> Tensor:
        base, moved = self._slot(x), self.scalar_slot(offset)
        self.sources.windows.append((slot := self.trace.slot(base), base, moved))
        return self.tensor(x._layout, x._device, slot)._view(x._layout, x._offset)
