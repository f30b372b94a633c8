"""The arrays of an ONNX file, which lie in it or in files beside it."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from xlk import dtypes
from xlk.dtypes import DType
from xlk.errors import ModelError
from xlk.transfers import HostArray

LFS_POINTER = b"version https://git-lfs"


def dtype(number: int, what: str) -> DType:
    try:
        return dtypes.as_dtype(onnx.helper.tensor_dtype_to_np_dtype(number))
    except (KeyError, TypeError):
        known = onnx.TensorProto.DataType
        name = known.Name(number).lower() if number in known.values() else number
        raise ModelError(f"{what} has the dtype {name}, which is not supported") from None


def array(proto: Any, folder: Path | None) -> HostArray:
    """An array that owns its memory, so that it can be released by itself."""
    what = f"the weight {proto.name!r}"
    kind, shape = dtype(proto.data_type, what), tuple(proto.dims)
    if min(shape, default=0) < 0:
        raise ModelError(f"{what} has the shape {shape}")
    size = math.prod(shape) * kind.itemsize
    if proto.data_location == onnx.TensorProto.EXTERNAL:
        data = _external({x.key: x.value for x in proto.external_data}, folder, size, what)
    elif proto.HasField("raw_data"):
        data = proto.raw_data
    else:
        count = len(getattr(proto, onnx.helper.tensor_dtype_to_field(proto.data_type)))
        if count != math.prod(shape):
            raise ModelError(f"{what} has the wrong size: {count:,} elements for the shape {shape}")
        data = onnx.numpy_helper.to_array(proto).tobytes() if count else b""
    if len(data) != size:
        raise ModelError(f"{what} has the wrong size: {len(data):,} bytes for {shape} of {kind}")
    try:
        return np.frombuffer(data, kind).reshape(shape)
    except ValueError:
        raise ModelError(f"{what} has the shape {shape}") from None


def _external(entries: dict[str, str], folder: Path | None, size: int, what: str) -> bytes:
    location = entries.get("location", "")
    what = f"the external data {location!r} of {what}"
    if folder is None:
        raise ModelError(f"{what} cannot be found from bytes: load the model from its path")
    try:
        path = _inside(folder, location, what)
        start, length = int(entries.get("offset", 0)), int(entries.get("length", size))
        if not path.is_file():
            raise ModelError(f"{what} is missing from {folder}")
        if length != size:
            raise ModelError(f"{what} has the wrong size: {length:,} bytes, not {size:,}")
        with path.open("rb") as file:
            if file.read(len(LFS_POINTER)) == LFS_POINTER:
                raise ModelError(f"{what} is a Git LFS pointer: fetch it with `git lfs pull`")
            if not 0 <= start <= path.stat().st_size - size:
                raise ModelError(f"{what} is truncated")
            file.seek(start)
            return file.read(size)
    except ModelError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        raise ModelError(f"{what} cannot be read: {error}") from None


def _inside(folder: Path, location: str, what: str) -> Path:
    path = (folder / location).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise ModelError(f"{what} is outside the model's folder")
    return path
