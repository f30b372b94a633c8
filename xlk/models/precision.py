"""`precision="fast"`: which layers of a graph work in 16 bits on a device. Sums stay in float32.

| Device | Layer | Weights | Input |
|---|---|---|---|
| A GPU | Dense, 1x1 and linear | float16 | float16, if only layers read it |
| A GPU | Depthwise | float32 | The same |
| A CPU with bfloat16 products | Dense, 1x1 and linear, if that is faster | bfloat16 | bfloat16 |
| Any CPU | Depthwise | float32 | float16, if only such layers read it and it is large |

A layer's result is float32, and a `Narrow` node follows it, which fuses into its store. So a
residual, which an addition reads too, is never rounded. No such graph is ever stored.
"""

from __future__ import annotations

import enum
import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from xlk.core import dtypes
from xlk.core.target import Target
from xlk.models.graph import Graph, Node, with_branches

_MIN_PAIRED = 8  # terms of a sum, or outputs of a group, below which the products are not the cost
_MAX_PAIRED_WINDOW = 2304  # terms. A larger one does not fit a patch
# From so many inputs on, a plain 3x3 layer is faster in float32, by Winograd's method.
_WINOGRAD_INPUTS = 32
_CACHED = 2**17  # elements for each core, that stay in its own cache beside what else a layer needs
_DEAD = 1e-12  # of the largest weight of a layer
# A cast after any of these joins the kernel that makes its operand.
_STORING = """
    Conv ConvTranspose MatMul MaxPool AveragePool Resize Concat Add Sub Mul Relu PRelu Clip
    HardSwish Sigmoid
""".split()


class Weights(enum.Enum):
    """An attribute of a layer, which no file can give."""

    PAIRS = enum.auto()  # bfloat16, multiplied two at a time
    HALVES = enum.auto()  # float16


def made_fast(graph: Graph, target: Target) -> Graph:
    nodes = [_with_weights(node, graph, target) for node in graph.nodes]
    makers = {name: node for node in nodes for name in node.outputs}
    readers: defaultdict[str, list[Node | None]] = defaultdict(
        list
    )  # None unless it is a layer's x
    for node in nodes:
        for place, name in enumerate(node.inputs):
            readers[name].append(node if place == 0 and _weight(node, graph) is not None else None)
    for port in graph.outputs:
        readers[port.name].append(None)

    def stored_as(name: str) -> dict[str, Any] | None:
        """The attributes of a `Narrow` whose result all of a value's readers take instead."""
        layers = [x for x in readers[name] if x]
        if len(layers) < len(readers[name]) or not layers or name not in makers:
            return None
        is_paired = [x.attributes.get("weights") is Weights.PAIRS for x in layers]
        is_depthwise = [_weight(x, graph).shape[1] == 1 and x.op == "Conv" for x in layers]
        if makers[name].op not in _STORING:
            return None
        if target.schedule == "gpu":
            return {"to": dtypes.float16}
        if not all(map(max, is_paired, is_depthwise)):
            return None
        if any(is_paired):
            return {"to": dtypes.bfloat16}
        # A dtype that changed with the input's size would need kernels that no warm-up has built.
        is_fixed = all(port.shape and None not in port.shape for port in graph.inputs)
        return {"to": dtypes.float16, "least": _CACHED * target.compute_units} if is_fixed else None

    result: list[Node] = []
    taken = {*makers, *graph.constants, *(port.name for port in graph.inputs)}

    def narrowed(name: str, attributes: dict[str, Any]) -> str:
        new = name
        while new in taken:
            new += "'"
        taken.add(new)
        result.append(Node("Narrow", (name,), (new,), attributes))
        return new

    for node in nodes:
        # A join is made of parts that are already narrow, since a cast cannot follow it for free.
        if node.op == "Concat" and (own := stored_as(node.outputs[0])) and "least" not in own:
            node = replace(node, inputs=tuple(narrowed(name, own) for name in node.inputs))
        elif _weight(node, graph) is not None and (attributes := stored_as(node.inputs[0])):
            node = replace(node, inputs=(narrowed(node.inputs[0], attributes), *node.inputs[1:]))
        result.append(node)
    return with_branches(replace(graph, nodes=tuple(result)), lambda x: made_fast(x, target))


def _weight(node: Node, graph: Graph) -> Any:
    """That of a layer in float32 whose operands are known, or else None."""
    if node.op not in ("Conv", "MatMul") or not all(
        x in graph.constants for x in node.inputs[1:3] if x
    ):
        return None
    weight = graph.constants[node.inputs[1]]
    is_layer = weight.ndim in ((3, 4) if node.op == "Conv" else (2,))
    return weight if is_layer and weight.size and weight.dtype == dtypes.float32 else None


def _with_weights(node: Node, graph: Graph, target: Target) -> Node:
    if (weight := _weight(node, graph)) is None:
        return node
    outputs, inputs, *window = weight.shape[:: 1 if node.op == "Conv" else -1]
    outputs //= max(node.attributes.get("group", 1), 1)
    weights = None
    if target.schedule == "gpu" and inputs > 1 and _fits_float16(weight.host(), node.op):
        weights = Weights.HALVES
    elif target.pair_products and _suits_pairs(node, inputs, outputs, window):
        weights = Weights.PAIRS
    return replace(node, attributes={**node.attributes, "weights": weights}) if weights else node


def _suits_pairs(node: Node, inputs: int, outputs: int, window: list[int]) -> bool:
    given = node.attributes.get
    terms, steps = inputs * math.prod(window), math.prod(given("strides") or ())
    if (
        terms == inputs
        and steps == 1
        and not any(given("pads") or ())
        and not any(node.inputs[3:4])
    ):
        return inputs % 2 == 0 and inputs >= _MIN_PAIRED
    is_dense = all(n == 1 for n in given("dilations") or ())
    if window == [3, 3] and steps == 1 and inputs >= _WINOGRAD_INPUTS:
        return False
    fits = _MIN_PAIRED <= terms <= _MAX_PAIRED_WINDOW and max(given("strides") or (1,)) <= 2
    has_pairs = inputs % 2 == 0 or (inputs > 1 and math.prod(window[-1:]) > 1)
    return is_dense and fits and has_pairs and outputs >= _MIN_PAIRED


def _fits_float16(weight: Any, op: str) -> bool:
    """Whether each output's largest weight is a normal float16, unless that output is dead."""
    sizes = np.abs(weight if op == "Conv" else weight.T)
    largest, limits = sizes.reshape(len(sizes), -1).max(axis=1), np.finfo(np.float16)
    is_dead = largest < _DEAD * largest.max()
    return bool(np.all(is_dead | ((largest >= limits.smallest_normal) & (largest <= limits.max))))
