"""Writes small TFLite files, and runs them in LiteRT."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
import tflite

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6 = 1, 2, 3


@dataclass(eq=False)
class Tensor:
    name: str
    shape: tuple
    type: str
    data: bytes = b""
    levels: tuple | None = None  # scales, zero points and their axis
    fields: dict = field(default_factory=dict)  # any other field of the schema's table


def table(kind, **fields):
    """A table of the schema. A field is a number, a string, an array, a table or a list of them."""
    return kind, {name: value for name, value in fields.items() if value is not None}


def _write(builder, value):
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        builder.Prep(16, value.nbytes)
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        offsets = [_write(builder, entry) for entry in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    if not isinstance(value, tuple):
        return value
    kind, fields = value
    written = {name: _write(builder, entry) for name, entry in fields.items()}
    getattr(tflite, f"{kind}Start")(builder)
    for name, entry in written.items():
        getattr(tflite, f"{kind}Add{name}")(builder, entry)
    return getattr(tflite, f"{kind}End")(builder)


def int32(*values):
    return np.array(values, np.int32)


class File:
    """Ops take tensors of this file, or arrays, which become its constants."""

    def __init__(self):
        self.tensors, self.operators, self.codes, self.feeds = [], [], [], {}

    def tensor(self, shape, dtype, data=b"", levels=None, name=None, **fields):
        kind = dtype if isinstance(dtype, str) else np.dtype(dtype).name.upper()
        name = f"t{len(self.tensors)}" if name is None else name
        self.tensors.append(Tensor(name, tuple(shape), kind, data, levels, fields))
        return self.tensors[-1]

    def input(self, example, shape=None, **details):
        """`example` is what the input is fed. `shape` may declare dynamic extents, as None."""
        tensor = self.tensor(shape or example.shape, example.dtype, **details)
        self.feeds[tensor] = example
        return tensor

    def constant(self, array, **details):
        return self.tensor(array.shape, array.dtype, array.tobytes(), **details)

    def op(
        self, kind, *inputs, options=None, custom=None, version=1, results=1, shape=None, **details
    ):
        """By default a result has dynamic extents, and the rank and type of the first operand that
        is no constant. `shape` may be a rank."""
        inputs = [self.constant(x) if isinstance(x, np.ndarray) else x for x in inputs]
        first = next((x for x in inputs if x and not x.data), inputs[0])
        shape = len(first.shape) if shape is None else shape
        shape = (None,) * shape if isinstance(shape, int) else shape
        details = {"dtype": first.type, "levels": first.levels, **details}
        outputs = [self.tensor(shape, **details) for _ in range(results)]
        if (kind, version) not in self.codes:
            self.codes.append((kind, version))
        operator = table(
            "Operator",
            OpcodeIndex=self.codes.index((kind, version)),
            Inputs=self._indices(inputs),
            Outputs=self._indices(outputs),
            BuiltinOptionsType=options and getattr(tflite.BuiltinOptions, options[0]),
            BuiltinOptions=options,
            CustomOptions=custom and np.frombuffer(custom, np.uint8),
        )
        self.operators.append(operator)
        return outputs[0] if results == 1 else outputs

    def _indices(self, tensors):
        return int32(*(self.tensors.index(x) if x else -1 for x in tensors))

    def save(self, *outputs, code_fields=("old", "new"), **metadata):
        buffers, tensors = [table("Buffer")], []
        for tensor in self.tensors:
            if tensor.data:
                buffers.append(table("Buffer", Data=np.frombuffer(tensor.data, np.uint8)))
            tensors.append(_tensor_table(tensor, len(buffers) - 1 if tensor.data else 0))
        graph = table(
            "SubGraph",
            Tensors=tensors,
            Inputs=self._indices(self.feeds),
            Outputs=self._indices(outputs),
            Operators=self.operators,
        )
        codes = [_code_table(*code, code_fields) for code in self.codes]
        entries = []
        for name, value in metadata.items():
            entries.append(table("Metadata", Name=name, Buffer=len(buffers)))
            buffers.append(table("Buffer", Data=np.frombuffer(value, np.uint8)))
        parts = {"OperatorCodes": codes, "Subgraphs": [graph], "Metadata": entries or None}
        model = table("Model", Version=3, Buffers=buffers, **parts)
        builder = flatbuffers.Builder()
        builder.Finish(_write(builder, model), b"TFL3")
        return bytes(builder.Output())


def _tensor_table(tensor, buffer):
    fields = {
        "Name": tensor.name,
        "Type": getattr(tflite.TensorType, tensor.type),
        "Buffer": buffer,
        "Shape": int32(*(1 if n is None else n for n in tensor.shape)),
    }
    if None in tensor.shape:
        fields["ShapeSignature"] = int32(*(-1 if n is None else n for n in tensor.shape))
    if tensor.levels:
        scale, zero_point, *axis = tensor.levels
        fields["Quantization"] = table(
            "QuantizationParameters",
            Scale=np.array(scale, np.float32, ndmin=1),
            ZeroPoint=np.array(zero_point, np.int64, ndmin=1),
            QuantizedDimension=axis[0] if axis else 0,
        )
    return table("Tensor", **fields | tensor.fields)


def _code_table(kind, version, fields):
    number = getattr(tflite.BuiltinOperator, kind, tflite.BuiltinOperator.CUSTOM)
    return table(
        "OperatorCode",
        BuiltinCode=number if "new" in fields else None,
        DeprecatedBuiltinCode=min(number, 127) if "old" in fields else None,
        CustomCode=kind if number == tflite.BuiltinOperator.CUSTOM else None,
        Version=version,
    )


def convolution(kind="Conv2D", padding=SAME, strides=(1, 1), activation=0, **others):
    """The options of a convolution or a pool."""
    height, width = strides
    fields = {"Padding": padding, "StrideH": height, "StrideW": width, **others}
    return table(f"{kind}Options", FusedActivationFunction=activation, **fields)


def litert(data, inputs, reference=False):
    """LiteRT's results. Its reference kernels take more forms of an op, and no custom op."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=resolver)
    indices = [entry["index"] for entry in interpreter.get_input_details()]
    for index, array in zip(indices, inputs, strict=True):
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    for index, array in zip(indices, inputs, strict=True):
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return [interpreter.get_tensor(entry["index"]) for entry in interpreter.get_output_details()]
