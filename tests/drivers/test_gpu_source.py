"""The GPU schedules, through clang's compilers for NVIDIA and AMD."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest

from benchmarks import vendors
from tests.drivers.catalogue import CALLS, MODEL_CALLS
from tests.drivers.planning import GPU, launches

pytestmark = pytest.mark.drivers

STRICT = "-cl-std=CL1.2 -pedantic-errors -Werror -Wvla".split()
# Neither an ignored `#pragma unroll` nor a constant condition is a fault.
STRICT += ["-Wno-pass-failed", "-Wno-constant-logical-operand"]
NO_REGISTER_SPILLS = ("matmul", "qmatmul", "quantize", "nn.Linear", "nn.conv", "nn.Conv2d")


def clang(source, *options, doubles=False):
    extensions = f"-cl-ext=-cl_khr_fp16,{'+' if doubles else '-'}cl_khr_fp64"
    return vendors.clang(source, *STRICT, "-Xclang", extensions, *options)


def for_nvidia(source, doubles=False):
    return clang(source, "-target", "nvptx64-nvidia-nvcl", "-O1", doubles=doubles)


def for_amd(source, doubles=False):
    """What the kernel uses."""
    assembly = clang(source, *vendors.amd_options("gfx906"), doubles=doubles)
    return {name: int(n) for name, n in re.findall(r"^ +\.(\w+): +(\d+)$", assembly, re.MULTILINE)}


def for_both(source, doubles):
    assert ".entry" in for_nvidia(source, doubles)
    return for_amd(source, doubles)


@pytest.fixture(scope="module")
def compiled(request):
    """By the name of each selected call, a future for each of its kernels."""
    chosen = {x.callspec.params["name"] for x in request.session.items if x.function is test_call}
    traits = GPU | {"max_group": 256, "local_memory": 32768, "fp64": True}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        start = cache(lambda source, doubles: pool.submit(for_both, source, doubles))
        yield {
            name: [start(x.source, "float64" in name) for x in launches(call, **traits | hardware)]
            for calls, hardware in [(CALLS, {}), (MODEL_CALLS, {"compute_units": 60})]
            for name, call in calls.items()
            if name in chosen
        }


@pytest.mark.parametrize("name", CALLS | MODEL_CALLS)
def test_call(name, compiled):
    assert compiled[name]
    for kernel in compiled[name]:
        usage = kernel.result()
        assert usage["group_segment_fixed_size"] <= 32768
        if name.startswith(NO_REGISTER_SPILLS):
            assert usage["vgpr_spill_count"] == usage["private_segment_fixed_size"] == 0, usage


@pytest.mark.parametrize(
    "statement, message",
    [
        ("p[0] *= 0.1;", "double precision"),
        ("half h = p[0];", "half"),
        ("p[0] = ({ p[1]; });", "statement expression"),
        ("float a[(int)p[0]];", "variable length"),
    ],
)
def test_what_a_gpu_may_lack_is_refused(statement, message):
    with pytest.raises(RuntimeError, match=message):
        for_nvidia(f"__kernel void k(__global float *p) {{ {statement} }}\n")


def test_a_spill_is_seen():
    sums = range(24)
    usage = for_amd(
        "__kernel void k(__global float16 *p, int n) { p += get_global_id(0);"
        + "".join(f"float16 s{i} = 0;" for i in sums)
        + f"while (n--) {{ {''.join(f's{i} += p[n * {i + 1}];' for i in sums)} }}"
        + "".join(f"p[{i}] = s{i};" for i in sums)
        + "}\n"
    )
    assert usage["vgpr_spill_count"] > 0
