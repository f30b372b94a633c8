"""On a lesser device, each call is planned to fit or is refused by name."""

import math
import struct

import pytest

import xlk
from tests.drivers.catalogue import CALLS, MODEL_CALLS
from tests.drivers.planning import FAMILIES, GPU, launches

pytestmark = pytest.mark.drivers
every_call = pytest.mark.parametrize("name", CALLS | MODEL_CALLS)


def planned(name, **traits):
    return launches((CALLS | MODEL_CALLS)[name], **traits)


@every_call
@pytest.mark.parametrize("limit", [64, 1])
def test_small_work_groups(name, limit):
    for launch in planned(name, **GPU, max_group=limit):
        assert math.prod(launch.local) <= limit
        assert all(n % size == 0 for n, size in zip(launch.grid, launch.local, strict=True))
        binding = launch.binding
        pointers = len(binding.buffers) + bool(binding.spilled)
        assert 8 * pointers + struct.calcsize(binding.packing) + len(binding.sizes) <= 1024


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("family", FAMILIES)
def test_no_float64(name, family):
    if "float64" in name:
        with pytest.raises(TypeError, match="no float64"):
            planned(name, **FAMILIES[family], fp64=False)
        return
    for launch in planned(name, **FAMILIES[family], fp64=False):
        assert "cl_khr_fp64" not in launch.source
        assert " double " not in launch.source


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_small_largest_allocation(name, family, monkeypatch):
    limit, sizes, take = 4096, [], xlk.runtime.pool.Pool.take
    monkeypatch.setattr(xlk.runtime.pool.Pool, "take", lambda p, n: sizes.append(n) or take(p, n))
    try:
        planned(name, **FAMILIES[family], max_allocation=limit)
    except xlk.OutOfMemoryError as error:
        assert "largest allocation is 4,096" in str(error)
    assert max(sizes, default=0) <= limit
