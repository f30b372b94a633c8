"""The one way from a public function to the device: look up, allocate, enqueue."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from xlk import transfers
from xlk.aliasing import NO_ALIASES, find_aliases, is_same_view
from xlk.dtypes import Deferred, describe_scalar, is_scalar
from xlk.errors import named, naming
from xlk.interception import Placeholder, UploadedArray, tracer
from xlk.plans.elementwise import plan_assign, plan_copy
from xlk.plans.plan import Planner, Signature
from xlk.runtime import general_plans, op_cache
from xlk.runtime.device import Device
from xlk.runtime.executable import Executable
from xlk.runtime.general_plans import is_warming
from xlk.runtime.programs import counters
from xlk.runtime.selection import get_device
from xlk.tensor import Tensor, wrap
from xlk.transfers import TensorLike, as_operand, common_device

_entries = op_cache.entries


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
        elif x is None:
            key.append(None)
        elif is_scalar(x):  # a tracer finds out for itself whether a number's class matters
            key.append(describe_scalar(x.example if isinstance(x, Deferred) else x))
        elif isinstance(x, Placeholder):
            return x.record(planner, operands, parameters, out)
        else:
            with naming(name):
                device = common_device(*operands, *as_tuple(out), device=device)
                operands = [as_operand(x, device, operands) for x in operands]
            return apply_many(name, planner, operands, parameters, out, device)

    active, outs, aliases = tracer(), as_tuple(out), NO_ALIASES
    try:
        if out is not None:
            device = _device_of_outs(outs, device)
            aliases = find_aliases(operands, outs, active.may_meet if active else None)
            key += [aliases.identical, *[x._layout for x in outs]]
        elif device is None:
            device = get_device()
        key.append(device)

        executable: Any = None if active or is_warming() else _entries.get(tuple(key))
        if executable is not None:
            counters.hits += 1
            executable.used = True
        else:
            forms = tuple(key[3 : 3 + len(operands)])
            arguments = forms, tuple(x._layout for x in outs), aliases.identical
            fixed = active.fixed(parameters) if active else parameters
            signature = Signature(name, planner, fixed, arguments)
            if not active:
                executable = op_cache.build(tuple(key), signature, device)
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
            raise TypeError(f"out must be an xlk.Tensor, not {type(out).__name__}")
        if out._device is not device:
            device = common_device(out, device=device)
    if device is None:
        raise ValueError("out is an empty tuple")
    return device


def copy(x: Tensor, out: Tensor | None = None) -> Tensor:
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
