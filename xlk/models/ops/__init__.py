"""The ops of a graph, one module for each family. Importing a module enters its ops in `OPS`."""

from xlk.models.ops import (
    attention,
    convolution,
    einsum,
    elementwise,
    indexing,
    integer_products,
    loops,
    normalization,
    pooling,
    qlinear,
    quantization,
    recurrent,
    reductions,
    resize,
    selection,
    sequences,
    shapes,
    spatial,
    transposed,
)
from xlk.models.ops.table import OPS

__all__ = ["OPS"]
