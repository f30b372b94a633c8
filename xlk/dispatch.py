"""The one way from a public function to the device: look up, allocate, enqueue."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from xlk import dtypes, trees
from xlk.dtypes import DType, DTypeLike, describe_scalar
from xlk.errors import named, naming
from xlk.layout import Layout, share_an_element
from xlk.plans.elementwise import plan_assign, plan_copy
from xlk.plans.plan import Planner, Signature
from xlk.runtime import op_cache
from xlk.runtime.device import Device
from xlk.runtime.pool import size_class
from xlk.runtime.programs import counters
from xlk.runtime.selection import DeviceLike, get_device
from xlk.tensor import Tensor, wrap

# A Tensor, anything that NumPy makes an array of, or a Python or NumPy scalar.
TensorLike: TypeAlias = Any
HostArray: TypeAlias = np.ndarray[Any, Any]

_entries = op_cache.entries


class Placeholder(Tensor):
    """A tensor without data, on which calls are recorded instead of run."""

    __slots__ = ()

    def record(
        self, planner: Planner, operands: Sequence[Any], parameters: tuple[Any, ...], out: Any
    ) -> tuple[Tensor, ...]:
        raise NotImplementedError


class Recorder(ABC):
    """While one is active, calls go to it and nothing reaches a device."""

    @abstractmethod
    def apply(
        self,
        name: str,
        planner: Planner,
        operands: Sequence[Any],
        parameters: tuple[Hashable, ...],
        out: Any,
        device: Device | None,
    ) -> tuple[Tensor, ...]: ...

    @abstractmethod
    def allocate(self, layout: Layout, device: Device) -> Tensor: ...

    @abstractmethod
    def upload(self, array: HostArray, layout: Layout, device: Device) -> Tensor: ...

    @abstractmethod
    def derive(self, copy: HostArray, original: HostArray) -> None: ...

    @abstractmethod
    def compute(self, function: Callable[..., Any], values: Sequence[Any]) -> Any: ...

    @abstractmethod
    def window(self, x: Tensor, offset: Any) -> Tensor: ...


_recorder: ContextVar[Recorder | None] = ContextVar("xlk_recorder", default=None)
recorder = _recorder.get


@contextmanager
def recording(active: Recorder) -> Iterator[None]:
    token = _recorder.set(active)
    try:
        yield
    finally:
        _recorder.reset(token)


def compute(function: Callable[..., Any], *values: Any) -> Any:
    """`function(*values)`, for host scalars that may be run-time inputs of a trace. A replay calls
    it again if any is, or if there are none."""
    active = recorder()
    if active is not None:
        return active.compute(function, values)
    if any(isinstance(x, dtypes.Deferred) for x in values):
        raise TypeError("this number was made while a jitted function was traced: it has no value")
    return function(*values)


def shifted(x: Tensor, offset: Any) -> Tensor:
    """The view `offset` elements further on, where `offset` may come from `compute`."""
    active = recorder()
    if active is not None and isinstance(offset, dtypes.Deferred):
        return active.window(x, offset)
    return x._view(x._layout, offset)


def apply(
    name: str,
    planner: Planner,
    operands: Sequence[TensorLike],
    parameters: tuple[Hashable, ...] = (),
    out: Tensor | None = None,
    device: Device | None = None,
) -> Tensor:
    """`apply_many` for a planner with one result."""
    return apply_many(name, planner, operands, parameters, out, device)[0]


def apply_many(
    name: str,
    planner: Planner,
    operands: Sequence[TensorLike],
    parameters: tuple[Hashable, ...] = (),
    out: Tensor | tuple[Tensor, ...] | None = None,
    device: Device | None = None,
) -> tuple[Tensor, ...]:
    """Runs `planner(plan, *parameters)` on `operands`, of which the optional ones may be None.

    Nothing is launched until every argument has passed.
    """
    key: list[Any] = [name, planner, parameters]
    for x in operands:
        if type(x) is Tensor and (x._device is device or device is None):
            device = x._device
            key.append(x._layout)
        elif x is None or (scalar := describe_scalar(x)) is not None:
            key.append(x if x is None else scalar)
        elif isinstance(x, Placeholder):
            return x.record(planner, operands, parameters, out)
        else:
            with naming(name):
                device = common_device(*operands, *as_tuple(out), device=device)
                operands = [_operand(x, device, operands) for x in operands]
            return apply_many(name, planner, operands, parameters, out, device)

    slots = list(operands)
    outs: tuple[Tensor, ...] = ()
    identical: tuple[tuple[int, int], ...] = ()
    overlapping: Sequence[int] = ()
    try:
        if (active := recorder()) is not None:
            return active.apply(name, planner, operands, parameters, out, device)
        if out is not None:
            outs = as_tuple(out)
            device, identical, overlapping = check_outs(outs, operands, device)
            key += [identical, *[x._layout for x in outs]]
            slots += outs
        elif device is None:
            device = get_device()
        key.append(device)
        signature = tuple(key)

        executable = _entries.get(signature)
        if executable is None:
            described = signature[3 : 3 + len(operands)], tuple(x._layout for x in outs), identical
            make_plan = Signature(name, planner, parameters, described).plan
            executable = op_cache.build(signature, device, make_plan)
        else:
            counters.hits += 1
            executable.used = True

        if overlapping or (identical and not executable.in_place):
            clashing = {*overlapping, *(slot for slot, _ in identical)}
            apart = [copy(x) if i in clashing else x for i, x in enumerate(operands)]
            return apply_many(name, planner, apart, parameters, out, device)
        take = device._stream.pool.take
        for layout, size in executable.allocations:
            slots.append(wrap(take(size), 0, layout, device))
        executable.run(slots)
    except Exception as error:
        raise named(name, error) from error.__cause__

    results = executable.results
    if out is None:
        return (slots[results[0]],) if len(results) == 1 else tuple(slots[i] for i in results)
    return deliver([slots[slot] for slot in results], outs)


def deliver(results: Sequence[Tensor], outs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Copies each result that a plan could not write straight into its `out`."""
    for wanted, result in zip(outs, results, strict=True):
        if result is not wanted:
            assign(wanted, result)
    return outs


