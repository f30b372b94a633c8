"""Convolution layers and a whole ResNet-18, at batch 1, in each layout."""

import runpy
from pathlib import Path

import numpy as np

import xlk
from benchmarks import peers
from xlk import nn

LAYOUTS = ("NCHW", "NHWC")
# Inputs, outputs, the image's side, the window's side, stride, groups, target.
LAYERS = {
    "3x3 64>64 at 56": (64, 64, 56, 3, 1, 1, 0.8),
    "1x1 256>128 at 28": (256, 128, 28, 1, 1, 1, 0.9),
    "depthwise 3x3, 96 at 112": (96, 96, 112, 3, 1, 96, 0.9),
    "3x3 stride 2, 64>128 at 56": (64, 128, 56, 3, 2, 1, None),
    "7x7 stride 2, 3>64 at 224": (3, 64, 224, 7, 2, 1, None),
}


def run(bench):
    rng = np.random.default_rng(0)
    torch = peers.torch()
    for name, row in LAYERS.items():
        if any(bench.wants(f"{name}, {layout}") for layout in LAYOUTS):
            layer(bench, torch, rng, name, *row)
    if any(bench.wants(f"ResNet-18 at 224, {layout}") for layout in LAYOUTS):
        network(bench, torch, rng)


def channels_last(torch, array):
    return torch.from_numpy(array).contiguous(memory_format=torch.channels_last)


def layer(bench, torch, rng, name, inputs, outputs, side, size, stride, groups, target):
    """Each peer has its faster layout whichever xlk has: NHWC for PyTorch, NCHW for ORT."""
    x = rng.standard_normal((1, inputs, side, side), np.float32)
    weight = rng.standard_normal((outputs, inputs // groups, size, size), np.float32)
    bias = rng.standard_normal(outputs, np.float32)
    theirs = channels_last(torch, x), channels_last(torch, weight), torch.from_numpy(bias)
    window = {"strides": [stride] * 2, "pads": [size // 2] * 4, "group": groups}
    rivals = {
        "PyTorch": lambda: torch.nn.functional.conv2d(*theirs, stride, size // 2, 1, groups),
        "ORT": peers.onnx_op("Conv", {"x": x}, constants={"w": weight, "b": bias}, **window),
    }

    def in_layout(layout):
        image = nn.convert_layout(x, "NCHW", layout)
        ours = nn.Conv2d(weight, bias, stride, size // 2, 1, groups, layout=layout)
        result = nn.convert_layout(ours(image), layout, "NCHW").numpy()
        for work in rivals.values():
            np.testing.assert_allclose(result, work(), 0, 1e-5 * np.abs(result).max())
        row = f"{name}, {layout}"
        bench.compare(row, lambda: ours(image), rivals, target=target, tolerance=None)

    for layout in LAYOUTS:
        in_layout(layout)


def network(bench, torch, rng):
    """The example's network, with random weights. Batch norm is folded for the peers too."""
    resnet = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "resnet.py"))
    weights = {
        name: rng.uniform(0.5, 1, shape).astype(np.float32)
        if len(shape) == 1
        else rng.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) ** 0.5)
        for name, shape in resnet["shapes"](1000).items()
    }
    x = rng.standard_normal((1, 3, 224, 224), np.float32)
    parts = resnet["STEM"], list(resnet["blocks"]()), weights, x
    rivals = {"PyTorch": torch_network(torch, *parts), "ORT": onnx_network(*parts)}

    def in_layout(layout):
        model = resnet["ResNet18"](weights, layout)
        image, ours = nn.convert_layout(x, "NCHW", layout), xlk.jit(model.__call__)
        bench.compare(f"ResNet-18 at 224, {layout}", lambda: ours(image), rivals, target=0.8)

    for layout in LAYOUTS:
        in_layout(layout)


def torch_network(torch, stem, blocks, weights, x):
    functional, image = torch.nn.functional, channels_last(torch, x)
    head = [torch.from_numpy(weights[name]) for name in ("fc.weight", "fc.bias")]
    folded = {}
    for unit in (stem, *(unit for block in blocks for unit in block if unit)):
        weight, bias = unit.folded(weights)
        folded[unit] = channels_last(torch, weight), torch.from_numpy(bias)

    def convolve(unit, x):
        return functional.conv2d(x, *folded[unit], unit.stride, unit.size // 2)

    def forward():
        x = functional.max_pool2d(convolve(stem, image).relu_(), 3, 2, 1)
        for first, second, shortcut in blocks:
            residual = convolve(shortcut, x) if shortcut else x
            x = convolve(second, convolve(first, x).relu_()).add_(residual).relu_()
        return functional.linear(x.mean((2, 3)), *head)

    return forward


def onnx_network(stem, blocks, weights, x):
    """ORT optimises the graph: it keeps its blocked layout throughout, and fuses the residuals."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    nodes, constants = [], []

    def node(op, source, *operands, **attributes):
        names = [source]
        for operand in operands:
            if isinstance(operand, np.ndarray):
                constants.append(numpy_helper.from_array(operand, f"constant{len(constants)}"))
            names.append(operand if isinstance(operand, str) else constants[-1].name)
        nodes.append(helper.make_node(op, names, [f"value{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def convolve(unit, source):
        window = {"strides": [unit.stride] * 2, "pads": [unit.size // 2] * 4}
        return node("Conv", source, *unit.folded(weights), **window)

    y = node("Relu", convolve(stem, "x"))
    y = node("MaxPool", y, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for first, second, shortcut in blocks:
        residual = convolve(shortcut, y) if shortcut else y
        y = node("Relu", node("Add", convolve(second, node("Relu", convolve(first, y))), residual))
    y = node("Flatten", node("GlobalAveragePool", y))
    y = node("Gemm", y, weights["fc.weight"], weights["fc.bias"], transB=1)

    given = helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)
    result = helper.make_empty_tensor_value_info(y)
    graph = helper.make_graph(nodes, "resnet", [given], [result], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = peers.CORES
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return lambda: session.run(None, {"x": x})[0]
