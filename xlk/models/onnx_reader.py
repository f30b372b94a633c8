"""Translates an ONNX file into a graph. The `onnx` package parses it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from xlk.calls.transfers import HostArray
from xlk.errors import ModelError
from xlk.models import onnx_tensors
from xlk.models.graph import Graph, Node, Port, describe, inner_port
from xlk.models.onnx_loops import LOOPS, as_loop
from xlk.models.onnx_opsets import NEWEST_OPSET, OLDEST_OPSET, upgraded
from xlk.models.ops import OPS

_STANDARD = ("", "ai.onnx")
# The attributes that hold the number of a dtype.
_DTYPE_ATTRIBUTES = "to dtype output_datatype output_dtype precision softmax_precision".split()
# What only the passes may give a node.
_PRIVATE_ATTRIBUTES = ("activation", "flattens")
_MOST_OPERANDS = {"Conv": 3, "MatMul": 2}


def read(data: bytes, path: Path | None) -> Graph:
    """External data is looked for beside `path`, the file that the data came from."""
    model = onnx.ModelProto()
    try:
        model.ParseFromString(data)
    except DecodeError:
        raise ModelError("the ONNX file is truncated or damaged") from None
    versions = [x.version for x in model.opset_import if x.domain in _STANDARD]
    if not model.HasField("graph") or not model.opset_import:
        raise ModelError("the ONNX file is truncated: it has no graph, or no opset")
    opset = versions[0] if versions else NEWEST_OPSET
    if opset < OLDEST_OPSET and not all(_is_as_in_oldest(x, opset) for x in model.graph.node):
        raise ModelError(f"opset {opset} is not supported: the oldest that is, is {OLDEST_OPSET}")
    if model.functions:
        try:
            model = onnx.inliner.inline_local_functions(model)
        except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
            raise ModelError(f"the model's own functions are damaged: {error}") from None
    graph = _Reader(opset, path).graph(model.graph, None)
    return replace(graph, metadata={_text(x.key): _text(x.value) for x in model.metadata_props})


class _Reader:
    def __init__(self, opset: int, path: Path | None) -> None:
        self._opset, self._path = opset, path

    def graph(self, proto: Any, outer: Mapping[str, HostArray] | None) -> Graph:
        """`outer` has the constants that a branch can see, and is None for the main graph."""
        if proto.sparse_initializer:
            raise ModelError("sparse weights are not supported")
        # Nothing but DequantizeLinear is sure not to notice that 4-bit integers are held in bytes.
        exact = {x for n in proto.node if n.op_type != "DequantizeLinear" for x in n.input}
        constants = {
            x.name: onnx_tensors.array(x, self._path, widens=x.name not in exact)
            for x in proto.initializer
        }
        for node in proto.node:
            if _op_name(node) == "Constant":
                name, value = self._constant(node)
                if constants.setdefault(name, value) is not value:
                    raise ModelError(f"the value {name!r} is made twice")
        if outer is not None:
            hidden = {x.name for x in proto.input}
            outer = {name: x for name, x in outer.items() if name not in hidden}
        # A branch takes an optional input as an operand, since a call may replace that.
        listed = {x.name for x in proto.input}
        visible = {**(outer or {}), **{k: x for k, x in constants.items() if k not in listed}}
        nodes = [
            _typed(new)
            for node in proto.node
            if _op_name(node) != "Constant"
            for new in self._nodes(node, visible, constants)
        ]
        if outer is None:
            inputs = [_port(x, "input") for x in proto.input if x.name not in constants]
            outputs = [_port(x, "output") for x in proto.output]
            optional = tuple(_optional_ports(proto, constants))
            return Graph(tuple(inputs), tuple(outputs), tuple(nodes), constants, {}, optional)
        inputs = [inner_port(x.name) for x in proto.input if x.name not in constants]
        outputs = [_inner_output(x) for x in proto.output]
        made = (name for node in nodes for name in node.outputs)
        own = {"", *constants, *made, *(x.name for x in inputs)}
        used = [*(name for node in nodes for name in node.inputs), *(x.name for x in outputs)]
        free = [name for name in dict.fromkeys(used) if name not in own]
        constants.update({name: outer[name] for name in free if name in outer})
        inputs += [inner_port(name) for name in free if name not in outer]
        return Graph(tuple(inputs), tuple(outputs), tuple(nodes), constants)

    def _nodes(
        self, proto: Any, visible: Mapping[str, HostArray], constants: dict[str, HostArray]
    ) -> list[Node]:
        node = self._node(proto, visible)
        if node.op not in LOOPS:
            return upgraded(node, self._opset, constants)
        bodies = [x.g for x in proto.attribute if x.name == "body"]
        if len(bodies) != 1:
            raise ModelError(f"{describe(node)}: it needs a body")
        body = self.graph(bodies[0], visible)
        inputs = (*node.inputs, "", "")[: max(len(node.inputs), 2 * (node.op == "Loop"))]
        free = (port.name for port in body.inputs[len(bodies[0].input) :])
        node = replace(node, inputs=(*inputs, *free), attributes={**node.attributes, "body": body})
        return as_loop(node, len(inputs), self._opset, constants)

    def _constant(self, proto: Any) -> tuple[str, HostArray]:
        kinds = {"value_float": np.float32, "value_int": np.int64, "value": None}
        kind = proto.attribute[0].name if len(proto.attribute) == len(proto.output) == 1 else "none"
        if kind.removesuffix("s") not in kinds:
            raise ModelError(
                f"the Constant node {proto.name!r} holds {kind}, which is not supported"
            )
        value = self._attribute(proto.attribute[0])
        return proto.output[0], np.asarray(value, kinds[kind.removesuffix("s")])

    def _node(self, proto: Any, visible: Mapping[str, HostArray]) -> Node:
        inputs = list(proto.input)
        while inputs and not inputs[-1]:
            inputs.pop()
        node = Node(_op_name(proto), tuple(inputs), tuple(proto.output), {}, str(proto.name))
        if node.op == "If":
            return self._branching(node, {x.name: x.g for x in proto.attribute}, visible)
        if node.op in OPS and OPS[node.op].internal:
            return replace(node, op=f"ai.onnx.{node.op}")
        if self._opset > NEWEST_OPSET and _changed_since_newest(proto, self._opset):
            return replace(node, op=f"{node.op} of opset {self._opset}")
        try:
            attributes = {x.name: self._attribute(x) for x in proto.attribute}
        except (ValueError, TypeError) as error:
            raise ModelError(f"{describe(node)}: {error}") from None
        is_standard = proto.domain in _STANDARD and node.op in OPS
        private = (
            is_standard
            and node.op != "CausalConvWithState"
            and attributes.keys() & _PRIVATE_ATTRIBUTES
        )
        if private or len(inputs) > _MOST_OPERANDS.get(node.op, len(inputs)):
            raise ModelError(f"{describe(node)}: it has operands or attributes that ONNX does not")
        return replace(node, attributes=attributes)

    def _branching(
        self, node: Node, protos: dict[str, Any], visible: Mapping[str, HostArray]
    ) -> Node:
        if sorted(protos) != ["else_branch", "then_branch"] or len(node.inputs) != 1:
            raise ModelError(f"{describe(node)}: it needs a condition and two branches")
        graphs = {name: self.graph(proto, visible) for name, proto in protos.items()}
        if any(len(graph.outputs) != len(node.outputs) for graph in graphs.values()):
            raise ModelError(f"{describe(node)}: it and its branches differ in their outputs")
        # Both branches take all that either reads, unless one has a value of that name itself.
        names = list(dict.fromkeys(port.name for x in graphs.values() for port in x.inputs))
        for key, graph in graphs.items():
            own = {port.name for port in graph.inputs}
            ports = (inner_port(x if x in own else f"{x} (unused)") for x in names)
            graphs[key] = replace(graph, inputs=tuple(ports))
        return replace(node, inputs=(*node.inputs, *names), attributes=graphs)

    def _attribute(self, proto: Any) -> Any:
        value = onnx.helper.get_attribute_value(proto)
        if isinstance(value, onnx.TensorProto):
            return onnx_tensors.array(value, self._path)
        if proto.name in _DTYPE_ATTRIBUTES and isinstance(value, int):
            return onnx_tensors.dtype(value, f"the attribute {proto.name!r}") if value else None
        items = value if isinstance(value, list) else [value]
        plain = [x.decode(errors="replace") if isinstance(x, bytes) else x for x in items]
        if not all(isinstance(x, int | float | str) for x in plain):
            return None  # a graph, say, of an op that will be refused by name
        return tuple(plain) if isinstance(value, list) else plain[0]


def _typed(node: Node) -> Node:
    """The passes and the ops take an attribute's type for granted."""
    if op := OPS.get(node.op):
        for name, value in node.attributes.items():
            if name in op.attributes and not op.accepts(name, value):
                raise ModelError(f"{describe(node)}: its attribute {name!r} has the wrong type")
    return node


