"""The one way from a public function to the device: look up, allocate, enqueue."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar

import numpy as np

from xlk import dtypes, host_calls, sharing, transfers
from xlk.aliasing import NO_ALIASES, find_aliases, is_same_view
from xlk.dtypes import Deferred, describe_scalar, is_scalar
from xlk.errors import named, naming
from xlk.interception import Placeholder, UploadedArray, tracer
from xlk.layout import Layout
from xlk.plans.elementwise import plan_assign, plan_copy
from xlk.plans.plan import Planner, Signature
from xlk.runtime import general_plans, op_cache
from xlk.runtime.device import Device
from xlk.runtime.executable import Executable
from xlk.runtime.general_plans import is_warming
from xlk.runtime.programs import counters
from xlk.runtime.selection import get_device
from xlk.runtime.tuning import tuner
from xlk.tensor import Tensor, wrap
from xlk.transfers import HostArray, Out, TensorLike, as_operand, common_device

_entries = op_cache.entries
P = ParamSpec("P")
R = TypeVar("R")


def apply(
    name: str,
    planner: Planner,
    operands: Sequence[TensorLike],
    parameters: tuple[Hashable, ...] = (),
    out: Out = None,
    device: Device | None = None,
) -> Tensor:
    """`apply_many` for a planner with one result."""
    return apply_many(name, planner, operands, parameters, out, device)[0]


def apply_many(
    name: str,
    planner: Planner,
    operands: Sequence[TensorLike],
    parameters: tuple[Hashable, ...] = (),
    out: Out | tuple[Out, ...] = None,
    device: Device | None = None,
    *,
    reads_out: bool = False,
) -> tuple[Tensor, ...]:
    """Runs `planner(plan, *parameters)` on `operands`, of which the optional ones may be None.

    Nothing is launched until every argument has passed. `reads_out` is for a plan that may read
    its `out`, or leave some of it as it is.
    """
    if type(out) is np.ndarray and (
        done := _directly(name, planner, operands, parameters, out, device)
    ):
        return done
    if out is not None and type(out) is not Tensor and any(map(_is_array, as_tuple(out))):
        return _into_arrays(name, planner, operands, parameters, as_tuple(out), device, reads_out)
    key: list[Any] = [name, planner, parameters]
    for x in operands:
        if type(x) is Tensor and (x._device is device or device is None):
            device = x._device
            key.append(x._layout)
        elif type(x) is float or type(x) is int:
            key.append(describe_scalar(x))
        elif x is None:
            key.append(None)
        elif is_scalar(x):  # a tracer finds out for itself whether a number's class matters
            key.append(describe_scalar(x.example if isinstance(x, Deferred) else x))
        elif isinstance(x, Placeholder):
            return x.record(planner, operands, parameters, out)
        elif out is None and (done := _directly(name, planner, operands, parameters, None, device)):
            return done
        else:
            return _from_host(name, planner, operands, parameters, out, device)

    active, outs, aliases = tracer(), as_tuple(out), NO_ALIASES
    try:
        if out is not None:
            device = _device_of_outs(outs, device)
            aliases = find_aliases(operands, outs, active.may_meet if active else None)
            key += [aliases.identical, *[x._layout for x in outs]]
        elif device is None:
            device = get_device()
        key.append(device)

        is_special = active or is_warming() or tuner()
        executable: Any = None if is_special else _entries.get(tuple(key))
        if executable is not None:
            counters.hits += 1
            executable.used = True
        else:
            forms = tuple(key[3 : 3 + len(operands)])
            arguments = forms, tuple(x._layout for x in outs), aliases.identical
            fixed = active.fixed(parameters) if active else parameters
            signature = Signature(name, planner, fixed, arguments)
            if not active:
                executable = _build(tuple(key), signature, operands, device)
            if outs and is_warming():  # at other offsets they may overlap, and be copied
                warm_copies(*(x for x in (*operands, *outs) if isinstance(x, Tensor)))

        if aliases is not NO_ALIASES:
            in_place = active.works_in_place(signature, device) if active else executable.in_place
            if to_copy := aliases.inputs_to_copy(in_place):
                apart = [copy(x) if i in to_copy else x for i, x in enumerate(operands)]
                return apply_many(name, planner, apart, parameters, out, device)
        if active:
            results = active.record(signature, operands, outs, device)
        else:
            results = _run(executable, [*operands, *outs], device)
    except Exception as error:
        raise named(name, error) from error.__cause__

    if out is None:
        return tuple(results)
    for wanted, result in zip(outs, results, strict=True):
        if result is not wanted:  # the plan could not write straight into it
            assign(wanted, result)
    return outs


def _directly(
    name: str,
    planner: Planner,
    operands: Sequence[TensorLike],
    parameters: tuple[Hashable, ...],
    out: HostArray | None,
    device: Device | None,
) -> tuple[Any, ...] | None:
    if tracer() or is_warming() or tuner():
        return None
    try:
        device = device or common_device(*operands)
        if (found := host_calls.find(name, planner, operands, parameters, out, device)) is None:
            return None
        try:
            results = _run(*found, device)
        finally:
            device._queue.finish_with((tuple(operands), out))
    except Exception as error:
        raise named(name, error) from error.__cause__
    return tuple(results) if out is None else (out,)


def borrowing(function: Callable[P, R]) -> Callable[P, R]:
    """Lets a function read large NumPy operands where they lie. It then waits for its kernels.
    The function must neither write to the tensors that it makes of them, nor keep or return any."""

    @functools.wraps(function)
    def borrower(*args: P.args, **keywords: P.kwargs) -> R:
        if sharing.borrowed.get() is not None:
            return function(*args, **keywords)
        tensors: list[Tensor] = []
        token = sharing.borrowed.set(tensors)
        try:
            return function(*args, **keywords)
        finally:
            sharing.borrowed.reset(token)
            if tensors and tensors[0]._device._queue.may_be_busy():
                tensors[0]._device._queue.finish()

    return borrower


@borrowing
def _from_host(
    name: str,
    planner: Planner,
    operands: Sequence[TensorLike],
    parameters: tuple[Hashable, ...],
    out: Any,
    device: Device | None,
) -> tuple[Tensor, ...]:
    try:
        device = common_device(*operands, *as_tuple(out), device=device)
        operands = [as_operand(x, device, operands) for x in operands]
    except Exception as error:
        raise named(name, error) from None
    return apply_many(name, planner, operands, parameters, out, device)


def _is_array(x: Any) -> bool:
    return isinstance(x.example if isinstance(x, Deferred) else x, np.ndarray)


def _into_arrays(
    name: str,
    planner: Planner,
    operands: Sequence[TensorLike],
    parameters: tuple[Hashable, ...],
    outs: tuple[Any, ...],
    device: Device | None,
    reads_out: bool,
) -> tuple[Any, ...]:
    """Where the device cannot write into an array itself, a tensor is copied there afterwards."""
    tensors, downloads = [], []
    try:
        device = common_device(*operands, *outs, device=device)
        for out in outs:
            if not _is_array(out):
                tensors.append(out)
                continue
            _check_array(out, outs)
            can_hold = not (reads_out and out.dtype == dtypes.bool_)  # true may be other than 1
            tensor = sharing.borrow(out, device) if can_hold else None
            if tensor is None:
                tensor = transfers.allocate(out.shape, dtypes.as_dtype(out.dtype), device)
                if reads_out:
                    transfers.write(tensor, out)
                downloads.append((tensor, out))
            tensors.append(tensor)
    except Exception as error:
        raise named(name, error) from None
    try:
        apply_many(name, planner, operands, parameters, tuple(tensors), device)
    finally:
        if len(downloads) < len(outs) and device._queue.may_be_busy():
            device._queue.finish()
    for tensor, array in downloads:
        transfers.read(tensor, array)
    return outs


def _check_array(out: HostArray, outs: tuple[Any, ...]) -> None:
    if active := tracer():
        active.write_to(out)
    if not out.flags.writeable:
        raise ValueError("out is read-only")
    if not out.dtype.isnative:
        raise TypeError(f"out is byte-swapped ({out.dtype.str}); give it this machine's byte order")
    if not out.flags.c_contiguous and any(
        extent > 1 and not stride for extent, stride in zip(out.shape, out.strides, strict=True)
    ):
        raise ValueError(f"cannot write to a broadcast view (shape {out.shape})")
    if len(outs) > 1 and sum(_is_array(x) and np.shares_memory(x, out) for x in outs) > 1:
        raise ValueError("two of the outputs overlap")


def _build(
    key: tuple[Any, ...], signature: Signature, operands: Sequence[Any], device: Device
) -> Executable:
    """A strided array is borrowed at some sizes and copied at others. The first call builds the
    kernels for both, so that a warm-up holds for any array of that dtype."""
    if active := tuner():
        active.tune_call(signature, operands, device)
    executable = op_cache.build(key, signature, device)
    lent = {id(x._storage) for x in sharing.borrowed.get() or () if not x._layout.is_contiguous}
    if lent and op_cache.is_first_use(executable):
        forms, outs, _ = signature.arguments
        dense = tuple(
            Layout(x.shape, x.dtype) if type(x) is Tensor and id(x._storage) in lent else form
            for x, form in zip(operands, forms, strict=True)
        )
        op_cache.find(replace(signature, arguments=(dense, outs, ())), device).prime()
    return executable


def _run(executable: Executable, slots: list[Any], device: Device) -> list[Tensor]:
    take = device._queue.pool.take
    for layout, size in executable.allocations:
        slots.append(wrap(take(size), 0, layout, device))
    executable.run(slots)
    results = executable.results
    return [slots[results[0]]] if len(results) == 1 else [slots[slot] for slot in results]


def as_tuple(out: Any) -> tuple[Any, ...]:
    return () if out is None else tuple(out) if isinstance(out, tuple | list) else (out,)


def _device_of_outs(outs: tuple[Tensor, ...], device: Device | None) -> Device:
    for out in outs:
        if type(out) is not Tensor and not isinstance(out, UploadedArray):
            raise TypeError(f"out must be an xlk.Tensor or a NumPy array, not {type(out).__name__}")
        if out._device is not device:
            device = common_device(out, device=device)
    if device is None:
        raise ValueError("out is an empty tuple")
    return device


def copy(x: Tensor, out: Out = None) -> Tensor:
    return apply("copy", plan_copy, (x,), (), out)


def warm_copies(*tensors: Tensor) -> None:
    """For a call that copies a tensor at some sizes only, such as those that leave it strided."""
    if not is_warming() or tracer():
        return
    for x in tensors:
        signatures = [replace(general_plans.copy_of(x._layout), name=n) for n in ("copy", "assign")]
        if any(general_plans.family(s, x._device) not in general_plans.warmed for s in signatures):
            op_cache.warm(signatures, x._device)


def assign(destination: Tensor, value: TensorLike) -> None:
    """`destination[...] = value`. A matching host array is uploaded straight into place."""
    layout = destination._layout
    if isinstance(value, Tensor):
        if value._storage is destination._storage and is_same_view(value, destination):
            return  # the second half of `t[index] += 1`
    elif not is_scalar(value):
        with naming("assign"):
            value = transfers.assignable(value, destination)
        matches = (value.shape, value.dtype) == (layout.shape, layout.dtype)
        if matches and layout.is_contiguous and tracer() is None:
            warm_copies(destination)
            transfers.write(destination, value)
            return
    apply("assign", plan_assign, (value,), (), destination)
