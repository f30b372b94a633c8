"""Rewrites a node of an older opset, or of ONNX Runtime's own, in the newest opset's form."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from xlk.calls.transfers import HostArray
from xlk.errors import ModelError
from xlk.models.graph import Node, describe
from xlk.models.onnx_building import Nodes, spelt_out
from xlk.models.onnx_fused import FUSED

OLDEST_OPSET = 6
NEWEST_OPSET = 29

_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod SumSquare".split()
# The opset in which attributes became operands, and those attributes in the operands' order.
_NOW_OPERANDS = {
    "Clip": (11, ("min", "max")),
    "DFT": (20, ("axis",)),
    "Dropout": (12, ("ratio",)),
    "Pad": (11, ("pads", "value")),
    "ReduceSum": (13, ("axes",)),
    "Slice": (10, ("starts", "ends", "axes")),
    "Split": (13, ("split",)),
    "Squeeze": (13, ("axes",)),
    "TopK": (10, ("k",)),
    "Unsqueeze": (13, ("axes",)),
    **{f"Reduce{name}": (18, ("axes",)) for name in _REDUCTIONS},
}
_BROADCASTING = "Add And Div Equal Greater Less Mul Or Pow Sub Xor".split()
# Attributes that later opsets dropped, and that change no result.
_DROPPED = {
    "BatchNormalization": ("consumed_inputs", "is_test", "spatial"),
    "Dropout": ("is_test",),
    "Gemm": ("broadcast",),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), ("output_sequence",)),
}


def upgraded(node: Node, opset: int, constants: dict[str, HostArray]) -> list[Node]:
    """Adds the constants that the new nodes read to `constants`. Old converters stamped a later
    opset on earlier forms, so those that an attribute gives away are taken in any."""
    if rewrite := _SPELT_OUT.get(node.op):
        return spelt_out(node, rewrite, constants)
    if node.op in _BROADCASTING and node.attributes.keys() & {"broadcast", "axis"}:
        return spelt_out(node, partial(_broadcasting, node.op), constants)
    if node.op == "PRelu" and opset < 7:
        return spelt_out(node, partial(_broadcasting, node.op, broadcast=1, axis=1), constants)
    if dropped := _DROPPED.get(node.op):
        attributes = {name: x for name, x in node.attributes.items() if name not in dropped}
        node = replace(node, attributes=attributes)
    if node.op == "Upsample" and not node.inputs[1:]:
        node = _with_operands(_with_scales(node), ("scales",), constants)
    if node.op == "DFT" and opset < 20:
        node = replace(
            node, inputs=(*node.inputs, "")[:2], attributes={"axis": 1, **node.attributes}
        )
    if node.op in _NOW_OPERANDS and opset < _NOW_OPERANDS[node.op][0]:
        node = _with_operands(node, _NOW_OPERANDS[node.op][1], constants)
    if node.op in _REWRITES and opset < _REWRITES[node.op][0]:
        node = _REWRITES[node.op][1](node)
    return [node]


def _broadcasting(
    op: str, new: Nodes, a: str, b: str, /, *, broadcast: int = 0, axis: int | None = None
) -> str:
    return new.add(op, a, new.AlignedAt(b, a, axis=axis) if broadcast and axis is not None else b)


def _with_scales(node: Node) -> Node:
    """The first Upsample had one for the height and one for the width."""
    attributes = dict(node.attributes)
    pair = [attributes.pop(f"{name}_scale", None) for name in ("height", "width")]
    return (
        node if None in pair else replace(node, attributes={"scales": (1, 1, *pair), **attributes})
    )


def _image_scaler(new: Nodes, x: str, /, *, scale: float = 1.0, bias: Any = ()) -> str:
    offsets = np.array(bias or [0], np.float32, ndmin=1)
    return new.ScaleChannels(x, np.full_like(offsets, scale), offsets)


def _crop(new: Nodes, x: str, /, *, border: Any, scale: Any = ()) -> str:
    """`scale` is the result's height and width, in place of the borders at the far sides."""
    left, top, right, bottom = border
    ends = np.add((top, left), scale) if scale else [-n or 2**62 for n in (bottom, right)]
    return new.Slice(x, *(np.array(each, np.int64) for each in ((top, left), ends, (2, 3))))


def _constant_fill(
    new: Nodes, x: str = "", /, *, dtype: Any = None, extra_shape: Any = (),
    input_as_shape: int = 0, shape: Any = (), value: float = 0.0,
) -> str:  # fmt: skip
    first = np.array(shape, np.int64) if not x else x if input_as_shape else new.Shape(x)
    extents = new.Concat(first, np.array(extra_shape, np.int64), axis=0)
    fill = np.array([value], np.float32 if dtype is None else dtype)
    return new.ConstantOfShape(extents, value=fill)


_SPELT_OUT: dict[str, Callable[..., Any]] = {
    "ConstantFill": _constant_fill,
    "Crop": _crop,
    "DynamicSlice": lambda new, /, *operands: new.Slice(*operands),
    "ImageScaler": _image_scaler,
    "Scale": lambda new, x, /, *, scale=1.0: new.Affine(x, alpha=scale),
    **FUSED,
}
# The ops that a reader turns into others, and so are not in the op table.
REPLACED_OPS = ("Scan", "Scatter", "SequenceMap", "Upsample", *_SPELT_OUT)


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


def _roi_align(node: Node) -> Node:
    rule = {"coordinate_transformation_mode": "output_half_pixel"}
    return replace(node, attributes={**rule, **node.attributes})


def _grid_sample(node: Node) -> Node:
    return _changed(node, mode=str(node.attributes.get("mode", "linear")).removeprefix("bi"))


# The opset from which a node needs no rewriting, and the rewrite.
_REWRITES: dict[str, tuple[int, Callable[[Node], Node]]] = {
    "GridSample": (20, _grid_sample),
    "HammingWindow": (29, lambda node: _changed(node, alpha=25 / 46, beta=21 / 46)),
    "Hardmax": (13, _flattening),
    "LogSoftmax": (13, _flattening),
    "Resize": (11, _resize),
    "RoiAlign": (16, _roi_align),
    "Scatter": (NEWEST_OPSET, lambda node: _changed(node, "ScatterElements")),
    "Softmax": (13, _flattening),
    "Upsample": (NEWEST_OPSET, _resize),
}
