"""Makes the ops between DequantizeLinear and QuantizeLinear work on the integers themselves."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlk.calls.transfers import HostArray
from xlk.core import dtypes
from xlk.models.graph import Node
from xlk.models.passes.rewriting import Context, as_pass, operand

_BYTES = (dtypes.int8, dtypes.uint8)


@as_pass
def keep_levels(context: Context, node: Node) -> list[Node] | None:
    """An op that only picks elements needs no floats, if both sides have the same levels."""
    picker = node.op == "QuantizeLinear" and context.makers.get(node.inputs[0])
    if not picker or not _only_picks(picker):
        return None
    source = context.maker(picker.inputs[0], "DequantizeLinear")
    if source is None or (levels := _levels(context, node)) is None:
        return None
    if levels != _levels(context, source):
        return None
    return [replace(picker, inputs=(source.inputs[0], *picker.inputs[1:]), outputs=node.outputs)]


def _only_picks(node: Node) -> bool:
    if node.op == "Resize":
        crops = node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        return node.attributes.get("mode", "nearest") == "nearest" and not crops
    return node.op in ("MaxPool", "Transpose", "Reshape", "Flatten") and not any(node.outputs[1:])


def _levels(context: Context, node: Node) -> tuple[object, ...] | None:
    """A conversion's dtype, zero point and scale, if every level comes back from it as it was."""
    scale, zero = _scale(context, node), context.constants.get(operand(node, 2))
    if scale is None or zero is None or zero.size != 1 or zero.dtype not in _BYTES:
        return None
    return (zero.dtype, zero.item(), scale.item()) if 1e-30 < scale.item() < 1e30 else None


@as_pass
def sum_in_integers(context: Context, node: Node) -> list[Node] | None:
    if node.op == "Conv":
        return _convolution(context, node)
    layer = node.op == "QuantizeLinear" and context.sole_maker(node.inputs[0], "IntegerConvToFloat")
    if not layer or _scale(context, node) is None or not _has_byte_levels(context, node):
        return None
    *operands, bias = layer.inputs
    inputs = (*operands, *node.inputs[1:], bias)
    return [replace(layer, op="QLinearConv", inputs=inputs, outputs=node.outputs)]


def _scale(context: Context, node: Node, outputs: int = 1) -> HostArray | None:
    """The float32 scale of a conversion, if it is one number, or one for each of `outputs`."""
    scale = context.constants.get(operand(node, 1))
    if scale is None or scale.dtype != dtypes.float32 or node.attributes.get("block_size"):
        return None
    if any(node.attributes.get(name) is not None for name in ("output_dtype", "precision")):
        return None
    by_output = scale.shape == (outputs,) and node.attributes.get("axis", 1) == 0
    return scale.ravel() if scale.size == 1 or by_output else None


def _has_byte_levels(context: Context, node: Node) -> bool:
    zero = context.constants.get(operand(node, 2))
    return zero is not None and zero.dtype in _BYTES


def _constant(context: Context, name: str) -> tuple[Node, HostArray, HostArray] | None:
    """The DequantizeLinear that makes a value of a constant, with that constant and its scale."""
    node = context.maker(name, "DequantizeLinear")
    levels = context.constants.get(node.inputs[0]) if node else None
    if node is None or levels is None or not levels.ndim:
        return None
    scale = _scale(context, node, len(levels))
    return None if scale is None else (node, levels, scale)


def _convolution(context: Context, node: Node) -> list[Node] | None:
    transpose = context.maker(node.inputs[0], "Transpose")
    x = context.maker((transpose or node).inputs[0], "DequantizeLinear")
    weight = _constant(context, node.inputs[1])
    if x is None or weight is None or not _has_byte_levels(context, x):
        return None
    (w, levels, w_scale), scale = weight, _scale(context, x)
    if scale is None or levels.dtype not in _BYTES or levels.ndim not in (3, 4):
        return None
    bias = ""
    if operand(node, 2):
        # The bias is added to the sums, so it has to be in their unit.
        found = _constant(context, node.inputs[2])
        if found is None or found[1].dtype != dtypes.int32:
            return None
        zero = context.constants.get(operand(found[0], 2), np.array(bool(operand(found[0], 2))))
        same_size = w_scale.size == found[2].size or 1 in (w_scale.size, found[2].size)
        if zero.any() or not (same_size and np.allclose(found[2], scale * w_scale, 1e-6, 0)):
            return None
        bias = found[0].inputs[0]
    before = []
    if transpose:
        before = [replace(transpose, inputs=x.inputs[:1], outputs=(context.new_name(),))]
    source = before[0].outputs[0] if before else x.inputs[0]
    inputs = (source, *x.inputs[1:], *w.inputs[:2], operand(w, 2), bias)
    return [*before, replace(node, op="IntegerConvToFloat", inputs=inputs)]
