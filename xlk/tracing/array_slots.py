"""How a replay comes by the NumPy arrays that its trace has as tensors."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from xlk import sharing, transfers
from xlk.layout import Layout
from xlk.runtime.device import Device
from xlk.tensor import Tensor
from xlk.tracing.trace import Trace
from xlk.transfers import HostArray


@dataclass(frozen=True, eq=False)
class ArraySlot:
    """`layout` is the one that the kernels were planned for. An array that lies so is borrowed,
    unless the caller will see its tensor. Any other is copied, and copied back if it is written."""

    slot: int
    variable: int
    layout: Layout
    is_written: bool
    is_shown: bool
    rivals: tuple[int, ...]  # from the function of that name

    def fill(self, value: Any, slots: list[Any], device: Device) -> bool:
        """Says whether the array was borrowed."""
        array = transfers.narrowed_on(transfers.host_array(value), device)
        shared = sharing.storages_under(array)
        if shared and any(slots[rival]._storage in shared for rival in self.rivals):
            raise ValueError(
                "a NumPy array shares memory with a tensor, and the jitted function writes to one "
                "before it uses the other; pass xlk.asarray(array, copy=False) in the array's place"
            )
        tensor = None
        if array is value and not (shared or self.is_shown) and self._lies_as_planned(array):
            tensor = sharing.borrow(array, device, self.layout)
        slots[self.slot] = self._copy(array, device) if tensor is None else tensor
        return tensor is not None

    def copy_back(self, tensor: Tensor, array: HostArray) -> None:
        if array.dtype == tensor.dtype:
            transfers.read(tensor, array)
        else:  # it is byte-swapped, or float64 on a device without that
            array[...] = tensor.numpy()

    def _lies_as_planned(self, array: HostArray) -> bool:
        return sharing.is_worth_borrowing(array) and sharing.layout_of(array) is self.layout

    def _copy(self, array: HostArray, device: Device) -> Tensor:
        if self.layout.is_contiguous:
            return transfers.upload(array, device)
        tensor = transfers.allocate((self.layout.span[1] + 1,), self.layout.dtype, device)
        sharing.wait_for(array)
        sharing.view(tensor := tensor._view(self.layout))[...] = array
        return tensor


def rivals(trace: Trace, array: int, tensors: Collection[int]) -> list[int]:
    """Of the slots `tensors`, those that the trace uses after it has written the slot `array`, or
    writes before it uses that."""
    first_write: dict[int, int] = {}
    last_use: dict[int, int] = {}
    for number, call in enumerate(trace.calls):
        last_use |= {trace.root(view): number for view in call.reads}
        for view in call.outs:
            first_write.setdefault(trace.root(view), number)

    def is_seen(written: int, used: int) -> bool:
        never = len(trace.calls)
        return first_write.get(trace.roots[written], never) < last_use.get(trace.roots[used], 0)

    return [slot for slot in tensors if is_seen(array, slot) or is_seen(slot, array)]
