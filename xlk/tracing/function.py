"""The jitted function: its replays, methods, and pickling."""

from __future__ import annotations

import collections
import contextlib
import functools
import importlib
import inspect
import itertools
import threading
import types
import warnings
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, Generic, ParamSpec, TypeVar, overload

from xlk import interception, trees
from xlk.errors import CompileError, named
from xlk.runtime import other_threads
from xlk.runtime.background import in_background
from xlk.runtime.general_plans import is_warming
from xlk.runtime.programs import tracing_allowed
from xlk.runtime.selection import get_device
from xlk.runtime.tuning import tuned_by, tuner
from xlk.tracing import claims, holders, record
from xlk.tracing.attempt import Recording
from xlk.tracing.history import History
from xlk.tracing.replay import Replay, Values
from xlk.tracing.run_time_values import examples, is_run_time
from xlk.tracing.signatures import Invocation, aliasing, describe, describe_static
from xlk.tracing.watched import TRACES_ATTRIBUTE

P = ParamSpec("P")
R = TypeVar("R")
Key = tuple[Any, ...]  # the device, the overlaps, the keywords, and a part for each argument

_binding_lock = threading.Lock()

MAX_TRACES = 32
_WARN_AT = 10  # traces of one function
_MAX_REHEARSALS = 8  # calls that `warmup` looks ahead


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
        # By signature, the last one used first. The lists are replaced and never changed, so that
        # a call needs no lock.
        self._replays: dict[Key, list[Replay]] = {}
        self._history = History()
        self._bound: dict[int, Jitted[..., R]] = {}
        # By signature, so that threads share a trace instead of racing to it.
        self._locks: weakref.WeakValueDictionary[Key, Any] = weakref.WeakValueDictionary()
        self._stored: frozenset[int] = frozenset()  # the objects that its replays store into
        self._traces = 0
        self._causes: collections.deque[str] = collections.deque(maxlen=_WARN_AT)
        self._last_parts: dict[str, object] = {}

    def __call__(self, *args: P.args, **keywords: P.kwargs) -> R:
        if interception.tracer() or (args and isinstance(args[0], interception.Placeholder)):
            return self._function(*args, **keywords)
        key, inputs = self._signature(args, keywords)
        stored = self._stored
        if stored:
            claims.begin_storing(stored)
        try:
            found = self._find_undisturbed(key, inputs)
            if not isinstance(found, str):
                result: R = found[0].run(found[1])
                return result
        finally:
            if stored:
                claims.end_storing(stored)
        if any(map(is_run_time, trees.leaves((args, keywords)))):  # of another thread's trace
            args, keywords = examples((args, keywords))
            return self(*args, **keywords)
        with self._lock(key):
            replay, values = self._find_or_trace(key, self._invocation(key, inputs, args, keywords))
        claims.begin_storing(replay.stored)
        try:
            result = replay.run(values)
        finally:
            claims.end_storing(replay.stored)
        return result

    def warmup(self, *args: P.args, **keywords: P.kwargs) -> None:
        """Traces and compiles for arguments like these. It runs nothing and changes no state.

        If a call leaves a state that needs another trace, as a first frame does, it makes that too.
        """
        key, inputs = self._signature(args, keywords)
        invocation = self._invocation(key, inputs, args, keywords)
        steps: list[Replay] = []
        with self._lock(key), other_threads.giving_way():
            while len(steps) < _MAX_REHEARSALS:
                replay, values = self._find_or_trace(key, invocation, runs=False, after=steps)
                if replay in steps:
                    break
                replay.warm_up(values)
                steps.append(replay)
                if replay not in self._replays.get(key, ()):
                    break

    def warmup_async(self, *args: P.args, **keywords: P.kwargs) -> Future[None]:
        """`warmup` on another thread, in such a way that this one can go on running frames."""
        return in_background(functools.partial(self.warmup, *args, **keywords))

    def explain(self, *args: P.args, **keywords: P.kwargs) -> str:
        """The kernels that a call with these arguments launches, and the ops that each fuses."""
        key, inputs = self._signature(args, keywords)
        invocation = self._invocation(key, inputs, args, keywords)
        with self._lock(key):
            return self._find_or_trace(key, invocation, runs=False)[0].explanation

    def _lock(self, key: Key) -> Any:
        with _binding_lock:
            return self._locks.setdefault(key, threading.RLock())

    def _names(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> list[str]:
        names = self._positional[: len(args)]
        return names + [self._rest] * (len(args) - len(names)) + list(keywords)

    def _signature(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Key, list[Any]]:
        inputs: list[Any] = []
        arguments = zip(self._names(args, keywords), (*args, *keywords.values()), strict=True)
        try:
            parts = [
                (describe_static if name in self._static else describe)(value, name, inputs)
                for name, value in arguments
            ]
        except TypeError as error:
            raise named(self._name, error) from None
        return (get_device(), aliasing(inputs), tuple(keywords), *parts), inputs

    def _invocation(
        self, key: Key, inputs: list[Any], args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Invocation:
        names, values = self._names(args, keywords), (*args, *keywords.values())
        device, overlaps, keyword_names = key[:3]
        return Invocation(
            self._function, names, values, keyword_names, self._static, inputs, overlaps, device
        )

    def _find(
        self, key: Key, inputs: list[Any], *, beside_a_trace: bool = False
    ) -> tuple[Replay, Values] | str:
        """A replay with its values, or else why the last one used will not do."""
        replays, cause = self._replays.get(key, ()), ""
        for replay in replays:
            if is_warming() and not replay.is_warmed:
                cause = "it is being warmed"
                continue
            if tuner() and not replay.is_tuned and tuner().may_work():
                cause = "it is being tuned"
                continue
            values = replay.bind(inputs, beside_a_trace=beside_a_trace)
            if not isinstance(values, str):
                if cause:
                    self._replays[key] = [replay, *(x for x in replays if x is not replay)]
                return replay, values
            cause = cause or values
        return cause

    def _find_undisturbed(self, key: Key, inputs: list[Any]) -> tuple[Replay, Values] | str:
        """`_find`, but never with a value that another thread's trace has stored for the moment."""
        while True:
            ended, beside_a_trace = claims.traces_ended, claims.are_any()
            found = self._find(key, inputs, beside_a_trace=beside_a_trace)
            if claims.are_any():
                replays = self._replays.get(key, ())
                is_disturbed = any(claims.may_be_stored(replay.read) for replay in replays)
                if not beside_a_trace or (is_disturbed and claims.wait_for_a_trace(ended)):
                    continue
            if ended == claims.traces_ended:
                return found

    def _find_or_trace(
        self, key: Key, invocation: Invocation, *, runs: bool = True, after: Iterable[Replay] = ()
    ) -> tuple[Replay, Values]:
        """For the state that the replays `after` would leave."""
        undo: list[holders.Undo] = []
        self._history.is_warmed |= is_warming()
        with record.alone():
            try:
                for earlier in after:
                    if not isinstance(values := earlier.bind(invocation.inputs), str):
                        earlier.pretend(values, undo)
                found = self._find(key, invocation.inputs)
                if not isinstance(found, str):
                    return found
                with tuned_by(None):  # what runs now, such as packing weights, runs once
                    recording = record.record(invocation, self._history)
            finally:
                holders.take_back(undo)
        cause = recording.single_use or found or self._changed_part(key, invocation)
        try:
            if not tracing_allowed.get():
                raise CompileError(
                    f"{self._name} would have to be traced, inside no_compile(retrace=False), "
                    f"because {cause.replace('keeps changing', 'has changed')}"
                )
            replay = self._replay_of(recording, runs=runs)
        except BaseException:
            runs = False
            raise
        finally:
            if recording.strays and not runs:
                record.forget(recording.caches)
        self._remember(key, replay, recording)
        self._count(cause)
        return replay, self._first_values(replay, recording, invocation)

    def _replay_of(self, recording: Recording, *, runs: bool) -> Replay:
        build = functools.partial(Replay, self._name, recording)
        if tuner() and tuner().may_work():
            tuned: Replay = tuner().tuned_replay(lambda: build(may_fall_back=False), recording)
            tuned.is_tuned = True
            return tuned
        # A warm-up is asked for, and so builds the kernels that are best for its sizes.
        return build(may_fall_back=self._history.is_warmed and runs and not is_warming())

    @staticmethod
    def _first_values(replay: Replay, recording: Recording, invocation: Invocation) -> Values:
        """The settings as they are after the compile, if the trace holds for those."""
        with record.alone():
            values = "" if recording.single_use else replay.bind(invocation.inputs)
        recorded = recording.host.values.copy()
        recording.host.values.clear()  # the recorder is in a cycle, and would keep the arguments
        return recorded if isinstance(values, str) else values

    def _remember(self, key: Key, replay: Replay, recording: Recording) -> None:
        if recording.single_use:
            return
        with _binding_lock:
            replays = self._replays.copy()  # a call on another thread may be looking
            replays[key] = [replay, *replays.pop(key, ())]
            if sum(map(len, replays.values())) > MAX_TRACES:
                oldest = next(iter(replays))
                replays[oldest] = replays[oldest][:-1]
                if not replays[oldest]:
                    del replays[oldest]
            self._stored = frozenset().union(*(x.stored for each in replays.values() for x in each))
            dropped, self._replays = self._replays, replays
        del dropped  # not under the lock: a replay's objects may have finalizers

    def _changed_part(self, key: Key, invocation: Invocation) -> str:
        """Why a signature is new."""
        parts = itertools.groupby(zip(invocation.names, key[3:], strict=True), key=lambda x: x[0])
        last, self._last_parts = self._last_parts, {name: tuple(group) for name, group in parts}
        changed = [repr(name) for name, part in self._last_parts.items() if last.get(name) != part]
        if not self._traces:
            return "it has not been warmed up"
        if changed:
            names = " and ".join(changed)
            return f"argument {names} keeps changing in value, shape, strides or dtype"
        return "its device, or the overlap of its arguments, keeps changing"

    def _count(self, cause: str) -> None:
        self._traces += 1
        self._causes.appendleft(cause)
        if self._traces == _WARN_AT:
            ((usual, _),) = collections.Counter(self._causes).most_common(1)
            message = f"{self._name} has been traced {_WARN_AT} times, because {usual}"
            warnings.warn(message, RuntimeWarning, stacklevel=4)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """Each instance has traces of its own, kept in it so that they go when it does."""
        if instance is None:
            return self
        with _binding_lock:
            own = getattr(instance, "__dict__", None)
            home = self._bound if own is None else own.setdefault(TRACES_ATTRIBUTE, _Methods())
            key = id(instance) if own is None else id(self)
            bound = home.get(key)
            if bound is None or getattr(bound._function, "__self__", None) is not instance:
                if own is not None and bound is not None:  # a shallow copy shares its original's
                    home = own[TRACES_ATTRIBUTE] = _Methods()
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

    Tensors, arrays and numbers may change from call to call, in its arguments and in the state that
    it reads, unless the argument is named in `static`. The result has `warmup`,
    `warmup_async` and `explain`.
    """
    names = (static,) if isinstance(static, str) else tuple(static)
    if function is None:
        return lambda function: jit(function, static=names)
    if not callable(function):
        raise TypeError(f"jit: expected a function, not {type(function).__name__}")
    return Jitted(function, names)
