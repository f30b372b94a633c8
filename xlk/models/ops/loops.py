"""Loop, which the reader also makes of Scan and SequenceMap.

In the head of a graph a loop is unrolled, since each turn's calls go on the same tape. In the tail
its turns are launched one after another, and only a condition from the device is waited for.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import xlk
from xlk.calls.interception import here
from xlk.errors import ModelError
from xlk.models.constants import Constant
from xlk.models.graph import Graph, Items, Port
from xlk.models.ops.sequences import joined
from xlk.models.ops.table import op
from xlk.runtime.device import Device
from xlk.tensor import Tensor

# A loop that may have more turns than this waits now and then, so that the queue stays short and
# Ctrl-C is prompt. For "until the condition fails", exporters write the largest int64.
_MANY_TURNS, _TURNS_AHEAD = 2**16, 16


@op("Loop", packs=["count", "goes_on", "values"])
def loop(
    count: Any = None,
    goes_on: Any = None,
    *values: Any,
    body: Graph,
    carried: int,
    axes: Sequence[int] = (),
    backwards: Sequence[int] = (),
    turn: Callable[[list[Any]], list[Any]] | None = None,
    device: Device | None = None,
) -> list[Any]:
    """The first `values` are `carried` from turn to turn, and the body only reads the others. Its
    further results are stacked on `axes`, some of them `backwards`. The evaluation gives the
    `device`, and the function that takes the body through one `turn`."""
    assert turn is not None and device is not None
    limit = 2**63 if count is None else int(_read(count))
    waits = limit > _MANY_TURNS and here.tape is None
    state, rest = list(values[:carried]), values[carried:]
    stacks = [Items() for _ in body.outputs[1 + carried :]]
    is_going, true = goes_on is None or _read(goes_on), Constant(np.array(True), device)
    for number in range(limit):
        if not is_going:
            break
        counter = Constant(np.array(number, np.int64), device)
        again, *results = turn([counter, true, *state, *rest])
        state = results[:carried]
        for stack, result in zip(stacks, results[carried:], strict=True):
            stack.append(result)
        is_going = _read(again)
        if waits and number % _TURNS_AHEAD == _TURNS_AHEAD - 1:
            xlk.synchronize(device)
    ports, zeros = body.outputs[1 + carried :], [0] * len(stacks)
    ways = zip(stacks, ports, axes or zeros, backwards or zeros, strict=True)
    return [*state, *(_stacked(*way) for way in ways)]


def _read(x: Tensor | Constant) -> Any:
    return (x.host() if isinstance(x, Constant) else x).item()


def _stacked(items: Items, port: Port, axis: int, is_backwards: int) -> Any:
    """Where there was no turn, the shape is the one that the body declares."""
    if not items:
        return np.moveaxis(np.empty([0, *(n or 0 for n in port.shape or ())], port.dtype), 0, axis)
    if len({(x.shape, x.dtype) for x in items}) > 1:
        raise ModelError(f"its result {port.name!r} changes its shape from turn to turn")
    return joined(Items(items[::-1]) if is_backwards else items, axis=axis, new_axis=1)
