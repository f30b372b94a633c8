"""Sequences of tensors. The host holds the list, so these ops launch nothing but a joining."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from xlk.calls.transfers import HostArray
from xlk.core.dtypes import DType
from xlk.core.layout import along, normalize_axis
from xlk.errors import ModelError
from xlk.models.constants import Constant, as_tensor
from xlk.models.graph import Items
from xlk.models.ops.shapes import concat
from xlk.models.ops.table import Array, ints, namespace, op

# Of known items in all. Such few may be a shape, and are worked on by the host.
_MAX_KNOWN_ELEMENTS = 4096


def _place(sequence: Items, position: HostArray, *, room: int = 0) -> int:
    if not -len(sequence) <= (place := int(position.item())) < len(sequence) + room:
        raise ModelError(f"the position {place} is out of range for {len(sequence)} items")
    return place + len(sequence) * (place < 0)


def _arrays(values: list[Any]) -> list[Array]:
    is_known = all(isinstance(x, Constant) for x in values)
    if is_known and sum(x.size for x in values) <= _MAX_KNOWN_ELEMENTS:
        return [x.host() for x in values]
    return [as_tensor(x) for x in values]


@op("SequenceEmpty", holds=True)
def empty(*, dtype: DType | None = None) -> Items:
    return Items()


@op("SequenceConstruct", holds=True)
def construct(*items: Any) -> Items:
    return Items(items)


@op("SequenceLength", measures=["sequence"], holds=True)
def length(sequence: Items) -> HostArray:
    return np.array(len(sequence), np.int64)


@op("SequenceAt", host=["position"], holds=True)
def item_at(sequence: Items, position: HostArray) -> Any:
    return sequence[_place(sequence, position)]


@op("ItemOrAll", host=["position"], holds=True, internal=True)
def item_or_all(x: Any, position: HostArray) -> Any:
    """What a turn of SequenceMap gets of an operand."""
    return item_at(x, position) if isinstance(x, Items) else x


@op("SequenceInsert", host=["position"], holds=True)
def insert(sequence: Items, item: Any, position: HostArray | None = None) -> Items:
    place = len(sequence) if position is None else _place(sequence, position, room=1)
    return Items([*sequence[:place], item, *sequence[place:]])


@op("SequenceErase", host=["position"], holds=True)
def erase(sequence: Items, position: HostArray | None = None) -> Items:
    place = _place(sequence, np.array(-1) if position is None else position)
    return Items([*sequence[:place], *sequence[place + 1 :]])


@op("SplitToSequence", host=["split"], holds=True)
def split_up(x: Any, split: HostArray | None = None, *, axis: int = 0, keepdims: int = 1) -> Items:
    (x,), axis = _arrays([x]), normalize_axis(axis, x.ndim)
    extent = x.shape[axis]
    if split is None and not keepdims:
        return Items(x[(*along(axis, place), ...)] for place in range(extent))
    if split is None or not split.ndim:
        if (size := 1 if split is None else int(split)) < 1:
            raise ModelError(f"the size of the parts is {size}")
        edges = [*range(0, extent, size), extent]
    elif sum(sizes := ints(split)) != extent or min(sizes, default=0) < 0:
        raise ModelError(f"the sizes {sizes} do not add up to axis {axis} of {x.shape}")
    else:
        edges = [0, *itertools.accumulate(sizes)]
    return Items(x[along(axis, slice(*ends))] for ends in itertools.pairwise(edges))


@op("ConcatFromSequence", holds=True)
def joined(sequence: Items, *, axis: int, new_axis: int = 0) -> Array:
    if not sequence:
        raise ModelError("the sequence is empty")
    parts = _arrays(sequence)
    if new_axis:
        parts = [namespace(x).expand_dims(x, axis) for x in parts]
    return concat(*parts, axis=axis)
