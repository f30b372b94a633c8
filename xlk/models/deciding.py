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
        if wanted and node.op != "If" and not OPS[node.op].folds:
            raise ModelError(
                f"a shape or branch that depends on computed data is not supported: {reader} needs "
                f"the result of the {describe(node)} when the model is planned"
            )
        for name in filter(None, _host_operands(node, wanted)):
            needed.setdefault(name, reader)
    return needed


def _host_operands(node: Node, wanted: list[int]) -> list[str]:
    if node.op == "If":
        names = [node.inputs[0]]
        for branch in branches(node):
            inside = host_values(branch, wanted)
            pairs = zip(node.inputs[1:], branch.inputs, strict=True)
            names += [name for name, port in pairs if port.name in inside]
        return names
    roles = ("host", "data", "packs") if wanted else ("host",)
    return [name for i, name in enumerate(node.inputs) if OPS[node.op].role(i) in roles]
