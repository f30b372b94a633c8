"""The Python that a replay runs on the host, written as one function so that a step takes 30 ns.

The source holds only xlk's own text. Every value, and so every name of the user's, is a constant
that the function is given.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

LITERALS = frozenset((int, float, complex, bool, str, bytes, type(None), type(Ellipsis), range))


@dataclass(frozen=True)
class Variable:
    """A value that the program has. `number` is its place in the list of them."""

    number: int


class HostProgram:
    """In `code`, each `{}` takes an operand: a `Variable`, or anything else as a constant."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        self.values = list(inputs)  # of each variable, as it was recorded
        self.inputs = [Variable(number) for number in range(len(inputs))]
        self._count = len(inputs)  # of the variables, whose values are not kept for ever
        self._lines: list[str] = []
        self._constants: dict[str, Any] = {}
        self._names: dict[object, str] = {}
        self._assigned: dict[str, Variable] = {}
        self._required: set[str] = set()

    def assign(self, value: Any, code: str, *operands: Any, shared: bool = False) -> Variable:
        """A variable that is `value` now. One that is `shared` serves all uses of the same code."""
        text = self._filled(code, operands)
        if shared and text in self._assigned:
            return self._assigned[text]
        self._assigned[text] = variable = Variable(len(self.values))
        self.values.append(value)
        self._count += 1
        self._lines.append(f"v{variable.number} = {text}")
        return variable

    def call(self, value: Any, function: Any, *operands: Any, shared: bool = False) -> Variable:
        return self.assign(value, f"{{}}({holes(operands)})", function, *operands, shared=shared)

    def require(self, cause: str, code: str, *operands: Any) -> None:
        """Where `code` is false, the program stops and gives `cause`."""
        text = self._filled(code, operands)
        if text not in self._required:
            self._required.add(text)
            self._lines.append(f"if not ({text}): return {self._name(cause)}")

    def require_same(self, cause: str, variable: Variable, value: Any) -> None:
        if isinstance(value, np.ndarray):
            self.require(cause, "{}({}, {})", same, variable, value.copy())
        else:
            self.require(cause, "{0} is {1} or {2}({0}, {1})", variable, value, same)

    def compile(self, seen: Callable[[Any], Any] | None = None) -> Callable[[Sequence[Any]], Any]:
        """A function from the inputs to the values of all variables, or else to a cause. Each value
        that it finds is passed through `seen`, if that is given."""
        inputs = "".join(f"v{x.number}, " for x in self.inputs)
        everything = "".join(f"v{number}, " for number in range(self._count))
        lines = self._lines
        if seen is not None:
            lines = [re.sub(r"^(v\d+) = (.*)", r"\1 = seen((\2))", line) for line in lines]
        body = [f"[{inputs}] = inputs", *lines, f"return ({everything})"]
        namespace: dict[str, Any] = self._constants | {"seen": seen}
        exec(compile("\n ".join(["def run(inputs):", *body]), "<xlk replay>", "exec"), namespace)
        function: Callable[[Sequence[Any]], Any] = namespace.pop("run")
        return function

    def _filled(self, code: str, operands: Sequence[Any]) -> str:
        return code.format(*map(self._name, operands))

    def _name(self, operand: Any) -> str:
        if type(operand) is Variable:
            return f"v{operand.number}"
        is_number = type(operand) in (int, float)
        key = repr(operand) if is_number else id(operand)
        name = self._names.setdefault(key, f"c{len(self._names)}")
        self._constants[name] = operand
        return name


def holes(operands: Sequence[Any]) -> str:
    return "{}, " * len(operands)


def is_literal(value: Any) -> bool:
    return type(value) in LITERALS or issubclass(type(value), np.generic)


def same(a: Any, b: Any) -> bool:
    """Whether no program could tell the two apart but by identity: 1, 1.0 and True all differ, as
    do 0.0 and -0.0, and NaN is the same as NaN."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, np.ndarray | np.generic):
        return bool(a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes())
    if type(a) is tuple or type(a) is list:
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(same, a, b)))
    if isinstance(a, float | complex):
        return repr(a) == repr(b)
    return (is_literal(a) or isinstance(a, slice | np.dtype)) and bool(a == b)
