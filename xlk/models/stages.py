"""Cuts a graph where shapes begin to depend on the data, as after NonMaxSuppression, or where
the data ends a loop.

The *head* is planned once for each shape of input. The *tail* runs op by op, and may wait for the
device, so any value may decide a shape or a branch there.
"""

from __future__ import annotations

from dataclasses import replace

from xlk.errors import ModelError
from xlk.models.deciding import can_be_known, host_operands
from xlk.models.graph import Graph, Node, Port, branches, inner_port
from xlk.models.ops import OPS


def waits(node: Node) -> bool:
    if graphs := branches(node):
        return any(waits(inner) for graph in graphs for inner in graph.nodes)
    return OPS[node.op].waits


def has_loop(node: Node) -> bool:
    return node.op == "Loop" or any(has_loop(x) for graph in branches(node) for x in graph.nodes)


def _is_setting(port: Port) -> bool:
    """Whether it is one integer or bool, such as a count, for each of whose values to plan."""
    is_one = port.shape is not None and all(n == 1 for n in port.shape)
    return is_one and port.dtype.kind in "biu" and not port.is_sequence


def _data_loops(graph: Graph) -> set[int]:
    """The numbers of the nodes with a loop whose course depends on the data."""
    loops = {number for number, node in enumerate(graph.nodes) if has_loop(node)}
    known = {"", *graph.constants, *(x.name for x in graph.inputs if _is_setting(x))}

    def follows(node: Node, wanted: list[int]) -> bool:
        try:
            return known.issuperset(host_operands(node, wanted))
        except ModelError:
            return False

    for number, node in enumerate(graph.nodes[: max(loops, default=-1) + 1]):
        if number in loops and follows(node, []):
            loops.remove(number)
        if can_be_known(node):
            known.update(name for i, name in enumerate(node.outputs) if follows(node, [i]))
    return loops


def split(graph: Graph) -> tuple[Graph, Graph | None]:
    """The head, whose outputs are the tail's inputs; and the tail, if there is one."""
    head, tail, late, data_loops = [], [], set[str](), _data_loops(graph)
    for number, node in enumerate(graph.nodes):
        if waits(node) or number in data_loops or not late.isdisjoint(node.inputs):
            tail.append(node)
            late.update(filter(None, node.outputs))
        else:
            head.append(node)
    if not tail:
        return graph, None
    read = [*(name for node in tail for name in node.inputs), *(x.name for x in graph.outputs)]
    names = (x for x in dict.fromkeys(read) if x and x not in late and x not in graph.constants)
    between = tuple(map(inner_port, names))
    return (
        replace(graph, nodes=tuple(head), outputs=between),
        replace(graph, nodes=tuple(tail), inputs=between),
    )
