"""The variables that a function names, and whether they still are what they were when traced."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from xlk.dispatch import HostArray

_UNSET = object()
_PLAIN = (int, float, str, bytes, np.generic)


class Guards:
    def __init__(self) -> None:
        self._values: list[tuple[Callable[[], Any], Any, str]] = []
        self._arrays: list[tuple[HostArray, bytes, str]] = []

    def watch(self, function: Any) -> None:
        """Takes the present values of a function's closure, globals and attributes of `self`."""
        for name, read in _variables(function):
            self._values.append((read, value := read(), name))
            if isinstance(value, np.ndarray):
                self._arrays.append((value, value.tobytes(), name))

    def trust(self, uploaded: Collection[HostArray]) -> None:
        """Stops comparing the contents of arrays that are uploaded at each call anyway. Any other
        may have been copied into the trace, which must then be made again when it changes."""
        self._arrays = [
            (array, data, name)
            for array, data, name in self._arrays
            if array.tobytes() != data or not any(np.may_share_memory(array, x) for x in uploaded)
        ]

    def changed(self) -> str | None:
        """The name of a variable that is not as it was."""
        for read, value, name in self._values:
            if (now := read()) is not value and not _same(now, value):
                return name
        for array, data, name in self._arrays:
            if array.tobytes() != data:
                return name
        return None


def _same(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if type(a) is tuple:
        return len(a) == len(b) and all(x is y or _same(x, y) for x, y in zip(a, b, strict=True))
    return isinstance(a, _PLAIN) and repr(a) == repr(b)


def _variables(function: Any) -> Iterator[tuple[str, Callable[[], Any]]]:
    instance = _UNSET
    while not isinstance(function, types.FunctionType):
        if isinstance(function, functools.partial):
            function = function.func
        elif isinstance(function, types.MethodType):
            instance, function = function.__self__, function.__func__
        elif isinstance(method := type(function).__call__, types.FunctionType):
            instance, function = function, method
        else:
            return
    function = inspect.unwrap(
        function, stop=lambda f: not inspect.isfunction(vars(f)["__wrapped__"])
    )
    code = function.__code__
    names = _names(code)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        yield name, functools.partial(_contents, cell)
        if name == "self":
            instance = _contents(cell)
    for name in names:
        if name in function.__globals__:
            yield name, functools.partial(function.__globals__.get, name, _UNSET)
        if instance is not _UNSET and _is_data(instance, name):
            yield f"self.{name}", functools.partial(getattr, instance, name, _UNSET)


def _names(code: types.CodeType) -> list[str]:
    inner = (_names(x) for x in code.co_consts if isinstance(x, types.CodeType))
    return sorted(set(code.co_names).union(*inner))


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNSET


def _is_data(instance: Any, name: str) -> bool:
    """Not a method or a property, which give a new object at each look."""
    found = inspect.getattr_static(instance, name, _UNSET)
    if name in getattr(instance, "__dict__", ()) or inspect.ismemberdescriptor(found):
        return True
    return found is not _UNSET and not hasattr(found, "__get__")
