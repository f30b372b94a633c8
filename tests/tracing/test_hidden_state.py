"""State that a jitted function reads through Python's and NumPy's own code, or through an error.

Each case gives a function without arguments that makes a number, and one that changes the state.
"""

import collections
import concurrent.futures
import copy
import enum
import functools
import gc
import math
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import xlk
from tests.support import traces

CASES = []
case = CASES.append


class Knob:
    gain = 1.0


def turning(knob):
    return lambda turn: setattr(knob, "gain", turn % 3 - 1.0)


def caught(compute):
    def make():
        knob = Knob()

        def read():
            try:
                return compute(knob.gain)
            except (ZeroDivisionError, ValueError):
                return 7.0

        return read, turning(knob)

    return make


case(caught(lambda gain: 1 / gain))
case(caught(lambda gain: math.sqrt(gain)))
case(caught(lambda gain: np.linalg.inv([[gain]])[0, 0]))


@case
def cleared_cache():
    knob = Knob()
    gain = functools.lru_cache(lambda: knob.gain * 2)
    return gain, lambda turn: (turning(knob)(turn), turn % 2 and gain.cache_clear())


@case
def first_attribute_of_a_function():
    def count():
        count.calls = getattr(count, "calls", 0) + 1
        return count.calls

    return count, id


@case
def dict_with_attributes():
    class Attributes(dict):
        __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__

    knob = Attributes(gain=1.0)
    return lambda: knob.gain, turning(knob)


@case
def compared_namespace():
    knob, seen = SimpleNamespace(gain=1.0), SimpleNamespace(last=None, changes=0)

    def read():
        if knob != seen.last:
            seen.last, seen.changes = copy.copy(knob), seen.changes + 1
        return seen.changes

    return read, lambda turn: turning(knob)(turn // 2)


@case
def printed_namespace():
    knob = SimpleNamespace(gain=1.0)
    return lambda: len(f"{knob}"), turning(knob)


@case
def longer_deque():
    state = SimpleNamespace(last=collections.deque([1.0, 1.0], maxlen=2))

    def read():
        state.last.append(1.0)
        return sum(state.last)

    return read, lambda turn: setattr(state, "last", collections.deque(state.last, 2 + turn // 3))


@case
def view_of_a_dict():
    knob = SimpleNamespace(gain=1.0)
    values = vars(knob).values()
    return lambda: sum(values), turning(knob)


@case
def future():
    load = concurrent.futures.Future()
    return lambda: load.result() if load.done() else 1, lambda n: n == 3 and load.set_result(5)


@case
def masked_array():
    array = np.ma.array(np.arange(9.0), mask=False)
    return lambda: float(array.sum()), lambda turn: array.__setitem__(turn, np.ma.masked)


@case
def row_of_records():
    records = np.zeros(2, [("gain", "f4")])
    row = records[0]
    return lambda: float(row["gain"]), records["gain"].fill


def held_by(wrap, take):
    def make():
        holder = wrap(knob := Knob())
        return lambda: take(holder).gain, turning(knob)

    return make


case(held_by(lambda knob: np.array([knob]), lambda array: array[0]))
case(held_by(lambda knob: enum.Enum("Mode", {"A": knob}).A, lambda mode: mode.value))
case(held_by(lambda knob: type("Pair", (tuple,), {})([knob]), lambda pair: pair[0]))
case(held_by(lambda knob: weakref.WeakValueDictionary(a=knob), lambda weak: weak["a"]))
case(held_by(lambda knob: type("Meta", (type,), {"knob": knob})("C", (), {}), lambda c: c.knob))


@pytest.mark.filterwarnings("ignore:.*has been traced")
@pytest.mark.parametrize("make", CASES)
def test_it_is_read_as_the_plain_function_reads_it(make):
    def values(decorate):
        read, change = make()
        function, x = decorate(lambda x: x * np.float32(read())), xlk.ones(1)
        return [(change(turn), function(x).item())[1] for turn in range(7)]

    expected = values(lambda function: function)
    assert len(set(expected)) > 1
    assert values(xlk.jit) == expected


def test_an_error_that_stays_needs_no_trace_for_each_value():
    knob = Knob()
    read = caught(lambda _: math.sqrt(knob.gain))()[0]
    function = xlk.jit(lambda x: x * read())
    for knob.gain in (-1.0, -2.0, -3.0):
        assert function(xlk.ones(1)).item() == 7
    assert traces(function) == 1


collector = SimpleNamespace(phase=None)


def note_the_phase(phase, details):
    collector.phase = phase


def test_what_the_collector_runs_during_a_trace_is_no_part_of_it():
    function = xlk.jit(lambda x: (gc.collect(0), x * 2)[1])
    gc.callbacks.append(note_the_phase)
    try:
        for collector.phase in ("first", "second"):
            function(xlk.ones(1))
    finally:
        gc.callbacks.remove(note_the_phase)
    collector.phase = None
    function(xlk.ones(1))
    assert collector.phase is None  # a replay has not taken the assignment for the function's own
    assert traces(function) == 1


def test_a_refusal_that_the_function_catches_is_still_raised():
    def function(x):
        try:
            return x * x.item()
        except Exception:
            return x

    with pytest.raises(TypeError, match="cannot be read while"):
        xlk.jit(function)(xlk.ones(1))
