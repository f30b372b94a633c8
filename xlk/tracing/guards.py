"""The variables that a function names, and whether they still are what they were when traced."""

from __future__ import annotations

import dis
import functools
import inspect
import types
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from xlk.transfers import HostArray

_UNSET = object()
_PLAIN = (int, float, str, bytes, np.generic)


class Guards:
    def __init__(self) -> None:
        self._watched: list[Any] = []
        self._values: list[tuple[Callable[[], Any], Any, str]] = []
        self._arrays: list[tuple[HostArray, bytes, str]] = []

    def watch(self, function: Any) -> None:
        """Takes the present values of a function's closure, globals and attributes of `self`."""
        if any(function is other for other in self._watched):
            return
        self._watched.append(function)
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
    own = code.co_varnames[0] if instance is not _UNSET and code.co_varnames else "self"
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        yield name, functools.partial(_contents, cell)
        if name == own:
            instance = _contents(cell)
    global_names, attributes = _names(code, own)
    for name in sorted(global_names & function.__globals__.keys()):
        yield name, functools.partial(function.__globals__.get, name, _UNSET)
    for name in sorted(attributes) if instance is not _UNSET else ():
        if _is_data(instance, name):
            yield f"self.{name}", functools.partial(getattr, instance, name, _UNSET)


def _names(code: types.CodeType, own: str) -> tuple[set[str], set[str]]:
    """The globals that the code reads, and the attributes that it reads from the variable `own`."""
    global_names: set[str] = set()
    attributes: set[str] = set()
    last = None  # the variable that is on top of the stack
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL":
            global_names.add(step.argval)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and last == own:
            attributes.add(step.argval)
        elif isinstance(step.argval, types.CodeType):
            inner = _names(step.argval, own)
            global_names, attributes = global_names | inner[0], attributes | inner[1]
        if "LOAD_FAST" in step.opname or step.opname == "LOAD_DEREF":
            last = step.argval[-1] if isinstance(step.argval, tuple) else step.argval
        elif step.opname not in ("COPY", "DUP_TOP", "EXTENDED_ARG"):
            last = None
    return global_names, attributes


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
    return not hasattr(found, "__get__")
