"""Writes the nodes that stand for one node of a file."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from xlk.calls.transfers import HostArray
from xlk.errors import ModelError
from xlk.models.graph import Node, describe


class Nodes:
    """`nodes.Add(a, b)` adds a node, and gives the name of its result. An operand is a name, or an
    array that joins the `constants`. The new names are made from those of the `old` results."""

    def __init__(self, old: Node, constants: dict[str, HostArray], part: str = "step") -> None:
        self.nodes: list[Node] = []
        self.constants, self._old, self._part, self._count = constants, old, part, 0

    def __getattr__(self, op: str) -> Callable[..., str]:
        return partial(self.add, op)

    def add(
        self, op: str, /, *operands: Any, outputs: Sequence[str] = (), **attributes: Any
    ) -> str:
        inputs, outputs = tuple(map(self._named, operands)), tuple(outputs) or (self._new_name(),)
        self.nodes.append(Node(op, inputs, outputs, attributes, self._old.name))
        return outputs[0]

    def several(self, count: int, op: str, /, *operands: Any, **attributes: Any) -> list[str]:
        outputs = [self._new_name() for _ in range(count)]
        self.add(op, *operands, outputs=outputs, **attributes)
        return outputs

    def _named(self, operand: Any) -> str:
        if isinstance(operand, str):
            return operand
        self.constants[name := self._new_name()] = np.asarray(operand)
        return name

    def _new_name(self) -> str:
        self._count += 1
        return f"{self._part} {self._count} of {', '.join(self._old.outputs)}"


def spelt_out(
    old: Node, rewrite: Callable[..., Any], constants: dict[str, HostArray]
) -> list[Node]:
    """The nodes of `rewrite(Nodes, *operands, **attributes)`, which gives the results' names."""
    new = Nodes(old, constants)
    try:
        inspect.signature(rewrite).bind(new, *old.inputs, **old.attributes)
    except TypeError as error:
        raise ModelError(f"{describe(old)}: this form is not supported: {error}") from None
    try:
        made = rewrite(new, *old.inputs, **old.attributes)
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise ModelError(f"{describe(old)}: {error}") from None
    results = dict(enumerate([made] if isinstance(made, str) else made))
    for number, name in enumerate(old.outputs):
        if name and not results.get(number):
            raise ModelError(f"{describe(old)}: its output {number} is not supported")
        if name:
            new.Identity(results[number], outputs=[name])
    return new.nodes
