"""Sorts a call's arguments into the signature that chooses a trace, and the inputs that it gets."""

from __future__ import annotations

import dataclasses
import enum
import itertools
import types
from collections.abc import Hashable
from typing import Any

import numpy as np

from xlk import transfers, trees
from xlk.aliasing import is_same_view, overlap
from xlk.functions.dense import HasWeights
from xlk.interception import Unchanging
from xlk.runtime.device import Device
from xlk.tensor import Tensor
from xlk.tracing.host_program import is_literal

_LITERALS = frozenset((bool, str, bytes, type(None), type(Ellipsis), range, np.bool_))
_AS_THEY_ARE = (np.dtype, enum.Enum, Device, HasWeights, Unchanging, str, int)


def is_in_signature(value: Any) -> bool:
    """Whether a leaf of an argument is no input."""
    return type(value) in _LITERALS


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or transfers.is_torch(value)


def is_record(value: Any) -> bool:
    is_instance = dataclasses.is_dataclass(value) and not callable(value)
    return is_instance or isinstance(value, types.SimpleNamespace)


def array_fields(record: Any) -> list[tuple[str, Any]]:
    """The tensors and arrays of a record are inputs. Its other fields are watched, as state is."""
    fields = getattr(record, "__dict__", None)
    if fields is None:
        fields = {x.name: getattr(record, x.name, None) for x in dataclasses.fields(record)}
    return [(name, x) for name, x in fields.items() if type(x) in (Tensor, np.ndarray)]


def describe(value: Any, name: str, inputs: list[Any]) -> object:
    """An argument's part of the signature. Each leaf that is not all in there joins `inputs`."""
    kind = type(value)
    if kind is Tensor:
        inputs.append(value)
        return value._layout, value._device
    if kind is float or kind is int:
        inputs.append(value)
        return float
    if kind in _LITERALS:
        return kind, value
    if kind is tuple or kind is list or trees.is_named_tuple(value):
        return kind, *[describe(item, name, inputs) for item in value]
    if kind is dict:
        return kind, *[(key, describe(item, name, inputs)) for key, item in value.items()]
    if is_array(value):
        array = np.asarray(value) if isinstance(value, np.ndarray) else transfers.host_array(value)
        inputs.append(array)
        return np.ndarray, array.shape, array.dtype
    inputs.append(value)
    if isinstance(value, Tensor):  # one that outlived a trace
        inputs[-1] = transfers.as_operand(value, value._device, ())
        return value._layout, value._device
    if isinstance(value, float | np.generic) and not isinstance(value, np.character):
        return kind
    if is_record(value):
        return kind, *[(key, describe(x, name, inputs)) for key, x in array_fields(value)]
    if callable(value) or isinstance(value, _AS_THEY_ARE):
        return _static_part(value, name)
    raise TypeError(
        f"argument {name!r} holds a {kind.__name__}, which cannot be traced. Pass tensors, arrays, "
        "numbers and strings, in lists, tuples, dicts and dataclasses; or close over it; or, if it "
        f"is hashable, name it in jit(static=({name!r},))"
    )


def describe_static(value: Any, name: str, inputs: list[Any]) -> object:
    """An object is also an input, so that what the function reads in it is watched."""
    if not is_literal(value):
        inputs.append(_Static(value))
    return _static_part(value, name)


@dataclasses.dataclass
class _Static:
    """Keeps an array that is static from being taken for one that is uploaded."""

    value: Any


def _static_part(value: Any, name: str) -> object:
    kind = type(value)
    if isinstance(value, tuple | list):
        return kind, *[_static_part(item, name) for item in value]
    if isinstance(value, dict):
        return kind, *[(key, _static_part(item, name)) for key, item in value.items()]
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, float | np.generic | slice):
        return kind, repr(value)  # tells -0.0 from 0.0, and finds NaN equal to itself
    if not isinstance(value, Hashable):
        raise TypeError(f"the static argument {name!r} is a {kind.__name__}, which is not hashable")
    return kind, value


def aliasing(inputs: list[Any]) -> tuple[tuple[int, int, bool], ...]:
    """(earlier, later, whether they are one view) for the pairs of tensors that overlap, and for an
    array that is given twice."""
    by_buffer: dict[int, list[int]] = {}
    for number, x in enumerate(inputs):
        if type(x) is Tensor:
            by_buffer.setdefault(x._storage.buffer.int_ptr, []).append(number)
        elif type(x) is np.ndarray:
            by_buffer.setdefault(-id(x), []).append(number)
    pairs = []
    for numbers in by_buffer.values():
        for i, j in itertools.combinations(numbers, 2) if len(numbers) > 1 else ():
            a, b = inputs[i], inputs[j]
            if a is b or overlap(a, b):
                pairs.append((i, j, a is b or is_same_view(a, b)))
    return tuple(pairs)


@dataclasses.dataclass(frozen=True)
class Invocation:
    """One call of a jitted function. `values` are its arguments, the keywords last."""

    function: Any
    names: list[str]
    values: tuple[Any, ...]
    keywords: tuple[str, ...]
    static: tuple[str, ...]
    inputs: list[Any]
    overlaps: tuple[tuple[int, int, bool], ...]
    default_device: Device

    @property
    def device(self) -> Device:
        return next((x._device for x in self.inputs if type(x) is Tensor), self.default_device)

    def call(self, values: list[Any]) -> Any:
        count = len(values) - len(self.keywords)
        by_name = dict(zip(self.keywords, values[count:], strict=True))
        return self.function(*values[:count], **by_name)
