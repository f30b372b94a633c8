"""Finds the values that decide a shape or a branch, which the host must know when it plans."""

from __future__ import annotations

from collections.abc import Sequence

from xlk.errors import ModelError
from xlk.models.graph import Graph, Node, branches, describe
from xlk.models.ops import OPS


def host_values(graph: Graph, outputs: Sequence[int] = ()) -> dict[str, str]:
    """Each such value's name, and what needs it. `outputs` numbers the graph's outputs that are."""
    needed = {graph.outputs[number].name: "a node after the branch" for number in outputs}
    for node in reversed(graph.nodes):
        wanted = [number for number, name in enumerate(node.outputs) if name in needed]
        reader = needed[node.outputs[wanted[0]]] if wanted else f"the {describe(node)}"
        if wanted and not can_be_known(node):
            raise ModelError(
                f"a shape or branch that depends on computed data is not supported: {reader} needs "
                f"the result of the {describe(node)} when the model is planned"
            )
        for name in filter(None, host_operands(node, wanted)):
            needed.setdefault(name, reader)
    return needed


def can_be_known(node: Node) -> bool:
    """Whether the host has its results, if it has its operands."""
    return bool(branches(node)) or OPS[node.op].folds or OPS[node.op].holds


def host_operands(node: Node, wanted: Sequence[int]) -> list[str]:
    """Those that the host needs, to plan the node and to know the outputs that `wanted` numbers."""
    if node.op == "If":
        return [node.inputs[0], *(y for x in branches(node) for y in _read_by(node, x, wanted, 1))]
    if node.op == "Loop":
        body = node.attributes["body"]
        return [*node.inputs[:2], *_read_by(node, body, wanted_of_body(node, wanted), 0)]
    roles = ("host", "data", "packs") if wanted else ("host",)
    return [name for i, name in enumerate(node.inputs) if OPS[node.op].role(i) in roles]


def _read_by(node: Node, graph: Graph, wanted: Sequence[int], first: int) -> list[str]:
    """The node's operands from `first` on are the graph's inputs."""
    inside, pairs = host_values(graph, wanted), zip(node.inputs[first:], graph.inputs, strict=True)
    return [name for name, port in pairs if port.name in inside]


def wanted_of_body(loop: Node, wanted: Sequence[int]) -> list[int]:
    """The outputs of a loop's body that the host needs: the condition, those of the loop that are
    `wanted`, and whatever these or a shape depend on in a later turn."""
    body, found = loop.attributes["body"], {0, *(1 + number for number in wanted)}
    carried = body.inputs[2 : 2 + loop.attributes["carried"]]
    while True:
        inside = host_values(body, sorted(found))
        if (more := {1 + i for i, port in enumerate(carried) if port.name in inside}) <= found:
            return sorted(found)
        found |= more
