"""Guards the classes of a call's run-time numbers.

The class is a part of the plan: uint8 times 2 is uint8, but times 0.5 it is float32. Often it makes
no difference, as with a float tensor, and then a slider may send 14 and 14.5 to one trace.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from xlk.dtypes import describe_scalar
from xlk.plans.plan import Signature
from xlk.target import Target
from xlk.tracing.host_program import HostProgram
from xlk.tracing.run_time_values import RunTimeValue
from xlk.tracing.trace import sketch

# Quick tests that a number, `{0}`, is of the two commonest classes.
_QUICK_TESTS = {
    describe_scalar(0.0): "type({0}) is float and -1e38 < {0} < 1e38",
    describe_scalar(0): "type({0}) is int and -2147483648 <= {0} < 2147483648",
}


def guard_classes(
    program: HostProgram, signature: Signature, numbers: Mapping[int, RunTimeValue], target: Target
) -> None:
    """`numbers` are by their places among the operands."""
    holes = [f"{{{index}}}" for index in range(len(numbers))]
    quick = " and ".join(
        _QUICK_TESTS.get(describe_scalar(x.example), "False").format(hole)
        for x, hole in zip(numbers.values(), holes, strict=True)
    )
    origin = functools.reduce(operator.or_, (x.origin for x in numbers.values()))
    program.require(
        f"{origin} keeps changing between an int and a float",
        f"{quick} or {{{len(numbers)}}}({', '.join(holes)})",
        *(x.variable for x in numbers.values()),
        _SamePlan(signature, tuple(numbers), target),
    )


class _SamePlan:
    """Says whether a call with these numbers launches what the recorded one does."""

    def __init__(self, signature: Signature, places: tuple[int, ...], target: Target) -> None:
        self._signature, self._places, self._target = signature, places, target
        self._answers = {tuple(signature.arguments[0][place] for place in places): True}

    def __call__(self, *numbers: Any) -> bool:
        classes = tuple(map(describe_scalar, numbers))
        if classes not in self._answers:
            forms, *rest = self._signature.arguments
            others = dict(zip(self._places, classes, strict=True))
            forms = tuple(others.get(place, form) for place, form in enumerate(forms))
            other = replace(self._signature, arguments=(forms, *rest))  # type: ignore[arg-type]
            self._answers[classes] = self._launches(other) == self._launches(self._signature)
        return self._answers[classes]

    def _launches(self, signature: Signature) -> object:
        plan = sketch(signature, self._target, keeps_maps=False)
        return [x.layout for x in plan.results], [(x.source, x.binding) for x in plan.launches]
