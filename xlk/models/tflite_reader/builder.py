"""What a translator works with: one operator of the file, and the graph that grows from it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xlk.calls.transfers import HostArray
from xlk.errors import ModelError
from xlk.models.graph import Node
from xlk.models.tflite_reader.records import File, FileTensor, Operator, Quantization, damaged

# The name of a value in the graph, or a constant that no node has used yet.
Value = str | HostArray
Translator = Callable[["Translation"], Value | Sequence[Value]]

TRANSLATORS: dict[str, Translator] = {}
# These ops move stored numbers about, so they ignore quantization.
VERBATIM: set[str] = set()
# These store their result in the levels of their first operand, whatever the file declares for it.
KEEPS_LEVELS: set[str] = set()

_REQUIRED: Any = object()


def translates(
    *kinds: str, verbatim: bool = False, keeps_levels: bool = False
) -> Callable[[Translator], Translator]:
    """Registers a function that returns an op's results as real numbers, before its activation."""

    def register(translator: Translator) -> Translator:
        TRANSLATORS.update(dict.fromkeys(kinds, translator))
        VERBATIM.update(kinds if verbatim else ())
        KEEPS_LEVELS.update(kinds if keeps_levels else ())
        return translator

    return register


class Unsupported(Exception):
    """A known op in a form that has no translation. The message completes "OP with ..."."""


def ints(*values: int) -> HostArray:
    return np.array(values, np.int64)


class Builder:
    """The graph so far. `values` has the value of each tensor of the file that is already made."""

    def __init__(self, file: File, reserved: Iterable[str]) -> None:
        self.file = file
        self.nodes: list[Node] = []
        self.constants: dict[str, HostArray] = {}
        self.values: dict[int, Value] = {}
        self.shapes: dict[int, tuple[int, ...]] = {}  # of results that files declare wrongly
        self.dequantized: dict[int, str] = {}
        taken = set(reserved)
        self.fresh = (name for n in itertools.count() if (name := f"#{n}") not in taken)

    def name(self, value: Value | None) -> str:
        if value is None or isinstance(value, str):
            return value or ""
        name = next(self.fresh)
        self.constants[name] = value
        return name

    def value(self, index: int) -> Value:
        tensor = self.file.tensors[index]
        if index in self.values:
            return self.values[index]
        if tensor.unsupported:
            raise Unsupported(tensor.unsupported)
        if 0 in tensor.shape:  # an empty constant has no buffer
            return np.zeros(tensor.extents, tensor.dtype)
        raise damaged(
            f"{tensor.name!r} is read before anything writes it: "
            "it is a weight without data, or the graph has a cycle"
        )


class Translation:
    """One operator. Its operands are asked for by position."""

    def __init__(self, builder: Builder, operator: Operator) -> None:
        self.builder, self.operator, self.kind = builder, operator, operator.kind
        self.results = [builder.file.tensors[index] for index in operator.outputs]
        self.label = self.results[0].name if self.results else ""

    def error(self, cause: str) -> ModelError:
        return damaged(f"{self.kind} {self.label!r} {cause}")

    def has(self, position: int) -> bool:
        return position < len(self.operator.inputs) and self.operator.inputs[position] != -1

    def tensor(self, position: int, rank: int | None = None) -> FileTensor:
        """What the file declares of an operand."""
        if not self.has(position):
            raise self.error(f"lacks its operand {position}")
        tensor = self.builder.file.tensors[self.operator.inputs[position]]
        if rank is not None and len(tensor.shape) != rank:
            raise self.error(f"needs {rank} dimensions in {tensor.name!r}, not {tensor.shape}")
        return tensor

    def input(self, position: int) -> Value:
        """An operand in real numbers, or as it is stored if the op is verbatim."""
        quantization = self.tensor(position).quantization
        index, known = self.operator.inputs[position], self.builder.dequantized
        stored = self.builder.value(index)
        if quantization is None or self.kind in VERBATIM:
            return stored
        if index not in known:
            known[index] = self.dequantized(stored, quantization)
        return known[index]

    def dequantized(self, stored: Value, levels: Quantization) -> str:
        scale, zero_point = levels.scale, levels.zero_point
        return self.emit("DequantizeLinear", stored, scale, zero_point, axis=levels.axis)

    def weights(self, position: int) -> Value:
        """`input` for a layer's weights. Where the result is in floats, LiteRT takes them for int8
        with a zero point of 0, whatever the file says: early converters wrote them as uint8."""
        levels = self.tensor(position).quantization
        if levels is None or self.results[0].dtype.kind != "f":
            return self.input(position)
        stored = self.builder.value(self.operator.inputs[position])
        if isinstance(stored, str):
            return self.dequantized(stored, levels)
        stored = stored.view(np.int8) if stored.dtype == np.uint8 else stored
        zero_point = np.zeros_like(levels.zero_point, stored.dtype)
        return self.dequantized(stored, replace(levels, zero_point=zero_point))

    def inputs(self) -> list[Value]:
        """All the operands, of which there must be at least one."""
        return [self.input(position) for position in range(len(self.operator.inputs) or 1)]

    def indices(self, position: int) -> Value:
        """An operand that holds extents or axes, in int64."""
        return self.cast(self.input(position), np.int64)

    def constant(self, position: int, what: str) -> list[int]:
        """The integers of an operand that decides which nodes are made."""
        value = self.input(position)
        if isinstance(value, str):
            raise Unsupported(f"{what} that the model computes")
        return [int(number) for number in value.ravel()]

    def option(self, name: str, default: Any = _REQUIRED) -> Any:
        value = self.operator.options.get(name, default)
        if value is _REQUIRED:
            raise self.error(f"lacks its option {name}")
        return value

    def number(self, value: float) -> HostArray:
        """A scalar of the dtype in which the op computes."""
        result = self.results[0]
        return np.array(value, np.float32 if result.quantization else result.dtype)

    def emit(self, op: str, *inputs: Value | None, **attributes: Any) -> str:
        """Adds a node with one result."""
        return self.emit_several(1, op, *inputs, **attributes)[0]

    def emit_several(
        self, count: int, op: str, *inputs: Value | None, **attributes: Any
    ) -> tuple[str, ...]:
        builder = self.builder
        operands = tuple(map(builder.name, inputs))
        outputs = tuple(itertools.islice(builder.fresh, count))
        builder.nodes.append(Node(op, operands, outputs, attributes, self.label))
        return outputs

    # These three keep a constant a constant, so that weights arrive in the form that ONNX has.

    def cast(self, value: Value, dtype: Any) -> Value:
        if isinstance(value, str):
            return self.emit("Cast", value, to=np.dtype(dtype))
        return value.astype(dtype, copy=False)

    def transpose(self, value: Value, *order: int) -> Value:
        if isinstance(value, str):
            return self.emit("Transpose", value, perm=order)
        return value.transpose(order)

    def reshape(self, value: Value, *shape: int) -> Value:
        if isinstance(value, str):
            return self.emit("Reshape", value, ints(*shape))
        return value.reshape(shape)

    def channels_first(self, value: Value) -> Value:
        return self.transpose(value, 0, 3, 1, 2)

    def channels_last(self, value: Value) -> Value:
        return self.transpose(value, 0, 2, 3, 1)

    def slice(self, value: Value, start: int, stop: int, axis: int, step: int = 1) -> str:
        return self.emit("Slice", value, ints(start), ints(stop), ints(axis), ints(step))