def as_tuple(out: Any) -> tuple[Any, ...]:
    return () if out is None else tuple(out) if isinstance(out, tuple | list) else (out,)


def check_outs(
    outs: tuple[Tensor, ...], operands: Sequence[Any], device: Device | None
) -> tuple[Device, tuple[tuple[int, int], ...], list[int]]:
    """The device; the (input, out) pairs that are one view; the inputs that otherwise overlap."""
    identical, overlapping = [], []
    for number, out in enumerate(outs):
        if type(out) is not Tensor:
            raise TypeError(f"out must be an xlk.Tensor, not {type(out).__name__}")
        if out._device is not device:
            device = common_device(out, device=device)
        if out._layout.is_broadcast:
            raise ValueError(f"cannot write to a broadcast view (shape {out.shape})")
        if number and any(_share_an_element(out, other) for other in outs[:number]):
            raise ValueError("two of the outputs overlap")
        for slot, x in enumerate(operands):
            if type(x) is Tensor and overlap(x, out):
                if x._layout is out._layout and x._offset == out._offset:
                    identical.append((slot, number))
                else:
                    overlapping.append(slot)
    if device is None:
        raise ValueError("out is an empty tuple")
    return device, tuple(identical), overlapping


def overlap(a: Tensor, b: Tensor) -> bool:
    """Whether the stretches of memory that two tensors span meet."""
    if a._storage is not b._storage:
        # Only buffers that were shared with another library can have two owners.
        foreign = a._storage.pool is None and b._storage.pool is None
        if not foreign or a._storage.buffer != b._storage.buffer:
            return False
    (a_start, a_stop), (b_start, b_stop) = _byte_span(a), _byte_span(b)
    return a_start < b_stop and b_start < a_stop


def _share_an_element(a: Tensor, b: Tensor) -> bool:
    starts = (x._offset * x.itemsize for x in (a, b))
    return overlap(a, b) and share_an_element(a._layout, b._layout, *starts)


def _byte_span(x: Tensor) -> tuple[int, int]:
    (low, high), size = x._layout.span, x._layout.dtype.itemsize
    return (x._offset + low) * size, (x._offset + high + bool(x._layout.size)) * size


