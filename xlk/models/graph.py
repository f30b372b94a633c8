"""A model as plain records. Readers make a graph, passes rewrite it, and the op table runs it.

Ops have the names, operands and attributes of the newest ONNX opset. So a reader translates older
opsets and other formats, and nothing after it needs to know where a graph came from.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xlk.dtypes import DType


@dataclass(frozen=True)
class Port:
    """An input or output of a model, as its file declares it. A dynamic extent is None."""

    name: str
    shape: tuple[int | None, ...] | None  # None if the file does not even give the rank
    dtype: DType


@dataclass(frozen=True)
class Node:
    """`inputs` and `outputs` are the names of values. An optional one that is left out is ""."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # Numbers, strings, tuples of those, arrays, dtypes, and the branches of an `If` as graphs.
    attributes: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""  # only for messages and profiles; it never reaches kernel source


@dataclass(frozen=True)
class Graph:
    """Each value is made once: as an input, a constant or an output of a node. A node comes after
    those that make its inputs."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    nodes: tuple[Node, ...]
    constants: Mapping[str, np.ndarray[Any, Any]]
