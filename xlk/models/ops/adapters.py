"""Small ops of old opsets, and those that readers need where they do not know a value's rank."""

from __future__ import annotations

from typing import Any

import xlk
from xlk import nn
from xlk.core.layout import normalize_axis
from xlk.errors import ModelError
from xlk.functions.views import with_axes_after
from xlk.models.ops.elementwise import converted
from xlk.models.ops.table import Array, namespace, op
from xlk.tensor import Tensor


@op("Affine", folds=True, pointwise=True)
def affine(x: Array, *, alpha: float = 1.0, beta: float = 0.0) -> Array:
    return converted(x * alpha + beta if beta else x * alpha, x.dtype)


@op("ScaledTanh", pointwise=True)
def scaled_tanh(x: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Array:
    return alpha * xlk.tanh(beta * x)


@op("ParametricSoftplus", pointwise=True)
def parametric_softplus(x: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Array:
    return alpha * nn.softplus(beta * x)


@op("AlignedAt", measures=["other"], folds=True, internal=True)
def aligned_at(x: Array, other: Any, *, axis: int) -> Array:
    """`x` with its first axis at `axis` of the `other`, where broadcasting would align the last."""
    if x.size == 1 or x.ndim == other.ndim:
        return x
    if (missing := other.ndim - normalize_axis(axis, other.ndim) - x.ndim) < 0:
        raise ModelError(f"the shape {x.shape} does not fit {other.shape} from axis {axis} on")
    return with_axes_after(x, missing)


@op("MoveAxis", folds=True, internal=True)
def move_axis(x: Array, *, source: int, destination: int) -> Array:
    return namespace(x).moveaxis(x, source, destination)


@op("AsMatrices", folds=True, internal=True)
def as_matrices(x: Array, *, swaps: int, rows_first: int) -> Array:
    """An operand of a product. Its rows may come before its batch, and it may be transposed."""
    x = move_axis(x, source=0, destination=-2) if rows_first else x
    return x.mT if swaps and x.ndim > 1 else x
