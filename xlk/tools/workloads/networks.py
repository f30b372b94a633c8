"""Small vision networks with random weights, as graphs of ONNX's ops, and their values in NumPy."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xlk.calls.transfers import HostArray
from xlk.core.dtypes import float32
from xlk.models.graph import Graph, Node, Port

Ops = Mapping[str, Callable[..., Any]]


class _Network:
    """Each method adds layers after the value that it is given, and names their result."""

    def __init__(self, height: int, width: int) -> None:
        self._input = Port("image", (1, 3, height, width), float32)
        self._nodes: list[Node] = []
        self._constants: dict[str, HostArray] = {}
        self._channels, self._random = {"image": 3}, np.random.default_rng(0)

    def op(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op} {len(self._nodes)}"
        self._nodes.append(Node(op, inputs, (name,), attributes))
        self._channels[name] = self._channels[inputs[0]]
        return name

    def _constant(self, values: Any) -> str:
        self._constants[name := f"constant {len(self._constants)}"] = np.asarray(values, float32)
        return name

    def conv(
        self, x: str, out: int, size: int = 1, stride: int = 1, group: int = 1, then: str = "Relu"
    ) -> str:
        """The weights are scaled so that values neither grow nor fade from layer to layer."""
        weight = self._random.standard_normal((out, self._channels[x] // group, size, size))
        weight *= np.sqrt((2 if then == "Relu" else 0.5) / weight[0].size)
        operands = map(self._constant, (weight, self._random.uniform(-0.1, 0.1, out)))
        window = {"strides": (stride, stride), "pads": (size // 2,) * 4}
        y = self.op("Conv", x, *operands, group=group, **window)
        self._channels[y] = out
        return self.op(then, y) if then else y

    def inverted(self, x: str, wide: int, out: int, stride: int = 1, excites: bool = False) -> str:
        """MobileNet's block."""
        y = self.conv(self.conv(x, wide), wide, 3, stride, group=wide)
        if excites:
            squeezed = self.conv(self.op("GlobalAveragePool", y), wide // 4)
            y = self.op("Mul", y, self.conv(squeezed, wide, then="Sigmoid"))
        y = self.conv(y, out, then="")
        return self.op("Add", x, y) if (stride, out) == (1, self._channels[x]) else y

    def doubled(self, x: str) -> str:
        scales = self._constant([1, 1, 2, 2])
        how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self.op("Resize", x, "", scales, mode="nearest", **how)

    def graph(self, y: str) -> Graph:
        return Graph((self._input,), (Port(y, None, float32),), tuple(self._nodes), self._constants)


def tiny(height: int, width: int) -> Graph:
    """A mask from one layer of each common kind. Each takes a while to compile."""
    net = _Network(height, width)
    x = net.conv(net.conv("image", 16, 3, 2), 16, 3, group=16)
    x = net.conv(net.conv(x, 32), 32, 3, 2)
    return net.graph(net.conv(x, 1, then="Sigmoid"))


def segmenter() -> Graph:
    """An encoder and a decoder that give a mask, as in a video call."""
    net = _Network(256, 256)
    levels = [net.conv("image", 16, 3, 2)]
    for wide, out in (32, 16), (72, 24), (96, 32):
        x = net.inverted(levels[-1], wide, out, 2)
        levels.append(net.inverted(x, wide, out, excites=True))
    x = levels.pop()
    for skipped, out in zip(levels[::-1], (24, 16, 16), strict=True):
        x = net.op("Add", net.doubled(net.conv(x, out)), skipped)
        x = net.conv(x, out, 3, group=out)
    return net.graph(net.conv(x, 1, then="Sigmoid"))


def classifier() -> Graph:
    """Depthwise and 1x1 layers, down to a small map with many channels."""
    net = _Network(224, 224)
    x = net.conv("image", 16, 3, 2)
    for out in 24, 32, 64, 160:
        x = net.inverted(net.inverted(x, 3 * out, out, 2), 6 * out, out)
    return net.graph(net.conv(net.op("GlobalAveragePool", net.conv(x, 640)), 1000, then=""))


def residual() -> Graph:
    """Dense 3x3 layers."""
    net, x = _Network(224, 224), "image"
    for out in 32, 64, 128, 256:
        x = net.conv(x, out, 3, 2)
        x = net.op("Relu", net.op("Add", x, net.conv(x, out, 3, then="")))
    return net.graph(x)


def evaluated(graph: Graph, ops: Ops, values: Mapping[str, Any]) -> Any:
    """The output, by another library's functions. `values` has the input and the constants."""
    known = dict(values)
    for node in graph.nodes:
        operands = [known[name] for name in node.inputs if name]
        known[node.outputs[0]] = ops[node.op](*operands, **node.attributes)
    return known[graph.outputs[0].name]


def _conv(x: HostArray, weight: HostArray, bias: HostArray, **how: Any) -> HostArray:
    pad, stride = how["pads"][0], how["strides"][0]
    padded = np.pad(x[0], ((0, 0), (pad, pad), (pad, pad)))
    windows = sliding_window_view(padded, weight.shape[2:], (1, 2))[:, ::stride, ::stride]
    if how["group"] == 1:
        y = np.tensordot(weight, windows, ((1, 2, 3), (0, 3, 4)))
    else:
        y = np.einsum("cij,chwij->chw", weight[:, 0], windows)
    result: HostArray = y[None] + bias[:, None, None]
    return result


_IN_NUMPY: Ops = {
    "Add": np.add,
    "Conv": _conv,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdims=True),
    "Mul": np.multiply,
    "Relu": lambda x: np.maximum(x, 0),
    "Resize": lambda x, scales, **how: x.repeat(2, 2).repeat(2, 3),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


def in_numpy(graph: Graph, image: HostArray) -> HostArray:
    values = {**graph.constants, "image": image.astype(np.float64)}
    result: HostArray = evaluated(graph, _IN_NUMPY, values)
    return result