def _op_name(proto: Any) -> str:
    return str(proto.op_type) if proto.domain in _STANDARD else f"{proto.domain}.{proto.op_type}"


def _text(value: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def _is_as_in_oldest(proto: Any, opset: int) -> bool:
    """Whether an op of an earlier opset than the oldest has not changed by then."""
    with suppress(onnx.defs.SchemaError, TypeError):
        return bool(onnx.defs.get_schema(proto.op_type, OLDEST_OPSET).since_version <= opset)
    return False


def _changed_since_newest(proto: Any, opset: int) -> bool:
    """Whether an op may mean something that xlk does not know of."""
    if proto.domain not in _STANDARD or not onnx.defs.has(proto.op_type):
        return False
    if opset > onnx.defs.onnx_opset_version():
        raise ModelError(f"opset {opset} is newer than the onnx package: upgrade that")
    return bool(onnx.defs.get_schema(proto.op_type, opset).since_version > NEWEST_OPSET)


def _optional_ports(graph: Any, constants: Mapping[str, HostArray]) -> Iterator[Port]:
    """Exporters declare these carelessly, and one without a usable type is only a weight."""
    for proto in graph.input:
        if proto.name in constants:
            with suppress(ModelError):
                yield _port(proto, "input")


def _inner_output(proto: Any) -> Port:
    """A loop without a turn gives what its body declares."""
    with suppress(ModelError):
        return _port(proto, "output")
    return inner_port(proto.name)


def _port(proto: Any, kind: str) -> Port:
    what, is_sequence = f"the {kind} {proto.name!r}", proto.type.HasField("sequence_type")
    declared = proto.type.sequence_type.elem_type if is_sequence else proto.type
    if (form := declared.WhichOneof("value")) != "tensor_type":
        raise ModelError(f"{what} has {f'a {form}' if form else 'no type'}, which is not supported")
    tensor = declared.tensor_type
    known = (x.dim_value if x.HasField("dim_value") else -1 for x in tensor.shape.dim)
    shape = tuple(n if n >= 0 else None for n in known) if tensor.HasField("shape") else None
    return Port(proto.name, shape, onnx_tensors.dtype(tensor.elem_type, what), is_sequence)
