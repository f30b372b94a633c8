"""Folds batch norms, biases and constant scales into the weights of the layer beside them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from xlk.calls.transfers import HostArray
from xlk.core import dtypes
from xlk.models.graph import Graph, Node
from xlk.models.passes.rewriting import LAYERS, Context, operand, rewritten


def fold_scales(graph: Graph) -> Graph:
    with np.errstate(all="ignore"):
        for rule in (_plain_forms, _after_layer, _scaling_convolution, _before_convolution):
            graph = rewritten(graph, rule)
    return graph


def _plain_forms(context: Context, node: Node) -> list[Node] | None:
    """A batch norm as a scale and an offset, and Gemm as a MatMul and a sum."""
    if node.op not in ("BatchNormalization", "Gemm"):
        return None
    arrays: list[Any] = [context.constants.get(name) for name in node.inputs[1:] if name]
    if any(x is None or not dtypes.is_float(x.dtype) for x in arrays) or any(node.outputs[1:]):
        return None
    form = _scale_and_offset if node.op == "BatchNormalization" else _product_and_sum
    return form(context, node, *arrays)


def _scale_and_offset(context: Context, node: Node, *arrays: HostArray) -> list[Node] | None:
    if node.attributes.get("training_mode") or {x.shape for x in arrays} != {(arrays[0].size,)}:
        return None
    gain, bias, mean, variance = (x.astype(np.float64) for x in arrays)
    scale = gain / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    dtype = dtypes.compute_dtype(arrays[0].dtype)
    names = [context.new_constant(x.astype(dtype)) for x in (scale, bias - mean * scale)]
    return [Node("ScaleChannels", (node.inputs[0], *names), node.outputs[:1], {}, node.name)]


def _product_and_sum(
    context: Context, node: Node, b: HostArray, c: HostArray | None = None
) -> list[Node] | None:
    get = node.attributes.get
    if get("transA") or b.ndim != 2:
        return None
    b = b.T if get("transB") else b
    weight = b if get("alpha", 1) == 1 else (b * get("alpha")).astype(b.dtype)
    product = Node(
        "MatMul", (node.inputs[0], context.new_constant(weight)), node.outputs, {}, node.name
    )
    if c is None or not get("beta", 1):
        return [product]
    offset = (c * get("beta", 1)).astype(c.dtype)
    offset = offset.reshape(-1) if offset.shape[-1:] == (offset.size,) else offset
    product = replace(product, outputs=(context.new_name(),))
    return [product, Node("Add", (*product.outputs, context.new_constant(offset)), node.outputs)]


def _parameters(context: Context, layer: Node) -> tuple[HostArray, HostArray] | None:
    """A layer's float weight and its bias, if they are constants that fit each other."""
    weight, get = context.constants.get(layer.inputs[1]), layer.attributes.get
    if weight is None or not dtypes.is_float(weight.dtype) or not weight.size or get("activation"):
        return None
    groups = get("group", 1)
    if weight.ndim < 2 or (weight.ndim == 2) != (layer.op == "MatMul"):
        return None
    if groups < 1 or len(weight) % groups:
        return None
    outputs = len(weight) if layer.op == "Conv" else weight.shape[1] * groups
    bias = context.constants.get(operand(layer, 2)) if operand(layer, 2) else np.zeros(outputs)
    return None if bias is None or bias.shape != (outputs,) else (weight, bias.astype(np.float64))


def _grouped(weight: HostArray, layer: Node) -> HostArray:
    """With the axes (group, first axis within it, second axis, taps)."""
    groups = layer.attributes.get("group", 1)
    return weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)


def _with_parameters(
    context: Context, layer: Node, weight: HostArray | None, bias: HostArray
) -> Node | None:
    """None if the new values do not fit the dtype. With no `weight`, that stays as it is."""
    old = context.constants[layer.inputs[1]]
    arrays = [x.astype(old.dtype) for x in (weight, bias) if x is not None]
    if not all(np.isfinite(x).all() for x in arrays):
        return None
    name = layer.inputs[1] if weight is None else context.new_constant(arrays[0].reshape(old.shape))
    inputs = (layer.inputs[0], name, context.new_constant(arrays[-1]), *layer.inputs[3:])
    return replace(layer, inputs=inputs)


