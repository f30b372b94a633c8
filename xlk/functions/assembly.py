"""Functions that put a new tensor together from copies."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from xlk import dispatch, dtypes
from xlk.dispatch import apply, borrowing
from xlk.errors import naming
from xlk.functions import elementwise
from xlk.functions.indexing import take
from xlk.functions.views import broadcast_to, expand_dims, ravel, reshape
from xlk.interception import compute, on_host
from xlk.layout import Axes, ShapeLike, along, as_ints, normalize_axis
from xlk.plans import assembly
from xlk.tensor import Tensor
from xlk.transfers import Out, TensorLike, as_tensors

__all__ = [
    "concat", "concatenate", "diff", "dstack", "hstack", "pad", "repeat", "roll", "stack", "tile",
    "vstack",
]  # fmt: skip

_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def _parts(arrays: Sequence[TensorLike], out: Out) -> list[Tensor]:
    parts = list(arrays)
    if not parts:
        raise ValueError("needs at least one array")
    return as_tensors(*parts, out=out)


@naming("concat")
@borrowing
def concat(arrays: Sequence[TensorLike], /, axis: int | None = 0, *, out: Out = None) -> Tensor:
    """Joins arrays along an existing axis. With `axis=None` they are flattened first."""
    parts = _parts(arrays, out)
    if axis is None:
        parts, axis = [ravel(x) for x in parts], 0
    return apply("concat", assembly.plan_concat, parts, (operator.index(axis),), out)


concatenate = concat


@naming("stack")
@borrowing
def stack(arrays: Sequence[TensorLike], /, axis: int = 0, *, out: Out = None) -> Tensor:
    """Joins arrays of one shape along a new axis."""
    parts = _parts(arrays, out)
    if len({x.shape for x in parts}) > 1:
        raise ValueError(f"shapes {', '.join(str(x.shape) for x in parts)} are not all the same")
    axis = normalize_axis(axis, parts[0].ndim + 1)
    return apply("stack", assembly.plan_concat, [expand_dims(x, axis) for x in parts], (axis,), out)


def _at_least(ndim: int, x: Tensor) -> Tensor:
    return x[(None,) * (ndim - x.ndim)]


@naming("vstack")
@borrowing
def vstack(arrays: Sequence[TensorLike], /, *, out: Out = None) -> Tensor:
    """Joins arrays by rows."""
    return concat([_at_least(2, x) for x in _parts(arrays, out)], 0, out=out)


@naming("hstack")
@borrowing
def hstack(arrays: Sequence[TensorLike], /, *, out: Out = None) -> Tensor:
    """Joins arrays by columns."""
    parts = [_at_least(1, x) for x in _parts(arrays, out)]
    return concat(parts, min(1, parts[0].ndim - 1), out=out)


@naming("dstack")
@borrowing
def dstack(arrays: Sequence[TensorLike], /, *, out: Out = None) -> Tensor:
    """Joins arrays along their third axis, as channels."""
    parts = [x if x.ndim > 2 else _at_least(2, x)[..., None] for x in _parts(arrays, out)]
    return concat(parts, 2, out=out)


@naming("tile")
@borrowing
def tile(x: TensorLike, repetitions: ShapeLike, /, *, out: Out = None) -> Tensor:
    """The whole of `x`, repeated along each axis."""
    (tensor,) = _parts([x], out)
    return apply("tile", assembly.plan_repeat, (tensor,), (as_ints(repetitions), False), out)


@naming("repeat")
@borrowing
def repeat(x: TensorLike, /, repeats: Any, axis: int | None = None, *, out: Out = None) -> Tensor:
    """Repeats each entry along `axis`, or of the flattened tensor.

    `repeats` is one count, or a count for each entry. Counts decide the shape, so a Tensor of them
    is read on the host.
    """
    (tensor,) = _parts([x], out)
    if axis is None:
        tensor, axis = ravel(tensor), 0
    axis = normalize_axis(axis, tensor.ndim)
    repeats = on_host(repeats)
    counts = as_ints(repeats.tolist() if isinstance(repeats, Tensor) else repeats)
    if len(counts) == 1:
        each = tuple(counts[0] if a == axis else 1 for a in range(tensor.ndim))
        return apply("repeat", assembly.plan_repeat, (tensor,), (each, True), out)
    if len(counts) != tensor.shape[axis] or min(counts, default=0) < 0:
        raise ValueError(f"axis {axis} of {tensor.shape} needs as many counts, none negative")
    return take(tensor, np.repeat(np.arange(len(counts)), np.array(counts, int)), axis, out=out)


@naming("roll")
@borrowing
def roll(x: TensorLike, /, shift: ShapeLike, axis: Axes = None, *, out: Out = None) -> Tensor:
    """Shifts entries along axes, or in the flattened tensor; those that leave come in again."""
    (tensor,) = _parts([x], out)
    if axis is None:
        rolled = reshape(roll(ravel(tensor), shift, 0), tensor.shape)
        return rolled if out is None else dispatch.copy(rolled, out)
    amounts, axes = as_ints(shift), as_ints(axis)
    if len(amounts) != len(axes) and 1 not in (len(amounts), len(axes)):
        raise ValueError(f"shift {amounts} and axis {axes} differ in length")
    shifts: dict[int, int] = {}
    for amount, place in np.broadcast(np.array(amounts, object), np.array(axes, object)):
        place = normalize_axis(place, tensor.ndim)
        shifts[place] = (shifts.get(place, 0) + amount) % (tensor.shape[place] or 1)
    return apply("roll", assembly.plan_roll, (tensor,), (tuple(sorted(shifts.items())),), out)


def _pairs(values: Any, ndim: int, what: str) -> list[list[Any]]:
    try:
        pairs: list[list[Any]] = np.broadcast_to(np.asarray(values), (ndim, 2)).tolist()
    except ValueError:
        raise ValueError(f"{what} {values} is not a (before, after) for {ndim} axes") from None
    return pairs


@naming("pad")
@borrowing
def pad(
    x: TensorLike,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = 0,
    out: Out = None,
) -> Tensor:
    """Adds borders as NumPy's `pad`: "constant", "edge", "reflect", "symmetric" or "wrap"."""
    (tensor,) = _parts([x], out)
    if mode not in _PAD_MODES:
        raise ValueError(f"mode {mode!r} is not one of {', '.join(_PAD_MODES)}")
    widths = tuple(map(as_ints, _pairs(pad_width, tensor.ndim, "pad_width")))
    if any(width < 0 for pair in widths for width in pair):
        raise ValueError(f"pad_width {pad_width} is negative")
    values = []
    if mode == "constant":
        values = compute(_pairs, on_host(constant_values), tensor.ndim, "constant_values")
    operands = (tensor, *(value for pair in values for value in pair))
    return apply("pad", assembly.plan_pad, operands, (widths, mode), out)


@naming("diff")
@borrowing
def diff(
    x: TensorLike,
    /,
    n: int = 1,
    axis: int = -1,
    prepend: TensorLike = None,
    append: TensorLike = None,
    *,
    out: Out = None,
) -> Tensor:
    """The differences of neighbours along `axis`, taken `n` times."""
    (tensor,) = _parts([x], out)
    axis = normalize_axis(axis, tensor.ndim)
    if operator.index(n) < 0:
        raise ValueError(f"the order n is negative: {n}")
    if n and (prepend is not None or append is not None):
        edge = (*tensor.shape[:axis], 1, *tensor.shape[axis + 1 :])
        parts = as_tensors(*(part for part in (prepend, tensor, append) if part is not None))
        tensor = concat([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    difference = elementwise.not_equal if tensor.dtype == dtypes.bool_ else elementwise.subtract
    for left in reversed(range(n)):
        later, earlier = (tensor[along(axis, part)] for part in (slice(1, None), slice(-1)))
        tensor = difference(later, earlier, out=None if left else out)
    return tensor if n else dispatch.copy(tensor, out)