def common_device(*operands: Any, device: Device | None = None) -> Device:
    """The one device of the tensors among `operands`; failing that, the default."""
    for x in operands:
        if isinstance(x, Tensor):
            if device not in (None, x._device):
                raise ValueError(f"tensors are on different devices: {device} and {x._device}")
            device = x._device
    return device or get_device()


def _operand(x: Any, device: Device, beside: Sequence[Any]) -> Any:
    if isinstance(x, Tensor):
        return x if type(x) is Tensor else wrap(x._storage, x._offset, x._layout, device)
    return x if x is None or describe_scalar(x) else _upload_beside(x, device, beside)


def as_tensor(x: TensorLike, device: DeviceLike = None) -> Tensor:
    """`x` itself if it is a Tensor, wherever it lives; otherwise an upload to `device`."""
    return x if isinstance(x, Tensor) else _upload_beside(x, get_device(device), ())


def as_tensors(*operands: TensorLike, out: Any = None) -> list[Tensor]:
    """The operands of one call, on the device that they and `out` are on."""
    device = common_device(*operands, out)
    return [x if isinstance(x, Tensor) else _upload_beside(x, device, operands) for x in operands]


def _upload_beside(obj: Any, device: Device, operands: Sequence[Any]) -> Tensor:
    """Python floats keep their precision beside a float64 array."""
    arrays = (x for x in operands if isinstance(x, Tensor | np.ndarray))
    doubles = any(x.dtype == dtypes.float64 for x in arrays)
    if has_deferred(obj):
        return holding(obj, device, doubles=doubles)
    return upload(host_array(obj, doubles=doubles), device)


def has_deferred(obj: Any) -> bool:
    """Whether `obj` is a run-time number of a trace, or nested lists that hold one."""
    return recorder() is not None and any(isinstance(x, dtypes.Deferred) for x in trees.leaves(obj))


def holding(
    numbers: Any, device: Device, dtype: DType | None = None, *, doubles: bool = False
) -> Tensor:
    """A tensor of numbers, some of which are known only at run time."""
    model = host_array(trees.mapped(lambda x: getattr(x, "example", x), numbers), doubles=doubles)
    result = allocate(model.shape, model.dtype if dtype is None else dtype, device)
    for index, number in zip(np.ndindex(model.shape), trees.leaves(numbers), strict=True):
        assign(result[index], number)
    return result


def host_array(obj: Any, dtype: DType | None = None, *, doubles: bool = False) -> HostArray:
    """A NumPy array of a supported dtype. `dtype` applies to Python data, which has none; without
    it, Python floats become float32 unless `doubles` is set."""
    if is_torch(obj):
        obj = _from_torch(obj)
    if obj is None:
        raise TypeError("None is not an operand")
    is_python = isinstance(obj, float | int | range) or (
        isinstance(obj, list | tuple) and not _holds_arrays(obj)
    )
    with np.errstate(over="ignore"):
        array = np.asarray(obj, dtype if is_python else None)
        if is_python and dtype is None and not doubles and array.dtype == dtypes.float64:
            return array.astype(dtypes.float32)
    return array.astype(dtypes.as_dtype(array.dtype), copy=False)


def _holds_arrays(items: Sequence[Any]) -> bool:
    first = items[0] if items else None
    if isinstance(first, list | tuple):
        return _holds_arrays(first)
    return hasattr(first, "__array__") and not isinstance(first, np.generic)


