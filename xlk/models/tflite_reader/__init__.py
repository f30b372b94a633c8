"""Translates a TFLite file into a graph of ONNX's ops.

An op on images stands between two Transposes, because TFLite keeps channels last and ONNX first.
An op on quantized tensors stands between DequantizeLinear and QuantizeLinear.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from xlk.errors import ModelError
from xlk.models.graph import Graph, Node, Port
from xlk.models.tflite_reader import arithmetic, detection, layers, mediapipe, shapes
from xlk.models.tflite_reader.builder import (
    KEEPS_LEVELS,
    TRANSLATORS,
    VERBATIM,
    Builder,
    Translation,
    Unsupported,
)
from xlk.models.tflite_reader.records import File, damaged, parse
from xlk.models.tflite_reader.sparse import densify

_MAX_DENSE_BYTES = 2**30  # for all sparse weights together


def read(data: bytes) -> Graph:
    file = parse(data)
    ports = _ports(file)
    builder = Builder(file, (port.name for port in ports.values()))
    _add_constants(builder)
    builder.values.update({index: ports[index].name for index in file.inputs})
    for operator in file.operators:
        _add_operator(Translation(builder, operator))
    for index, port in ports.items():
        ports[index] = replace(port, shape=builder.shapes.get(index, port.shape))
        if index not in file.inputs:
            result = builder.name(builder.value(index))
            builder.nodes.append(Node("Identity", (result,), (port.name,), name=port.name))
    inputs, outputs = (tuple(ports[i] for i in each) for each in (file.inputs, file.outputs))
    return Graph(inputs, outputs, tuple(builder.nodes), builder.constants, file.metadata)


def _ports(file: File) -> dict[int, Port]:
    """A tensor's name is optional and need not be unique, and a port's must be."""
    if len(set(file.inputs)) < len(file.inputs):
        raise damaged("it lists an input twice")
    ports, taken = {}, {""}
    for index in dict.fromkeys(file.inputs + file.outputs):
        tensor = file.tensors[index]
        name = tensor.name
        if tensor.unsupported:
            raise ModelError(f"{name!r} is {tensor.unsupported}, which is not supported")
        while name in taken:
            name = f"{name or 'tensor'}_{index}"
        taken.add(name)
        ports[index] = Port(name, tensor.shape, tensor.dtype)
    return ports


def _add_constants(builder: Builder) -> None:
    dense_bytes = 0
    for index, tensor in enumerate(builder.file.tensors):
        if tensor.data is None:
            continue
        builder.values[index] = tensor.data
        if tensor.sparsity:
            shape = tensor.extents
            dense_bytes += math.prod(max(extent, 1) for extent in shape) * tensor.dtype.itemsize
            if dense_bytes > _MAX_DENSE_BYTES:
                raise ModelError(
                    f"with {tensor.name!r}, the sparse weights would take "
                    f"{dense_bytes / 2**30:,.1f} GiB when made dense"
                )
            try:
                builder.values[index] = densify(tensor.data, shape, tensor.sparsity)
            except ValueError as error:
                raise damaged(f"the sparse weight {tensor.name!r} is wrong: {error}") from None


def _add_operator(op: Translation) -> None:
    """What has no translation becomes a node of an op that no table has. The loader then lists
    all such nodes at once."""
    lacking = op.kind
    if op.kind in TRANSLATORS:
        try:
            return _translate(op)
        except Unsupported as form:
            lacking = f"{op.kind} with {form}"
    results = op.emit_several(len(op.results), f"TFLite's {lacking}")
    op.builder.values.update(zip(op.operator.outputs, results, strict=True))


def _translate(op: Translation) -> None:
    if not op.results:
        raise op.error("has no result")
    for tensor in op.results:
        if tensor.unsupported:
            raise Unsupported(tensor.unsupported)
    try:
        made = TRANSLATORS[op.kind](op)
    except ModelError:
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise op.error(f"has operands or options that do not fit it ({error})") from None
    values = [made] if isinstance(made, str | np.ndarray) else made
    if len(values) != len(op.results):
        raise op.error(f"has {len(op.results)} results, not {len(values)}")
    for index, tensor, value in zip(op.operator.outputs, op.results, values, strict=True):
        if index in op.builder.values:
            raise op.error(f"writes {tensor.name!r}, which already has a value")
        value = arithmetic.activate(op, value, op.option("FusedActivationFunction", 0))
        if (levels := tensor.quantization) and op.kind not in VERBATIM:
            if op.kind in KEEPS_LEVELS:
                levels = op.tensor(0).quantization or levels
            scale, zero_point = levels.scale, levels.zero_point
            value = op.emit("QuantizeLinear", value, scale, zero_point, axis=levels.axis)
        op.builder.values[index] = value
