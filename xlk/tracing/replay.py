"""A recording with its kernels built. For each call it checks the guards, binds, and launches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from xlk import transfers
from xlk.errors import CompileError, naming
from xlk.interception import Parameters
from xlk.plans.plan import Signature
from xlk.runtime import general_plans, op_cache, programs, tuning
from xlk.runtime.device import Device
from xlk.runtime.executable import Executable
from xlk.target import Target
from xlk.tensor import wrap
from xlk.tracing import claims
from xlk.tracing.array_slots import ArraySlot, rivals
from xlk.tracing.attempt import Recording
from xlk.tracing.holders import Undo
from xlk.tracing.lowering import TracePlan
from xlk.tracing.run_time_values import as_outside_a_trace
from xlk.tracing.trace import Call, Trace

Values = Sequence[Any]  # of the host program's variables


class Replay:
    """One that `may_fall_back` compiles nothing if its calls can run unfused on what is built."""

    def __init__(self, name: str, recording: Recording, *, may_fall_back: bool) -> None:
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
        self.is_warmed = general_plans.is_warming()
        self.is_tuned = False
        self.stored, self.read = recording.stored, recording.read
        if self.is_warmed:
            copies = map(general_plans.copy_of, recording.result_layouts)
            op_cache.warm([*(call.signature for call in trace.calls), *copies], self._device)
        build = partial(_built, name, trace, constants, self._device)
        plan, self._executable = _first_ready(build) if may_fall_back else build(fuses=True)
        self.explanation = _explained(plan)
        # Running it changes nothing, and is safe on the data of a warm-up, whatever that holds.
        self.can_rehearse = written <= trace.temporaries.keys() and not any(
            launch.explain for launch in plan.launches
        )
        self.steps = plan.steps if tuning.tuner() else []  # nothing else needs them kept
        self._strided_results = [x for x in recording.result_layouts if not x.is_contiguous]
        self._host, self._outcome = recording.host.compile(), recording.outcome.compile()
        self._host_beside_a_trace = cache(partial(recording.host.compile, as_outside_a_trace))

        # From here on, a slot is one of the plan's.
        self._at = at = plan.slots
        self._stray_slots = [at[trace.roots[x.slot]] for x in self._strays]
        fixed = {at[slot]: value for slot, value in constants.items()}
        self._template: list[Any] = [fixed.get(slot) for slot in range(plan.given)]
        self._given = [
            (at[slot], variable.number)
            for slot, variable in (*sources.tensors.items(), *sources.numbers.items())
        ]
        tensors = [*sources.tensors, *sources.constant_tensors]
        self._arrays = [
            ArraySlot(
                at[slot],
                variable.number,
                layout,
                is_written=slot in recording.written_back,
                is_shown=slot in shown,
                rivals=tuple(at[x] for x in rivals(trace, slot, tensors)),
            )
            for slot, (variable, layout) in sources.arrays.items()
            if slot in needed
        ]
        self._constant_uploads = [(at[slot], array) for slot, array in uploaded_anew.items()]
        self._windows = [
            (at[slot], at[base], at[by])
            for slot, base, by in sources.windows
            if trace.roots[slot] in needed and trace.roots[slot] in at
        ]
        self._late = [
            (at[call.late], sources.late_parameters[call.late].number, _into_results(call))
            for call in trace.calls
            if call.late is not None
        ]

    def bind(self, inputs: list[Any], *, beside_a_trace: bool = False) -> Values | str:
        """The values for `run`, or else why the recording does not stand for this call. Another
        thread's trace may have put stand-ins in the settings, which take longer to look through."""
        try:
            host = self._host_beside_a_trace() if beside_a_trace else self._host
            values: Values | str = host(inputs)
        except Exception as error:  # a new trace raises it where the plain function would
            return f"a look-up or arithmetic on the host keeps failing ({error!r})"
        return values

    def run(self, values: Values) -> Any:
        slots, borrowed = self._slots(values)
        for slot, number, signature in self._late:
            slots[slot] = self._late_executable(signature, values[number])
        try:
            self._executable.run(slots)
        finally:
            if borrowed:
                self._device._queue.finish()
        for array in self._arrays:
            if array.is_written and array not in borrowed:
                array.copy_back(slots[array.slot], values[array.variable])
        for storage, slot in zip(self._strays, self._stray_slots, strict=True):
            storage.settle(slots[slot]._storage)
        return self._finish(values, slots, [])

    def rehearse(self, values: Values) -> None:
        """Launches the kernels and waits. What they make is dropped, and no state is assigned."""
        slots, _ = self._slots(values)
        for slot, number, signature in self._late:
            slots[slot] = self._late_executable(signature, values[number])
        try:
            self._executable.run(slots)
        finally:
            self._device._queue.finish()

    def pretend(self, values: Values, undo: list[Undo]) -> None:
        """Leaves the state as a call would, but for the contents of tensors. Launches nothing."""
        for target in self.stored:
            claims.claim(target).append(claims.at_any_key)
        self._finish(values, self._slots(values)[0], undo)

    def warm_up(self, values: Values) -> None:
        """Leaves the buffers in the pool, and lets the driver finish its kernels. Those include
        the copy that it takes to read a strided result."""
        executables = [self._executable]
        executables += [self._late_executable(x, values[number]) for _, number, x in self._late]
        for layout in self._strided_results:
            executables.append(op_cache.find(general_plans.copy_of(layout), self._device))
        take = self._device._queue.pool.take
        buffers = [take(size) for each in executables for _, size in each.allocations]
        for executable in executables:
            executable.prime()
        del buffers

    def _late_executable(self, signature: Signature, parameters: Parameters) -> Executable:
        with naming(signature.name):
            return op_cache.find(replace(signature, parameters=parameters), self._device)

    def _slots(self, values: Values) -> tuple[list[Any], list[ArraySlot]]:
        """The plan's slots, and which of them are borrowed arrays."""
        slots, device = self._template.copy(), self._device
        for slot, number in self._given:
            slots[slot] = values[number]
        borrowed = [x for x in self._arrays if x.fill(values[x.variable], slots, device)]
        for slot, array in self._constant_uploads:
            slots[slot] = transfers.upload(array, device)
        take = device._queue.pool.take
        for layout, size in self._executable.allocations:
            slots.append(wrap(take(size), 0, layout, device))
        for slot, base, by in self._windows:
            slots[slot] = slots[base]._view(slots[base]._layout, slots[by])
        return slots, borrowed

    def _finish(self, values: Values, slots: list[Any], undo: list[Undo]) -> Any:
        return self._outcome((values, slots, self._at, undo))[-1]


