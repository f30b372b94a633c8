"""What the tests share: data, views, comparisons, counters and devices with other traits."""

import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from hypothesis import strategies as st

import xlk
from xlk.calls import transfers
from xlk.core import dtypes
from xlk.runtime import driver

ROOT = Path(__file__).parents[1]


def sample(shape, dtype=np.float32, seed=0):
    """Seeded data: normal floats, integers over their whole range, or fair bools."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtypes.is_float(dtype):
        return np.asarray(rng.standard_normal(shape)).astype(dtype)
    low, high = dtypes.finite_range(dtype)
    return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))


def strided(array, order=None, steps=None):
    """A tensor equal to `array`, as a view into a larger buffer: its axes lie in memory in `order`
    (by default reversed), and are walked with `steps` (by default -1, 2, -1, ...)."""
    order = list(range(array.ndim))[::-1] if order is None else list(order)
    steps = [(-1, 2)[axis % 2] for axis in range(array.ndim)] if steps is None else steps
    padded = [extent * abs(step) + 1 for extent, step in zip(array.shape, steps, strict=True)]
    key = (*(slice(1, None, s) if s > 0 else slice(None, 0, s) for s in steps), ...)
    restore = [order.index(axis) for axis in range(array.ndim)]
    base = sample([padded[axis] for axis in order], array.dtype, seed=99)
    base.transpose(restore)[key] = array
    return xlk.permute_dims(xlk.asarray(base), restore)[key]


@st.composite
def views_of(draw, array):
    """A tensor equal to `array`, with random strides."""
    order = draw(st.permutations(range(array.ndim)))
    steps = [draw(st.sampled_from([1, 1, -1, 2])) for _ in array.shape]
    return strided(array, order, steps) if draw(st.booleans()) else xlk.asarray(array)


def assert_same(tensor, expected, rtol=0.0, atol=0.0):
    """The same shape, dtype and values. NaN equals NaN, and the default is exact."""
    assert isinstance(tensor, xlk.Tensor)
    actual, expected = tensor.numpy(), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if dtypes.is_float(actual.dtype):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    if rtol or atol:
        np.testing.assert_allclose(actual, expected, rtol, atol)
    else:
        np.testing.assert_array_equal(actual, expected)


def watch_reads(monkeypatch):
    """A list that gets the size of each tensor that is downloaded."""
    sizes, read = [], transfers.read
    monkeypatch.setattr(transfers, "read_at_once", lambda x: None)
    monkeypatch.setattr(transfers, "read", lambda x, to: sizes.append(x.size) or read(x, to))
    return sizes


@contextmanager
def counting():
    """After the block: its `launches`, `compiles`, `allocations`, and added `peak_bytes`."""
    counts = SimpleNamespace()
    cache_before, memory_before = xlk.cache_info(), xlk.memory_info()
    pool = xlk.get_device()._queue.pool
    pool._peak = pool.live
    with xlk.profile() as profile:
        yield counts
    cache_after, memory_after = xlk.cache_info(), xlk.memory_info()
    counts.launches = len(profile.launches)
    counts.sources = [launch.source for launch in profile.launches]
    counts.compiles = cache_after.compiles - cache_before.compiles
    counts.compiles += cache_after.disk_hits - cache_before.disk_hits
    counts.allocations = memory_after.allocations - memory_before.allocations
    counts.peak_bytes = memory_after.peak_bytes - memory_before.live_bytes


def plans(jitted):
    """How many plans a jitted function has built."""
    return jitted._learnt.plans.built


@cache
def device_with(**traits):
    """The default device's twin on a queue of its own, planning as if it had other traits, such as
    `vector_width=4`, `max_group=64` or `fp64=False`."""
    default = xlk.get_device()
    device = xlk.Device.from_queue(driver.opencl().CommandQueue(default._queue.context))
    device._target = replace(default._target, **traits)
    return device


@cache
def launching_device():
    """The default device's twin that launches every kernel, as drivers other than PoCL do."""
    device = device_with.__wrapped__()
    device._queue.may_have_a_crew = False
    return device


def run_python(*arguments, status=0, **variables):
    """A fresh interpreter's output, with its stderr if it is to fail. None unsets a variable."""
    merged = {**os.environ, "PYTHONPATH": ROOT, **variables}
    environment = {name: str(value) for name, value in merged.items() if value is not None}
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == status, done.stdout + done.stderr
    return (done.stdout + (done.stderr if status else "")).strip()
