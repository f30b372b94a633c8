"""Takes the device's place while a function is traced."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from xlk import interception
from xlk.codegen.view import View
from xlk.dtypes import describe_scalar
from xlk.interception import Parameters
from xlk.layout import Layout
from xlk.plans.plan import Signature
from xlk.runtime.device import Device
from xlk.target import Target
from xlk.tensor import Tensor, wrap
from xlk.tracing.array_uploads import ArrayUploads
from xlk.tracing.history import Care
from xlk.tracing.host_program import HostProgram, Variable, holes
from xlk.tracing.host_steps import HostSteps
from xlk.tracing.number_classes import guard_classes
from xlk.tracing.run_time_values import ArrayWritten, examples
from xlk.tracing.storage import TracedStorage
from xlk.tracing.trace import Call, Trace, sketch
from xlk.transfers import HostArray


@dataclass
class Sources:
    """How the slots that are neither constant scalars nor temporaries are filled in."""

    tensors: dict[int, Variable] = field(default_factory=dict)
    numbers: dict[int, Variable] = field(default_factory=dict)
    arrays: dict[int, tuple[Variable, Layout]] = field(default_factory=dict)
    constant_tensors: dict[int, Tensor] = field(default_factory=dict)
    constant_arrays: dict[int, HostArray] = field(default_factory=dict)
    # Arrays on another library's memory, which may change unseen. Each is a constant array too.
    foreign_arrays: dict[int, HostArray] = field(default_factory=dict)
    # (slot, the slot that it is a part of, the slot of the offset from that one)
    windows: list[tuple[int, int, int]] = field(default_factory=list)
    late_parameters: dict[int, Variable] = field(default_factory=dict)  # by a call's `late` slot


@contextmanager
def profiled(callback: Any) -> Iterator[None]:
    """`sys.setprofile` for a block. A profiler that was running goes on afterwards."""
    previous: Any = sys.getprofile()
    sys.setprofile(callback)
    try:
        yield
    finally:
        if hasattr(previous, "enable"):  # cProfile gives an object that cannot be set again
            previous.enable()
        else:
            sys.setprofile(previous)


class Recorder(interception.Tracer):
    """`home` is the device for arrays, and for a trace that uses no other."""

    def __init__(self, program: HostProgram, home: Device, care: Care = Care.NONE) -> None:
        self.trace, self.sources, self.host = Trace(), Sources(), HostSteps(program)
        self.host.gives_real_bools = Care.IDENTITY in care
        self.arrays = ArrayUploads(self, home, care)
        self.device: Device | None = None
        self.storages: weakref.WeakSet[TracedStorage] = weakref.WeakSet()
        self._outs: set[int] = set()
        self._buffers: dict[int, list[int]] = {}  # the slots in each, by its address
        self._known: dict[object, int] = {}
        self._holds_state = False
        self._unwritable: dict[int, str] = {}  # slots, with the reason

    @property
    def rewritten(self) -> set[int]:
        """The roots that have been an `out` so far."""
        return {self.trace.roots[slot] for slot in self._outs}

    def tensor(self, layout: Layout, device: Device, slot: int, start: int = 0) -> Tensor:
        self.storages.add(storage := TracedStorage(slot, self.host.token, start))
        return wrap(storage, start, layout, device)

    def input(
        self, x: Tensor, variable: Variable, *, is_state: bool = False, overlaps: bool = False
    ) -> Tensor:
        """A stand-in for any tensor of this layout. An argument `overlaps` earlier ones or not, as
        its signature says; a tensor of the state is taken to overlap all in its buffer."""
        slot = self._buffer_slot(x, shared=is_state or overlaps)
        self.sources.tensors[slot] = variable
        stand_in = self.tensor(x._layout, x._device, slot, x._offset)
        if is_state:
            self._holds_state = True
            self.trace.entangle(self._buffers[buffer_of(x)])
            assert isinstance(stand_in._storage, TracedStorage)
            stand_in._storage.borrow(x._storage)
        return stand_in

    def _buffer_slot(self, x: Tensor, *, shared: bool) -> int:
        slots = self._buffers.setdefault(buffer_of(x), [])
        slots.append(self.trace.slot(slots[0] if shared and slots else None))
        return slots[-1]

    def view(self, x: Any) -> View:
        if issubclass(type(x), Tensor):
            slot, start = self._place(x)
            return View(slot, x._layout, x._offset - start)
        scalar = describe_scalar(examples(x))
        assert scalar is not None
        return View(self._scalar_slot(x), Layout((), scalar.dtype), scalar=scalar)

    def _scalar_slot(self, x: Any) -> int:
        is_run_time, value = self.host.owns(x), examples(x)
        key = x.variable if is_run_time else (type(value), repr(value))
        if key not in self._known:
            self._known[key] = slot = self.trace.slot()
            if is_run_time:
                self.sources.numbers[slot] = x.variable
            else:
                self.trace.constants[slot] = value
        return self._known[key]

    def _place(self, x: Tensor) -> tuple[int, int]:
        """A tensor's slot, and the offset at which that begins."""
        storage = x._storage
        if isinstance(storage, TracedStorage) and storage.token is self.host.token:
            return storage.slot, storage.start
        key = (buffer_of(x), x.dtype)
        if key not in self._known:
            self._known[key] = slot = self._buffer_slot(x, shared=True)
            self.trace.entangle(self._buffers[buffer_of(x)])
            self.sources.constant_tensors[slot] = wrap(storage, 0, x._layout, x._device)
        return self._known[key], 0

    def works_in_place(self, signature: Signature, device: Device) -> bool:
        with profiled(None):
            return sketch(_plain(signature), device._target).in_place

    def may_meet(self, a: Tensor, b: Tensor) -> bool:
        first, second = self._place(a)[0], self._place(b)[0]
        return first != second and self.trace.roots[first] == self.trace.roots[second]

    def forbid_writes(self, tensors: Sequence[Tensor], why: str) -> None:
        self._unwritable |= {self._place(x)[0]: why for x in tensors}

    def record(
        self, signature: Signature, operands: Sequence[Any], outs: Sequence[Tensor], device: Device
    ) -> list[Tensor]:
        with profiled(None):  # planning is most of a trace's Python, and none of it is the user's
            if self.device not in (None, device):
                devices = f"{self.device} and {device}"
                raise ValueError(f"a jitted function runs on one device, not on {devices}")
            self.device, parameters, signature = device, signature.parameters, _plain(signature)
            views = tuple(None if x is None else self.view(x) for x in operands)
            given = dict(enumerate(outs, len(operands)))
            results = [
                given[x.slot] if x.slot in given else self.allocate(x.layout, device)
                for x in sketch(signature, device._target).results
            ]
            out_views, result_views = (tuple(map(self.view, each)) for each in (outs, results))
            for slot, why in self._unwritable.items():
                if self.trace.roots[slot] in map(self.trace.root, out_views):
                    raise TypeError(why)
            call = Call(signature, views, out_views, result_views)
            if isinstance(parameters, interception.LateParameters):
                call = self._late(call, parameters, device)
            self.trace.calls.append(call)
            self._outs.update(view.slot for view in out_views)
            if numbers := {i: x for i, x in enumerate(operands) if self.host.owns(x)}:
                guard_classes(self.host.program, signature, numbers, device._target)
            return results

    def _late(self, call: Call, parameters: interception.LateParameters, device: Device) -> Call:
        self.sources.late_parameters[slot := self.trace.slot()] = parameters.variable
        if parameters.changes_shapes:
            shapes = partial(_result_layouts, call.signature, device._target)
            cause = f"{parameters.origin} keeps changing the shape of a result"
            now = shapes(call.signature.parameters)
            self.host.program.require(cause, "{}({}) == {}", shapes, parameters.variable, now)
        return replace(call, late=slot)

    def allocate(self, layout: Layout, device: Device) -> Tensor:
        return self.tensor(layout, device, self.trace.temporary(layout))

    def upload(self, array: Any, layout: Layout, device: Device) -> Tensor:
        slot = self.trace.slot()
        if self.host.owns(array):
            self.host.used |= array.origin.labels
            self.sources.arrays[slot] = array.variable, layout
        else:
            self.sources.constant_arrays[slot] = np.array(array := examples(array))
            if _is_foreign(array):
                self.sources.foreign_arrays[slot] = array
        return self.tensor(layout, device, slot)

    def write_to(self, array: Any) -> NoReturn:
        if self.host.owns(array):
            raise ArrayWritten(array.origin.labels)
        raise TypeError(
            "in a jitted function, a NumPy array as out must be an argument or a whole array of "
            "the function's state; or return the tensor, and call .numpy(out=) on it outside"
        )

    def window(self, x: Tensor, offset: Any) -> Tensor:
        (base, start), moved = self._place(x), self._scalar_slot(offset)
        self.sources.windows.append((slot := self.trace.slot(base), base, moved))
        return self.tensor(x._layout, x._device, slot, start + offset.example)._view(
            x._layout, x._offset - start
        )

    def compute(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        return self.host.compute(function, values)

    def decide(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        return self.host.decide(function, values)

    def parameters(
        self, function: Callable[..., Parameters], values: Sequence[Any], changes_shapes: bool
    ) -> Parameters:
        return self.host.parameters(function, values, changes_shapes)

    def fixed(self, value: Any) -> Any:
        return self.host.fixed(value)

    def guard_sharing(self) -> None:
        """A write makes it matter which of the tensors lie in one buffer. The signature says that
        only of the arguments."""
        sources, program = self.sources, self.host.program
        constant = frozenset(map(buffer_of, sources.constant_tensors.values()))
        writes = not self.rewritten.isdisjoint(
            self.trace.roots[slot] for slot in (*sources.tensors, *sources.constant_tensors)
        )
        if writes and sources.tensors and (constant or self._holds_state):
            variables = list(sources.tensors.values())
            now = _sharing(constant, *(program.values[x.number] for x in variables))
            cause = "which of its arguments are also in its state keeps changing"
            code = f"{{}}({{}}, {holes(variables)}) == {{}}"
            program.require(cause, code, _sharing, constant, *variables, now)


def _plain(signature: Signature) -> Signature:
    return replace(signature, parameters=tuple(signature.parameters))


def _result_layouts(signature: Signature, target: Target, parameters: Parameters) -> list[Layout]:
    return [x.layout for x in sketch(replace(signature, parameters=parameters), target).results]


def buffer_of(x: Tensor) -> int:
    address: int = x._storage.buffer.int_ptr
    return address


def _sharing(constant: frozenset[int], *tensors: Tensor) -> list[int]:
    """For each tensor: its buffer if that is a constant's, or else the first tensor in it."""
    buffers = [buffer_of(x) for x in tensors]
    return [x if x in constant else buffers.index(x) for x in buffers]


def _is_foreign(array: Any) -> bool:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array.base is not None
