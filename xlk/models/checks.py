"""What a graph from any reader must satisfy before the passes see it."""

from __future__ import annotations

import graphlib
from collections.abc import Iterator
from dataclasses import replace

from xlk.errors import ModelError
from xlk.models.graph import BRANCHES, Graph, Node, branches, describe, with_branches
from xlk.models.ops import OPS

_FOR_ONE_CPU = (
    "ONNX Runtime has laid these weights out for one kind of CPU. Load the original model, or one "
    "saved with graph_optimization_level = ORT_ENABLE_EXTENDED"
)


def check_ops(graph: Graph) -> None:
    """Refuses all that the op table lacks in one error, with a node of each kind."""
    faults: dict[str, Node] = {}
    for node in _all_nodes(graph):
        for fault in _faults(node):
            faults.setdefault(fault, node)
    if faults:
        lines = [f"  {fault}, in the {describe(faults[fault])}" for fault in sorted(faults)]
        if any(fault.startswith("com.microsoft.nchwc.") for fault in faults):
            lines.append(_FOR_ONE_CPU)
        raise ModelError("\n".join(["the model uses what xlk does not support:", *lines]))


def _all_nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        yield node
        for branch in branches(node):
            yield from _all_nodes(branch)


def _faults(node: Node) -> Iterator[str]:
    if node.op in BRANCHES:
        return
    if node.op not in OPS:
        yield node.op
        return
    op = OPS[node.op]
    for name in node.attributes.keys() - (op.attributes.keys() - {"outputs"}):
        yield f"{node.op} with the attribute {name!r}"
    for name, parameter in op.attributes.items():
        if parameter.default is parameter.empty and name not in (*node.attributes, "outputs"):
            yield f"{node.op} without the attribute {name!r}"
    fixed = [p for p in op.operands if p.kind != p.VAR_POSITIONAL]
    if len(node.inputs) > len(fixed) == len(op.operands):
        yield f"{node.op} with {len(node.inputs)} operands"
    for number, name in enumerate(node.inputs + ("",) * (len(fixed) - len(node.inputs))):
        if not name and (number >= len(fixed) or fixed[number].default is fixed[number].empty):
            yield f"{node.op} without its operand {number}"


def in_order(graph: Graph) -> Graph:
    """The graph with each node after those that it reads. Refuses one that has no such order."""
    graph = with_branches(graph, in_order)
    makers: dict[str, int] = {}  # a node's number, or -1 for what is given
    given = [*(port.name for port in graph.inputs), *graph.constants]
    made = [(name, i) for i, node in enumerate(graph.nodes) for name in node.outputs if name]
    for name, number in [*((name, -1) for name in given), *made]:
        if name in makers:
            raise ModelError(f"the value {name!r} is made twice")
        makers[name] = number
    for port in graph.outputs:
        if port.name not in makers:
            raise ModelError(f"nothing makes the output {port.name!r}")
    sources: dict[int, list[int]] = {}
    for number, node in enumerate(graph.nodes):
        for name in node.inputs:
            if name and name not in makers:
                raise ModelError(f"the {describe(node)} reads {name!r}, which nothing makes")
        sources[number] = [makers[name] for name in node.inputs if name]
    # The file's own order is kept if it can be, as it tends to keep few values alive.
    if all(source < number for number, each in sources.items() for source in each):
        return graph
    try:
        order = list(graphlib.TopologicalSorter(sources).static_order())
    except graphlib.CycleError as error:
        node = graph.nodes[error.args[1][0]]
        raise ModelError(f"the graph has a cycle through the {describe(node)}") from None
    return replace(graph, nodes=tuple(graph.nodes[number] for number in order if number >= 0))