def is_torch(obj: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(obj, torch.Tensor)


def _from_torch(tensor: Any) -> Any:
    """NumPy has no bfloat16 or float8 of its own, so torch cannot hand those over."""
    tensor = tensor.detach()
    name = str(tensor.dtype).removeprefix("torch.")
    if name not in ("bfloat16", "float8_e4m3fn"):
        return tensor.numpy()
    torch = sys.modules["torch"]
    bits = tensor.view(torch.int16 if name == "bfloat16" else torch.uint8)
    return bits.numpy().view(dtypes.as_dtype(name))


def allocate(shape: tuple[int, ...], dtype: DTypeLike, device: Device) -> Tensor:
    layout = Layout(shape, dtype)
    device._target.check_allocation(layout)
    if (active := recorder()) is not None:
        return active.allocate(layout, device)
    return wrap(device._stream.pool.take(size_class(layout.nbytes)), 0, layout, device)


def upload(array: HostArray, device: Device) -> Tensor:
    dtype = dtypes.as_dtype(array.dtype)
    if (active := recorder()) is not None:
        device._target.check_allocation(layout := Layout(array.shape, dtype))
        return active.upload(array, layout, device)
    result = allocate(array.shape, dtype, device)
    write(result, array)
    return result


def write(tensor: Tensor, array: HostArray, *, beside: bool = False) -> None:
    """Copies an array into a contiguous tensor of the same size and dtype. `beside` does not wait
    for queued work, so none of that may touch the tensor."""
    if tensor.size:
        data = _bytes(np.ascontiguousarray(array))
        if array.dtype == dtypes.bool_:  # kernels take true to be 1, and Pillow stores 255
            data = data != 0
        tensor._device._stream.write(tensor._storage.buffer, _byte_span(tensor)[0], data, beside)


def read(tensor: Tensor, array: HostArray) -> None:
    """Copies a tensor into a contiguous array of the same size and dtype."""
    if recorder() is not None:
        raise TypeError(
            "a tensor's value cannot be read while a jitted function is traced. Choose with "
            "xlk.where in place of `if`, or return the tensor and read it outside"
        )
    if tensor.size:
        dense = tensor if tensor._layout.is_contiguous else copy(tensor)
        dense._device._stream.read(dense._storage.buffer, _byte_span(dense)[0], _bytes(array))


def start_read(tensor: Tensor, array: HostArray, *, beside: bool) -> Any:
    """Gives the event of a copy between a contiguous tensor and array. With `beside`, later work
    does not wait for the copy, so none of that may write to the tensor."""
    place = tensor._storage.buffer, _byte_span(tensor)[0]
    return tensor._device._stream.start_read(*place, _bytes(array), beside)


def _bytes(array: HostArray) -> HostArray:
    """The buffer protocol refuses the ml_dtypes types."""
    return np.asarray(array).reshape(-1).view(np.uint8)


def copy(x: Tensor, out: Tensor | None = None) -> Tensor:
    return apply("copy", plan_copy, (x,), (), out)


def assignable(value: TensorLike, destination: Tensor) -> Any:
    """`value` as a Tensor, a scalar, or a host array that the destination's device can hold."""
    if isinstance(value, Tensor) or describe_scalar(value):
        return value
    return holdable(host_array(value, destination.dtype), destination.dtype, destination.device)


def holdable(array: HostArray, dtype: DType, device: Device) -> HostArray:
    """Narrows float64 data on the host if it is bound for float32, or the device lacks float64."""
    if array.dtype == dtypes.float64 != dtype and (
        dtype == dtypes.float32 or not device._target.fp64
    ):
        return as_float32(array)
    return array


def as_float32(array: HostArray) -> HostArray:
    """A trace that uploads the result converts `array` again at each replay."""
    with np.errstate(over="ignore"):
        result = array.astype(dtypes.float32, copy=False)
    if (active := recorder()) is not None and result is not array:
        active.derive(result, array)
    return result


def on_device(array: HostArray, device: Device) -> HostArray:
    """float64 is narrowed where the device lacks it, so that a host matrix works anywhere."""
    return array if device._target.fp64 else holdable(array, dtypes.float32, device)


def assign(destination: Tensor, value: TensorLike) -> None:
    """`destination[...] = value`. A matching host array is uploaded straight into place."""
    layout = destination._layout
    if isinstance(value, Tensor):
        same_place = value._storage is destination._storage and value._offset == destination._offset
        if same_place and value._layout is layout:  # the second half of `t[index] += 1`
            return
    elif describe_scalar(value) is None:
        with naming("assign"):
            value = assignable(value, destination)
        matches = (value.shape, value.dtype) == (layout.shape, layout.dtype)
        if matches and layout.is_contiguous and recorder() is None:
            write(destination, value)
            return
    apply("assign", plan_assign, (value,), (), destination)
