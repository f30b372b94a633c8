"""The ops of a graph, one module for each family. Importing a module enters its ops in `OPS`."""

from xlk.models.ops import (
    convolution,
    elementwise,
    indexing,
    normalization,
    pooling,
    reductions,
    shapes,
)
from xlk.models.ops.table import OPS

__all__ = ["OPS"]
