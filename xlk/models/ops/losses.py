"""The losses of a classifier, which some files keep to score their own answers."""

from __future__ import annotations

from typing import Any

import xlk
from xlk.errors import ModelError
from xlk.models.ops.elementwise import converted, widened
from xlk.models.ops.indexing import in_range
from xlk.models.ops.table import op
from xlk.tensor import Tensor


@op("NegativeLogLikelihoodLoss")
def likelihood_loss(
    x: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Any:
    if reduction not in ("none", "sum", "mean"):
        raise ModelError(f"the reduction {reduction!r} is not supported")
    if x.ndim < 2 or labels.shape != (len(x), *x.shape[2:]):
        raise ModelError(f"labels of shape {labels.shape} do not fit scores of shape {x.shape}")
    if weights is not None and weights.shape != x.shape[1:2]:
        raise ModelError(f"weights of shape {weights.shape} do not fit scores of shape {x.shape}")
    counts = xlk.ones_like(labels, dtype=bool) if ignore_index is None else labels != ignore_index
    labels = in_range(xlk.where(counts, labels, 0), x.shape[1], least=0)
    picked = widened(xlk.take_along_axis(x, labels[:, None], 1)[:, 0])
    shares = counts if weights is None else xlk.where(counts, xlk.take(weights, labels), 0)
    shares = converted(shares, picked.dtype)
    losses = xlk.where(counts, -picked * shares, 0)
    if reduction != "none":
        losses = losses.sum() / shares.sum() if reduction == "mean" else losses.sum()
    return converted(losses, x.dtype)


@op("SoftmaxCrossEntropyLoss", passes_on=likelihood_loss)
def cross_entropy(x: Tensor, labels: Tensor, weights: Tensor | None = None, **options: Any) -> Any:
    """The best class's 1 is kept out of the sum, so that a tiny loss keeps its digits."""
    shifted = (wide := widened(x)) - wide.max(1, keepdims=True)
    others = xlk.where(shifted == 0, 0, xlk.exp(shifted)).sum(1, keepdims=True)
    ties = converted((shifted == 0).sum(1, keepdims=True) - 1, wide.dtype)
    logs = shifted - xlk.log1p(others + ties)
    return [
        converted(y, x.dtype) for y in (likelihood_loss(logs, labels, weights, **options), logs)
    ]
