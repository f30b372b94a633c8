"""From a file to a graph: finds out the format, reads it, checks it and simplifies it."""

from __future__ import annotations

import importlib
import os
from pathlib import Path
from typing import Any

from xlk.errors import ModelError
from xlk.models import checks, passes
from xlk.models.graph import Graph

# How files that are mistaken for models begin.
_OTHER_KINDS = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the file itself with `git lfs pull`",
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint or a MediaPipe task",
    b"\x1f\x8b": "a gzip archive",
    b"GGUF": "a GGUF file",
    b"\x89HDF": "an HDF5 file",
    b"<": "a web page, or XML",
}
# The keys of the fields of ONNX's ModelProto, one of which is the first byte of its file.
_ONNX_FIELDS = b"\x08\x12\x1a\x22\x28\x32\x3a\x42\x72"


def read_graph(source: str | os.PathLike[str] | bytes) -> Graph:
    """The simplified graph. It needs no device."""
    if isinstance(source, bytes | bytearray | memoryview):
        return _simplified(bytes(source), None)
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"load_model: expected a path or bytes, not {type(source).__name__}")
    path = Path(source).expanduser()
    try:
        return _simplified(path.read_bytes(), path)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None


def _simplified(data: bytes, path: Path | None) -> Graph:
    if data[4:8] == b"TFL3":
        graph = _reader("tflite").read(data)
    elif data and data[0] in _ONNX_FIELDS:
        graph = _reader("onnx").read(data, path)
    elif not data:
        raise ModelError("the file is empty")
    else:
        kinds = (
            f": it is {kind}" for start, kind in _OTHER_KINDS.items() if data.startswith(start)
        )
        raise ModelError(f"this is not an ONNX or TFLite model{next(kinds, '')}")
    if not graph.outputs:
        raise ModelError("the model has no outputs")
    checks.check_ops(graph)
    return passes.simplified(checks.in_order(graph))


def _reader(package: str) -> Any:
    """Imported on first use: `onnx` alone takes longer to import than a small model to load."""
    try:
        importlib.import_module(package)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"reading this model needs the {package} package: pip install 'xlk[models]'",
            name=error.name,
        ) from error
    return importlib.import_module(f"xlk.models.{package}_reader")
