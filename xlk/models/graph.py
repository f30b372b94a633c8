"""A model as plain records. Readers make a graph, passes rewrite it, and the op table runs it.

Ops have the names, operands and attributes of the newest ONNX opset. So a reader translates older
opsets and other formats, and nothing after it needs to know where a graph came from.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from xlk.core.dtypes import DType, float32


@dataclass(frozen=True)
class Port:
    """An input or output of a model, as its file declares it. A dynamic extent is None."""

    name: str
    shape: tuple[int | None, ...] | None  # None if the file does not even give the rank
    dtype: DType
    is_sequence: bool = field(default=False, repr=False)  # the shape and dtype are then its items'


class Items(list[Any]):
    """The value of a sequence. No op changes one that it is given."""


def each_tensor(function: Callable[[Any], Any], values: Iterable[Any]) -> tuple[Any, ...]:
    """`function` of each value, and for a sequence a list with that of each item."""
    return tuple([list(map(function, x)) if isinstance(x, list) else function(x) for x in values])


@dataclass(frozen=True)
class Node:
    """`inputs` and `outputs` are the names of values. An optional one that is left out is ""."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # Numbers, strings, tuples of those, arrays, dtypes, and the graphs of an `If` or a `Loop`.
    attributes: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""  # only for messages and profiles; it never reaches kernel source


@dataclass(frozen=True)
class Graph:
    """Each value is made once: as an input, a constant or an output of a node. A node comes after
    those that make its inputs.

    A branch reads nothing from outside itself: its inputs are the operands of its `If` that follow
    the condition. The body of a `Loop` has an input for each of the loop's operands: the turn's
    number, the condition, and then the others as they are.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    nodes: tuple[Node, ...]
    constants: Mapping[str, np.ndarray[Any, Any]]
    metadata: Mapping[str, str] = field(default_factory=dict)
    # The constants that a call may replace. No pass has seen a graph that has any.
    optional_inputs: tuple[Port, ...] = ()


def inner_port(name: str) -> Port:
    """A port of a branch or a stage. Nothing checks those, so only the name counts."""
    return Port(name, None, float32)


# The attributes that are graphs.
BRANCHES = {"If": ("then_branch", "else_branch"), "Loop": ("body",)}


def branches(node: Node) -> list[Graph]:
    return [node.attributes[name] for name in BRANCHES.get(node.op, ())]


def with_branches(graph: Graph, change: Callable[[Graph], Graph]) -> Graph:
    """The graph with `change(branch)` in the place of each branch of its own nodes."""

    def changed(node: Node) -> Node:
        graphs = {name: change(node.attributes[name]) for name in BRANCHES[node.op]}
        return replace(node, attributes={**node.attributes, **graphs})

    return replace(graph, nodes=tuple(changed(x) if x.op in BRANCHES else x for x in graph.nodes))


def describe(node: Node) -> str:
    """A node as messages name it. Many files leave their nodes unnamed."""
    if node.name or not node.outputs:
        return f"{node.op} node {node.name!r}"
    return f"{node.op} node that makes {node.outputs[0]!r}"


def unbroadcast(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A view of a constant with one element along each axis that is broadcast."""
    return array[(*(slice(None) if step else slice(1) for step in array.strides), ...)]
