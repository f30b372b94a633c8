"""One signature of a jitted function: traced once, and replayed for each call."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xlk import interception, transfers, trees
from xlk.dtypes import DType
from xlk.layout import Layout
from xlk.runtime import op_cache
from xlk.runtime.device import Device
from xlk.target import Target
from xlk.tensor import Tensor, wrap
from xlk.tracing.arguments import is_input
from xlk.tracing.lowering import TracePlan
from xlk.tracing.numbers import Number
from xlk.tracing.recorder import Recorder, Unplaced
from xlk.transfers import HostArray, narrowed_on


@dataclass(frozen=True)
class Argument:
    name: str
    value: Any
    is_static: bool


@dataclass(frozen=True)
class _Result:
    """A leaf of what the function returns: a slot's number, or a view of a slot's tensor."""

    slot: int
    layout: Layout | None = None
    offset: int = 0


class Program:
    """`function` is called with the values of `arguments`, as a list. `inputs` and `aliasing` are
    what the `arguments` module found in them."""

    def __init__(
        self,
        name: str,
        function: Callable[[list[Any]], Any],
        watched: Any,
        arguments: Sequence[Argument],
        inputs: list[Any],
        aliasing: Sequence[tuple[int, int, bool]],
        default: Device,
    ) -> None:
        self._name, recorder = name, Recorder()
        self._device = next((x._device for x in inputs if type(x) is Tensor), default)
        self._inputs: list[int] = []  # the slot of each
        self.guards = recorder.guards
        self.guards.watch(watched)
        self._result = self._record(recorder, function, arguments, inputs, aliasing)
        self._device = recorder.device or self._device
        trace, sources = recorder.trace, recorder.sources

        if recorder.storages:
            gc.collect()
        # Tensors that the function stored somewhere. They get their data in the one run there is.
        self._strays = list(recorder.storages)
        shown = [x.slot for x in (*trees.leaves(self._result), *self._strays) if _has_slot(x)]
        shown_roots = {trace.roots[slot] for slot in shown}
        trace.kept = shown_roots & set(trace.temporaries)
        self.is_reusable = not self._strays

        plans: list[TracePlan] = []

        def make_plan(target: Target) -> TracePlan:
            plans.append(TracePlan(name, trace, target))
            return plans[-1]

        self._executable = op_cache.executable(self._device, make_plan, together=True)
        self._describe(plan := plans[-1])
        self._slots = at = plan.slots
        written = trace.written()
        self._template: list[Any] = [None] * plan.given
        for slot, value in (*trace.constants.items(), *sources.captured.items()):
            self._template[at[slot]] = value
        self._written_back = [
            (number, at[slot])
            for number, slot in enumerate(self._inputs)
            if isinstance(inputs[number], np.ndarray) and trace.roots[slot] in written
        ]
        self._inputs = [at[slot] for slot in self._inputs]
        self._computed = [(at[s], f, [at[x] for x in args]) for s, f, args in sources.computed]
        self._windows = [
            (at[slot], at[base], at[by])
            for slot, base, by in sources.windows
            if trace.roots[slot] in at
        ]

        self._uploads: list[tuple[int, HostArray, DType]] = []
        for slot, upload in sources.uploads.items():
            array, first = upload.array(), upload.first
            if array is not None and _as(first.dtype, array).tobytes() == first.tobytes():
                self._uploads.append((at[slot], array, first.dtype))
            elif trace.roots[slot] in written | shown_roots:
                self._uploads.append((at[slot], first, first.dtype))
            else:
                self._template[at[slot]] = transfers.upload(first, self._device)
        self.guards.trust([array for _, array, _ in self._uploads])

        # An argument may be a tensor that the function closes over, which matters to a write.
        writes = not written <= set(trace.temporaries)
        self._captured = {_address(x) for x in sources.captured.values()} if writes else set()
        self._sharing = self._shares(inputs)

    def _record(
        self,
        recorder: Recorder,
        function: Callable[[list[Any]], Any],
        arguments: Sequence[Argument],
        inputs: list[Any],
        aliasing: Sequence[tuple[int, int, bool]],
    ) -> Any:
        """Runs the function on stand-ins, and gives its result in terms of slots."""
        names = [
            a.name
            for a in arguments
            if not a.is_static
            for x in trees.leaves(a.value)
            if is_input(x)
        ]
        stand_ins = self._stand_ins(recorder, inputs, names, aliasing)
        self._inputs = [recorder.view(x).slot for x in stand_ins]
        remaining = iter(stand_ins)
        values = [
            a.value
            if a.is_static
            else trees.mapped(lambda x: next(remaining) if is_input(x) else x, a.value)
            for a in arguments
        ]
        before = [trees.leaves(value) for value in values]
        with interception.tracing(recorder):
            result = function(values)
        for argument, value, leaves in zip(arguments, values, before, strict=True):
            if list(map(id, trees.leaves(value))) != list(map(id, leaves)):
                raise TypeError(
                    f"the function changes the items of its argument {argument.name!r}, which a "
                    "replay cannot do. Return the new items, or write into tensors: t[...] = value"
                )

        def leaf(x: Any) -> Any:
            if isinstance(x, Number):
                return _Result(recorder.scalar_slot(x))
            if isinstance(x, Tensor) and isinstance(x._storage, Unplaced):
                return _Result(recorder.view(x).slot, x._layout, x._offset)
            return x

        return trees.mapped(leaf, result)

    def _stand_ins(
        self,
        recorder: Recorder,
        inputs: list[Any],
        names: list[str],
        aliasing: Sequence[tuple[int, int, bool]],
    ) -> list[Any]:
        same = {later: earlier for earlier, later, is_one_view in reversed(aliasing) if is_one_view}
        # Views of one buffer share a root if any two of them overlap.
        entangled = {_address(inputs[i]) for i, _, is_one_view in aliasing if not is_one_view}
        stand_ins: list[Any] = []
        for number, (x, name) in enumerate(zip(inputs, names, strict=True)):
            if number in same:
                stand_ins.append(stand_ins[same[number]])
            elif type(x) is Tensor:
                slot = recorder.input_slot(_address(x), shared=_address(x) in entangled)
                stand_ins.append(recorder.tensor(x._layout, x._device, slot))
            elif isinstance(x, np.ndarray):
                layout = Layout(x.shape, narrowed_on(x, self._device).dtype)
                stand_ins.append(recorder.tensor(layout, self._device, recorder.trace.slot()))
            else:
                stand_ins.append(recorder.number(x, frozenset([name])))
        return stand_ins

    def _describe(self, plan: TracePlan) -> None:
        count, size = len(plan.launches), sum(layout.nbytes for layout in plan.allocations)
        lines = [f"{self._name}: {count} launch{'es' * (count != 1)}, {size:,} bytes of buffers"]
        for number, (launch, names) in enumerate(zip(plan.launches, plan.fused, strict=True), 1):
            lines.append(f"{number:3}. {launch.name}: {', '.join(names)}")
        self.explanation = "\n".join(lines)

    def _shares(self, inputs: list[Any]) -> list[int | None]:
        addresses = (_address(x) for x in inputs if type(x) is Tensor)
        return [address if address in self._captured else None for address in addresses]

    def changed(self, inputs: list[Any]) -> str | None:
        """Why this program no longer stands for the function, if it does not."""
        if self._captured and self._shares(inputs) != self._sharing:
            return "which arguments it also closes over"
        return self.guards.changed()

    def warm_up(self) -> None:
        """Leaves the buffers in the pool, and lets the driver finish its kernels."""
        take = self._device._queue.pool.take
        buffers = [take(size) for _, size in self._executable.allocations]
        self._executable.prime()
        del buffers

    def run(self, inputs: list[Any]) -> Any:
        slots, device, executable = self._template.copy(), self._device, self._executable
        for slot, x in zip(self._inputs, inputs, strict=True):
            slots[slot] = x
        for slot, function, arguments in self._computed:
            slots[slot] = function(*[slots[x] for x in arguments])
        for slot in self._inputs:
            if isinstance(x := slots[slot], np.ndarray):
                slots[slot] = transfers.upload(narrowed_on(x, device), device)
        for slot, array, dtype in self._uploads:
            slots[slot] = transfers.upload(_as(dtype, array), device)
        take = device._queue.pool.take
        for layout, size in executable.allocations:
            slots.append(wrap(take(size), 0, layout, device))
        for slot, base, by in self._windows:
            slots[slot] = slots[base]._view(slots[base]._layout, slots[by])
        executable.run(slots)

        for number, slot in self._written_back:
            inputs[number][...] = slots[slot].numpy()
        if self._strays:
            self._place_strays(slots)

        def leaf(x: Any) -> Any:
            if type(x) is not _Result:
                return x
            value = slots[self._slots[x.slot]]
            if x.layout is None or (x.layout is value._layout and not x.offset):
                return value
            return wrap(value._storage, value._offset + x.offset, x.layout, device)

        return trees.mapped(leaf, self._result)

    def _place_strays(self, slots: list[Any]) -> None:
        for tensor in gc.get_referrers(*self._strays):
            if isinstance(tensor, Tensor) and isinstance(storage := tensor._storage, Unplaced):
                real = slots[self._slots[storage.slot]]
                tensor._storage, tensor._offset = real._storage, real._offset + tensor._offset


def _as(dtype: DType, array: HostArray) -> HostArray:
    return array if array.dtype == dtype else transfers.as_float32(array)


def _has_slot(x: Any) -> bool:
    return isinstance(x, _Result | Unplaced)


def _address(x: Tensor) -> int:
    address: int = x._storage.buffer.int_ptr
    return address
