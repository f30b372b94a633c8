"""Fusion moves no read or write past another, checked on many programs without compiling.

Each element is a hash of how it was computed. The fused steps must leave the hashes that the calls
leave one by one, and no index of a loop may touch an element that another index writes.
"""

import os
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import pytest

import xlk
from tests.ops.fusion.test_nesting import network
from tests.ops.fusion.test_random_programs import arguments, program
from xlk.calls.interception import here
from xlk.compiler.codegen import expression as ex
from xlk.compiler.codegen.view import View
from xlk.core.layout import Layout
from xlk.tracing import nesting
from xlk.tracing.entries import WINDOW, trace_of
from xlk.tracing.fusion import fuse, placed
from xlk.tracing.tape import Tape
from xlk.tracing.trace import in_memory, sketch
from xlk.tracing.weaving import weave

ROOM = 2**40  # elements for each root
SEEDS = range(*map(int, os.environ.get("XLK_SEEDS", "60").split()))


def mix(label, *parts):
    total = np.array([hash(label) % 2**64], np.uint64)
    for part in parts:
        total = (total ^ part) * np.uint64(0x9E3779B97F4A7C15)
        total ^= total >> np.uint64(29)
    return total


class Machine:
    def __init__(self, trace, shifts, numbers):
        self.trace, self.shifts, self.numbers, self.memory = trace, shifts, numbers, {}

    def addresses(self, view):
        start = view.offset + self.shifts.get(view.slot, 0)
        if view.is_memory:
            start += (self.trace.root(view) + 1) * ROOM
        steps = zip(np.indices(view.shape, sparse=True), view.strides, strict=True)
        return np.broadcast_to(sum((i * s for i, s in steps), start), view.shape).ravel()

    def read(self, view):
        at = self.addresses(view)
        if not view.is_memory:
            return mix(repr(self.numbers.get(view.slot)), at.astype(np.uint64))
        return np.array([self.memory.get(each, each) for each in at.tolist()], np.uint64)

    def write(self, view, values):
        self.memory.update(zip(self.addresses(view).tolist(), values.tolist(), strict=True))

    def map(self, work):
        def value(x):
            if isinstance(x, ex.Arg):
                view = work.loads[x.index]
                return mix(x.dtype, self.read(view)) if view.scalar else self.read(view)
            if id(x) not in known:
                known[id(x)] = x, mix((x.code, x.dtype), *map(value, x.args))
            return known[id(x)][1]

        known, writer = {}, {}
        results = [value(ex.cast(x, view.dtype)) for view, x in work.stores]
        for view, _ in work.stores:
            for index, at in enumerate(self.addresses(view).tolist()):
                assert writer.setdefault(at, index) == index
        for view in in_memory(work.loads):
            assert all(writer.get(at, i) == i for i, at in enumerate(self.addresses(view).tolist()))
        for (view, _), result in zip(work.stores, results, strict=True):
            self.write(view, np.broadcast_to(result, view.size))

    def call(self, call):
        inputs = [
            mix(0, self.read(x), np.arange(x.size, dtype=np.uint64)).sum() for x in call.reads
        ]
        # All of the signature but the operands' strides, which nesting changes.
        forms, *rest = call.signature.arguments
        forms = tuple((x.shape, x.dtype) if isinstance(x, Layout) else x for x in forms)
        what = replace(call.signature, arguments=(forms, *rest))
        for view in call.results:
            self.write(view, mix(what, *inputs, np.arange(view.size, dtype=np.uint64)))


def check(function, operands, seed):
    here.tape = tape = Tape(None)
    try:
        results = function(*operands)
    finally:
        here.tape = None
    places = [(x._layout, *tape._place(x)) for x in (*results, *operands[0])]
    trace = trace_of(tape.entries, tape.values, (), is_tight=seed % 2 == 0)
    shifts = {x[1]: tape.values[x[1]] // x[3].itemsize for x in tape.entries if x[0] is WINDOW}
    roots = {x[1]: x[2] for x in tape.entries if x[0] is WINDOW}
    shown = [View(roots.get(s, s), layout, at + shifts.get(s, 0)) for layout, s, at in places]
    trace.kept = set(map(trace.root, shown)) & set(trace.temporaries)
    target, numbers = xlk.get_device()._target, dict(enumerate(tape.values))

    plain, fused = Machine(trace, shifts, numbers), Machine(trace, shifts, numbers)
    for call in trace.calls:
        plan = sketch(call.signature, target)
        if plan.launches:
            plain.call(call)
        places = call.places(plan, trace.temporary)
        for work in plan.maps:
            plain.map(placed(work, places, trace))
    steps = weave(fuse(trace, target), trace, target)
    for step in steps:
        if step.plan:
            written = {
                at for x in step.writes if x not in step.call.outs for at in fused.addresses(x)
            }
            assert all(written.isdisjoint(fused.addresses(x)) for x in step.reads)
        for work in step.before.values():
            fused.map(work)
        fused.map(step.work) if step.work else fused.call(step.call)
        if step.after:
            fused.map(step.after)
    for view in shown:
        np.testing.assert_array_equal(fused.read(view), plain.read(view), f"seed {seed}")
    return len(trace.calls), len(steps)


@pytest.mark.parametrize("length", [6, 25])
def test_fused_steps_leave_what_the_calls_leave(length):
    counts = [check(program(seed, length), arguments(seed, 0), seed) for seed in SEEDS]
    calls, steps = np.sum(counts, axis=0)
    assert steps < calls / 3


def test_nested_values_leave_what_the_calls_leave():
    tensors = [xlk.zeros((2, 2, 3, 16))]
    with mock.patch.object(nesting, "_moved", wraps=nesting._moved) as moved:
        for seed in SEEDS:
            check(partial(network, seed), [tensors], seed)
    assert moved.call_count > len(SEEDS) / 4
