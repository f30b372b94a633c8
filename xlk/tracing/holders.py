"""The kinds of place where Python keeps state, each as a mapping from keys to values."""

from __future__ import annotations

import array
import collections
import ctypes
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from xlk import transfers


class _Missing:
    def __repr__(self) -> str:
        return "<missing>"


MISSING: Any = _Missing()

# What takes a change back: a function and its arguments.
Undo = tuple[Callable[..., None], tuple[Any, ...]]


class Holder:
    """`read` is a replay's code for `get`. It takes the target, the key, MISSING and `get`."""

    read = "{0}.get({1}, {2})"
    is_settable = True

    def contents(self, target: Any) -> dict[Any, Any]:
        return dict(target)

    def get(self, target: Any, key: Any) -> Any:
        return target.get(key, MISSING)

    def put(self, target: Any, key: Any, value: Any) -> None:
        """A value of MISSING deletes."""
        if value is MISSING:
            del target[key]
        else:
            target[key] = value

    def refill(self, target: Any, contents: dict[Any, Any]) -> None:
        target.clear()
        target.update(contents)


class _Dict(Holder):
    """Also the `__dict__` of an object or a module. A subclass's own methods are passed by, since
    they run as a part of the traced function."""

    read = "dict.get({0}, {1}, {2})"

    def contents(self, target: Any) -> dict[Any, Any]:
        return dict(_base(target).items(target))

    def get(self, target: Any, key: Any) -> Any:
        return dict.get(target, key, MISSING)

    def put(self, target: Any, key: Any, value: Any) -> None:
        if value is MISSING:
            _base(target).__delitem__(target, key)
        else:
            _base(target).__setitem__(target, key, value)

    def refill(self, target: Any, contents: dict[Any, Any]) -> None:
        _base(target).clear(target)
        for key, value in contents.items():
            self.put(target, key, value)


def _base(target: Any) -> Any:
    """dict or OrderedDict: the first class that is written in C."""
    bases = type(target).__mro__
    return next(x for x in bases if isinstance(vars(x).get("items"), types.MethodDescriptorType))


class _Class(Holder):
    read = "{0}.__dict__.get({1}, {2})"

    def contents(self, target: Any) -> dict[Any, Any]:
        return dict(vars(target))

    def get(self, target: Any, key: Any) -> Any:
        return vars(target).get(key, MISSING)

    def put(self, target: Any, key: Any, value: Any) -> None:
        if value is MISSING:
            type.__delattr__(target, key)
        else:
            type.__setattr__(target, key, value)


class Fields(Holder):
    """Attributes that are in no `__dict__`: slots, and the parts of cells and functions."""

    read = "{3}({0}, {1})"

    def __init__(self, names: Iterable[str], *, is_settable: bool = True) -> None:
        self.names, self.is_settable = tuple(names), is_settable

    def contents(self, target: Any) -> dict[Any, Any]:
        found = {name: self.get(target, name) for name in self.names}
        return {name: value for name, value in found.items() if value is not MISSING}

    def get(self, target: Any, key: Any) -> Any:
        try:
            return object.__getattribute__(target, key)
        except (AttributeError, ValueError):  # an empty cell raises the latter
            return MISSING

    def put(self, target: Any, key: Any, value: Any) -> None:
        if value is MISSING:
            object.__delattr__(target, key)
        else:
            object.__setattr__(target, key, value)

    def refill(self, target: Any, contents: dict[Any, Any]) -> None:
        for key, value in contents.items():
            self.put(target, key, value)


class _Cell(Fields):
    read = "{0}.cell_contents"


class _Sequence(Holder):
    """A list or a deque."""

    read = "{0}[{1}]"

    def contents(self, target: Any) -> dict[Any, Any]:
        return dict(enumerate(list(target)))

    def get(self, target: Any, key: Any) -> Any:
        return target[key] if key < len(target) else MISSING

    def refill(self, target: Any, contents: dict[Any, Any]) -> None:
        if isinstance(target, list):
            target[:] = contents.values()  # in one step, for other threads
        else:
            target.clear()
            target.extend(contents.values())


class _Set(Holder):
    def contents(self, target: Any) -> dict[Any, Any]:
        return dict.fromkeys(target)


DICT, CLASS, SEQUENCE, SET = _Dict(), _Class(), _Sequence(), _Set()
CELL = _Cell(["cell_contents"])


def container_of(kind: type) -> Holder | None:
    if issubclass(kind, list | collections.deque):
        return SEQUENCE
    return DICT if issubclass(kind, dict) else SET if issubclass(kind, set) else None


def slots_of(kind: type) -> Fields | None:
    names = [
        name
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, value in vars(base).items()
        if isinstance(value, types.MemberDescriptorType)
    ]
    return Fields(names) if names else None


_BUFFERS = (bytearray, memoryview, array.array, ctypes.Array, ctypes.Structure, ctypes._SimpleCData)


def memory_of(value: Any) -> np.ndarray[Any, Any] | None:
    """A view of the data of an array, a torch tensor or a buffer; None for anything else."""
    if issubclass(type(value), np.ndarray | np.void):
        return np.asarray(value)
    if issubclass(type(value), _BUFFERS):
        return np.asarray(memoryview(value))
    if transfers.is_torch(value) and value.device.type == "cpu":
        return transfers.host_array(value)
    return None


def store(holder: Holder, target: Any, key: Any, old: Any, new: Any, undo: list[Undo]) -> None:
    """Assigns, unless another thread has done so since `old` was read: its value is the later."""
    if holder.get(target, key) is old and new is not old:
        holder.put(target, key, new)
        undo.append((store, (holder, target, key, new, old, [])))


def refill(holder: Holder, target: Any, contents: dict[Any, Any], undo: list[Undo]) -> None:
    undo.append((holder.refill, (target, holder.contents(target))))
    holder.refill(target, contents)


def extend(target: Any, items: list[Any], undo: list[Undo]) -> None:
    target.extend(items)
    undo.append((_shorten, (target, len(items))))


def _shorten(target: Any, count: int) -> None:
    for _ in range(count):
        target.pop()


def overwrite(target: Any, values: Any, undo: list[Undo]) -> None:
    """For an array."""
    undo.append((target.__setitem__, (..., target.copy())))
    target[...] = values


def take_back(undo: list[Undo]) -> None:
    while undo:
        function, arguments = undo.pop()
        function(*arguments)
