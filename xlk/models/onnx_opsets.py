"""Rewrites a node of an older opset, or of ONNX Runtime's own, in the newest opset's form."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from xlk.calls.transfers import HostArray
from xlk.errors import ModelError
from xlk.models.graph import Node, describe

OLDEST_OPSET = 7
NEWEST_OPSET = 29
# The ops that become others here, and so are not in the op table.
REPLACED_OPS = ("Scan", "Scatter", "SequenceMap", "Upsample", "com.microsoft.FusedConv")

_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod SumSquare".split()
# The opset in which attributes became operands, and those attributes in the operands' order.
_NOW_OPERANDS = {
    "Clip": (11, ("min", "max")),
    "Dropout": (12, ("ratio",)),
    "Pad": (11, ("pads", "value")),
    "ReduceSum": (13, ("axes",)),
    "Slice": (10, ("starts", "ends", "axes")),
    "Split": (13, ("split",)),
    "Squeeze": (13, ("axes",)),
    "TopK": (10, ("k",)),
    "Unsqueeze": (13, ("axes",)),
    "Upsample": (9, ("scales",)),
    **{f"Reduce{name}": (18, ("axes",)) for name in _REDUCTIONS},
}
# The attributes that FusedConv's `activation_params` are.
_FUSED_PARAMETERS = {
    "Relu": (), "Sigmoid": (), "Tanh": (), "LeakyRelu": ("alpha",), "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
}  # fmt: skip


def upgraded(node: Node, opset: int, constants: dict[str, HostArray]) -> list[Node]:
    """Adds the constants that the new nodes read to `constants`."""
    if node.op == "com.microsoft.FusedConv":
        return [new for old in _unfused(node) for new in upgraded(old, OLDEST_OPSET, constants)]
    if node.op in _NOW_OPERANDS and opset < _NOW_OPERANDS[node.op][0]:
        node = _with_operands(node, _NOW_OPERANDS[node.op][1], constants)
    if node.op in _REWRITES and opset < _REWRITES[node.op][0]:
        node = _REWRITES[node.op][1](node)
    return [node]


def _with_operands(node: Node, names: tuple[str, ...], constants: dict[str, HostArray]) -> Node:
    attributes, inputs = dict(node.attributes), list(node.inputs)
    for name in names:
        value = attributes.pop(name, None)
        inputs.append("" if value is None else f"{name} of {node.outputs}")
        if value is not None:
            try:
                dtype = np.float32 if isinstance(value, float) or name == "scales" else np.int64
                constants[inputs[-1]] = np.array(value, dtype)
            except (ValueError, TypeError, OverflowError):
                raise ModelError(f"{describe(node)}: its {name} is {value!r}") from None
    return replace(node, inputs=tuple(inputs), attributes=attributes)


def _unfused(node: Node) -> list[Node]:
    """FusedConv is a convolution, plus an optional fourth operand, and then an activation."""
    attributes = dict(node.attributes)
    activation = attributes.pop("activation", "Identity")
    numbers = attributes.pop("activation_params", ())
    names = _FUSED_PARAMETERS.get(activation, ())
    if activation not in (*_FUSED_PARAMETERS, "Identity") or np.shape(numbers) != (len(names),):
        raise ModelError(f"{describe(node)}: the activation {activation}{numbers} is not supported")
    last = f"convolution of {node.outputs}"
    nodes = [Node("Conv", node.inputs[:3], (last,), attributes, node.name)]
    if node.inputs[3:]:
        nodes.append(Node("Add", (last, *node.inputs[3:]), (f"sum of {node.outputs}",)))
    parameters = dict(zip(names, numbers, strict=True))
    return [*nodes, Node(activation, nodes[-1].outputs, node.outputs, parameters, node.name)]


def _changed(node: Node, op: str | None = None, **attributes: Any) -> Node:
    return replace(node, op=op or node.op, attributes={**node.attributes, **attributes})


def _flattening(node: Node) -> Node:
    """These once worked on all the axes from `axis` on as one."""
    return _changed(node, axis=node.attributes.get("axis", 1), flattens=True)


def _resize(node: Node) -> Node:
    """Its nearest pixel was found by rounding down when enlarging, and up when shrinking."""
    node = replace(node, inputs=(*node.inputs[:1], "", *node.inputs[1:]))
    mode = "linear" if (old := node.attributes.get("mode", "nearest")) == "bilinear" else old
    rules = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "legacy"}
    return _changed(node, "Resize", mode=mode, **rules)


def _grid_sample(node: Node) -> Node:
    return _changed(node, mode=str(node.attributes.get("mode", "linear")).removeprefix("bi"))


# The opset from which a node needs no rewriting, and the rewrite.
_REWRITES: dict[str, tuple[int, Callable[[Node], Node]]] = {
    "GridSample": (20, _grid_sample),
    "Hardmax": (13, _flattening),
    "LogSoftmax": (13, _flattening),
    "Resize": (11, _resize),
    "Scatter": (NEWEST_OPSET, lambda node: _changed(node, "ScatterElements")),
    "Softmax": (13, _flattening),
    "Upsample": (NEWEST_OPSET, _resize),
}
