"""The ops of a graph, one module for each family. Importing a module enters its ops in `OPS`."""

from xlk.models.ops import (
    adapters,
    attention,
    convolution,
    detection,
    einsum,
    elementwise,
    encoders,
    fourier,
    indexing,
    integer_products,
    loops,
    losses,
    normalization,
    pooling,
    qlinear,
    quantization,
    recurrent,
    reductions,
    regions,
    resize,
    selection,
    sequences,
    shapes,
    spatial,
    transposed,
    volumes,
)
from xlk.models.ops.table import OPS

__all__ = ["OPS"]
