"""A loaded model: it checks its inputs, and keeps a plan for each set of their shapes.

Pickles name this module and its class, so neither may move.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from xlk.calls import dispatch, sharing, transfers
from xlk.calls.interception import here, on_host, untaped
from xlk.calls.transfers import HostArray, TensorLike
from xlk.core import dtypes
from xlk.core.cache import Cache
from xlk.errors import ModelError
from xlk.functions.pickling import arguments_of, state_of
from xlk.models import planned, saved, stored
from xlk.models.constants import Constant, as_tensor
from xlk.models.graph import Graph, Items, Port, each_tensor
from xlk.models.loading import ModelFile, outline_of, simplified
from xlk.models.planned import PlannedModel
from xlk.runtime.build import programs
from xlk.runtime.device import Device
from xlk.runtime.general_plans import is_warming, warming
from xlk.runtime.pocl import stages
from xlk.runtime.process import other_threads
from xlk.runtime.process.background import in_background
from xlk.runtime.selection import get_device
from xlk.runtime.tuning import tuner
from xlk.tensor import Tensor
from xlk.tracing.plans import Plans
from xlk.tracing.pure import Capture, Recording
from xlk.tracing.rehearsal import Rehearsal
from xlk.tracing.tape import Tape, identity

if TYPE_CHECKING:
    from xlk.models import Precision
    from xlk.models.evaluation import PlacedGraph, Value

_MAX_PLANS = 256
_MAX_VARIANTS = 16  # each has its own copy of the weights
# A larger input is data, and planning anew for each of its values would never end.
_MAX_DECIDING_ELEMENTS = 4096


class Model:
    """A model on a device, from `xlk.load_model`. Call it with its inputs, by position or by name,
    to get its one output, or a tuple of them in the file's order."""

    def __init__(
        self, source: ModelFile | Graph, device: Device, precision: Precision = "float32"
    ) -> None:
        self._precision = precision
        # The graph before the passes, which take the optional inputs for weights.
        self._as_read: Callable[[], Graph]
        if isinstance(source, ModelFile):
            outline, self._as_read = source.outline, source.as_read
        else:
            if optional := source.optional_inputs:
                self._as_read, source = partial(replace, source), simplified(source)
            outline = outline_of(source, optional)
        self._source: ModelFile | Graph | PlacedGraph = source
        self._key = source.key if isinstance(source, ModelFile) else None
        self._inputs, self._outputs, self._device = outline.inputs, outline.outputs, device
        self._deciding, self._has_tail = outline.deciding, outline.has_tail
        self._has_long_loop = False  # for some inputs that it has had
        self._metadata, self._optional_inputs = outline.metadata, outline.optional_inputs
        self._variants: Cache[frozenset[str], Model] = Cache(_MAX_VARIANTS)
        self._recordings: Cache[Hashable, Recording] = Cache(_MAX_PLANS)
        self._planned: Cache[Hashable, PlannedModel] = Cache(_MAX_PLANS)
        self._plans, self._lock = Plans("model", _MAX_PLANS, warns=False), threading.Lock()
        if isinstance(source, ModelFile) and source.key and source.is_new:
            stages.get_ready(device)

    @property
    def _graph(self) -> PlacedGraph:
        from xlk.models.evaluation import PlacedGraph  # it imports every op

        with self._lock:
            if not isinstance(source := self._source, PlacedGraph):
                graph = source.graph() if isinstance(source, ModelFile) else source
                source = self._source = PlacedGraph(graph, self._device, self._precision == "fast")
            return source

    @property
    def inputs(self) -> tuple[Port, ...]:
        """Records of `name`, `shape` and `dtype`. A dynamic extent is None."""
        return self._inputs

    @property
    def optional_inputs(self) -> tuple[Port, ...]:
        """The inputs for which the file has a default. By position, they follow the others."""
        return self._optional_inputs

    @property
    def metadata(self) -> dict[str, str]:
        """The file's own keys and values."""
        return dict(self._metadata)

    @property
    def outputs(self) -> tuple[Port, ...]:
        """Records of `name`, `shape` and `dtype`. A dynamic extent is None."""
        return self._outputs

    @property
    def device(self) -> Device:
        return self._device

    @property
    def precision(self) -> Precision:
        """As it was given to `load_model`."""
        return self._precision

    def __call__(self, /, *inputs: TensorLike, **named: TensorLike) -> Any:
        results = self._taking(inputs, named)._results(inputs, named)
        return results[0] if len(results) == 1 else results

    def run(self, inputs: Mapping[str, TensorLike]) -> dict[str, Tensor]:
        """The outputs by name, for the inputs by name."""
        if not isinstance(inputs, Mapping):
            raise TypeError(f"run: expected a dict, not {type(inputs).__name__}. {self._usage()}")
        results = self._taking((), inputs)._results((), inputs)
        return {port.name: x for port, x in zip(self._outputs, results, strict=True)}

    def warmup(self, /, *inputs: TensorLike, **named: TensorLike) -> None:
        """Plans and compiles for inputs like these, without running the model. One whose shapes
        depend on the data is run, since only that shows what it needs."""
        model = self._taking(inputs, named)
        model._rehearse(*model._split(inputs, named))

    def warmup_async(self, /, *inputs: TensorLike, **named: TensorLike) -> Future[None]:
        """`warmup` on another thread, in such a way that this one can go on running frames."""
        model = self._taking(inputs, named)
        return in_background(partial(model._rehearse, *model._split(inputs, named)))

    def explain(self, /, *inputs: TensorLike, **named: TensorLike) -> str:
        """The kernels that a call with these inputs launches, and the ops that each fuses."""
        model = self._taking(inputs, named)
        return model._rehearse_head(*model._split(inputs, named)).explanation()

    def _taking(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> Model:
        """This model, or its like in which the optional inputs that a call gives are required."""
        if not self._optional_inputs or (len(inputs) <= len(self._inputs) and not named):
            return self
        ports = enumerate(self._optional_inputs, len(self._inputs))
        given = frozenset(x.name for place, x in ports if place < len(inputs) or x.name in named)
        if not given:
            return self
        with self._lock:
            return self._variants.use(given) or self._variants.keep(
                given, Model(simplified(self._as_read(), given), self._device, self._precision)
            )

    def _rehearse_head(self, values: Sequence[Any], known: Mapping[str, HostArray]) -> Rehearsal:
        tape, tensors = Rehearsal(self._plans, None), [self._tensor(x) for x in values]
        with other_threads.giving_way():
            tape.repeat(partial(self._head, tape, tensors, known))
        return tape

    def _rehearse(self, values: Sequence[Any], known: Mapping[str, HostArray]) -> None:
        with other_threads.giving_way():
            found = self._by_itself([self._tensor(x) for x in values], known, is_asked_for=True)
        if found is None:
            self._rehearse_head(values, known)
        else:
            found.playback.prime(())
        if self._has_tail or (found is None and self._has_long_loop):
            tensors = [self._tensor(x) for x in values]
            self._tail(self._gathered(tensors, known), tensors, known, warms=True)

    def _results(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> tuple[Tensor, ...]:
        """A model writes to no input, so a large array is read where it lies."""
        values, known = self._split(inputs, named)
        loans = sharing.Loans()
        try:
            tensors = [self._tensor(x, loans) for x in values]
            results = self._gathered(tensors, known)
            if results and not self._has_tail:
                return results
            return self._tail(results, tensors, known, warms=isinstance(here.tape, Rehearsal))
        finally:
            loans.wait()

    def _tensor(self, x: Tensor | HostArray, loans: sharing.Loans | None = None) -> Tensor:
        if isinstance(x, Tensor):
            return x._view(x._layout)
        is_lent = here.tape is None and x.flags.c_contiguous and sharing.is_worth_borrowing(x)
        borrowed = loans.borrow(x, self._device) if loans and is_lent else None
        return transfers.upload(x, self._device) if borrowed is None else borrowed

    def _gathered(
        self, tensors: list[Tensor], known: Mapping[str, HostArray]
    ) -> tuple[Tensor, ...]:
        if (found := self._by_itself(tensors, known)) is not None:
            return found(tensors)
        tape: Any = here.tape or Tape(self._plans)
        results: tuple[Tensor, ...] = tape.gather(partial(self._head, tape, tensors, known))
        return results

    def _by_itself(
        self, tensors: list[Tensor], known: Mapping[str, HostArray], *, is_asked_for: bool = False
    ) -> PlannedModel | None:
        """None if the call needs a tape: to be fused with others, or for other plans than one."""
        if here.tape is not None or is_warming() or tuner():
            return None
        device, form = self._device, _form(tensors, known)
        if (found := self._planned.use(key := (form, device._target.choices))) is not None:
            return found
        picks = sorted(device._target.choices.picks.items())
        about = programs.disk_key(device, repr(device._target)), picks, form, self._precision
        if (found := saved.load(self._key, about, partial(planned.from_record, device))) is None:
            is_quick = self._plans.is_warmed and not is_asked_for
            if is_quick or len({identity(x._storage) for x in tensors}) < len(tensors):
                return None
            head = partial(self._head, tensors=tensors, known=known)
            if (found := planned.from_tape(self._plans, head)) is None:
                return None
            saved.save(self._key, about, found.as_record)
        return self._planned.keep(key, found)

    def _head(self, tape: Tape, tensors: list[Tensor], known: Mapping[str, HostArray]) -> Any:
        """Puts the graph on the tape as one op, which is recorded once for inputs like these."""

        def record(capture: Capture) -> tuple[Tensor, ...]:
            given = [capture.standing_in(x) for x in tensors]
            results = self._graph(self._values(given, known))
            self._has_long_loop |= not results
            return _apart(results, given)

        if (recording := self._recordings.use(key := _form(tensors, known))) is None:
            recording = Recording(record, owns_its_tensors=True)
            with self._lock:  # threads share one, so that they share its plans
                recording = self._recordings.use(key) or self._recordings.keep(key, recording)
        return recording.add_to(tape, tensors, [])

    def _values(self, tensors: list[Tensor], known: Mapping[str, HostArray]) -> list[Value]:
        """The graph's inputs, from the two parts that `_split` gives."""
        rest = iter(tensors)

        def value(port: Port) -> Value:
            if port.name not in known:
                return next(rest)
            if port.is_sequence:
                return Items(next(rest) for _ in range(known[port.name]))
            return Constant(known[port.name], self._device)

        return list(map(value, self._inputs))

    def _tail(
        self,
        results: tuple[Any, ...],
        tensors: list[Tensor],
        known: Mapping[str, HostArray],
        *,
        warms: bool,
    ) -> tuple[Tensor, ...]:
        """Its shapes change with the data, so it runs op by op, also inside a jitted function."""
        between = [Items(x) if type(x) is list else x for x in results]
        if here.tape is not None:
            here.tape.run()
        with untaped(), warming() if warms else nullcontext():  # other data brings other counts
            return _apart(self._graph.finish(between, self._values(tensors, known)), ())

    def _split(
        self, inputs: Sequence[Any], named: Mapping[str, Any]
    ) -> tuple[list[Tensor | HostArray], dict[str, HostArray]]:
        """The inputs that are data, and by name those that decide a shape or a branch. A
        sequence's items are among the first, and its length is among the second."""
        values, known = [], {}
        for port, value in zip(self._inputs, self._in_order(inputs, named), strict=True):
            if port.is_sequence:
                values += self._items(port, value)
                known[port.name] = np.array(len(value))
            elif port.name in self._deciding:
                known[port.name] = self._read(port, self._checked(port, value))
            else:
                values.append(self._checked(port, value))
        return values, known

    def _items(self, port: Port, value: Any) -> list[Tensor | HostArray]:
        if not isinstance(value, list | tuple):
            kind = f"is a {type(value).__name__}, not a list of tensors"
            raise TypeError(f"the input {port.name!r} {kind}. {self._usage()}")
        if where := self._deciding.get(port.name):
            why = f"the items of {port.name!r} decide a shape or a branch at {where}"
            raise ModelError(f"{why}, which is not supported")
        return [self._checked(port, item) for item in value]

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
        if port.name in self._deciding or getattr(value, "_device", None) is not self._device:
            value = on_host(value)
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
        return np.asarray(value).copy()

    def _usage(self) -> str:
        return f"The model takes {_signature(self._inputs) or 'no inputs'}"

    def __repr__(self) -> str:
        return f"<Model: {_signature(self._inputs)} -> {_signature(self._outputs)}>"

    def __getstate__(self) -> dict[str, Any]:
        """The simplified graph with plain weights, as packed ones suit only one kind of device."""
        graph = self._as_read() if self._optional_inputs else self._graph.on_host()
        return state_of(graph=stored.to_plain(graph), precision=self._precision)

    def __setstate__(self, state: dict[str, Any]) -> None:
        given = {"precision": "float32", **arguments_of(self, state)}
        Model.__init__(self, stored.from_plain(given["graph"]), get_device(), given["precision"])


def _form(tensors: Sequence[Tensor], known: Mapping[str, HostArray]) -> Hashable:
    return *[x._layout for x in tensors], *[(x.shape, x.tobytes()) for x in known.values()]


def _apart(results: Sequence[Value], inputs: Sequence[Tensor]) -> tuple[Any, ...]:
    """Contiguous tensors that share no memory with an input, a weight or one another. A sequence
    becomes a list of such."""
    taken = {id(x._storage) for x in inputs}

    def own(result: Tensor | Constant) -> Tensor:
        x = as_tensor(result)
        is_weight = x._storage.tape is None  # what a recording makes has no memory yet
        if is_weight or id(x._storage) in taken or not x._layout.is_contiguous:
            x = dispatch.copy(x)
        taken.add(id(x._storage))
        return x

    return each_tensor(own, results)


def _signature(ports: Sequence[Port]) -> str:
    return ", ".join(
        f"{x.name!r}: {'a list of ' * x.is_sequence}{x.dtype} "
        f"{'of any shape' if x.shape is None else x.shape}"
        for x in ports
    )
