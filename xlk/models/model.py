"""A loaded model: it checks its inputs, and keeps one jitted plan for each set of their shapes.

Pickles name this module and its class, so neither may move.
"""

from __future__ import annotations

import threading
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from xlk import dispatch, dtypes, interception, sharing, transfers
from xlk.errors import ModelError
from xlk.functions.pickling import arguments_of, state_of
from xlk.models import stored
from xlk.models.constants import Constant, as_tensor
from xlk.models.deciding import host_values
from xlk.models.evaluation import PlacedGraph, Value
from xlk.models.graph import Graph, Port, describe
from xlk.runtime.background import in_background
from xlk.runtime.device import Device
from xlk.runtime.general_plans import is_warming, warming
from xlk.runtime.pool import Storage
from xlk.runtime.selection import get_device
from xlk.tensor import Tensor
from xlk.tracing import jit
from xlk.tracing.recorder import profiled
from xlk.transfers import HostArray, TensorLike

_MAX_PLANS = 256
# A larger input is data, and planning anew for each of its values would never end.
_MAX_DECIDING_ELEMENTS = 4096


class Model:
    """A model on a device, from `xlk.load_model`. Call it with its inputs, by position or by name,
    to get its one output, or a tuple of them in the file's order."""

    def __init__(self, graph: Graph, device: Device) -> None:
        self._inputs, self._outputs, self._device = graph.inputs, graph.outputs, device
        self._graph = PlacedGraph(graph, device)
        self._deciding = host_values(self._graph.head)
        self._plans: dict[Hashable, Any] = {}
        self._lock, self._is_warmed = threading.Lock(), False

    @property
    def inputs(self) -> tuple[Port, ...]:
        """Records of `name`, `shape` and `dtype`. A dynamic extent is None."""
        return self._inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        """Records of `name`, `shape` and `dtype`. A dynamic extent is None."""
        return self._outputs

    @property
    def device(self) -> Device:
        return self._device

    def __call__(self, /, *inputs: TensorLike, **named: TensorLike) -> Any:
        results = self._results(inputs, named)
        return results[0] if len(results) == 1 else results

    def run(self, inputs: Mapping[str, TensorLike]) -> dict[str, Tensor]:
        """The outputs by name, for the inputs by name."""
        if not isinstance(inputs, Mapping):
            raise TypeError(f"run: expected a dict, not {type(inputs).__name__}. {self._usage()}")
        results = self._results((), inputs)
        return {port.name: x for port, x in zip(self._outputs, results, strict=True)}

    def warmup(self, /, *inputs: TensorLike, **named: TensorLike) -> None:
        """Plans and compiles for inputs like these, without running the model. One whose shapes
        depend on the data is run, since only that shows what it needs."""
        self._warm(*self._plan(inputs, named))

    def warmup_async(self, /, *inputs: TensorLike, **named: TensorLike) -> Future[None]:
        """`warmup` on another thread, in such a way that this one can go on running frames."""
        plan, values = self._plan(inputs, named)
        return in_background(lambda: self._warm(plan, values))

    def explain(self, /, *inputs: TensorLike, **named: TensorLike) -> str:
        """The kernels that a call with these inputs launches, and the ops that each fuses."""
        plan, values = self._plan(inputs, named)
        return str(plan.explain(*self._uploaded(values)))

    def _warm(self, plan: Any, values: Sequence[Tensor | HostArray]) -> None:
        plan.warmup(*(tensors := self._uploaded(values)))
        if self._graph.tail is not None:
            results = plan(*tensors)
            with warming():  # other data will bring other counts
                self._finish(results)

    def _finish(self, results: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return results if self._graph.tail is None else _apart(self._graph.finish(results), ())

    def _results(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> tuple[Tensor, ...]:
        """A model writes to no input, so a large array is read where it lies."""
        if self._graph.tail is not None:
            transfers.refuse_in_a_trace(
                f"the shape of the result of the {describe(self._graph.tail.nodes[0])} depends on "
                "the data, so this model cannot be called inside a jitted function"
            )
        plan, values = self._plan(inputs, named)
        lent = [self._borrowed(x) for x in values]
        tensors = self._uploaded([x if y is None else y for x, y in zip(values, lent, strict=True)])
        try:
            results: tuple[Tensor, ...] = plan(*tensors)
        finally:
            if any(x is not None for x in lent):
                self._device._queue.finish()
        return self._finish(results)

    def _borrowed(self, x: Tensor | HostArray) -> Tensor | None:
        if type(x) is np.ndarray and x.flags.c_contiguous and sharing.is_worth_borrowing(x):
            return sharing.borrow(x, self._device)
        return None

    def _uploaded(self, values: Sequence[Tensor | HostArray]) -> list[Tensor]:
        return [transfers.as_tensor(x, self._device) for x in values]

    def _plan(
        self, inputs: Sequence[Any], named: Mapping[str, Any]
    ) -> tuple[Any, list[Tensor | HostArray]]:
        """The jitted function for these inputs, and its arguments."""
        given = zip(self._inputs, self._in_order(inputs, named), strict=True)
        checked = [(port, self._checked(port, value)) for port, value in given]
        known = {x.name: self._read(x, value) for x, value in checked if x.name in self._deciding}
        values = [value for x, value in checked if x.name not in known]
        key = (*[x.shape for x in values], *[(x.shape, x.tobytes()) for x in known.values()])
        with self._lock:
            plan = self._plans.pop(key, None) or _jitted(self._graph, self._inputs, known)
            self._is_warmed |= is_warming()
            plan._history.is_warmed = self._is_warmed
            self._plans[key] = plan  # the first is the one that has been unused for longest
            if len(self._plans) > _MAX_PLANS:
                del self._plans[next(iter(self._plans))]
        return plan, values

    def _in_order(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        if len(inputs) == len(self._inputs) and not named:
            return inputs
        names = [port.name for port in self._inputs]
        if not inputs and list(named) == names:
            return list(named.values())
        rest = names[len(inputs) :]
        faults = [
            *([f"{len(inputs)} inputs are too many"] if len(inputs) > len(names) else []),
            *(f"there is no input {name!r}" for name in named if name not in names),
            *(f"{name!r} is given twice" for name in names[: len(inputs)] if name in named),
            *(f"the input {name!r} is missing" for name in rest if name not in named),
        ]
        if faults:
            raise TypeError(f"{faults[0]}. {self._usage()}")
        return [*inputs, *(named[name] for name in rest)]

    def _checked(self, port: Port, value: Any) -> Tensor | HostArray:
        if type(value) is np.ndarray and (value.shape, value.dtype) == (port.shape, port.dtype):
            return value
        if port.name in self._deciding:  # a trace that calls the model holds for this value alone
            value = interception.fixed(interception.on_host(value))
        elif isinstance(value, Tensor) and value.device is not self._device:
            value = interception.on_host(value)
        if not isinstance(value, Tensor):
            value = self._array(port, value)
        elif value.device is not self._device:
            where = f"is on {value.device}, but the model is on {self._device}"
            raise ValueError(f"the input {port.name!r} {where}")
        if value.dtype != port.dtype:
            raise TypeError(f"the input {port.name!r} is {value.dtype}. {self._usage()}")
        if port.shape is not None and (
            len(port.shape) != value.ndim
            or any(n not in (None, m) for n, m in zip(port.shape, value.shape, strict=True))
        ):
            raise ValueError(f"the input {port.name!r} has shape {value.shape}. {self._usage()}")
        checked: Tensor | HostArray = value
        return checked

    def _array(self, port: Port, value: Any) -> HostArray:
        """Python's numbers take the input's dtype, unless they are of a wider kind."""
        try:
            array = transfers.host_array(value)
            if "buif".index(dtypes.kind(array.dtype)) <= "buif".index(dtypes.kind(port.dtype)):
                return transfers.host_array(value, port.dtype)
        except (TypeError, ValueError):
            kind = f"is a {type(value).__name__}, not a tensor or an array of numbers"
            raise TypeError(f"the input {port.name!r} {kind}. {self._usage()}") from None
        return array

    def _read(self, port: Port, value: Tensor | HostArray) -> HostArray:
        """The host's copy of an input that decides a shape or a branch."""
        why = f"the input {port.name!r} decides a shape or a branch at {self._deciding[port.name]}"
        if value.size > _MAX_DECIDING_ELEMENTS:
            raise ModelError(f"{why}, which is not supported for {value.size:,} elements")
        try:
            return np.asarray(value).copy()
        except TypeError:
            if interception.tracer() is None:
                raise
            raise TypeError(f"{why}, so under jit it must be a NumPy array or numbers") from None

    def _usage(self) -> str:
        return f"The model takes {_signature(self._inputs) or 'no inputs'}"

    def __repr__(self) -> str:
        return f"<Model: {_signature(self._inputs)} -> {_signature(self._outputs)}>"

    def __getstate__(self) -> dict[str, Any]:
        """The simplified graph with plain weights, as packed ones suit only one kind of device."""
        return state_of(graph=stored.to_plain(self._graph.on_host()))

    def __setstate__(self, state: dict[str, Any]) -> None:
        Model.__init__(self, stored.from_plain(arguments_of(self, state)["graph"]), get_device())


def _jitted(graph: PlacedGraph, ports: Sequence[Port], known: Mapping[str, HostArray]) -> Any:
    def model(*tensors: Tensor) -> tuple[Tensor, ...]:
        rest = iter(tensors)
        inputs: list[Value] = [
            Constant(known[port.name], graph.device) if port.name in known else next(rest)
            for port in ports
        ]
        with profiled(None):  # jit follows each call to find a user's code, and there is none here
            return _apart(graph(inputs), tensors)

    return jit(model)


def _apart(results: Sequence[Value], inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Contiguous tensors that share no memory with an input, a weight or one another."""
    taken, tensors = {id(x._storage) for x in inputs}, []
    for result in results:
        x = as_tensor(result)
        is_weight = type(x._storage) is Storage  # what a trace makes has no memory yet
        if is_weight or id(x._storage) in taken or not x._layout.is_contiguous:
            x = dispatch.copy(x)
        taken.add(id(x._storage))
        tensors.append(x)
    return tuple(tensors)


def _signature(ports: Sequence[Port]) -> str:
    return ", ".join(
        f"{x.name!r}: {x.dtype} {'of any shape' if x.shape is None else x.shape}" for x in ports
    )
