"""Turns a graph into xlk calls. What is known beforehand is worked out on the host instead."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from xlk.calls.transfers import HostArray
from xlk.core import dtypes
from xlk.errors import ModelError
from xlk.models import stages
from xlk.models.constants import Constant, as_tensor, check_foldable
from xlk.models.deciding import host_values, wanted_of_body
from xlk.models.graph import Graph, Items, Node, branches, describe, with_branches
from xlk.models.ops import OPS
from xlk.models.ops.layout import pointwise
from xlk.models.ops.table import running_node
from xlk.models.precision import made_fast
from xlk.models.turns import Replays
from xlk.runtime.device import Device
from xlk.tensor import Tensor

Value: TypeAlias = Tensor | Constant | Items

# Each plan would keep its own copy of a larger result, so the device computes that at each run.
_MAX_FOLDED_ELEMENTS = 2**16
# Planning takes about a millisecond for each node, so loops with more in all are not unrolled.
_MAX_UNROLLED_NODES = 4096


class _TooLong(Exception):
    """The loops have more turns than a plan should hold."""


class PlacedGraph:
    """A graph whose constants go to a device as the ops ask for them."""

    def __init__(self, graph: Graph, device: Device, is_fast: bool) -> None:
        self.device = device
        self._constants: dict[int, Constant] = {}  # branches may share an array
        self._loops: dict[int, Replays] = {}
        self._graph = self._given = self._placed(graph)
        if is_fast:
            self._graph = made_fast(self._given, device._target)
        self.head, self.tail = stages.split(self._graph)

    def _placed(self, graph: Graph) -> Graph:
        constants: dict[str, Any] = {
            name: self._constants.setdefault(id(array), Constant(array, self.device))
            for name, array in graph.constants.items()
        }
        return replace(with_branches(graph, self._placed), constants=constants)

    def on_host(self) -> Graph:
        """The graph as it was given."""
        host: Any = functools.cache(Constant.host)

        def restored(graph: Graph) -> Graph:
            constants = {name: host(x) for name, x in graph.constants.items()}
            return replace(with_branches(graph, restored), constants=constants)

        return restored(self._given)

    def __call__(self, inputs: Sequence[Value]) -> list[Value]:
        """The results of the head. There are none if its loops are too long to unroll."""
        try:
            results = self._evaluate(self.head, inputs, (), itertools.count())
        except _TooLong:
            return []
        for constant in self._constants.values():
            constant.release()
        return results

    def finish(self, results: Sequence[Value], inputs: Sequence[Value]) -> list[Value]:
        """The results of the whole graph: from those of the head, or else from its `inputs`."""
        if not results:
            return self._evaluate(self._graph, inputs)
        return list(results) if self.tail is None else self._evaluate(self.tail, results)

    def _evaluate(
        self,
        graph: Graph,
        inputs: Sequence[Value],
        wanted: Sequence[int] = (),
        unrolled: Iterator[int] | None = None,
    ) -> list[Any]:
        """`wanted` numbers the outputs that are needed on the host, and `unrolled` counts the nodes
        of loops. The tail does not count: there, what the host needs is read from the device."""
        on_host = {} if unrolled is None else host_values(graph, wanted)
        values: dict[str, Any] = {"": None, **graph.constants}
        values.update(zip((port.name for port in graph.inputs), inputs, strict=True))
        for node in graph.nodes:
            operands = [values[name] for name in node.inputs]
            needed = [i for i, name in enumerate(node.outputs) if name in on_host]
            if node.op == "If":
                with blaming(node):
                    branch = branches(node)[0 if _on_host(operands[0]).item() else 1]
                results = self._evaluate(branch, operands[1:], needed, unrolled)
            elif node.op == "Loop":
                results = self._loop(node, operands, needed, unrolled)
            elif node.op == "Identity" and isinstance(operands[0], Items):
                results = operands
            else:
                results = self._apply(node, operands, must_fold=bool(needed))
            values.update(pair for pair in zip(node.outputs, results, strict=False) if pair[0])
        return [values[port.name] for port in graph.outputs]

    def _loop(
        self, node: Node, operands: list[Any], needed: list[int], unrolled: Iterator[int] | None
    ) -> list[Any]:
        body = node.attributes["body"]
        if unrolled is None:
            turn = self._replays(node).turns(
                lambda inputs: self._evaluate(body, inputs),
                lambda inputs, wanted: self._evaluate(body, inputs, wanted, itertools.count()),
            )
        else:
            turn = functools.partial(self._unroll, body, wanted_of_body(node, needed), unrolled)
        with blaming(node):
            results = OPS["Loop"].function(
                *operands, **node.attributes, turn=turn, device=self.device
            )
        return [self._placed_value(x) for x in results]

    def _unroll(
        self, body: Graph, wanted: list[int], unrolled: Iterator[int], inputs: list[Any]
    ) -> list[Any]:
        if max(itertools.islice(unrolled, len(body.nodes) + 1)) > _MAX_UNROLLED_NODES:
            raise _TooLong
        return self._evaluate(body, inputs, wanted, unrolled)

    def _replays(self, loop: Node) -> Replays:
        return self._loops.get(id(loop)) or self._loops.setdefault(id(loop), Replays(loop))

    def _placed_value(self, x: Any) -> Any:
        if isinstance(x, Items):
            return Items(map(self._placed_value, x))
        return Constant(x, self.device) if isinstance(x, np.ndarray) else x

    def _apply(self, node: Node, operands: list[Any], *, must_fold: bool) -> list[Any]:
        op = OPS[node.op]
        roles = [op.role(i) for i in range(len(operands))]
        pairs = list(zip(operands, roles, strict=True))
        _check_sequences(node, operands)
        data = [x for x, role in pairs if x is not None and role != "measures"]
        known = op.folds and all(isinstance(x, Constant) for x in data)
        if known and (must_fold or all(x.size <= _MAX_FOLDED_ELEMENTS for x in data)):
            arrays = [x if x is None or role == "measures" else x.host() for x, role in pairs]
            results = fold(node, arrays)
        else:
            with blaming(node), running_node.set_to(describe(node)):
                results = _call(node, _as_given(pairs, op.pointwise), is_folding=False)
        return [self._placed_value(x) for x in results]


def _check_sequences(node: Node, operands: Sequence[Any]) -> None:
    op = OPS[node.op]
    for number, x in enumerate(operands):
        is_expected = op.holds and op.operands[min(number, len(op.operands) - 1)].name == "sequence"
        if isinstance(x, Items) != is_expected and not op.internal:
            kind = "must" if is_expected else "cannot"
            raise ModelError(f"{describe(node)}: its operand {number} {kind} be a sequence")


def _on_host(x: Any) -> HostArray:
    return x.host() if isinstance(x, Constant) else x.numpy()


def _as_given(pairs: Sequence[tuple[Any, str]], is_pointwise: bool) -> list[Any]:
    """The operands in the forms that their roles ask for."""
    rank = max((x.ndim for x, _ in pairs if isinstance(x, Tensor)), default=-1)

    def form(x: Any, role: str) -> Any:
        if x is None or role in ("packs", "measures"):
            return x
        if role == "host":
            return _on_host(x)
        # A float64 scalar would be weak, and so would not give the result its dtype.
        is_number = isinstance(x, Constant) and x.size == 1 and x.dtype != dtypes.float64
        if is_pointwise and is_number and x.ndim <= rank:
            return x.host().reshape(())[()]
        return as_tensor(x)

    return [form(x, role) for x, role in pairs]


def fold(node: Node, operands: Sequence[Any]) -> list[HostArray]:
    """The results of a node whose operands are NumPy arrays."""
    with blaming(node), np.errstate(all="ignore"):
        if OPS[node.op].pointwise:
            given = [x for x in operands if x is not None]
            shape = np.broadcast_shapes(*(x.shape for x in given))
            if math.prod(shape) > max(x.size for x in given):
                check_foldable(shape, given[-1].dtype)
        return _call(node, operands, is_folding=True)


def _call(node: Node, operands: Sequence[Any], *, is_folding: bool) -> list[Any]:
    op, attributes = OPS[node.op], dict(node.attributes)
    if "outputs" in op.attributes:
        attributes["outputs"] = tuple(map(bool, node.outputs))
    function = functools.partial(op.function, **attributes)
    on_device = op.pointwise and not is_folding
    result = pointwise(function, *operands) if on_device else function(*operands)
    results = list(result) if isinstance(result, tuple) or type(result) is list else [result]
    for number, name in enumerate(node.outputs):
        if name and (number >= len(results) or results[number] is None):
            raise ModelError(f"its output {number} is not supported")
    return [np.asarray(x) if isinstance(x, np.generic) else x for x in results]


@contextmanager
def blaming(node: Node) -> Iterator[None]:
    """Operands or attributes that do not fit an op are a fault of the model, at this node."""
    try:
        yield
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        reason = f"{error} is not supported" if isinstance(error, KeyError) else error
        raise ModelError(f"{describe(node)}: {reason}") from error
