"""The table of ops. An op is a function whose positional parameters are the node's operands, and
whose keyword-only parameters are its attributes. A node with any other attribute is refused.

    @op("Softmax")
    def softmax(x: Tensor, *, axis: int = -1) -> Tensor: ...

An operand that the node leaves out is None. The function returns one value or a sequence of them,
and raises `ModelError` for a case that it does not support. If it has the parameter `outputs`, that
says for each of the node's outputs whether it is wanted.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType, UnionType
from typing import Any, Literal, TypeAlias, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

import xlk
from xlk.core.per_thread import PerThread
from xlk.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])
# A Tensor or, in an op that folds, a NumPy array.
Array: TypeAlias = Any
Role: TypeAlias = Literal["data", "host", "packs", "measures"]


@dataclass(frozen=True)
class OpEntry:
    """`op` describes the fields."""

    function: Callable[..., Any]
    host: Collection[str]
    packs: Collection[str]
    measures: Collection[str]
    folds: bool
    holds: bool
    pointwise: bool
    internal: bool
    waits: bool
    passes_on: Callable[..., Any] | None

    @cached_property
    def operands(self) -> list[inspect.Parameter]:
        return [p for p in _parameters(self.function) if p.kind <= p.VAR_POSITIONAL]

    @cached_property
    def attributes(self) -> dict[str, inspect.Parameter]:
        both = [*_parameters(self.passes_on or self.function), *_parameters(self.function)]
        return {p.name: p for p in both if p.kind == p.KEYWORD_ONLY}

    @cached_property
    def _types(self) -> dict[str, Any]:
        return get_type_hints(self.passes_on or self.function) | get_type_hints(self.function)

    def accepts(self, attribute: str, value: Any) -> bool:
        """Whether a value is of the type with which the function annotates the attribute."""
        return _is_of(value, self._types[attribute])

    def role(self, index: int) -> Role:
        name = self.operands[min(index, len(self.operands) - 1)].name
        if name in self.host:
            return "host"
        if name in self.measures:
            return "measures"
        return "packs" if name in self.packs or self.holds else "data"


def _parameters(function: Callable[..., Any]) -> Iterable[inspect.Parameter]:
    return inspect.signature(function).parameters.values()


def _is_of(value: Any, annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (UnionType, Union):
        return any(_is_of(value, choice) for choice in arguments)
    if origin is Sequence:
        return isinstance(value, tuple) and all(_is_of(item, arguments[0]) for item in value)
    return isinstance(value, float | int if annotation is float else origin or annotation)


OPS: dict[str, OpEntry] = {}
running_node = PerThread("")  # as messages name it, for an error that a kernel finds later


def op(
    *names: str,
    host: Collection[str] = (),
    packs: Collection[str] = (),
    measures: Collection[str] = (),
    folds: bool = False,
    holds: bool = False,
    pointwise: bool = False,
    internal: bool = False,
    waits: bool = False,
    passes_on: Callable[..., Any] | None = None,
) -> Callable[[F], F]:
    """Enters a function into the table. Its operands arrive as Tensors, except these:

    | Argument | The operands that it names |
    |---|---|
    | `host` | Are NumPy arrays. An input of the model that one depends on chooses the plan |
    | `packs` | Are each a `Constant` if they are known when planning, and otherwise a Tensor |
    | `measures` | Give only their `shape` and `dtype` |

    An op that `folds` is given NumPy arrays for all its operands when all are known. One that is
    `pointwise` broadcasts its operands as NumPy does and ignores their axes' meaning: it may be
    given them in another order of axes, and as NumPy scalars. Only readers and passes make nodes of
    an `internal` op. One that `waits` has a result whose shape depends on the data: see stages.py.
    One that `holds` its operands may be given sequences, and gets the others as `packs` says; its
    result is known if they are.

    Attributes that a family shares are declared once, as the keyword-only parameters of the
    function or class `passes_on`. The op takes them as `**attributes`, and hands them to it.
    """

    def enter(function: F) -> F:
        entry = OpEntry(
            function, host, packs, measures, folds, holds, pointwise, internal, waits, passes_on
        )
        for name in names:
            assert name not in OPS, name
            OPS[name] = entry
        return function

    return enter


def namespace(*operands: Any) -> ModuleType:
    """`xlk`, or `numpy` while an op folds. The two have the same names."""
    return xlk if any(isinstance(x, Tensor) for x in operands) else np


def ints(array: Any) -> tuple[int, ...]:
    return tuple(int(n) for n in np.ravel(array))
