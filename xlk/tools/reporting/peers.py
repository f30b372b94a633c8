"""Other runtimes, with their telemetry off, on the CPU and on whatever else they find.

Each function gives the ways in which its peer can run a subject's model. They are in float32
unless their names say otherwise.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

from xlk.calls.transfers import HostArray
from xlk.tools.reporting.subjects import Subject
from xlk.tools.workloads import networks

Run = Callable[[Mapping[str, HostArray]], Sequence[HostArray]]
Ways = Iterator[tuple[str, Callable[[], Run]]]  # a name, and what loads the model

# ONNX Runtime's others are remote, or take minutes to start.
_PROVIDERS = "CPU", "CUDA", "Dml", "CoreML", "ROCM"


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _onnx_runtime(ort: Any, subject: Subject) -> Ways:
    def load(provider: str) -> Run:
        session = ort.InferenceSession(subject.file, providers=[provider])
        if provider not in session.get_providers():  # it would run on the CPU under another name
            raise RuntimeError("it could not start there")
        return lambda inputs: session.run(list(subject.outputs), inputs)

    ort.disable_telemetry_events()
    for name in _PROVIDERS:
        if (provider := f"{name}ExecutionProvider") in ort.get_available_providers():
            yield name, partial(load, provider)


def _litert(litert: Any, subject: Subject) -> Ways:
    def load() -> Run:
        model = import_module("ai_edge_litert.interpreter").Interpreter(
            str(subject.file), num_threads=_cores()
        )
        ports = model.get_input_details() + model.get_output_details()
        places = {port["name"]: port["index"] for port in ports}
        for name, array in subject.inputs.items():
            model.resize_tensor_input(places[name], array.shape)
        model.allocate_tensors()

        def run(inputs: Mapping[str, HostArray]) -> Sequence[HostArray]:
            for name, array in inputs.items():
                model.set_tensor(places[name], array)
            model.invoke()
            return [model.get_tensor(places[name]) for name in subject.outputs]

        return run

    yield "CPU", load


def _openvino(openvino: Any, subject: Subject) -> Ways:
    def load(device: str, **settings: str) -> Run:
        graph = core.read_model(subject.file)
        graph.reshape({name: list(array.shape) for name, array in subject.inputs.items()})
        compiled = core.compile_model(graph, device, {"PERFORMANCE_HINT": "LATENCY", **settings})
        request, ports = compiled.create_infer_request(), [*map(compiled.output, subject.outputs)]

        def run(inputs: Mapping[str, HostArray]) -> Sequence[HostArray]:
            results = request.infer(inputs, share_inputs=True, share_outputs=True)
            return [results[port] for port in ports]

        return run

    core = openvino.Core()
    for device in core.available_devices:
        yield device, partial(load, device, INFERENCE_PRECISION_HINT="f32")
        yield f"{device}, its own precision", partial(load, device)


def _pytorch(torch: Any, subject: Subject) -> Ways:
    """Eager."""
    layers, graph = torch.nn.functional, subject.graph
    ops: networks.Ops = {
        "Add": torch.add,
        "Conv": lambda *x, strides, pads, group: layers.conv2d(*x, strides, pads[0], 1, group),
        "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
        "Mul": torch.mul,
        "Relu": torch.relu_,
        "Resize": lambda x, scales, **how: layers.interpolate(x, scale_factor=2),
        "Sigmoid": torch.sigmoid_,
    }

    def load(device: Any) -> Run:
        assert graph
        torch.set_grad_enabled(False)
        torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True

        def placed(arrays: Mapping[str, HostArray]) -> dict[str, Any]:
            return {name: torch.from_numpy(x).to(device) for name, x in arrays.items()}

        constants = placed(graph.constants)
        return lambda x: [networks.evaluated(graph, ops, constants | placed(x)).cpu().numpy()]

    yield "CPU", partial(load, "cpu")
    for kind in "cuda", "xpu", "mps":
        if getattr(getattr(torch, kind, None), "is_available", bool)():
            yield kind.upper(), partial(load, kind)


def _opencv(cv2: Any, subject: Subject) -> Ways:
    def load() -> Run:
        net = cv2.dnn.readNetFromONNX(str(subject.file))

        def run(inputs: Mapping[str, HostArray]) -> Sequence[HostArray]:
            for name, array in inputs.items():
                net.setInput(array, name)
            return list(net.forward(list(subject.outputs)))

        return run

    yield "CPU", load


class Peer(NamedTuple):
    module: str
    ways: Callable[[Any, Subject], Ways]
    formats: set[str]

    def imported(self) -> Any:
        """Only in a worker, since this changes the process."""
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        return import_module(self.module)


PEERS = {
    "ONNX Runtime": Peer("onnxruntime", _onnx_runtime, {"onnx"}),
    "LiteRT": Peer("ai_edge_litert", _litert, {"tflite"}),
    "OpenVINO": Peer("openvino", _openvino, {"onnx", "tflite"}),
    "PyTorch": Peer("torch", _pytorch, {"graph"}),
    "OpenCV": Peer("cv2", _opencv, {"onnx"}),
}


def installed() -> list[str]:
    return [name for name, peer in PEERS.items() if find_spec(peer.module)]
