"""How `jit` takes the device's place, and how a function handles values that a replay brings.

Outside a trace, `compute` and `decide` only call the function that they are given.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from xlk.dtypes import Deferred
from xlk.layout import Layout
from xlk.plans.plan import Planner, Signature
from xlk.runtime.device import Device
from xlk.tensor import Tensor


class Placeholder(Tensor):
    """A tensor without data, on which calls are recorded instead of run."""

    __slots__ = ()

    def record(
        self, planner: Planner, operands: Sequence[Any], parameters: tuple[Any, ...], out: Any
    ) -> tuple[Tensor, ...]:
        raise NotImplementedError


class Tracer(ABC):
    """While one is active, calls go to it and nothing reaches a device."""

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
    def allocate(self, layout: Layout, device: Device) -> Tensor: ...

    @abstractmethod
    def upload(self, array: Any, layout: Layout, device: Device) -> Tensor: ...

    @abstractmethod
    def derive(self, copy: Any, original: Any) -> None: ...

    @abstractmethod
    def compute(self, function: Callable[..., Any], values: Sequence[Any]) -> Any: ...

    @abstractmethod
    def window(self, x: Tensor, offset: Any) -> Tensor: ...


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
    """`function(*values)`, for host scalars that may be run-time inputs of a trace. A replay calls
    it again if any is, or if there are none."""
    active = tracer()
    if active is not None:
        return active.compute(function, values)
    if any(isinstance(x, Deferred) for x in values):
        raise TypeError("this number was made while a jitted function was traced: it has no value")
    return function(*values)


def shifted(x: Tensor, offset: Any) -> Tensor:
    """The view `offset` elements further on, where `offset` may come from `compute`."""
    active = tracer()
    if active is not None and isinstance(offset, Deferred):
        return active.window(x, offset)
    return x._view(x._layout, offset)
