"""A recording with its kernels built. For each call it checks the guards, binds, and launches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xlk import transfers
from xlk.runtime import op_cache
from xlk.target import Target
from xlk.tensor import wrap
from xlk.tracing.attempt import Recording
from xlk.tracing.holders import Undo
from xlk.tracing.lowering import TracePlan

Values = Sequence[Any]  # of the host program's variables


class Replay:
    def __init__(self, name: str, recording: Recording) -> None:
        trace, sources = recording.trace, recording.sources
        self._device = recording.device
        self._strays = recording.strays
        shown_slots = (*recording.shown_slots, *(x.slot for x in self._strays))
        shown = {trace.roots[slot] for slot in shown_slots}
        trace.kept = shown & set(trace.temporaries)
        written = trace.written()
        needed = shown | written | {trace.root(x) for call in trace.calls for x in call.reads}
        constants = trace.constants | sources.constant_tensors
        uploaded_anew = {}
        for slot, array in sources.constant_arrays.items():
            if slot in sources.foreign_arrays or slot in written | shown:
                uploaded_anew[slot] = sources.foreign_arrays.get(slot, array)
            elif slot in needed:
                constants[slot] = transfers.upload(array, self._device)
        plans: list[TracePlan] = []

        def make_plan(target: Target) -> TracePlan:
            plans.append(TracePlan(name, trace, target))
            return plans[-1]

        def placed_constants() -> dict[int, Any]:
            return {plans[-1].slots[slot]: value for slot, value in constants.items()}

        self._executable = op_cache.executable(self._device, make_plan, placed_constants)
        self.explanation = _explained(plan := plans[-1])
        self._host, self._outcome = recording.host.compile(), recording.outcome.compile()

        # From here on, a slot is one of the plan's.
        self._at = at = plan.slots
        self._stray_slots = [at[trace.roots[x.slot]] for x in self._strays]
        fixed = placed_constants()
        self._template: list[Any] = [fixed.get(slot) for slot in range(plan.given)]
        self._given = [
            (at[slot], variable.number)
            for slot, variable in (*sources.tensors.items(), *sources.numbers.items())
        ]
        self._uploads = [(at[s], x.number) for s, x in sources.arrays.items() if s in needed]
        self._written_back = [(at[s], x.number) for s, x in recording.written_back.items()]
        self._constant_uploads = [(at[slot], array) for slot, array in uploaded_anew.items()]
        self._windows = [
            (at[slot], at[base], at[by])
            for slot, base, by in sources.windows
            if trace.roots[slot] in needed and trace.roots[slot] in at
        ]

    def bind(self, inputs: list[Any]) -> Values | str:
        """The values for `run`, or else why the recording does not stand for this call."""
        try:
            values: Values | str = self._host(inputs)
        except Exception as error:  # a new trace raises it where the plain function would
            return f"a look-up or arithmetic on the host keeps failing ({error!r})"
        return values

    def run(self, values: Values) -> Any:
        slots = self._slots(values)
        self._executable.run(slots)
        for slot, number in self._written_back:
            values[number][...] = slots[slot].numpy()
        for storage, slot in zip(self._strays, self._stray_slots, strict=True):
            storage.settle(slots[slot]._storage)
        return self._finish(values, slots, [])

    def pretend(self, values: Values, undo: list[Undo]) -> None:
        """Leaves the state as a call would, but for the contents of tensors. Launches nothing."""
        self._finish(values, self._slots(values), undo)

    def warm_up(self) -> None:
        """Leaves the buffers in the pool, and lets the driver finish its kernels."""
        take = self._device._queue.pool.take
        buffers = [take(size) for _, size in self._executable.allocations]
        self._executable.prime()
        del buffers

    def _slots(self, values: Values) -> list[Any]:
        slots, device = self._template.copy(), self._device
        for slot, number in self._given:
            slots[slot] = values[number]
        for slot, number in self._uploads:
            array = transfers.narrowed_on(transfers.host_array(values[number]), device)
            slots[slot] = transfers.upload(array, device)
        for slot, array in self._constant_uploads:
            slots[slot] = transfers.upload(array, device)
        take = device._queue.pool.take
        for layout, size in self._executable.allocations:
            slots.append(wrap(take(size), 0, layout, device))
        for slot, base, by in self._windows:
            slots[slot] = slots[base]._view(slots[base]._layout, slots[by])
        return slots

    def _finish(self, values: Values, slots: list[Any], undo: list[Undo]) -> Any:
        return self._outcome((values, slots, self._at, undo))[-1]


def _explained(plan: TracePlan) -> str:
    count, size = len(plan.launches), sum(layout.nbytes for layout in plan.allocations)
    lines = [f"{plan.name}: {count} launch{'es' * (count != 1)}, {size:,} bytes of buffers"]
    for number, (launch, names) in enumerate(zip(plan.launches, plan.fused, strict=True), 1):
        lines.append(f"{number:3}. {launch.name}: {', '.join(names)}")
    return "\n".join(lines)