def _built(
    name: str, trace: Trace, constants: dict[int, Any], device: Device, *, fuses: bool
) -> tuple[TracePlan, Executable]:
    plans: list[TracePlan] = []

    def is_built(source: str) -> bool:
        return programs.is_loaded(device, source) or bool(programs.known_homes(device, [source]))

    def make_plan(target: Target) -> TracePlan:
        alone = None if fuses else partial(general_plans.ready_plan, is_built=is_built)
        plans.append(TracePlan(name, trace, target, alone))
        return plans[-1]

    def placed_constants() -> dict[int, Any]:
        return {plans[-1].slots[slot]: value for slot, value in constants.items()}

    executable = op_cache.executable(device, make_plan, placed_constants)
    return plans[-1], executable


def _first_ready(
    build: Callable[..., tuple[TracePlan, Executable]],
) -> tuple[TracePlan, Executable]:
    for fuses in (True, False):
        with suppress(CompileError), programs.no_compile():
            return build(fuses=fuses)
    return build(fuses=True)


def _into_results(call: Call) -> Signature:
    operands, _, _ = call.signature.arguments
    return replace(call.signature, arguments=(operands, tuple(x.layout for x in call.results), ()))


def _explained(plan: TracePlan) -> str:
    count, size = len(plan.launches), sum(layout.nbytes for layout in plan.allocations)
    lines = [f"{plan.name}: {count} launch{'es' * (count != 1)}, {size:,} bytes of buffers"]
    for number, (launch, names) in enumerate(zip(plan.launches, plan.fused, strict=True), 1):
        lines.append(f"{number:3}. {launch.name}: {', '.join(names)}")
    return "\n".join(lines)
