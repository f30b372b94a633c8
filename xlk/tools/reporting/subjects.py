"""What the report times. Making these takes no device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from xlk.calls.transfers import HostArray
from xlk.errors import ModelError
from xlk.models.graph import Graph
from xlk.models.loading import read_graph
from xlk.runtime.build.folders import cache_home
from xlk.tools.timing import Shape, made_up_inputs
from xlk.tools.workloads import call_frame, networks, pictures

SAMPLES = {
    "sample segmenter, 256x256": networks.segmenter,
    "sample classifier, 224x224": networks.classifier,
    "sample residual network, 224x224": networks.residual,
}
_EXAMPLES = "selfie_segmentation", "face_detection_short_range", "face_landmark"


@dataclass(frozen=True)
class Subject:
    """A model with its inputs. With a `frame`, it is the model of a call's frame."""

    name: str
    inputs: Mapping[str, HostArray]
    outputs: Sequence[str]
    formats: set[str]  # that it can be had in: "graph", "onnx" or "tflite"
    graph: Graph | None = None  # of a sample
    file: Path | None = None  # a sample has one for the peers, if the onnx package is there
    frame: HostArray | None = None
    expected: Sequence[HostArray] | None = None  # by NumPy
    tolerance: float = 1e-3  # times the largest expected value


def samples(folder: Path) -> Iterator[Subject]:
    """The networks that are made in code, and then the call's frame with the first of them."""
    found = []
    for number, (name, make) in enumerate(SAMPLES.items()):
        graph = make()
        inputs, file = made_up_inputs(graph.inputs, {}), _as_onnx(graph, folder / f"{number}.onnx")
        expected = [networks.in_numpy(graph, inputs["image"])]
        outputs, formats = [graph.outputs[0].name], {"graph", "onnx"} if file else {"graph"}
        found.append(Subject(name, inputs, outputs, formats, graph, file, expected=expected))
    yield from found

    segmenter, frame = found[0], pictures.noise(call_frame.HEIGHT, call_frame.WIDTH)
    assert segmenter.graph
    picture = call_frame.in_numpy(partial(networks.in_numpy, segmenter.graph), frame)
    name, tolerance = "a call's frame, 720p", call_frame.LEVELS / picture.max()
    yield replace(segmenter, name=name, frame=frame, expected=[picture], tolerance=tolerance)


def _as_onnx(graph: Graph, path: Path) -> Path | None:
    if not find_spec("onnx"):
        return None
    from onnx import TensorProto, helper, numpy_helper

    inputs, outputs = (
        [helper.make_tensor_value_info(x.name, TensorProto.FLOAT, x.shape) for x in ports]
        for ports in (graph.inputs, graph.outputs)
    )
    nodes = [helper.make_node(x.op, x.inputs, x.outputs, **x.attributes) for x in graph.nodes]
    constants = [numpy_helper.from_array(x, name) for name, x in graph.constants.items()]
    whole = helper.make_graph(nodes, "sample", inputs, outputs, constants)
    model = helper.make_model(whole, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    path.write_bytes(model.SerializeToString())
    return path


def examples() -> Iterator[Subject]:
    """Those of the examples' models that are on disk and can be read. None is downloaded."""
    for name in _EXAMPLES:
        with suppress(OSError, ModuleNotFoundError, ModelError):
            path = cache_home() / "xlk-examples" / f"{name}.tflite"
            yield _of_file(f"MediaPipe's {name}", path, read_graph(path), {})


def given(files: Sequence[str], shapes: Mapping[str, Shape]) -> list[Subject]:
    """They go by number, since a file's name may be private. A shape serves each model that has
    that input; the one named "" serves each whose only input is dynamic."""
    found, unused = [], set(shapes)
    for number, path in enumerate((Path(file).expanduser() for file in files), 1):
        graph = read_graph(path)
        names = [port.name for port in graph.inputs]
        if len(names) == 1 and None in (graph.inputs[0].shape or [None]):
            names.append("")
        own = {name: shape for name, shape in shapes.items() if name in names}
        found.append(_of_file(f"your model {number}", path, graph, own))
        unused -= set(own)
    for name in unused:
        wanted = f"an input {name!r}" if name else "one input, which is dynamic"
        raise ValueError(f"--shape is for a model with {wanted}, and none is given")
    return found


def _of_file(name: str, path: Path, graph: Graph, shapes: Mapping[str, Shape]) -> Subject:
    with path.open("rb") as file:
        kind = "tflite" if file.read(8)[4:] == b"TFL3" else "onnx"
    inputs = made_up_inputs(graph.inputs, shapes)
    name += f", {kind}, of {' and '.join(str(x.shape) for x in inputs.values())}"
    return Subject(name, inputs, [x.name for x in graph.outputs], {kind}, file=path)