def _as_affine(context: Context, node: Node) -> tuple[str, Any, Any] | None:
    """(x, scale, offset), if the node is `x * scale + offset` with constants. One may be None."""
    if node.op == "ScaleChannels":
        return node.inputs[0], *(context.constants[name] for name in node.inputs[1:])  # type: ignore[return-value]
    if node.op not in ("Add", "Sub", "Mul", "Div"):
        return None
    x, other = node.inputs
    if node.op in ("Add", "Mul") and x in context.constants:
        x, other = other, x
    if (by := context.constants.get(other)) is None or not dtypes.is_float(by.dtype):
        return None
    if node.op in ("Add", "Sub"):
        return x, None, by if node.op == "Add" else -by
    return x, by if node.op == "Mul" else 1 / by.astype(np.float64), None


def _after_layer(context: Context, node: Node) -> list[Node] | None:
    affine = _as_affine(context, node)
    layer = affine and context.sole_maker(affine[0], *LAYERS)
    if not (affine and layer and (parameters := _parameters(context, layer))):
        return None
    (weight, bias), (_, scale, offset) = parameters, affine
    # The shape, as far as it is known, of a value that varies only with the output channel.
    shape = bias.shape if layer.op == "MatMul" else (1, len(bias), *[1] * (weight.ndim - 2))
    if node.op == "ScaleChannels":
        fits = layer.op != "MatMul" and scale.shape == bias.shape
    else:
        given = (offset if scale is None else scale).shape
        pairs = zip(given[::-1], shape[::-1], strict=False)
        fits = len(given) <= len(shape) and all(n in (1, m) for n, m in pairs)
    if not fits:
        return None
    scaled = None
    if scale is not None:
        scale = np.broadcast_to(scale.reshape(-1).astype(np.float64), bias.shape)
        grouped, bias = _grouped(weight, layer), bias * scale
        axes = (len(grouped), -1, 1, 1) if layer.op == "Conv" else (len(grouped), 1, -1, 1)
        scaled = grouped * scale.reshape(axes)
    bias = bias if offset is None else bias + offset.reshape(-1)
    new = _with_parameters(context, layer, scaled, bias)
    return [replace(new, outputs=node.outputs)] if new else None


def _scaling_convolution(context: Context, node: Node) -> list[Node] | None:
    """A depthwise 1x1 layer, as some converters write a batch norm. As a map it can be fused."""
    parameters, get = node.op == "Conv" and _parameters(context, node), node.attributes.get
    if not parameters or operand(node, 3) or any(get("pads", ())):
        return None
    weight, bias = parameters
    is_plain = {*get("strides", ()), *get("kernel_shape", ())} <= {1} and len(weight) > 1
    if not is_plain or weight.shape != (get("group"), 1, 1, 1):
        return None
    dtype = dtypes.compute_dtype(weight.dtype)
    names = [context.new_constant(x.reshape(-1).astype(dtype)) for x in (weight, bias)]
    return [Node("ScaleChannels", (node.inputs[0], *names), node.outputs, {"rank": 4}, node.name)]


def _before_convolution(context: Context, node: Node) -> list[Node] | None:
    """An offset can be folded only if there is no padding, whose zeros would not have had it."""
    source = node.op == "Conv" and context.sole_maker(node.inputs[0], "ScaleChannels", "Mul", "Div")
    affine = _as_affine(context, source) if source else None
    if not (source and affine and (parameters := _parameters(context, node))):
        return None
    (weight, bias), (x, scale, offset), get = parameters, affine, node.attributes.get
    grouped = _grouped(weight, node)
    groups, _, inputs, _ = grouped.shape
    if source.op == "ScaleChannels":
        padded = any(get("pads", ())) or get("auto_pad", "").startswith("SAME") or operand(node, 3)
        if padded or scale.size != groups * inputs:
            return None
        bias = bias + (grouped * offset.reshape(groups, 1, inputs, 1)).sum((2, 3)).reshape(-1)
        scale = scale.reshape(groups, 1, inputs, 1)
    elif scale.size != 1 or scale.ndim > 1:  # it might be what broadcasts x to these channels
        return None
    if weight.dtype in dtypes.NARROW_FLOATS:  # a small scale would cost them their digits
        return None
    new = _with_parameters(context, node, grouped * scale, bias)
    return [replace(new, inputs=(x, *new.inputs[1:]))] if new else None
