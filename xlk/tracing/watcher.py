"""Finds the state that a function can reach, guards it, and puts stand-ins in it for a trace.

The walk starts at the function and its arguments. It takes only those attributes, globals and items
whose names occur in code that has been entered, so it goes a step further at each new function.
Each step is also written to the host program, which takes the same way at each replay.
"""

from __future__ import annotations

import collections
import functools
import math
import operator
import threading
import types
import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from xlk import dtypes, trees
from xlk.tensor import Tensor
from xlk.tracing import claims, holders, library_objects, ownership
from xlk.tracing.code_reads import ANY_USE, UNKNOWN, CodeReads
from xlk.tracing.history import Care, History, TraceAgain
from xlk.tracing.holders import MISSING, Fields, Holder, memory_of
from xlk.tracing.host_program import Variable, is_literal, same
from xlk.tracing.recorder import Recorder
from xlk.tracing.run_time_values import Origin, RecordingMath, recording
from xlk.tracing.watched import Keys, StateArray, Watched, Way

_MANY = 64  # a container with more plain values is guarded as one
_DEFAULTS = Fields(["__defaults__", "__kwdefaults__"])
_PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__self__", "__func__"),
    types.BuiltinMethodType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget", "fset"),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
}


class Watcher:
    def __init__(self, recorder: Recorder, history: History, care: Care) -> None:
        self.recorder, self.history, self.care = recorder, history, care
        self.program = recorder.host.program
        self.reads = CodeReads()  # of all the code that has been entered
        self.watched: list[Watched] = []
        self.known: dict[int, tuple[Any, Any]] = {}  # by id: an object and its variable
        self.reached_code: set[int] = set()
        self.plain_arrays: list[StateArray] = []  # those without a stand-in
        self.run_time_arrays: list[StateArray] = []
        self.constants: list[str] = []  # the labels of values that could have had a stand-in
        self.caches: list[tuple[Any, Any]] = []  # each with its counts before the trace
        self.consumed: str | None = None  # what the function does that cannot be taken back
        self.speculates = Care.NONE  # the kinds of care that would have made a difference
        self._shown: dict[int, Any] = {}
        self._holders: dict[int, list[Watched]] = {}
        self._distinct: dict[int, Any] = {}
        self._has_object_keys = False

    def watch(self, value: Any, variable: Any, way: Way) -> Any:
        """Guards a value, and gives what the function is to see in its place. `variable` is a
        Variable, or the value itself for one that is the same at each call."""
        kind = type(value)
        if (is_literal(value) and kind is not np.void) or value is MISSING:  # a row is a view
            return self._literal(value, variable, way)
        if kind is Tensor:
            return self._tensor(value, variable, way)
        if issubclass(kind, tuple):
            return self._tuple(value, variable, way)
        if way.is_settable and (value is math or _is_from_math(value)):
            self._require_identity(way, variable, value)
            stand_in = RecordingMath() if value is math else recording(value)
            self.known[id(stand_in)] = stand_in, variable
            return stand_in
        if id(value) in self.known:
            return self._again(value, variable, way)
        self.known[id(value)] = value, variable
        if kind is np.ndarray and way.is_settable and not value.dtype.hasobject:
            return self._array(value, variable, way)
        self._object(value, variable, way)
        return value

    def add_argument(self, value: Any, variable: Variable, stand_in: Any) -> None:
        """For a tensor or an array, which the function's state may also hold."""
        self.known[id(stand_in)] = stand_in, variable
        if Care.IDENTITY in self.care and type(value) is Tensor:
            self.known[id(value)], self._shown[id(value)] = (value, variable), stand_in
            self._distinct[id(value)] = variable

    def show_field(self, record: Any, name: str, variable: Variable, stand_in: Any) -> None:
        """For a tensor or an array in a dataclass argument, which the signature has described."""
        for watched in self.holders_of(record):
            if watched.keys is Keys.ATTRIBUTES and name in watched.before:
                watched.variables.setdefault(name, variable)
                watched.show(name, stand_in)

    def open(self, value: Any) -> None:
        """For an object whose attributes are taken by names that the code does not spell out."""
        for owner in (value, *type(value).__mro__):
            for watched in self.holders_of(owner):
                watched.is_open |= watched.is_users

    def holders_of(self, value: Any) -> list[Watched]:
        return self._holders.get(id(value), [])

    def namespace(self, namespace: dict[str, Any]) -> Watched:
        if id(namespace) not in self._holders:
            self._add(namespace, holders.DICT, Keys.GLOBALS, namespace, namespace, Way(""))
        return self._holders[id(namespace)][0]

    def walk(self) -> None:
        """Takes every step that the names seen so far allow."""
        for watched in self.watched:  # which grows meanwhile
            reflected = self.reads.reflected
            if watched.keys is Keys.ATTRIBUTES and watched.is_users:
                watched.is_open |= UNKNOWN in reflected or not reflected.isdisjoint(watched.names)
                is_whole = not self.reads.taken_whole.isdisjoint(watched.names)
                watched.is_open |= watched.is_namespace and is_whole
            elif watched.keys is Keys.GLOBALS:
                watched.is_open |= not reflected.isdisjoint(watched.names)
            if watched.keys is Keys.ITEMS and ANY_USE in watched.uses(self.reads):
                if not watched.is_guarded_whole:
                    self._whole(watched)
            else:
                for key in watched.wanted(self.reads):
                    self._step(watched, key)

    def finish(self, *, has_effects: bool) -> None:
        """Adds the guards that need every name and every object."""
        for watched in self.watched:
            if watched.keys in (Keys.ATTRIBUTES, Keys.GLOBALS):
                watched.guard_absent(self.program, self.reads)
        library_objects.guard_caches(self)
        matters = has_effects or self._has_object_keys or Care.IDENTITY in self.care
        if matters and len(variables := list(self._distinct.values())) > 1:
            code = f"len({{{{{'id({}), ' * len(variables)}}}}}) == {len(variables)}"
            self.program.require("two of its objects keep becoming one", code, *variables)

    def guard_plain_array_addresses(self) -> None:
        for x in self.plain_arrays:
            interface = x.array.__array_interface__
            code = "{}.__array_interface__ == {}"
            self.program.require(f"{x.label} keeps being replaced", code, x.variable, interface)

    def _step(self, watched: Watched, key: Any) -> None:
        if key in watched.variables:
            return
        holder, value = watched.holder, watched.before.get(key, MISSING)
        variable = watched.read(self.program, key)
        label = watched.label_of(key)
        if watched.keys is Keys.PARTS:
            name = watched.way.name if holder is holders.CELL else None
        else:
            name = None if watched.is_open or watched.is_guarded_whole else key
        written_as = watched.way.name if holder is holders.CELL else key
        way = Way(
            label,
            name,
            is_settable=holder.is_settable and watched.is_users,
            is_setting=isinstance(written_as, str) and not written_as.isupper(),
            varies=watched.way.varies or label in self.history.rewritten,
        )
        stand_in = self.watch(value, variable, way)
        if stand_in is not value:
            watched.show(key, stand_in)

    def _whole(self, watched: Watched) -> None:
        """A container whose every item may be read."""
        watched.is_guarded_whole = True
        before, variable, way = watched.before, watched.variable, watched.way
        if watched.holder is holders.SEQUENCE:
            self._require(way, "len({}) == {}", variable, len(before))
        else:
            self._require(way, "{}(list({}), {})", same, variable, list(before))
            self.watch_keys(before, way)
        if watched.holder is holders.SET:
            return
        values = list(before.values())
        if self._is_table(values, way):
            code = "{}(list({}({}).values()), {})"
            self._require(way, code, same, watched.holder.contents, variable, values)
            return
        for key in before:
            self._step(watched, key)

    def watch_keys(self, keys: Any, way: Way) -> None:
        """A look-up tells objects apart that are alike in all else."""
        for key in trees.leaves(list(keys)):
            if not is_literal(key):
                self._has_object_keys = True
                self.watch(key, key, Way(f"a key of {way.label}"))

    def _is_table(self, values: list[Any], way: Way) -> bool:
        is_long = len(values) > _MANY and all(map(is_literal, values))
        return is_long and not self._varies(values, way)

    def _varies(self, fingerprint: Any, way: Way) -> bool:
        if self.history.has_changed(way.label, fingerprint) or way.varies:
            return True
        self.constants.append(way.label)
        return False

    def _require(self, way: Way, code: str, *operands: Any) -> None:
        self.program.require(f"{way.label} keeps changing", code, *operands)

    def _require_identity(self, way: Way, variable: Any, expected: Any) -> None:
        if variable is not expected:
            self._require(way, "{} is {}", variable, expected)

    def _literal(self, value: Any, variable: Any, way: Way) -> Any:
        is_number = dtypes.is_scalar(value) and not isinstance(value, bool | np.bool_ | str | bytes)
        if is_number and way.is_settable and Care.PLAIN_NUMBERS not in self.care:
            varies = self._varies(value, way) or (way.is_setting and self.history.is_warmed)
            if varies or (way.is_setting and isinstance(value, float | np.floating)):
                self.speculates |= Care.PLAIN_NUMBERS
                origin = Origin(frozenset([way.label]), varies)
                return self.recorder.host.stand_in(value, variable, origin)
        if type(variable) is Variable:
            self.program.require_same(f"{way.label} keeps changing", variable, value)
        return value

    def _tensor(self, value: Tensor, variable: Any, way: Way) -> Tensor:
        if id(value) in self.known:
            shown: Tensor = self._again(value, variable, way)
            return shown
        stand_in = value
        if way.is_settable and self._varies(id(value), way):
            code = "type({0}) is {1} and {0}._layout is {2} and {0}._device is {3}"
            cause = f"{way.label} keeps changing in shape, strides or dtype"
            self.program.require(cause, code, variable, Tensor, value._layout, value._device)
            stand_in = self.recorder.input(value, variable, is_state=True)
            self.known[id(stand_in)] = stand_in, variable
        else:
            self._require_identity(way, variable, value)
        if Care.IDENTITY in self.care:
            self.known[id(value)], self._shown[id(value)] = (value, variable), stand_in
            self._distinct[id(value)] = variable
        return stand_in

    def _tuple(self, value: tuple[Any, ...], variable: Any, way: Way) -> Any:
        items = list(value)
        if self._is_table(items, way) or not (type(value) is tuple or trees.is_named_tuple(value)):
            if type(variable) is Variable:
                self._require(way, "{}(list({}), {})", same, variable, items)
            for item in items:
                self.watch(item, item, Way(f"an item of {way.label}"))
            return value
        self._require(
            way, "type({0}) is {1} and len({0}) == {2}", variable, type(value), len(items)
        )
        self._classes(type(value))
        shown = []
        for index, item in enumerate(items):
            part = self.program.assign(item, "{}[{}]", variable, index)
            inner = replace(way, label=f"{way.label}[{index}]", name=None, is_setting=False)
            shown.append(self.watch(item, part, inner))
        result = (
            value if all(map(operator.is_, shown, items)) else tuple.__new__(type(value), shown)
        )
        if result is not value:
            self.known[id(result)] = result, variable
        return result

    def _again(self, value: Any, variable: Any, way: Way) -> Any:
        self._require_identity(way, variable, self.known[id(value)][1])
        for watched in self.holders_of(value):
            watched.names.add(way.name)
        shown = self._shown.get(id(value), value)
        if shown is not value and not way.is_settable:
            if type(value) is np.ndarray:
                raise TraceAgain(Care.PLAIN_ARRAYS)
            return value
        return shown

    def _array(self, value: Any, variable: Variable, way: Way) -> Any:
        if Care.PLAIN_ARRAYS in self.care:
            self._object(value, variable, way)
            return value
        self.speculates |= Care.PLAIN_ARRAYS
        origin = Origin(frozenset([way.label]), self._varies(zlib.crc32(value.tobytes()), way))
        stand_in: Any = self.recorder.host.stand_in(value, variable, origin)
        if Care.UPLOADED_ARRAYS in self.care and way.label in self.history.written_arrays:
            stand_in = self.recorder.arrays.tensor(value, variable, way.label)
        else:
            self.run_time_arrays.append(StateArray(value, variable, way.label))
        self._shown[id(value)], self.known[id(stand_in)] = stand_in, (stand_in, variable)
        return stand_in

    def _object(self, value: Any, variable: Any, way: Way) -> None:
        kind = type(value)
        self._distinct[id(value)] = variable
        if (memory := memory_of(value)) is not None:
            self._buffer(value, memory, variable, way)
            library_objects.look_inside(self, value, variable, way)
            return
        is_bound = kind in (types.MethodType, types.BuiltinMethodType)
        if is_bound:  # made anew at each look
            self._require(way, "{} == {}", variable, value)
            del self._distinct[id(value)]
        elif ownership.is_plain_class(kind) and kind is not object:
            self._require(way, "type({}) is {}", variable, kind)
        else:
            self._require_identity(way, variable, value)

        if kind is types.FunctionType:
            self._function(value, way)
        elif issubclass(kind, types.ModuleType):
            if ownership.is_users_namespace(vars(value)):
                (watched := self.namespace(vars(value))).names.add(way.name)
                self._holders[id(value)] = [watched]
        elif issubclass(kind, type):
            del self.known[id(value)]
            self._classes(value, way.name)
            self._classes(kind, way.name)
        elif kind in _PARTS:
            for name in _PARTS[kind]:
                part = getattr(value, name)
                self.watch(part, part, Way("self" if name == "__self__" else way.label))
        else:
            self._instance(value, variable, way)
            library_objects.look_inside(self, value, variable, way)

    def _buffer(self, value: Any, memory: Any, variable: Any, way: Way) -> None:
        """An array without a stand-in, or other raw memory: its bytes are compared at each call."""
        if type(value) is not np.ndarray:
            self._require_identity(way, variable, value)
        variable = self.program.call(memory, memory_of, variable)
        cause = f"{way.label} keeps changing, and cannot be read afresh; pass it as an argument"
        self.program.require_same(cause, variable, memory)
        self.plain_arrays.append(StateArray(memory, variable, way.label, memory.copy()))

    def _function(self, function: types.FunctionType, way: Way) -> None:
        if ownership.is_users_namespace(function.__globals__):
            self.reached_code.add(id(function.__code__))
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            for name, cell in cells:
                if id(cell) not in self._holders:
                    self._add(cell, holders.CELL, Keys.PARTS, cell, cell, Way(name, name))
            if function.__defaults__ or function.__kwdefaults__:
                way_there = Way(f"a default of {function.__name__}")
                self._add(function, _DEFAULTS, Keys.PARTS, function, function, way_there)
            attributes = vars(function)
            self._add(function, holders.DICT, Keys.ATTRIBUTES, attributes, attributes, way)
        self._wrapped(function, way)

    def _wrapped(self, value: Any, way: Way) -> None:
        inner = vars(value).get("__wrapped__")
        if inner is not None:
            self.watch(inner, inner, Way(way.label))

    def _classes(self, kind: type, name: str | None = "") -> None:
        for base in kind.__mro__:
            if ownership.is_users_class(base) and id(base) not in self._holders:
                watched = self._add(
                    base, holders.CLASS, Keys.ATTRIBUTES, base, base, Way(base.__name__)
                )
                watched.is_users = ownership.holds_users_data(base)
                # Operators call these without naming them.
                for key, method in watched.before.items():
                    if key.startswith("__") and callable(method) and not isinstance(method, type):
                        self.watch(method, method, Way(f"{base.__name__}.{key}"))
            for watched in self.holders_of(base):
                watched.names.add(name)

    def _instance(self, value: Any, variable: Any, way: Way) -> None:
        kind = type(value)
        self._classes(kind, way.name)
        if (container := holders.container_of(kind)) is not None:
            self._add(value, container, Keys.ITEMS, value, variable, way)
        if issubclass(kind, collections.deque):
            self._require(way, "{}.maxlen == {}", variable, value.maxlen)
        has_dict = kind.__dictoffset__ or issubclass(kind, threading.local)
        if has_dict:
            self._wrapped(value, way)
        if kind.__module__.startswith("xlk."):
            return
        found = []
        if has_dict:
            attributes = value.__dict__
            own = self.program.assign(attributes, "{}.__dict__", variable)
            found.append(self._add(value, holders.DICT, Keys.ATTRIBUTES, attributes, own, way))
        if (slots := holders.slots_of(kind)) is not None:
            found.append(self._add(value, slots, Keys.ATTRIBUTES, value, variable, way))
        for watched in found:
            watched.is_users = ownership.holds_users_data(kind)
            watched.is_namespace = issubclass(kind, types.SimpleNamespace)

    def _add(
        self, owner: Any, holder: Holder, keys: Keys, target: Any, variable: Any, way: Way
    ) -> Watched:
        stores = claims.claim(id(target))
        watched = Watched(holder, keys, target, variable, way)
        stores.append(functools.partial(watched.may_be_stored, reads=self.reads))
        if keys is not Keys.GLOBALS:
            watched.names.add(way.name)
        self.watched.append(watched)
        self._holders.setdefault(id(owner), []).append(watched)
        return watched


def _is_from_math(value: Any) -> bool:
    return type(value) is types.BuiltinFunctionType and value.__self__ is math
