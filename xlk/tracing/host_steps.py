"""Records the arithmetic on run-time values, and what a trace assumes of them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from xlk import trees
from xlk.dtypes import is_scalar
from xlk.interception import LateParameters, Parameters
from xlk.tracing.host_program import HostProgram, Variable, holes, is_literal
from xlk.tracing.run_time_values import (
    Origin,
    RunTimeArray,
    RunTimeNumber,
    RunTimeValue,
    is_run_time,
    refuse_reading,
    replaced,
)


class HostSteps:
    def __init__(self, program: HostProgram) -> None:
        self.program, self.token = program, object()
        self.gives_real_bools = False  # for code that asks `is True`
        self.used: set[str] = set()  # the labels of the values that the function has read

    def owns(self, value: Any) -> bool:
        return is_run_time(value) and value.token is self.token

    def stand_in(self, example: Any, variable: Variable, origin: Origin) -> RunTimeValue:
        """For a number or an array. The trace then holds for any other of the same kind."""
        cause = f"{origin} keeps changing in type"
        if type(example) is np.ndarray:
            form = example.shape, example.dtype
            code = "type({0}) is {1} and ({0}.shape, {0}.dtype) == {2}"
            self.program.require(f"{cause} or shape", code, variable, np.ndarray, form)
            return RunTimeArray(example, variable, origin, self.token)
        if type(example) in (int, float):  # a slider may send either
            self.program.require(cause, "type({0}) is float or type({0}) is int", variable)
        else:
            self.program.require(cause, "type({}) is {}", variable, type(example))
        return RunTimeNumber(example, variable, origin, self.token)

    def compute(
        self,
        function: Callable[..., Any],
        values: Sequence[Any],
        keywords: Mapping[str, Any] | None = None,
        *,
        is_users: bool = False,
    ) -> Any:
        """`function(*values, **keywords)`, which a replay does again if an operand may differ.

        NumPy work that the user wrote is not done again while its operands have never changed. They
        are fixed instead, so that a table that is made from settings is made once.
        """
        operands = [list(values), dict(keywords or {})]
        found = self._stand_ins(operands)
        if values and not found:
            return self._evaluated(function, operands) if is_users else function(*values)
        # A write to any operand would go unrecorded, so none can be written.
        result = self._evaluated(function, trees.mapped(_read_only, operands))
        origin = functools.reduce(operator.or_, (x.origin for x in found), Origin())
        is_work = type(result) is np.ndarray and result.flags.writeable
        is_settled = not (origin.has_changed or origin.strict)
        if (is_users and is_work and is_settled) or not _can_stand_in(result):
            self.fixed(found)
            return result
        self.used |= origin.labels
        # Without operands it is a random draw, which differs from the one before.
        shared = bool(values) and is_literal(result)
        variable = self._call(result, function, *operands, shared=shared)
        return self._result(result, variable, origin)

    def decide(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        found = self._stand_ins(values)
        result = self._evaluated(function, [values, {}])
        if found:
            origin = functools.reduce(operator.or_, (x.origin for x in found))
            variable = self._call(result, function, values, {}, shared=True)
            cause = f"{origin} keeps changing in type or sign"
            self.program.require_same(cause, variable, result)
        return result

    def parameters(
        self, function: Callable[..., Parameters], values: Sequence[Any], changes_shapes: bool
    ) -> Parameters:
        """Those that have never changed are fixed, which lets their call fuse."""
        origin = functools.reduce(
            operator.or_, (x.origin for x in self._stand_ins(values)), Origin()
        )
        if not origin.has_changed:
            return function(*self.fixed(values))
        late = LateParameters(self._evaluated(function, [values, {}]))
        self.used |= origin.labels
        late.variable = self._call(tuple(late), function, values, {}, shared=True)
        late.origin, late.changes_shapes = origin, changes_shapes
        return late

    def fixed(self, tree: Any) -> Any:
        return tree if type(tree) is LateParameters else replaced(self._fixed, tree)

    def _fixed(self, x: RunTimeValue) -> Any:
        if x.token is not self.token:
            return x.example
        if x.origin.strict:
            refuse_reading(x.origin)
        self.used |= x.origin.labels
        cause = (
            f"{x.origin} keeps changing, and Python needs its value: as a size, in an "
            "`if`, in float() or inside a NumPy array. Use it as an operand, with xlk.where, or in "
            "plain lists such as [[1, 0, dx], [0, 1, dy]]"
        )
        self.program.require_same(cause, x.variable, x.example)
        return _read_only(x.example)

    def _stand_ins(self, tree: Any) -> list[RunTimeValue]:
        found: list[RunTimeValue] = []
        replaced(found.append, tree)
        return [x for x in found if x.token is self.token]

    def _evaluated(self, function: Callable[..., Any], operands: Any) -> Any:
        values, keywords = replaced(lambda x: _read_only(x.example), operands)
        try:
            return function(*values, **keywords)
        except Exception as error:
            # The function may catch this, and what it does then holds only while it is raised.
            if found := self._stand_ins(operands):
                origin = functools.reduce(operator.or_, (x.origin for x in found))
                self.used |= origin.labels
                given = [type(error), function, *operands[0]]
                variable = self._call(True, _raises, given, operands[1], shared=False)
                self.program.require(f"{origin} keeps causing an error", "{}", variable)
            raise

    def _call(
        self, result: Any, function: Any, values: Any, keywords: Any, *, shared: bool
    ) -> Variable:
        given = [self._operand(x) for x in values]
        if not keywords:
            return self.program.call(result, function, *given, shared=shared)
        code = f"{{}}({holes(given)}**{{}})"
        return self.program.assign(result, code, function, *given, self._operand(keywords))

    def _operand(self, x: Any) -> Any:
        """A variable or a constant. The function may go on to change its lists and arrays."""
        if is_run_time(x):
            return x.variable if x.token is self.token else x.example
        if not self._stand_ins(x):
            return trees.mapped(_frozen, x)
        if type(x) is slice:
            return self.program.call(None, slice, *map(self._operand, (x.start, x.stop, x.step)))
        if type(x) is dict:
            return self.program.call(None, dict, self._operand(list(x.items())))
        items = [self._operand(item) for item in x]
        code = f"[{holes(items)}]" if type(x) is list else f"({holes(items)})"
        return self.program.assign(None, code, *items)

    def _result(self, result: Any, variable: Variable, origin: Origin) -> Any:
        cause = f"{origin} keeps changing"
        if type(result) in (tuple, list):
            self.program.require(cause, "len({}) == {}", variable, len(result))
            parts = [
                self._result(item, self.program.assign(item, "{}[{}]", variable, index), origin)
                for index, item in enumerate(result)
            ]
            return type(result)(parts)
        is_real_bool = type(result) is bool and self.gives_real_bools and not origin.strict
        if (is_scalar(result) or type(result) is np.ndarray) and not is_real_bool:
            return self.stand_in(result, variable, origin)
        if origin.strict and isinstance(result, str):
            refuse_reading(origin)
        self.program.require_same(cause, variable, result)
        return result


def _raises(kind: type, function: Callable[..., Any], /, *values: Any, **keywords: Any) -> bool:
    try:
        function(*map(_read_only, values), **keywords)
    except Exception as error:
        return type(error) is kind
    return False


def _can_stand_in(result: Any) -> bool:
    if type(result) in (tuple, list):
        return len(result) <= 64 and all(map(_can_stand_in, result))
    return type(result) is np.ndarray or is_literal(result) or isinstance(result, np.dtype)


def _read_only(x: Any) -> Any:
    if type(x) is np.ndarray:
        x = x.view()
        x.flags.writeable = False
    return x


def _frozen(x: Any) -> Any:
    return _read_only(x.copy()) if type(x) is np.ndarray else x
