"""A model by itself, planned for one form of its inputs. It needs neither the graph nor a tape, so
one that comes from the disk cache starts without passes, fusion, planning or rendering."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xlk.calls import faults, interception, transfers
from xlk.compiler.plans.plan import Plan
from xlk.core import dtypes
from xlk.core.layout import Layout, round_up
from xlk.models.graph import each_tensor
from xlk.runtime.build import programs
from xlk.runtime.device import Device
from xlk.runtime.executable import Executable
from xlk.runtime.pool import Memory, Storage
from xlk.tensor import Tensor, wrap
from xlk.tracing.plans import Plans
from xlk.tracing.replay import Playback, Replay
from xlk.tracing.tape import Tape

_ALIGNMENT = 256  # of each weight, in the one buffer that holds them all

_Place = tuple[int, int, Layout]  # of a tensor: the number of its buffer, its offset, its layout


@dataclass(frozen=True)
class PlannedModel:
    playback: Playback
    slots: int  # that its inputs and results had on the tape
    outputs: tuple[_Place | list[_Place], ...]  # a list for a sequence
    checks: list[tuple[_Place, str]]

    def __call__(self, inputs: Sequence[Tensor]) -> tuple[Any, ...]:
        for x in inputs if interception.open_tapes else ():
            interception.settle(x._storage)
        made = self.playback.run([*inputs, *[None] * (self.slots - len(inputs))])

        def tensor(place: _Place) -> Tensor:
            return wrap(made[place[0]], place[1], place[2], self.playback.device)

        if self.checks:
            faults.submit([faults.Check(tensor(x), why) for x, why in self.checks], made)
        return each_tensor(tensor, self.outputs)

    def as_record(self) -> object:
        playback, weights, starts = self.playback, bytearray(), dict[Memory, int]()
        constants = []
        for x in playback.rest:
            if isinstance(x, Tensor) and x._storage not in starts:
                weights += bytes(round_up(len(weights), _ALIGNMENT) - len(weights))
                starts[x._storage] = len(weights)
                weights += _bytes_of(x).data
            is_tensor = isinstance(x, Tensor)
            constants.append([starts[x._storage], x._offset, x._layout] if is_tensor else x)
        # Of a launch's `explain`, it matters only that there is one: its text is an op string.
        launches = [
            (replace(x, explain=None, bands=None), bool(x.explain)) for x in playback.plan.launches
        ]
        plan = launches, playback.plan.allocations, playback.kept, playback.windows
        return (
            plan,
            constants,
            np.frombuffer(weights, np.uint8),
            self.slots,
            self.outputs,
            self.checks,
        )


def from_record(device: Device, record: Any) -> PlannedModel:
    """The kernels' text only finds them in the cache. Nothing from a record is ever compiled."""
    (launches, allocations, kept, windows), constants, weights, slots, outputs, checks = record
    plan = Plan("model", device._target, ())
    plan.launches = [replace(x, explain=str) if is_text else x for x, is_text in launches]
    plan.allocations = allocations
    storage = transfers.upload(weights, device)._storage

    def tensor(start: int, offset: int, layout: Layout) -> Tensor:
        return wrap(storage, start // layout.dtype.itemsize + offset, layout, device)

    rest = [tensor(*x) if type(x) is list else x for x in constants]
    by_slot = {slot: x for slot, x in enumerate(rest, slots) if x is not None}
    with programs.no_compile():
        executable = Executable(device, plan, by_slot)
    playback = Playback(device, plan, executable, rest, kept, windows)
    return PlannedModel(playback, slots, outputs, checks)


def from_tape(plans: Plans, head: Callable[[Tape], Sequence[Tensor]]) -> PlannedModel | None:
    """Plans what `head` puts on a tape: one op, of inputs that each have memory of their own. There
    is no plan if that gives no tensor."""
    tape = _Noting(plans)
    results = tape.gather(lambda: head(tape))
    if all(type(x) is list and not x for x in results):
        return None

    def place(x: Any) -> _Place:
        return tape.made.index(id(x._storage)), x._offset, x._layout

    checks = [(place(check.flag), check.message) for check in tape.noted_checks]
    tape.noted_checks.clear()  # their flags refer to the tape
    return PlannedModel(tape.replay, tape.slots, each_tensor(place, results), checks)


class _Noting(Tape):
    """It launches nothing."""

    is_asked_for = True

    def _launch(self, replay: Replay, is_last: bool) -> list[Storage]:
        self.replay, self.slots = replay, len(self.values)
        return replay.run(self.values, launches=False)

    def _hand_out(self, kept: tuple[int, ...], storages: list[Storage]) -> None:
        self.made = [id(self._made[slot]) for slot in kept]
        self.noted_checks, self.checks = self.checks, []
        super()._hand_out(kept, storages)


def _bytes_of(x: Tensor) -> Any:
    """All of its buffer, since a plan may read other views of that."""
    layout = Layout((x._storage.buffer.size,), dtypes.uint8)
    transfers.read(
        wrap(x._storage, 0, layout, x._device), array := np.empty(layout.shape, np.uint8)
    )
    return array
