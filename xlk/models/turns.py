"""Replays the body of a loop that is not unrolled, as one fused plan for each turn."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import xlk
from xlk.core.cache import Cache
from xlk.errors import ModelError
from xlk.models import stages
from xlk.models.constants import Constant, as_tensor
from xlk.models.deciding import host_values
from xlk.models.graph import Graph, Items, Node
from xlk.tensor import Tensor
from xlk.tracing.plans import Plans
from xlk.tracing.pure import Capture, Recording
from xlk.tracing.tape import Tape

Turn: TypeAlias = Callable[[list[Any]], list[Any]]

_MAX_PLANS = 64
# A known value up to this size is told apart by its elements, as each call may make it anew.
_FEW_ELEMENTS = 4096


class Replays:
    """Those of one loop. A turn is replayed if it has the shapes of the turn before, and if the
    host needs nothing that changes: it may append to a sequence, but not pick from one."""

    def __init__(self, loop: Node) -> None:
        body = loop.attributes["body"]
        self._carried = range(2, 2 + loop.attributes["carried"])
        self._lists = [place for place in self._carried if _only_grows(body, place)]
        self._is_plain = not stages.waits(loop) and not any(map(stages.has_loop, body.nodes))
        # What the host needs to plan a turn, and what it needs to know the condition too.
        self._needs = [_needed_inputs(body, wanted) for wanted in ((), (0,))]
        self._recordings: Cache[Hashable, Recording] = Cache(_MAX_PLANS)
        self._plans = Plans("loop", _MAX_PLANS, warns=False)

    def turns(self, op_by_op: Turn, recorded: Callable[[list[Any], list[int]], list[Any]]) -> Turn:
        """For one run of the loop. `recorded` evaluates the body with some outputs on the host."""
        last_shapes, is_known = None, False

        def turn(inputs: list[Any]) -> list[Any]:
            nonlocal last_shapes, is_known
            shapes = [getattr(inputs[place], "shape", None) for place in self._carried]
            if shapes == last_shapes and self._suits(inputs, is_known):
                return self._replayed(inputs, lambda given: recorded(given, [0] * is_known))
            results = op_by_op(inputs)
            last_shapes, is_known = shapes, isinstance(results[0], Constant)
            return results

        return turn

    def _changes(self, place: int, x: Any) -> bool:
        return place == 0 or place in self._carried or isinstance(x, Tensor)

    def _suits(self, inputs: list[Any], is_known: bool) -> bool:
        needs = self._needs[is_known]
        if not self._is_plain or needs is None or any(self._changes(i, inputs[i]) for i in needs):
            return False
        return [i for i, x in enumerate(inputs) if isinstance(x, Items)] == self._lists

    def _replayed(self, inputs: list[Any], evaluate: Turn) -> list[Any]:
        places = [i for i, x in enumerate(inputs) if self._changes(i, x) and i not in self._lists]
        known = [_described(x) for i, x in enumerate(inputs) if not self._changes(i, x)]
        tape, counter = Tape(self._plans), inputs[0]

        def record(capture: Capture, tensors: list[Tensor]) -> tuple[Any, ...]:
            given = [Items() if place in self._lists else x for place, x in enumerate(inputs)]
            for place, x in zip(places, tensors, strict=True):
                given[place] = capture.standing_in(x)
            return tuple(x[0] if i in self._lists else x for i, x in enumerate(evaluate(given), 1))

        def add() -> Any:
            number = xlk.full((), counter.host().item(), dtype=xlk.int64, device=counter.device)
            tensors = [number, *(as_tensor(inputs[place]) for place in places[1:])]
            key = *places, *known, *(x._layout for x in tensors)
            recording = self._recordings.use(key) or self._recordings.keep(
                key, Recording(lambda capture: record(capture, tensors), owns_its_tensors=True)
            )
            return recording.add_to(tape, tensors, [])

        results = enumerate(tape.gather(add), 1)
        return [Items([*inputs[i], x]) if i in self._lists else x for i, x in results]


def _described(x: Constant) -> Hashable:
    return (x.shape, x.dtype, x.host().tobytes()) if x.size <= _FEW_ELEMENTS else x


def _needed_inputs(body: Graph, wanted: tuple[int, ...]) -> list[int] | None:
    """Their places, or None if the host would need what a kernel computes."""
    try:
        needed = host_values(body, wanted)
    except ModelError:
        return None
    return [place for place, port in enumerate(body.inputs) if port.name in needed]


def _only_grows(body: Graph, place: int) -> bool:
    """Whether all that a turn does with this carried value is to append one item."""
    uses = Counter(name for node in body.nodes for name in node.inputs)
    uses.update(port.name for port in body.outputs)
    old, new = body.inputs[place].name, body.outputs[place - 1].name
    return uses[old] == uses[new] == 1 and any(
        (x.op, x.inputs[:1], len(x.inputs), x.outputs) == ("SequenceInsert", (old,), 2, (new,))
        for x in body.nodes
    )
