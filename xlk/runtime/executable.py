"""A plan with its kernels built: all that is left for a call to do is bind and enqueue."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from xlk.compiler.codegen.kernel import Launch
from xlk.compiler.plans.plan import Plan
from xlk.runtime import driver
from xlk.runtime.build import programs
from xlk.runtime.command_queue import translate
from xlk.runtime.device import Device
from xlk.runtime.launches import BoundSteps, Step
from xlk.runtime.pocl.chain import Chain
from xlk.runtime.pool import Memory, size_class

_NO_CONSTANTS: dict[int, Any] = {}


@dataclass(frozen=True)
class LateLaunch(Launch):
    """In a replay, a call that is planned only when its parameters are known.

    The first of the binding's scalars is the slot of its `Executable`. `kinds` says which of the
    call's operands and outs are the buffers, which the other scalars, and which left out.
    """

    kinds: tuple[Literal["buffer", "scalar", None], ...] = ()


@dataclass(slots=True)
class Place:
    """As much of a tensor as a launch needs."""

    _storage: Memory
    _offset: int


class _LateStep:
    scalars = sources = ()

    def __init__(self, device: Device, launch: LateLaunch) -> None:
        self._pool, self._binding, self._kinds = device._queue.pool, launch.binding, launch.kinds

    def run(self, slots: Sequence[Any]) -> None:
        executable, *numbers = (slots[slot] for slot, _ in self._binding.scalars)
        places = (
            Place(slots[slot]._storage, slots[slot]._offset + offset)
            for slot, offset in self._binding.buffers
        )
        given = {"buffer": places, "scalar": iter(numbers), None: itertools.repeat(None)}
        scratch = [Place(self._pool.take(size), 0) for _, size in executable.allocations]
        executable.run([*(next(given[kind]) for kind in self._kinds), *scratch])

    def parts(self) -> list[object]:
        return []


def _steps(
    device: Device, launches: Sequence[Launch], constants: Mapping[int, Any], is_replay: bool
) -> Iterator[Step | BoundSteps | _LateStep | Chain]:
    """Neighbours that can be called as functions become one chain."""
    kernels = [None if type(x) is LateLaunch else programs.kernel(device, x) for x in launches]
    pairs = zip(kernels, launches, strict=True)
    for kind, group in itertools.groupby(pairs, lambda pair: type(pair[0])):
        run: list[tuple[Any, Any]] = list(group)
        if kind is int:
            yield Chain(device._queue, run, constants)
        elif kind is type(None):
            yield from (_LateStep(device, launch) for _, launch in run)
        elif is_replay and len(run) > 1:
            yield BoundSteps(device, run, constants)
        else:
            yield from (Step(device, launch, kernel) for kernel, launch in run)


def _keepable(launches: Sequence[Launch], constants: Mapping[int, Any]) -> dict[int, Any]:
    """Not a buffer that is written, nor one that another library has too."""
    written = {slot for launch in launches for slot in launch.binding.written}
    return {
        slot: value
        for slot, value in constants.items()
        if not hasattr(value, "_storage") or (slot not in written and value._storage.pool)
    }


class Executable:
    """A replay gives `constants`: by slot, the values that are the same at each call."""

    __slots__ = (
        "_error", "_queue", "_scalars", "_steps", "allocations", "chain", "in_place", "results",
    )  # fmt: skip

    def __init__(
        self, device: Device, plan: Plan, constants: Mapping[int, Any] | None = None
    ) -> None:
        self._queue = device._queue
        self._error = driver.opencl().Error
        with self._queue.errors():
            if constants is not None:
                programs.build_together(device, [x for x in plan.launches if type(x) is Launch])
            kept = _keepable(plan.launches, constants) if constants else _NO_CONSTANTS
            self._steps = list(_steps(device, plan.launches, kept, constants is not None))
        first = self._steps[0] if len(self._steps) == 1 else None
        self.chain = first if isinstance(first, Chain) else None  # if that is all of it
        self._scalars = [scalar for step in self._steps[1:] for scalar in step.scalars]
        self.allocations = [(layout, size_class(layout.nbytes)) for layout in plan.allocations]
        self.results = [view.slot for view in plan.results]
        self.in_place = plan.in_place

    def run(self, slots: Sequence[Any]) -> None:
        """A slot holds a host scalar, or anything with a `_storage` and an `_offset` into it."""
        for slot, convert in self._scalars:  # refuse a bad scalar before the first launch
            convert(slots[slot])
        try:
            for step in self._steps:
                step.run(slots)
        except self._error as error:
            raise translate(error) from error

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(source for step in self._steps for source in step.sources)

    def parts(self) -> list[object]:
        """The containers that only this refers to, itself among them. None is in a cycle."""
        found: list[object] = [self, self._steps, self._scalars, self.results, self.allocations]
        return found + self.allocations + [x for step in self._steps for x in step.parts()]

    def prime(self) -> None:
        """Launches each CPU kernel with no work. PoCL compiles again at the first launch."""
        steps = (step for step in self._steps if isinstance(step, Step | BoundSteps))
        for step in (launched := {tuple(step.sources): step for step in steps}).values():
            with self._queue.lock, self._queue.errors():
                self._queue.make_way()
                step.prime()
        if launched:
            self._queue.finish()
