"""The counts that benchmarks/vendors.py takes from the vendors' compilers."""

import pytest

from benchmarks import vendors
from benchmarks.assembly import busiest_loop

pytestmark = pytest.mark.drivers

# The outer loop has 2 multiply-adds of its own and the inner one 8; 16 more are in no loop.
NESTED = """
__kernel void k(__global float8 *p, __global const float *w, int m, int n) {
    p += get_global_id(0);
    float8 s = p[0], x = p[64];
    #pragma unroll 1
    for (int i = 0; i < m; i++) {
        #pragma unroll 1
        for (int j = 0; j < n; j++) s = fma(s, x, (float8)w[j]);
        x.lo.lo = fma(x.lo.lo, s.hi.hi, s.lo.hi);
    }
    p[0] = fma(fma(s, x, s), s, x);
}
"""
# No GPU has registers for an array of 4 KB.
SPILLING = """
__kernel void k(__global int *p, int n) {
    int counts[1024] = {0};
    for (int i = 0; i < n; i++) counts[p[i + get_global_id(0)] & 1023]++;
    p[get_global_id(0)] = counts[n & 1023];
}
"""


def usage(source, gpu):
    try:
        return vendors.usage(source, gpu)
    except vendors.Missing as missing:
        pytest.skip(str(missing))


@pytest.mark.parametrize("gpu", vendors.GPUS)
def test_the_inner_loop_is_counted(gpu):
    used = usage(NESTED, gpu)
    # NVIDIA unrolls it four times regardless. An instruction of Intel's has at most 16 lanes.
    times = 4 if gpu == "sm_86" else 1 if gpu.startswith("gfx") else -(-used.lanes // 16)
    assert used.loop.multiply_adds == 8 * times, used.loop.text
    assert 0.2 < used.share < 0.9, used.loop.text
    assert used.spilled == 0 and 16 <= used.registers <= 128


@pytest.mark.parametrize("gpu", vendors.GPUS)
def test_private_memory_is_seen(gpu):
    used = usage(SPILLING, gpu)
    assert 4096 <= used.spilled < 4200
    assert used.share == 0


def test_a_jump_backwards_need_not_be_a_loop():
    moved = (
        "s_branch B\nA:\nv_fma_f32 v0\ns_endpgm\nB:\nv_fma_f32 v1\ns_cbranch_scc1 {}\ns_branch A"
    )
    assert busiest_loop(moved.format("A"), vendors.AMD).instructions == 0
    assert busiest_loop(moved.format("B"), vendors.AMD).text == "B:\nv_fma_f32 v1\ns_cbranch_scc1 B"


def test_a_compiler_that_is_not_installed_is_named(monkeypatch):
    monkeypatch.setenv("PATH", "")
    found = vendors.usages("__kernel void k() {}", ["tgllp"])["tgllp"]
    assert isinstance(found, vendors.Missing) and "intel-opencl-icd" in str(found)
