"""Ops that read or write at the indices in a tensor."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import xlk
from xlk import dtypes
from xlk.errors import ModelError
from xlk.layout import along, normalize_axis
from xlk.models.constants import Constant, as_tensor, check_foldable
from xlk.models.ops.elementwise import converted
from xlk.models.ops.layout import along_axes
from xlk.models.ops.reductions import extremes
from xlk.models.ops.table import Array, namespace, op
from xlk.tensor import Tensor
from xlk.transfers import HostArray


def _positions(x: Array, axis: int, count: int | None = None) -> Array:
    """0, 1, 2, ... along one axis of x, ready to broadcast against it."""
    count = x.shape[axis] if count is None else count
    numbers = xlk.arange(count, device=x.device) if isinstance(x, Tensor) else np.arange(count)
    return numbers[(..., *[None] * (x.ndim - normalize_axis(axis, x.ndim) - 1))]


@op("Gather", packs=["indices"], folds=True)
def gather(x: Array, indices: Any, *, axis: int = 0) -> Array:
    axis = normalize_axis(axis, x.ndim)
    if not isinstance(x, Tensor):
        check_foldable((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype)
        return np.take(x, indices, axis)
    if isinstance(indices, Constant) and indices.size:
        known, extent = indices.host(), x.shape[axis]
        if not -extent <= known.min() <= known.max() < extent:
            raise ModelError(f"an index is out of range for axis {axis} of {x.shape}")
        if known.ndim == 0:
            return x[along(axis, known.item())]
    if indices.ndim == 1:
        return along_axes(lambda y, axes: xlk.take(y, as_tensor(indices), axes[0]), x, (axis,))
    return xlk.take(x, as_tensor(indices), axis)


def _beside(x: Array, indices: Array, axis: int) -> Array:
    """The part of x that `indices` spans on the other axes."""
    return x[tuple(slice(None if i == axis else n) for i, n in enumerate(indices.shape))]


@op("GatherElements", folds=True)
def gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    axis = normalize_axis(axis, x.ndim)
    return namespace(x).take_along_axis(_beside(x, indices, axis), indices, axis)


@op("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Array:
    first = indices[..., 0] if indices.shape[-1] else xlk.sum(indices, -1)
    batches = [_positions(first, axis, x.shape[axis]) for axis in range(batch_dims)]
    if not indices.shape[-1]:  # each empty tuple of indices stands for a whole item of the batch
        return xlk.expand_dims(x, batch_dims)[(*batches, first)]
    return x[(*batches, *xlk.unstack(indices, axis=-1))]


def _combined(old: Tensor, hits: Tensor, updates: Tensor, axis: int, reduction: str) -> Array:
    """`old`, reduced with the `updates` that hit each of its elements. `hits` and `updates` have
    one more axis than it has. Each element looks at every update along that, so none collide."""
    lowest, highest = extremes(old.dtype)
    neutral, fold, join = {
        "add": (0, xlk.sum, xlk.add),
        "mean": (0, xlk.sum, xlk.add),
        "mul": (1, xlk.prod, xlk.multiply),
        "max": (lowest, xlk.max, xlk.maximum),
        "min": (highest, xlk.min, xlk.minimum),
    }[reduction]
    y = join(old, fold(xlk.where(hits, updates, old.dtype.type(neutral)), axis))  # type: ignore[operator]
    if reduction == "mean":
        count = converted(hits.sum(axis) + 1, y.dtype)
        y = y / count if dtypes.is_float(y.dtype) else y // count
    return converted(y, old.dtype)


@op("ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    axis, y = normalize_axis(axis, x.ndim), xlk.copy(x)
    if reduction == "none":
        y[tuple(indices if i == axis else _positions(indices, i) for i in range(x.ndim))] = updates
    elif updates.size:
        extent, old = x.shape[axis], _beside(x, indices, axis)
        places = xlk.expand_dims(xlk.where(indices < 0, indices + extent, indices), axis + 1)
        hits = places == _positions(places, axis + 1, extent)
        spread = xlk.expand_dims(updates, axis + 1)
        _beside(y, indices, axis)[...] = _combined(old, hits, spread, axis, reduction)
    return y


@op("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Array:
    depth, count = indices.shape[-1], math.prod(indices.shape[:-1])
    if not updates.size:
        return x
    if reduction == "none" and depth:
        y = xlk.copy(x)
        y[tuple(xlk.unstack(indices, axis=-1))] = updates
        return y
    if reduction == "none":
        return updates.reshape(count, *x.shape)[-1]
    rows = xlk.zeros(count, xlk.int64, device=x.device)
    for index, extent in zip(
        xlk.unstack(indices.reshape(count, depth), axis=1), x.shape, strict=False
    ):
        rows = rows * extent + xlk.where(index < 0, index + extent, index)
    old = x.reshape(math.prod(x.shape[:depth]), -1)
    hits = rows[:, None, None] == _positions(old, 0)
    return _combined(old, hits, updates.reshape(count, 1, -1), 0, reduction).reshape(x.shape)


@op("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    places = _positions(update, axis)
    if starts is not None:
        places = places + starts[(..., *[None] * (update.ndim - 1))]
    places = {"linear": places, "circular": places % cache.shape[axis]}[mode]
    return scatter_elements(cache, xlk.broadcast_to(places, update.shape), update, axis=axis)


@op("OneHot", host=["depth"])
def one_hot(indices: Tensor, depth: HostArray, values: Tensor, *, axis: int = -1) -> Tensor:
    count, places = int(depth.item()), xlk.expand_dims(converted(indices, xlk.int64), axis)
    places = xlk.where(places < 0, places + count, places)
    return xlk.where(places == _positions(places, axis, count), values[1], values[0])


@op("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    times = _positions(x, time_axis)
    ends = xlk.moveaxis(lengths[(..., *[None] * (x.ndim - 1))], 0, batch_axis)
    return xlk.take_along_axis(x, xlk.where(times < ends, ends - 1 - times, times), time_axis)
