"""A TFLite file's tensors and operators as plain records. Only this module reads the flatbuffer.

The `tflite` package follows offsets without checking them, so everything is read here at once, and
whatever points outside the file is reported as damage.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import tflite

from xlk.calls.transfers import HostArray
from xlk.core import dtypes
from xlk.core.dtypes import DType
from xlk.core.layout import MAX_DIMENSIONS
from xlk.errors import ModelError
from xlk.models.tflite_reader.metadata import texts
from xlk.models.tflite_reader.sparse import Level, Sparsity

_BUILTIN_CODE_FIELD = 10  # its place in the table of an OperatorCode's fields
_DTYPES = {dtype.name.upper(): dtype for dtype in dtypes.ALL if dtype != dtypes.float8_e4m3fn}
_DTYPES["INT4"] = dtypes.int8


@dataclass(frozen=True)
class Quantization:
    """A real value is `(stored - zero_point) * scale`. Several scales lie along `axis`."""

    scale: HostArray
    zero_point: HostArray
    axis: int


@dataclass(frozen=True)
class FileTensor:
    name: str
    shape: tuple[int | None, ...]
    dtype: DType
    data: HostArray | None = None  # of a constant; flat if it is sparse
    quantization: Quantization | None = None
    sparsity: Sparsity | None = None
    unsupported: str = ""  # why no op can use it

    @property
    def extents(self) -> tuple[int, ...]:
        """The shape, with 0 for a dynamic extent."""
        return tuple(extent or 0 for extent in self.shape)


@dataclass(frozen=True)
class Operator:
    kind: str  # such as CONV_2D, or a custom op's name
    inputs: tuple[int, ...]  # indices of tensors; -1 leaves an optional one out
    outputs: tuple[int, ...]
    options: Mapping[str, Any]  # by their names in the `tflite` package, such as StrideW
    custom_options: bytes
    version: int


@dataclass(frozen=True)
class File:
    tensors: tuple[FileTensor, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    metadata: Mapping[str, str]


def damaged(cause: str) -> ModelError:
    return ModelError(f"the TFLite file is damaged: {cause}")


def parse(data: bytes) -> File:
    """The file's first subgraph, which is the model. Others are the bodies of control flow."""
    if data[4:8] != b"TFL3":
        raise ModelError("this is not a TFLite file: bytes 4 to 7 are not 'TFL3'")
    try:
        return _parse(data)
    except ModelError:
        raise
    except (struct.error, IndexError, OverflowError, TypeError, ValueError):
        raise ModelError(
            f"the TFLite file is truncated or damaged: it points beyond its {len(data):,} bytes"
        ) from None


def _parse(data: bytes) -> File:
    model = tflite.Model.GetRootAs(data)
    if not model.SubgraphsLength():
        raise damaged("it holds no graph")
    graph = model.Subgraphs(0)
    codes = [_code(model.OperatorCodes(i)) for i in range(model.OperatorCodesLength())]
    buffers = [_buffer(model.Buffers(i), data) for i in range(model.BuffersLength())]
    file = File(
        tuple(_tensor(graph.Tensors(i), buffers) for i in range(graph.TensorsLength())),
        tuple(_operator(graph.Operators(i), codes) for i in range(graph.OperatorsLength())),
        _ints(graph.InputsAsNumpy()),
        _ints(graph.OutputsAsNumpy()),
        texts(_entries(model, buffers), data),
    )
    used = [*file.inputs, *file.outputs]
    for operator in file.operators:
        used += [*operator.outputs, *(index for index in operator.inputs if index != -1)]
    for index in used:
        if not 0 <= index < len(file.tensors):
            raise damaged(f"it refers to tensor {index}, and has {len(file.tensors)}")
    if not file.outputs:
        raise damaged("it has no outputs")
    return file


def _entries(model: Any, buffers: list[HostArray]) -> dict[str, bytes]:
    entries = (model.Metadata(i) for i in range(model.MetadataLength()))
    return {_text(x.Name()): buffers[x.Buffer()].tobytes() for x in entries}


def _vector(value: HostArray | int) -> HostArray:
    """The package gives 0 for a vector that is absent."""
    return value if isinstance(value, np.ndarray) else np.zeros(0, np.uint8)


def _ints(value: HostArray | int) -> tuple[int, ...]:
    return tuple(_vector(value).tolist())


def _text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")


@cache
def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if isinstance(value, int)}


def _code(code: Any) -> tuple[str, int]:
    """A file may fill in either of two fields. The package's getter ignores a small new one."""
    place = code._tab.Offset(_BUILTIN_CODE_FIELD)
    newer = struct.unpack_from("<i", code._tab.Bytes, code._tab.Pos + place)[0] if place else 0
    number = max(newer, code.DeprecatedBuiltinCode())
    kind = _names(tflite.BuiltinOperator).get(number, f"built-in op {number}")
    return (_text(code.CustomCode()) if kind == "CUSTOM" else kind), code.Version()


def _buffer(buffer: Any, data: bytes) -> HostArray:
    stored = _vector(buffer.DataAsNumpy())
    if not stored.size and buffer.Offset() > 1:  # a large model keeps its weights after the tables
        return np.frombuffer(data, np.uint8, buffer.Size(), buffer.Offset())
    return stored


