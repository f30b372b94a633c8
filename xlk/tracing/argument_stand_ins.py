"""What a traced function is given in place of its arguments."""

from __future__ import annotations

from typing import Any

import numpy as np

from xlk import dtypes, trees
from xlk.tensor import Tensor
from xlk.tracing import signatures
from xlk.tracing.history import Care
from xlk.tracing.host_program import Variable, is_literal
from xlk.tracing.recorder import buffer_of
from xlk.tracing.run_time_values import Origin
from xlk.tracing.signatures import Invocation
from xlk.tracing.watched import Way
from xlk.tracing.watcher import Watcher


def stand_ins(invocation: Invocation, watcher: Watcher) -> list[Any]:
    """It takes the leaves in the order in which `signatures.describe` made them inputs."""
    names = _names_of_inputs(invocation)
    for_data = _for_tensors_and_arrays(invocation, names, watcher)
    variables = iter(watcher.program.inputs)

    def leaf(value: Any) -> Any:
        if signatures.is_in_signature(value):
            return value
        variable = next(variables)
        name, label = names[variable.number]
        if variable.number in for_data:
            return for_data[variable.number]
        if dtypes.is_scalar(value) and not isinstance(value, np.character):
            return _for_number(value, variable, name, label, watcher)
        is_record = signatures.is_record(value)
        watcher.watch(value, variable, Way(name, varies=is_record))
        for field, _ in signatures.array_fields(value) if is_record else ():
            watcher.show_field(value, field, variable := next(variables), for_data[variable.number])
        return value

    values = []
    for name, value in zip(invocation.names, invocation.values, strict=True):
        if name not in invocation.static:
            value = trees.mapped(leaf, value)
        elif not is_literal(value):
            variable = watcher.program.assign(value, "{}.value", next(variables))
            watcher.watch(value, variable, Way(name))
        values.append(value)
    return values


def _names_of_inputs(invocation: Invocation) -> list[tuple[str, str]]:
    """For each input: the argument that it is in, and a label of its own."""
    names: list[tuple[str, str]] = []
    for name, value in zip(invocation.names, invocation.values, strict=True):
        describe = signatures.describe_static if name in invocation.static else signatures.describe
        inputs: list[Any] = []
        describe(value, name, inputs)
        is_alone = len(inputs) == 1 and invocation.names.count(name) == 1
        for _ in inputs:
            place = "" if is_alone else f" (input {len(names)})"
            names.append((name, f"argument {name!r}{place}"))
    return names


def _for_tensors_and_arrays(
    invocation: Invocation, names: list[tuple[str, str]], watcher: Watcher
) -> dict[int, Any]:
    recorder, inputs, variables = watcher.recorder, invocation.inputs, watcher.program.inputs
    twins = {later: earlier for earlier, later, is_one in reversed(invocation.overlaps) if is_one}
    # Views of one buffer share a root if any two of them overlap.
    entangled = {buffer_of(inputs[i]) for i, _, is_one in invocation.overlaps if not is_one}
    made: dict[int, Any] = {
        i: recorder.input(x, variables[i], overlaps=buffer_of(x) in entangled)
        for i, x in enumerate(inputs)
        if type(x) is Tensor and i not in twins
    }
    numbers = [i for i, x in enumerate(inputs) if type(x) is np.ndarray and i not in twins]
    arrays = [(inputs[i], variables[i], names[i][1]) for i in numbers]
    made |= zip(numbers, recorder.arrays.tensors(arrays), strict=True)
    for number, stand_in in made.items():
        watcher.add_argument(inputs[number], variables[number], stand_in)
    return made | {later: made[earlier] for later, earlier in twins.items()}


def _for_number(value: Any, variable: Variable, name: str, label: str, watcher: Watcher) -> Any:
    """A float argument is always a run-time value, and Python may not read it: that would trace
    again at each call. An int is often a size, so it is watched as state is. From then on the
    argument is a slider that may send either."""
    if type(value) is int:
        watcher.history.int_arguments.add(label)
    if label in watcher.history.int_arguments or isinstance(value, int):
        is_slider = type(value) in (int, float)
        is_setting = is_slider and watcher.history.is_warmed
        return watcher.watch(value, variable, Way(label, None, is_slider, is_setting))
    watcher.history.has_changed(label, value)
    if Care.SINGLE_USE in watcher.care:
        return value
    origin = Origin(frozenset([label]), has_changed=True, strict=frozenset([name]))
    return watcher.recorder.host.stand_in(value, variable, origin)
