"""The short way for a call on NumPy arrays whose executable is known.

Python runs several times slower just after a wait for PoCL's workers, so for a small frame the
general way in `dispatch` takes longer than the kernel. This one only looks things up. It leaves to
`dispatch` whatever needs a copy, a plan or an error message.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xlk import dtypes, sharing
from xlk.aliasing import byte_span, overlap
from xlk.dtypes import describe_scalar
from xlk.plans.plan import Planner
from xlk.runtime.device import Device
from xlk.runtime.executable import Executable
from xlk.runtime.host_memory import HostArray, HostStorage, address_of, regions
from xlk.runtime.op_cache import entries
from xlk.runtime.programs import counters
from xlk.tensor import Tensor

_MAX_PLACES = 256


class _Place(NamedTuple):
    """A tensor on the addresses from `start` to `stop`. It keeps no array alive, and so serves
    each array of its layout that comes to lie there."""

    tensor: Tensor
    start: int
    stop: int
    is_large: bool


_places: dict[Hashable, _Place] = {}


def find(
    name: str,
    planner: Planner,
    operands: Sequence[Any],
    parameters: tuple[Hashable, ...],
    out: HostArray | None,
    device: Device,
) -> tuple[Executable, list[Any]] | None:
    """The call's executable, and its operands and `out` as that takes them. The caller waits for
    the queue before the arrays' owner goes on. No trace and no warming may be going on."""
    target = None
    if not device._queue.host_memory.buffers_are_addresses:
        return None
    if out is not None and not (out.flags.writeable and (target := _place(out, device))):
        return None
    key: list[Any] = [name, planner, parameters]
    slots: list[Any] = []
    repays_waiting = out is not None
    for x in operands:
        if type(x) is np.ndarray:
            place = _place(x, device)
            if not place or (target and place.start < target.stop and target.start < place.stop):
                return None
            repays_waiting |= place.is_large
            x = place.tensor
            key.append(x._layout)
        elif type(x) is Tensor:
            may_meet = target and x._storage.pool is None and overlap(x, target.tensor)
            if may_meet or x._device is not device:
                return None
            key.append(x._layout)
        elif (form := describe_scalar(x)) is not None or x is None:
            key.append(form)
        else:
            return None
        slots.append(x)
    key += ((), target.tensor._layout, device) if target else (device,)
    executable = entries.get(tuple(key))
    if executable is None or not repays_waiting:
        return None
    if target:
        if executable.results != [len(slots)]:  # the plan cannot write straight into it
            return None
        slots.append(target.tensor)

    counters.hits += 1
    executable.used = True
    return executable, slots


def _place(array: HostArray, device: Device) -> _Place | None:
    key = address_of(array), array.shape, array.strides, array.dtype, device
    if (place := _places.get(key)) is None:
        if (place := _new_place(array, device)) is None:
            return None
        if len(_places) >= _MAX_PLACES:
            _places.clear()
        _places[key] = place
    return None if regions.meeting(place.start, place.stop) else place


def _new_place(array: HostArray, device: Device) -> _Place | None:
    if array.dtype == dtypes.bool_ or array.dtype not in dtypes.ALL:
        return None
    tensor = sharing.borrow(array, device)
    if tensor is None or type(storage := tensor._storage) is not HostStorage:
        return None
    if storage.owner is not array:  # it is part of a shared region
        return None
    storage.owner = None
    start, stop = (storage.address + end for end in byte_span(tensor))
    return _Place(tensor, start, stop, sharing.is_worth_borrowing(array))
