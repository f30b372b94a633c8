"""The jitted function: its cache of programs, methods, and pickling."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import itertools
import threading
import types
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Generic, ParamSpec, TypeVar, overload

from xlk import interception
from xlk.errors import named
from xlk.runtime.selection import get_device
from xlk.tracing.arguments import aliasing, describe, describe_static
from xlk.tracing.program import Argument, Program
from xlk.tracing.recorder import Recorder

P = ParamSpec("P")
R = TypeVar("R")

MAX_TRACES = 32
_WARN_AT = 10  # traces of one function


class Jitted(Generic[P, R]):
    """A function from `xlk.jit`. Call it as you would the plain one."""

    def __init__(self, function: Callable[P, R], static: tuple[str, ...]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._static = function, static
        self._name = getattr(function, "__name__", type(function).__name__)
        parameters = inspect.signature(function).parameters.values()
        self._positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "args")
        unknown = sorted(set(static) - {p.name for p in parameters})
        if unknown and not any(p.kind == p.VAR_KEYWORD for p in parameters):
            raise ValueError(f"jit: {self._name} has no argument {unknown[0]!r} to make static")
        self._programs: dict[object, Program] = {}
        self._bound: dict[int, Jitted[..., R]] = {}
        self._lock = threading.RLock()
        self._traces = 0
        self._last: dict[str, object] = {}

    def __call__(self, *args: P.args, **keywords: P.kwargs) -> R:
        recorder = interception.tracer()
        if isinstance(recorder, Recorder):
            recorder.guards.watch(self._function)
        if recorder or (args and isinstance(args[0], interception.Placeholder)):
            return self._function(*args, **keywords)
        program, inputs = self._program(args, keywords)
        result: R = program.run(inputs)
        return result

    def warmup(self, *args: P.args, **keywords: P.kwargs) -> None:
        """Traces and compiles for arguments like these, without running anything."""
        self._inspected(args, keywords).warm_up()

    def explain(self, *args: P.args, **keywords: P.kwargs) -> str:
        """The kernels that a call with these arguments launches, and the ops that each fuses."""
        return self._inspected(args, keywords).explanation

    def _inspected(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Program:
        program, inputs = self._program(args, keywords)
        if not program.is_reusable:  # the tensors that it stored would be left without data
            program.run(inputs)
        return program

    def _program(
        self, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Program, list[Any]]:
        names = self._positional[: len(args)]
        names += [self._rest] * (len(args) - len(names)) + list(keywords)
        values = (*args, *keywords.values())
        inputs: list[Any] = []
        try:
            parts = [
                describe_static(value, name)
                if name in self._static
                else describe(value, name, inputs)
                for name, value in zip(names, values, strict=True)
            ]
        except TypeError as error:
            raise named(self._name, error) from None
        device, overlaps = get_device(), aliasing(inputs)
        key = (device, overlaps, tuple(keywords), *parts)
        program = self._programs.get(key)
        if program is not None and not program.changed(inputs):
            return program, inputs

        def call(given: list[Any]) -> R:
            by_name = dict(zip(keywords, given[len(args) :], strict=True))
            return self._function(*given[: len(args)], **by_name)

        with self._lock:
            program = self._programs.get(key)
            reason = program.changed(inputs) if program else None
            if program is None or reason:
                arguments = [
                    Argument(name, value, name in self._static)
                    for name, value in zip(names, values, strict=True)
                ]
                program = Program(
                    self._name, call, self._function, arguments, inputs, overlaps, device
                )
                self._remember(key, program)
                self._count(program, reason, zip(names, parts, strict=True))
        return program, inputs

    def _remember(self, key: object, program: Program) -> None:
        self._programs.pop(key, None)
        if program.is_reusable:
            self._programs[key] = program
        if len(self._programs) > MAX_TRACES:
            del self._programs[next(iter(self._programs))]

    def _count(
        self, program: Program, reason: str | None, parts: Iterable[tuple[str, object]]
    ) -> None:
        last, self._last = self._last, {}
        for name, group in itertools.groupby(parts, key=lambda part: part[0]):
            self._last[name] = tuple(group)
        self._traces += 1
        if self._traces != _WARN_AT:
            return
        changed = [repr(name) for name, part in self._last.items() if last.get(name) != part]
        if not program.is_reusable:
            cause = "it stores a tensor that it made; write into an existing one: t[...] = value"
        elif reason:
            cause = f"{reason} keeps changing; pass it as an argument"
        elif changed:
            cause = (
                f"argument {' and '.join(changed)} keeps changing in value, shape, strides or "
                "dtype; pass a changing int as a NumPy integer"
            )
        else:
            cause = "its device, or the overlap of its arguments, keeps changing"
        message = f"{self._name} has been traced {_WARN_AT} times, because {cause}"
        warnings.warn(message, RuntimeWarning, stacklevel=4)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """Each instance has traces of its own, kept in it so that they go when it does."""
        if instance is None:
            return self
        with self._lock:
            own = getattr(instance, "__dict__", None)
            home = self._bound if own is None else own.setdefault("_xlk_jit", _Methods())
            key = id(instance) if own is None else id(self)
            bound = home.get(key)
            if bound is None or getattr(bound._function, "__self__", None) is not instance:
                if own is not None and bound is not None:  # a shallow copy shares its original's
                    home = own["_xlk_jit"] = _Methods()
                bound = home[key] = Jitted(types.MethodType(self._function, instance), self._static)
                if len(self._bound) > MAX_TRACES:
                    del self._bound[next(iter(self._bound))]
            return bound

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Only the function travels: it is traced again where it arrives."""
        function = self._function
        if isinstance(function, types.MethodType):
            if getattr(function.__self__, self._name, None) is self:
                return getattr, (function.__self__, self._name)
        elif inspect.isfunction(function):
            place = (function.__module__, *function.__qualname__.split("."))
            if _look_up(*place) is self:
                if function.__module__ != "__main__":
                    return _look_up, place
                function = self._undecorated
        return _rejit, (function, self._static)

    @functools.cached_property
    def _undecorated(self) -> Any:
        """The function under a name that leads to it, as its own leads to this object. pickle goes
        by that name, and cloudpickle sends the code, since a worker's `__main__` is another."""
        f: Any = self._function
        twin = types.FunctionType(
            f.__code__, f.__globals__, f.__name__, f.__defaults__, f.__closure__
        )
        twin.__kwdefaults__, twin.__qualname__ = f.__kwdefaults__, f"{f.__qualname__}._undecorated"
        return twin

    def __repr__(self) -> str:
        return f"<xlk.jit of {self._function!r}>"


class _Methods(dict[int, Any]):
    """An instance's jitted methods. A copy or a pickle of the instance starts without them."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ()


def _look_up(module: str, *path: str) -> Any:
    found: Any = None
    with contextlib.suppress(ImportError, AttributeError):
        found = functools.reduce(getattr, path, importlib.import_module(module))
    return found


def _rejit(function: Callable[P, R], static: tuple[str, ...]) -> Jitted[P, R]:
    return Jitted(function, static)


@overload
def jit(function: Callable[P, R], /, *, static: str | Iterable[str] = ()) -> Jitted[P, R]: ...
@overload
def jit(*, static: str | Iterable[str] = ()) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(function: Any = None, /, *, static: str | Iterable[str] = ()) -> Any:
    """Traces a function of xlk calls once for each signature, fuses it, and then replays it.

    Tensors, NumPy arrays, floats and NumPy scalars among its arguments are run-time inputs, unless
    the argument is named in `static`. The result has the methods `warmup` and `explain`.
    """
    names = (static,) if isinstance(static, str) else tuple(static)
    if function is None:
        return lambda function: jit(function, static=names)
    if not callable(function):
        raise TypeError(f"jit: expected a function, not {type(function).__name__}")
    return Jitted(function, names)