def _tensor(tensor: Any, buffers: list[HostArray]) -> FileTensor:
    name, extents = _text(tensor.Name()), _vector(tensor.ShapeAsNumpy())
    if len(extents) > MAX_DIMENSIONS:
        raise ModelError(f"{name!r} has {len(extents)} dimensions, and xlk takes {MAX_DIMENSIONS}")
    if tensor.Buffer() >= max(len(buffers), 1):
        raise damaged(f"{name!r} refers to buffer {tensor.Buffer()}, and it has {len(buffers)}")
    raw = buffers[tensor.Buffer()] if buffers else _vector(0)
    signature = () if raw.size else _ints(tensor.ShapeSignatureAsNumpy())
    shape = tuple(None if n < 0 else n for n in signature or _ints(extents))

    type_name = _names(tflite.TensorType).get(tensor.Type(), f"number {tensor.Type()}")
    dtype, parameters = _DTYPES.get(type_name), tensor.Quantization()
    unsupported = ""
    if dtype is None:
        unsupported = f"a tensor of type {type_name}"
    elif tensor.IsVariable():
        unsupported = "a variable"
    elif parameters is not None and parameters.DetailsType():
        unsupported = "a tensor with blockwise or custom quantization"
    if dtype is None or unsupported:
        return FileTensor(name, shape, dtypes.float32, unsupported=unsupported)

    quantization = _quantization(parameters, name, shape, dtype)
    sparsity = _sparsity(tensor.Sparsity(), name)
    if not raw.size and not sparsity:
        return FileTensor(name, shape, dtype, None, quantization)
    if None in shape:
        raise damaged(f"the weight {name!r} has a negative extent")
    count = raw.size // dtype.itemsize if sparsity else math.prod(_ints(extents))
    needed = (count + 1) // 2 if type_name == "INT4" else count * dtype.itemsize
    if raw.size != needed:
        raise ModelError(
            f"the weight {name!r} has the wrong size: {raw.size:,} bytes, where "
            f"{type_name.lower()} of shape {shape} takes {needed:,}"
        )
    values = _unpack_int4(raw)[:count] if type_name == "INT4" else raw.view(dtype)
    values = values if sparsity else values.reshape(_ints(extents))
    return FileTensor(name, shape, dtype, values, quantization, sparsity)


def _unpack_int4(raw: HostArray) -> HostArray:
    """The low half of a byte comes first. A shift to the right extends the sign."""
    return (np.stack([raw << 4, raw], axis=1).view(np.int8) >> 4).ravel()


def _quantization(
    parameters: Any, name: str, shape: tuple[int | None, ...], dtype: DType
) -> Quantization | None:
    if parameters is None or dtype.kind not in "iu":
        return None
    scale, zero_point = _vector(parameters.ScaleAsNumpy()), _vector(parameters.ZeroPointAsNumpy())
    if not scale.any():
        return None
    # Some converters give a bias the axis of its layer's weights.
    axis = parameters.QuantizedDimension() if len(shape) > 1 else 0
    if scale.size > 1 and not (0 <= axis < len(shape) and shape[axis] in (scale.size, None)):
        raise damaged(f"{name!r} has {scale.size} scales for axis {axis} of the shape {shape}")
    if zero_point.size not in (1, scale.size):
        raise damaged(f"{name!r} has {scale.size} scales and {zero_point.size} zero points")
    if not np.array_equal(zero_point, zero_point.astype(dtype)):
        raise damaged(f"{name!r} has a zero point that {dtype} cannot hold")
    extents = scale.shape if scale.size > 1 else ()
    zero_point = np.resize(zero_point.astype(dtype), extents)
    return Quantization(scale.reshape(extents), zero_point, axis)


def _sparsity(parameters: Any, name: str) -> Sparsity | None:
    if parameters is None:
        return None

    def indices(kind: int, table: Any) -> HostArray:
        class_name = _names(tflite.SparseIndexVector).get(kind, "NONE")
        if table is None or class_name == "NONE":
            raise damaged(f"the sparse weight {name!r} lacks its indices")
        vector = getattr(tflite, class_name)()
        vector.Init(table.Bytes, table.Pos)
        return _vector(vector.ValuesAsNumpy()).astype(np.int64)

    def level(entry: Any) -> Level:
        if entry.Format() == tflite.DimensionType.DENSE:
            return Level(entry.DenseSize(), None)
        segments = indices(entry.ArraySegmentsType(), entry.ArraySegments())
        return Level(0, (segments, indices(entry.ArrayIndicesType(), entry.ArrayIndices())))

    levels = [level(parameters.DimMetadata(i)) for i in range(parameters.DimMetadataLength())]
    order, blocked = parameters.TraversalOrderAsNumpy(), parameters.BlockMapAsNumpy()
    return Sparsity(_ints(order), _ints(blocked), tuple(levels))


def _operator(operator: Any, codes: list[tuple[str, int]]) -> Operator:
    if operator.OpcodeIndex() >= len(codes):
        raise damaged(f"it refers to op code {operator.OpcodeIndex()}, and has {len(codes)}")
    kind, version = codes[operator.OpcodeIndex()]
    inputs, outputs = _ints(operator.InputsAsNumpy()), _ints(operator.OutputsAsNumpy())
    custom = _vector(operator.CustomOptionsAsNumpy()).tobytes()
    return Operator(kind, inputs, outputs, _options(operator), custom, version)


def _options(operator: Any) -> dict[str, Any]:
    class_name = _names(tflite.BuiltinOptions).get(operator.BuiltinOptionsType(), "NONE")
    if class_name == "NONE" or (table := operator.BuiltinOptions()) is None:
        return {}
    options = getattr(tflite, class_name)()
    options.Init(table.Bytes, table.Pos)
    found = {}
    for getter in _getters(class_name):
        value = getattr(options, getter)()
        found[getter.removesuffix("AsNumpy")] = _ints(value) if "AsNumpy" in getter else value
    return found


@cache
def _getters(class_name: str) -> list[str]:
    """The methods that return a whole field: they take no argument but `self`."""
    return [
        name
        for name, method in vars(getattr(tflite, class_name)).items()
        if hasattr(method, "__code__")
        and method.__code__.co_argcount == 1
        and not name.endswith(("Length", "IsNone"))
    ]
