"""A replay's launches keep their arguments, on a driver that launches every kernel."""

import numpy as np
import pytest

import xlk
from tests.support import assert_same, launching_device, sample
from xlk.runtime.launches import Step


def running_totals(x, gain):
    for _ in range(6):
        x = xlk.cumulative_sum(x, axis=0)
    return x[-1] * gain


@pytest.fixture
def bound(monkeypatch):
    """The steps whose arguments have been set."""
    steps, bind = [], Step.bind
    monkeypatch.setattr(Step, "bind", lambda step, slots: (steps.append(step), bind(step, slots)))
    with xlk.use_device(launching_device()):
        yield steps


def test_a_run_sets_only_what_has_changed(bound):
    jitted, results = xlk.jit(running_totals), []
    inputs = [sample((15, 7), np.int32, seed) % 9 for seed in range(4)]
    for gain, x in enumerate(list(map(xlk.asarray, inputs))):
        bound.clear()
        results.append(jitted(x, gain + 2))
    assert len(bound) == 2  # of the seven: those with the input, and with the gain and the result
    for gain, (x, result) in enumerate(zip(inputs, results, strict=True)):
        for _ in range(6):
            x = x.cumsum(0)
        assert_same(result, x[-1] * (gain + 2))


def test_buffers_that_the_pool_has_replaced_are_set_again(bound):
    jitted, x = xlk.jit(running_totals), xlk.asarray(sample((6, 7)))
    expected = jitted(x[:5], 1.0).numpy()
    xlk.release_memory()
    others = [xlk.full((5, 7), 9.0) for _ in range(8)]
    assert_same(jitted(x[:5], 1.0), expected)
    assert_same(jitted(x[1:], 1.0), running_totals(x[1:], 1.0).numpy())
    assert all((other.numpy() == 9).all() for other in others)
