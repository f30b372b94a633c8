"""The report of `xlk bench`: a model's times on made-up inputs, whole and layer by layer."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xlk.calls import transfers
from xlk.calls.transfers import HostArray
from xlk.core import dtypes
from xlk.models import Precision
from xlk.models.constants import Constant
from xlk.models.deciding import host_values
from xlk.models.evaluation import PlacedGraph
from xlk.models.graph import Graph, Node, Port, describe
from xlk.models.loading import read_graph
from xlk.models.model import Model
from xlk.runtime.device import Device
from xlk.runtime.profiler import profile
from xlk.runtime.selection import get_device

Shape = tuple[int, ...]

_SECONDS = 1.0  # how long the whole model is timed for
_FEWEST_RUNS = 3
_LISTED_LAYERS = 10


def report(file: str, shapes: Mapping[str, Shape], precision: Precision) -> Iterator[str]:
    """The lines, each as soon as it is known. The shape named "" is that of the only input."""
    device, start = get_device(), time.perf_counter()
    graph = read_graph(file)
    model = Model(graph, device, precision)
    loading = time.perf_counter() - start
    yield f"{file} on {device.name}"
    yield from (f"input   {_declared(port)}" for port in model.inputs)
    yield from (f"output  {_declared(port)}" for port in model.outputs)

    inputs = made_up_inputs(model.inputs, shapes)
    yield f"\ntimed with {', '.join(f'{name!r} {x.shape}' for name, x in inputs.items())}"
    start = time.perf_counter() - loading
    outputs = _outputs(model, inputs)
    yield f"first result: {time.perf_counter() - start:.2f} s, with loading and compiling"
    runs = repeated(lambda: _outputs(model, inputs))
    yield (
        f"each run: {statistics.median(runs) * 1e3:.3f} ms (median of {len(runs)}), "
        f"{min(runs) * 1e3:.3f} ms (best), from NumPy inputs to NumPy outputs"
    )

    if precision == "fast":
        yield "\nhow far each output moves from float32's, as a share of its largest value:"
        exact = _outputs(Model(graph, device), inputs)
        for port, found, expected in zip(model.outputs, outputs, exact, strict=True):
            yield f"{movement(found, expected):9.1e}  {port.name!r}"

    yield "\nthe costliest layers, each timed alone on the device:"
    profiled = _ProfiledGraph(graph, device, precision == "fast")
    layers = sorted(_timed_layers(profiled, inputs), key=lambda layer: -layer.seconds)
    total = sum(layer.seconds for layer in layers)
    for layer in layers[:_LISTED_LAYERS]:
        yield f"{layer.seconds * 1e3:9.3f} ms {layer.seconds / total:4.0%}  {layer.label}"
    yield f"{total * 1e3:9.3f} ms       in all {len(layers)} that launch a kernel"


def _declared(port: Port) -> str:
    return f"{port.name!r}: {port.dtype} {'of any shape' if port.shape is None else port.shape}"


def made_up_inputs(ports: Sequence[Port], shapes: Mapping[str, Shape]) -> dict[str, HostArray]:
    """Noise from 0 to 1 for floats. Other inputs get ones, which suit tokens and masks alike."""
    names = [port.name for port in ports]
    if len(ports) == 1:
        shapes = {name or names[0]: shape for name, shape in shapes.items()}
    for name in set(shapes) - set(names):
        raise ValueError(f"--shape names the input {name!r}, but the inputs are {names}")
    random, inputs = np.random.default_rng(0), {}
    for port in ports:
        shape = shapes[port.name] if port.name in shapes else _only_shape(port)
        values = random.random(shape) if dtypes.is_float(port.dtype) else np.ones(shape)
        inputs[port.name] = values.astype(port.dtype)
    return inputs


def _only_shape(port: Port) -> Shape:
    """A dynamic first extent is taken for the batch, and is 1."""
    if port.shape is None or None in port.shape[1:]:
        pattern = ",".join(
            "N" if extent is None else str(extent) for extent in port.shape or [None]
        )
        raise ValueError(f"the input {port.name!r} is dynamic: give --shape {port.name}={pattern}")
    return tuple(1 if extent is None else extent for extent in port.shape)


def _outputs(model: Model, inputs: Mapping[str, HostArray]) -> list[HostArray]:
    """With the items of a sequence in its place."""
    lists = (x if isinstance(x, list) else [x] for x in model.run(inputs).values())
    return [output.numpy() for outputs in lists for output in outputs]


def repeated(work: Callable[[], object], seconds: float | None = None) -> list[float]:
    """The time of each run, for so long and at least a few times."""
    runs, deadline = list[float](), time.perf_counter() + (_SECONDS if seconds is None else seconds)
    while (start := time.perf_counter()) < deadline or len(runs) < _FEWEST_RUNS:
        work()
        runs.append(time.perf_counter() - start)
    return runs


def movement(found: HostArray, expected: HostArray) -> float:
    """The largest difference, as a share of the largest finite value that is expected. It is
    infinite for another shape, and for a NaN that only one of them has."""
    if found.shape != expected.shape:
        return np.inf
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    differs = (found != expected) & ~(np.isnan(found) & np.isnan(expected))
    worst = np.abs(found[differs] - expected[differs]).max(initial=0)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return float(worst / (largest or 1)) if np.isfinite(worst) else np.inf


@dataclass
class _Layer:
    label: str
    runs: list[float] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return min(self.runs)


class _ProfiledGraph(PlacedGraph):
    """Called outside `jit`, where no launch serves two nodes."""

    def __init__(self, graph: Graph, device: Device, is_fast: bool) -> None:
        super().__init__(graph, device, is_fast)
        self.layers: dict[int, _Layer] = {}

    def _apply(self, node: Node, operands: list[Any], *, must_fold: bool) -> list[Any]:
        with profile() as record:
            results = super()._apply(node, operands, must_fold=must_fold)
        if seconds := sum(launch.seconds for launch in record.launches):
            shapes = " ".join(str(x.shape) for x in operands[:2] if hasattr(x, "shape"))
            layer = self.layers.setdefault(id(node), _Layer(f"{describe(node)}, of {shapes}"))
            layer.runs.append(seconds)
        return results


def _timed_layers(profiled: _ProfiledGraph, inputs: Mapping[str, HostArray]) -> list[_Layer]:
    device, on_host = profiled.device, host_values(profiled.head)
    values = [
        Constant(x, device) if name in on_host else transfers.as_tensor(x, device)
        for name, x in inputs.items()
    ]
    for _ in range(_FEWEST_RUNS):
        profiled.finish(profiled(values), values)
    return list(profiled.layers.values())
