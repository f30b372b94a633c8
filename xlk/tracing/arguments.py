"""Sorts a call's arguments into run-time inputs and the signature that chooses a trace."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Hashable
from typing import Any

import numpy as np

from xlk import transfers, trees
from xlk.aliasing import overlap
from xlk.dtypes import describe_scalar
from xlk.functions.dense import HasWeights
from xlk.runtime.device import Device
from xlk.tensor import Tensor

_LITERALS = frozenset((int, bool, str, bytes, type(None), type(Ellipsis), range, np.bool_))
_AS_THEY_ARE = (np.dtype, enum.Enum, Device, HasWeights, str, int)


def is_input(value: Any) -> bool:
    if isinstance(value, np.generic):
        return not isinstance(value, np.bool_ | np.character)
    return isinstance(value, Tensor | float | np.ndarray) or transfers.is_torch(value)


def describe(value: Any, name: str, inputs: list[Any]) -> object:
    """An argument's part of the signature. Its run-time inputs are added to `inputs`."""
    kind = type(value)
    if kind is Tensor:
        inputs.append(value)
        return value._layout, value._device
    if kind in _LITERALS:
        return kind, value
    if kind is tuple or kind is list or trees.is_named_tuple(value):
        return kind, *[describe(item, name, inputs) for item in value]
    if kind is dict:
        return kind, *[(key, describe(item, name, inputs)) for key, item in value.items()]
    if kind is float or is_input(value):
        if scalar := describe_scalar(value):
            inputs.append(value)
            return kind, scalar
        inputs.append(array := transfers.host_array(value))
        return np.ndarray, array.shape, array.dtype
    if callable(value) or isinstance(value, _AS_THEY_ARE):
        return describe_static(value, name)
    raise TypeError(
        f"argument {name!r} holds a {kind.__name__}, which cannot be traced. Pass tensors, arrays, "
        "numbers and strings, in lists, tuples and dicts; or close over it; or, if it is hashable "
        f"and never changes, name it in jit(static=({name!r},))"
    )


def describe_static(value: Any, name: str) -> object:
    kind = type(value)
    if isinstance(value, tuple | list):
        return kind, *[describe_static(item, name) for item in value]
    if isinstance(value, dict):
        return kind, *[(key, describe_static(item, name)) for key, item in value.items()]
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, float | np.generic | slice):
        return kind, repr(value)  # tells -0.0 from 0.0, and finds NaN equal to itself
    if not isinstance(value, Hashable):
        raise TypeError(f"the static argument {name!r} is a {kind.__name__}, which is not hashable")
    return kind, value


def aliasing(inputs: list[Any]) -> tuple[tuple[int, int, bool], ...]:
    """(earlier, later, whether they are one view) for the pairs of inputs that overlap."""
    by_buffer: dict[int, list[int]] = {}
    for number, x in enumerate(inputs):
        if type(x) is Tensor:
            by_buffer.setdefault(x._storage.buffer.int_ptr, []).append(number)
        elif isinstance(x, np.ndarray):
            by_buffer.setdefault(-id(x), []).append(number)
    pairs = []
    for numbers in by_buffer.values():
        for i, j in itertools.combinations(numbers, 2) if len(numbers) > 1 else ():
            a, b = inputs[i], inputs[j]
            if a is b or overlap(a, b):
                pairs.append((i, j, a is b or (a._layout is b._layout and a._offset == b._offset)))
    return tuple(pairs)
