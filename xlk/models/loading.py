"""From a file to a graph: finds out the format, reads it, checks it and simplifies it.

The table of ops takes a while to import, so that is left until a graph is needed.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from xlk.errors import ModelError
from xlk.models import saved
from xlk.models.graph import Graph, Port

Source: TypeAlias = str | os.PathLike[str] | bytes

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


@dataclass(frozen=True)
class Outline:
    """What a call has to know before it comes to the graph."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    deciding: dict[str, str]  # the inputs that decide a shape or a branch, and where
    has_tail: bool
    metadata: dict[str, str]
    optional_inputs: tuple[Port, ...]


def outline_of(graph: Graph, optional_inputs: tuple[Port, ...]) -> Outline:
    from xlk.models import deciding, stages

    head, tail = stages.split(graph)
    needed = deciding.host_values(head)
    decides = {x.name: needed[x.name] for x in graph.inputs if x.name in needed}
    has_tail, metadata = tail is not None, dict(graph.metadata)
    return Outline(graph.inputs, graph.outputs, decides, has_tail, metadata, optional_inputs)


class ModelFile:
    """One that has been read before is not parsed again, and its graph is loaded only if a call
    needs that. `key` is its name in the disk cache, if it has one there."""

    def __init__(self, source: Source) -> None:
        self._data, self._path = _contents(source)
        self._graph: Graph | None = None
        self.key = saved.file_key(self._data)
        outline = saved.load(self.key, "outline", lambda fields: Outline(*fields))
        self.is_new = outline is None
        self.outline = outline or self._read()
        if self.is_new:
            saved.save(self.key, "outline", lambda: tuple(vars(self.outline).values()))

    def graph(self) -> Graph:
        """It is handed over, so that the host can let go of the weights."""
        graph = self._graph or saved.load(self.key, "graph", lambda x: Graph(**vars(x)))
        if graph is None:
            self._read()
            return self.graph()
        self._graph, self._data = None, self._data if self.outline.optional_inputs else b""
        return graph

    def as_read(self) -> Graph:
        """The graph before the passes. Only a file with optional inputs is kept for this."""
        return _as_read(self._data, self._path)

    def _read(self) -> Outline:
        if self.key is not None:
            with suppress(ModelError):
                return self._parse(None)
        self.key = None  # it is at fault, or has weights in other files, which its key leaves out
        with _naming(self._path):
            return self._parse(self._path)

    def _parse(self, path: Path | None) -> Outline:
        self._graph, optional = _simplified(self._data, path)
        saved.save(self.key, "graph", lambda: self._graph)
        self._data = self._data if optional else b""
        return outline_of(self._graph, optional)


def read_graph(source: Source) -> Graph:
    """The simplified graph. It needs no device."""
    data, path = _contents(source)
    with _naming(path):
        return _simplified(data, path)[0]


def simplified(graph: Graph, given: Collection[str] = ()) -> Graph:
    """Of a graph's optional inputs, those that are `given` become inputs and the others weights."""
    from xlk.models import passes

    inputs = (*graph.inputs, *(x for x in graph.optional_inputs if x.name in given))
    constants = {name: x for name, x in graph.constants.items() if name not in given}
    return passes.simplified(replace(graph, inputs=inputs, constants=constants, optional_inputs=()))


def _contents(source: Source) -> tuple[bytes, Path | None]:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source), None
    if not isinstance(source, str | os.PathLike):
        expected = "a path, bytes, an onnx.ModelProto or a torch.nn.Module"
        raise TypeError(f"load_model: expected {expected}, not {type(source).__name__}")
    return (path := Path(source).expanduser()).read_bytes(), path


@contextmanager
def _naming(path: Path | None) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise (error if path is None else ModelError(f"{path}: {error}")) from None


def _simplified(data: bytes, path: Path | None) -> tuple[Graph, tuple[Port, ...]]:
    """The graph, and the optional inputs that it has taken for weights."""
    return simplified(graph := _as_read(data, path)), graph.optional_inputs


def _as_read(data: bytes, path: Path | None) -> Graph:
    from xlk.models import checks

    if data[4:8] == b"TFL3":
        graph = _reader("tflite").read(data)
    elif data[4:8] == b"ORTM":
        raise ModelError(
            "this is ONNX Runtime's own .ort format, which xlk does not read: load the .onnx file "
            "that it was converted from"
        )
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
    return checks.in_order(graph)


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
