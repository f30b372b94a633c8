"""What a call gives and leaves behind, as a program that builds it anew after each replay."""

from __future__ import annotations

import collections
import enum
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xlk import trees
from xlk.layout import Layout
from xlk.runtime.device import Device
from xlk.tensor import Tensor, wrap
from xlk.tracing import holders, ownership
from xlk.tracing.array_tensor import ArrayTensor
from xlk.tracing.code_reads import APPEND
from xlk.tracing.holders import MISSING
from xlk.tracing.host_program import HostProgram, Variable, holes, is_literal
from xlk.tracing.recorder import Recorder
from xlk.tracing.run_time_values import is_run_time
from xlk.tracing.storage import TracedStorage
from xlk.tracing.watched import ALL, Change, StateArray
from xlk.tracing.watcher import Watcher

_CONSTANT = (type, types.ModuleType, types.BuiltinFunctionType, enum.Enum, Device, Tensor, np.ufunc)


class Outcome:
    """The program takes the host program's values, the plan's slots, the place of each of the
    trace's slots among those, and a list to which it adds what would take its effects back. Its
    last variable is the call's result."""

    def __init__(self, recorder: Recorder, watcher: Watcher) -> None:
        self.program = HostProgram([None] * 4)
        self._values, self._slots, self._at, self._undo = self.program.inputs
        self._recorder, self._watcher = recorder, watcher
        self._built: dict[int, tuple[Any, Any]] = {}  # by id: an object, and its operand
        self.shown_slots: list[int] = []  # one for each tensor that it builds
        self.unrepeatable: str | None = None  # the class of an object that it cannot build anew

    def add_result(self, result: Any) -> None:
        self.program.assign(None, "{}", self._operand(result))

    def add_change(self, change: Change) -> None:
        watched, call = change.watched, self.program.call
        target = self._recalled(watched.variable)
        if change.key is ALL:
            contents = self._operand(change.new, is_stored=True)
            call(None, holders.refill, watched.holder, target, contents, self._undo)
        elif change.key is APPEND:
            call(
                None, holders.extend, target, self._operand(change.new, is_stored=True), self._undo
            )
        else:
            old = self._recalled(watched.variables.get(change.key, MISSING))
            if change.key not in watched.variables and change.key in watched.before:
                old = call(None, watched.holder.get, target, change.key)
            key, new = self._operand(change.key), self._operand(change.new, is_stored=True)
            call(None, holders.store, watched.holder, target, key, old, new, self._undo)

    def add_array_write(self, written: StateArray) -> None:
        target, values = self._recalled(written.variable), written.array.copy()
        self.program.call(None, holders.overwrite, target, values, self._undo)

    def _recalled(self, variable: Any) -> Any:
        """A variable of the host program, or a constant."""
        if type(variable) is not Variable:
            return variable
        return self.program.assign(None, "{}[{}]", self._values, variable.number, shared=True)

    def _operand(self, x: Any, *, is_stored: bool = False) -> Any:
        """An array argument that `is_stored` is the caller's array. Returned, it is a tensor."""
        if is_run_time(x):
            return self._recalled(x.variable) if self._recorder.host.owns(x) else x.example
        if is_literal(x) or x is MISSING:
            return x
        if id(x) in self._watcher.known and (is_stored or type(x) is not ArrayTensor):
            return self._recalled(self._watcher.known[id(x)][1])
        if id(x) not in self._built:
            self._built[id(x)] = x, self._new(x, lambda y: self._operand(y, is_stored=is_stored))
        return self._built[id(x)][1]

    def _new(self, x: Any, operand: Callable[[Any], Any]) -> Any:
        kind, call = type(x), self.program.call
        if issubclass(kind, Tensor) and self._is_traced(x):
            view = self._recorder.view(x)
            self.shown_slots.append(view.slot)
            whole = self.program.assign(None, "{}[{}[{}]]", self._slots, self._at, view.slot)
            return call(None, _view, whole, x._layout, view.offset)
        if kind is tuple or trees.is_named_tuple(x):
            items = self._tuple([operand(item) for item in x])
            return items if kind is tuple else call(None, tuple.__new__, kind, items)
        if kind is slice:
            return call(None, slice, *map(operand, (x.start, x.stop, x.step)))
        if kind is np.ndarray and not self._views_state(x):
            return call(None, np.copy, np.copy(x))
        if kind is types.MethodType:
            return call(None, kind, x.__func__, operand(x.__self__))
        if ownership.is_plain_class(kind) and kind is not object:
            return self._new_object(x, operand)
        is_constant = issubclass(kind, _CONSTANT) or _is_a_value(kind)
        if not (is_constant or (kind is types.FunctionType and not x.__closure__)):
            self.unrepeatable = kind.__name__
        return x

    def _new_object(self, x: Any, operand: Callable[[Any], Any]) -> Variable:
        """It is made empty and then filled, since what it holds may refer to it."""
        kind, call = type(x), self.program.call
        made = call(None, _maker(x))
        self._built[id(x)] = x, made
        parts: list[tuple[holders.Holder, Any, Any]] = []
        if (container := holders.container_of(kind)) is not None:
            parts.append((container, x, made))
        if kind.__dictoffset__:
            parts.append((holders.DICT, x.__dict__, self.program.assign(None, "{}.__dict__", made)))
        if (slots := holders.slots_of(kind)) is not None:
            parts.append((slots, x, made))
        for holder, original, target in parts:
            if contents := holder.contents(original):
                keys = self._tuple([operand(key) for key in contents])
                values = self._tuple([operand(value) for value in contents.values()])
                self.program.assign(
                    None, "{}({}, dict(zip({}, {})))", holder.refill, target, keys, values
                )
        return made

    def _tuple(self, items: Sequence[Any]) -> Any:
        if not any(type(item) is Variable for item in items):
            return tuple(items)
        return self.program.assign(None, f"({holes(items)})", *items)

    def _is_traced(self, x: Tensor) -> bool:
        storage = x._storage
        return isinstance(storage, TracedStorage) and storage.token is self._recorder.host.token

    def _views_state(self, x: Any) -> bool:
        state = (*self._watcher.plain_arrays, *self._watcher.run_time_arrays)
        return any(np.may_share_memory(x, other.array) for other in state)


def _is_a_value(kind: type) -> bool:
    """What is hashed by its contents does not change, as a dtype or a path does not."""
    hasher: object = kind.__hash__
    return hasher is not None and hasher is not object.__hash__


def _view(whole: Tensor, layout: Layout, offset: int) -> Tensor:
    return wrap(whole._storage, whole._offset + offset, layout, whole._device)


def _maker(x: Any) -> Callable[[], Any]:
    """Makes an empty object like `x`, without running any of the user's code."""
    kind = type(x)
    base: Any = next(y for y in kind.__mro__ if isinstance(vars(y).get("__new__"), type(len)))
    options: tuple[Any, ...] = ()
    if issubclass(kind, collections.deque):
        base, options = collections.deque, ((), x.maxlen)
    elif issubclass(kind, collections.defaultdict):
        base, options = collections.defaultdict, (x.default_factory,)

    def make() -> Any:
        made = base.__new__(kind)
        base.__init__(made, *options)
        return made

    return make
