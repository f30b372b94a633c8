"""How `jit` takes the device's place, and how a function handles values that a replay brings.

While a function is traced, a number or a NumPy array that may differ at the next call is a
`Deferred`. It can be used like its value, but whatever Python reads of it is fixed in the trace.
`compute` is the way to check or convert one without that. Outside a trace, the functions here
only pass their arguments on.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn, TypeAlias

from xlk.dtypes import Deferred
from xlk.layout import Layout
from xlk.plans.plan import Planner, Signature
from xlk.runtime.device import Device
from xlk.tensor import Tensor

Parameters: TypeAlias = tuple[Hashable, ...]


class Placeholder(Tensor):
    """A tensor without data, on which calls are recorded instead of run."""

    __slots__ = ()

    def record(
        self, planner: Planner, operands: Sequence[Any], parameters: tuple[Any, ...], out: Any
    ) -> tuple[Tensor, ...]:
        raise NotImplementedError


class UploadedArray(Tensor):
    """A tensor in a trace, where the plain function has a NumPy array."""

    __slots__ = ()

    def on_host(self) -> Any:
        """The array that it equals, or itself once it has been computed or written."""
        raise NotImplementedError

    def taken(self) -> Tensor:
        """What an upload of the array would give: a tensor that shares nothing with it."""
        raise NotImplementedError


class Unchanging:
    """An object that never changes, so that as an argument of a jitted function it goes by
    identity."""


class LateParameters(tuple[Any, ...]):
    """A planner's parameters as they are now. A replay has its own, as this `variable`."""

    variable: Any
    origin: Any  # what they come from, for messages
    changes_shapes: bool


class Tracer(ABC):
    """While one is active, calls go to it and nothing reaches a device."""

    refusal: Exception | None = None  # of something that the plain function is allowed to do

    @abstractmethod
    def works_in_place(self, signature: Signature, device: Device) -> bool:
        """Plans the call, and says whether an input may be the very view that it writes."""

    @abstractmethod
    def record(
        self, signature: Signature, operands: Sequence[Any], outs: Sequence[Tensor], device: Device
    ) -> list[Tensor]:
        """Adds the call to the trace, and gives its results."""

    @abstractmethod
    def may_meet(self, a: Tensor, b: Tensor) -> bool:
        """Whether two tensors that are apart now may overlap at a replay."""

    @abstractmethod
    def forbid_writes(self, tensors: Sequence[Tensor], why: str) -> None:
        """Makes any later call that writes to their memory a TypeError."""

    @abstractmethod
    def allocate(self, layout: Layout, device: Device) -> Tensor: ...

    @abstractmethod
    def upload(self, array: Any, layout: Layout, device: Device) -> Tensor: ...

    @abstractmethod
    def write_to(self, array: Any) -> NoReturn:
        """For an `out` that is an array, and for which the function was given no tensor."""

    @abstractmethod
    def window(self, x: Tensor, offset: Any) -> Tensor: ...

    @abstractmethod
    def compute(self, function: Callable[..., Any], values: Sequence[Any]) -> Any: ...

    @abstractmethod
    def decide(self, function: Callable[..., Any], values: Sequence[Any]) -> Any: ...

    @abstractmethod
    def parameters(
        self, function: Callable[..., Parameters], values: Sequence[Any], changes_shapes: bool
    ) -> Parameters: ...

    @abstractmethod
    def fixed(self, value: Any) -> Any: ...


_tracer: ContextVar[Tracer | None] = ContextVar("xlk_tracer", default=None)
tracer = _tracer.get


@contextmanager
def tracing(active: Tracer | None) -> Iterator[None]:
    """With None, the calls in the block run at once, even in the middle of a trace."""
    token = _tracer.set(active)
    try:
        yield
    finally:
        _tracer.reset(token)


def compute(function: Callable[..., Any], *values: Any) -> Any:
    """`function(*values)`, for host data that may be deferred, also inside lists. A replay calls
    it again if any is, or if there are no values at all."""
    active = tracer()
    return function(*values) if active is None else active.compute(function, values)


def decide(function: Callable[..., Any], *values: Any) -> Any:
    """`compute` for a choice among plans. It gives a plain value, and another value traces anew."""
    active = tracer()
    return function(*values) if active is None else active.decide(function, values)


def parameters(
    function: Callable[..., Parameters], *values: Any, changes_shapes: bool = False
) -> Parameters:
    """`function(*values)`, as all the parameters of a call. If a value is a slider's, a replay
    plans that one call for each new value. Where that `changes_shapes`, it is traced again."""
    active = tracer()
    return (
        function(*values) if active is None else active.parameters(function, values, changes_shapes)
    )


def fixed(value: Any) -> Any:
    """`value` with nothing deferred in it. The trace then holds only for these contents."""
    active = tracer()
    return value if active is None else active.fixed(value)


def on_host(x: Any) -> Any:
    """For an operand that a function treats differently as a NumPy array and as a tensor."""
    return x.on_host() if isinstance(x, UploadedArray) else x


def shifted(x: Tensor, offset: Any) -> Tensor:
    """The view `offset` elements further on, where `offset` may come from `compute`."""
    active = tracer()
    if active is not None and isinstance(offset, Deferred):
        return active.window(x, offset)
    return x._view(x._layout, offset)
