"""A graph as built-in containers and NumPy arrays, which is how a model is pickled.

Every later release has to open these. So an op's operands and attributes, those that the passes
add among them, may grow in number but must keep their meaning.
"""

from __future__ import annotations

from typing import Any

from xlk.core import dtypes
from xlk.models.graph import BRANCHES, Graph, Node, Port

_PORTS = ("inputs", "outputs", "optional_inputs")


def to_plain(graph: Graph) -> dict[str, Any]:
    def port(x: Port) -> tuple[Any, ...]:
        return x.name, x.shape, x.dtype.name, *[True] * x.is_sequence

    def attributes(node: Node) -> dict[str, Any]:
        graphs = BRANCHES.get(node.op, ())
        return {k: to_plain(x) if k in graphs else x for k, x in node.attributes.items()}

    return {
        **{key: [port(x) for x in getattr(graph, key)] for key in _PORTS},
        "nodes": [(x.op, x.inputs, x.outputs, attributes(x), x.name) for x in graph.nodes],
        "constants": dict(graph.constants),
        "metadata": dict(graph.metadata),
    }


def from_plain(plain: dict[str, Any]) -> Graph:
    def port(name: str, shape: Any, dtype: str, is_sequence: bool = False) -> Port:
        return Port(name, shape, dtypes.as_dtype(dtype), is_sequence)

    def node(op: str, inputs: Any, outputs: Any, attributes: dict[str, Any], name: str) -> Node:
        graphs = BRANCHES.get(op, ())
        attributes = {k: from_plain(x) if k in graphs else x for k, x in attributes.items()}
        return Node(op, inputs, outputs, attributes, name)

    inputs, outputs, optional = (tuple(port(*x) for x in plain.get(key, ())) for key in _PORTS)
    nodes = tuple(node(*fields) for fields in plain["nodes"])
    return Graph(inputs, outputs, nodes, plain["constants"], plain.get("metadata", {}), optional)
