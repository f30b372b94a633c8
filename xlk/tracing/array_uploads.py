"""NumPy arrays that a traced function has as tensors. `array_slots` has a replay's part."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from xlk import dispatch, dtypes, sharing, transfers
from xlk.layout import Layout
from xlk.runtime import programs
from xlk.runtime.device import Device
from xlk.tensor import Tensor
from xlk.tracing.array_tensor import ArrayTensor, as_array_tensor
from xlk.tracing.history import Care, TraceAgain
from xlk.tracing.host_program import Variable, holes
from xlk.tracing.run_time_values import Origin, RunTimeArray
from xlk.tracing.storage import TracedStorage
from xlk.tracing.watched import StateArray
from xlk.transfers import HostArray

if TYPE_CHECKING:
    from xlk.tracing.recorder import Recorder


_PASS_BOTH = "pass both as arguments, or pass a copy"


@dataclass(frozen=True, eq=False)
class _Upload:
    array: HostArray
    variable: Variable
    label: str
    slot: int


class ArrayUploads:
    def __init__(self, recorder: Recorder, device: Device, care: Care) -> None:
        self._recorder, self._device, self._care = recorder, device, care
        self._uploaded: list[_Upload] = []
        self._lent: set[int] = set()  # roots that `taken` did not copy
        self._padded_roots: set[int] = set()
        self.padded: set[str] = set()  # the labels of arrays that any trace has read with a pitch
        self.written_back: dict[int, Variable] = {}  # by slot

    def tensors(self, arrays: Sequence[tuple[HostArray, Variable, str]]) -> list[ArrayTensor]:
        """For arguments. With `SHARED_UPLOADS`, those that overlap are views of one upload."""
        groups = list(range(len(arrays)))
        if Care.SHARED_UPLOADS in self._care:
            for first, second, *_ in _overlaps(*(array for array, _, _ in arrays)):
                groups = [groups[first] if x == groups[second] else x for x in groups]
        made: dict[int, ArrayTensor] = {}
        for group in set(groups):
            members = [number for number, x in enumerate(groups) if x == group]
            made |= zip(members, self._shared([arrays[x] for x in members]), strict=True)
        return [made[number] for number in range(len(arrays))]

    def tensor(self, array: HostArray, variable: Variable, label: str) -> ArrayTensor:
        tensor = self._upload(array, variable, label)
        self._uploaded.append(_Upload(array, variable, label, self._root(tensor)))
        return tensor

    def _upload(self, array: HostArray, variable: Variable, label: str) -> ArrayTensor:
        dtype = transfers.narrowed_on(transfers.host_array(array), self._device).dtype
        origin = Origin(frozenset([label]), has_changed=True)
        source = RunTimeArray(array, variable, origin, self._recorder.host.token)
        padded = self._padded_layout(array, label) if dtype == array.dtype else None
        tensor = self._recorder.upload(source, padded or Layout(array.shape, dtype), self._device)
        if padded:
            self._padded_roots.add(self._root(tensor))
        assert isinstance(tensor._storage, TracedStorage)
        tensor._storage.array = source
        self.written_back[self._root(tensor)] = variable
        return as_array_tensor(tensor)

    def _padded_layout(self, array: HostArray, label: str) -> Layout | None:
        """The layout of a crop or a frame with a padded pitch, if it is to be read where it lies.
        That takes other kernels, so it is begun only where they may be compiled."""
        if array.flags.c_contiguous or Care.DENSE_UPLOADS in self._care:
            return None
        has_rows = array.ndim > 1 and array[:1].flags.c_contiguous
        if not (has_rows and array.strides[0] > array[:1].nbytes and array.dtype != dtypes.bool_):
            return None
        if array.nbytes >= sharing.LARGE_BYTES and programs.may_compile():
            self.padded.add(label)
        if label not in self.padded or not self._device._queue.host_memory.maps_in_place:
            return None
        layout = sharing.layout_of(array)
        span = array.strides[0] * len(array)
        return layout if span <= self._device._target.max_allocation else None

    def _shared(self, group: list[tuple[HostArray, Variable, str]]) -> list[ArrayTensor]:
        if len(group) == 1:
            return [self.tensor(*group[0])]
        arrays, variables, labels = zip(*group, strict=True)
        size, start = arrays[0].itemsize, min(byte_bounds(x)[0] for x in arrays)
        steps = [step for x in arrays for step in (*x.strides, _address(x) - start)]
        if len({x.dtype for x in arrays}) > 1 or any(step % size for step in steps):
            raise ValueError(
                f"{' and '.join(labels)} overlap with different dtypes, and the function writes to "
                "an array; pass a copy of one"
            )
        span = _span(*arrays)
        variable = self._recorder.host.program.call(span, _span, *variables)
        whole, views = self._upload(span, variable, " and ".join(labels)), []
        for member in group:
            array = member[0]
            layout = Layout(array.shape, whole.dtype, tuple(x // size for x in array.strides))
            views.append(as_array_tensor(whole._view(layout, (_address(array) - start) // size)))
            self._uploaded.append(_Upload(*member, self._root(whole)))
        return views

    def _root(self, x: Tensor) -> int:
        return self._recorder.trace.root(self._recorder.view(x))

    def on_host(self, x: ArrayTensor) -> Any:
        source = x._storage.array if isinstance(x._storage, TracedStorage) else None
        if source is None or self._root(x) in self._recorder.rewritten:
            return x
        if self._root(x) in self._padded_roots:
            raise TraceAgain(Care.DENSE_UPLOADS)
        if x._layout.is_contiguous and x.shape == source.shape:
            return source
        return self._recorder.compute(_view, [source, x._layout, x._offset])

    def taken(self, x: Tensor) -> Tensor:
        """The copy would cost a pass over the frame, and can be left out if nothing shows it."""
        if Care.COPIED_ARGUMENTS in self._care or not x._layout.is_contiguous:
            return dispatch.copy(x)
        self._lent.add(self._root(x))
        return x

    def finish(self, shown_roots: list[int], state: Sequence[StateArray]) -> None:
        """`shown_roots` has an entry for each tensor that the caller gets, and `state` the other
        arrays that the function read."""
        rewritten, program = self._recorder.rewritten, self._recorder.host.program
        if any(root in rewritten or shown_roots.count(root) > 1 for root in self._lent):
            raise TraceAgain(Care.COPIED_ARGUMENTS)
        if not rewritten.isdisjoint(self._padded_roots):
            raise TraceAgain(Care.DENSE_UPLOADS)
        self.written_back = {s: x for s, x in self.written_back.items() if s in rewritten}
        written = [x for x in self._uploaded if x.slot in rewritten]
        if len(self._uploaded) > 1 and (written or Care.SHARED_UPLOADS in self._care):
            pattern = _overlaps(*(x.array for x in self._uploaded))
            if pattern and Care.SHARED_UPLOADS not in self._care:
                raise TraceAgain(Care.SHARED_UPLOADS)
            variables = [x.variable for x in self._uploaded]
            cause = "the overlap of its arguments keeps changing"
            program.require(
                cause, f"{{}}({holes(variables)}) == {{}}", _overlaps, *variables, pattern
            )
            for i, j, *_ in pattern:
                first, second = self._uploaded[i], self._uploaded[j]
                if first.slot != second.slot and (first in written or second in written):
                    raise ValueError(f"{first.label} overlaps {second.label}; {_PASS_BOTH}")
        for x in written:
            if not x.array.flags.writeable:
                raise ValueError(f"the function writes to {x.label}, which is read-only")
            program.require(f"{x.label} is read-only", "{}.flags.writeable", x.variable)
            for other in state:
                cause = f"the function writes to {x.label}, which overlaps {other.label}"
                if np.shares_memory(x.array, other.array):
                    raise ValueError(f"{cause}; {_PASS_BOTH}")
                apart = "not {}({}, {})", np.shares_memory, x.variable, other.variable
                program.require(cause, *apart)


def _address(array: HostArray) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def _overlaps(*arrays: HostArray) -> list[tuple[Any, ...]]:
    """For each pair that shares an element: their numbers, and how they lie towards each other."""
    return [
        (i, j, _address(b) - _address(a), a.strides, b.strides)
        for (i, a), (j, b) in itertools.combinations(enumerate(arrays), 2)
        if np.shares_memory(a, b)
    ]


def _span(*arrays: HostArray) -> HostArray:
    """The memory from the first element of overlapping arrays to the last, as a vector."""
    lowest = min(arrays, key=lambda x: byte_bounds(x)[0])
    count = (max(byte_bounds(x)[1] for x in arrays) - byte_bounds(lowest)[0]) // lowest.itemsize
    backwards = tuple(axis + 1 for axis, stride in enumerate(lowest.strides) if stride < 0)
    forwards = np.flip(lowest[None], backwards)
    return as_strided(forwards, (count,), (lowest.itemsize,))


def _view(array: HostArray, layout: Layout, offset: int) -> HostArray:
    """What a view of the array's upload holds."""
    flat = np.ascontiguousarray(array).reshape(-1)
    strides = [stride * flat.itemsize for stride in layout.strides]
    return as_strided(flat[offset:], layout.shape, strides, writeable=False)
