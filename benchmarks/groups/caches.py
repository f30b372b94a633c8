"""What must not happen in mid-stream: compiles and allocations. And what a warm start saves."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import xlk

KERNELS = """
import time, xlk
x = xlk.empty(4096)
xlk.synchronize()
start = time.perf_counter()
for k in range(8):
    xlk.any_wise(f"O = exp(I0) * {k} + I1", x, 2.0)
    xlk.synchronize()
print((time.perf_counter() - start) / 8)
"""
# Prints the programs that xlk built, and the binaries that the driver wrote, for later sizes.
NEW_SIZES = """
import os, pathlib, xlk
frame, mask = xlk.empty((2400, 4000, 3), xlk.uint8), xlk.empty((2400, 4000, 1))
def built():
    xlk.synchronize()
    binaries = list(pathlib.Path(os.environ["POCL_CACHE_DIR"]).rglob("*.so"))
    return xlk.cache_info().compiles, len(binaries)
for n in range(60):
    crop = slice(n, n + 5 + 39 * n), slice(2 * n, 2 * n + 5 + 61 * n)
    operands = frame[crop], mask[crop], 0.1 * n
    xlk.any_wise("O = I0 * I1 * I2", *operands, dtype=xlk.uint8, saturate=True)
    first = first if n else built()
print(*(now - then for now, then in zip(built(), first)))
"""


def in_new_process(code, folder):
    folders = {"XLK_CACHE_DIR": f"{folder}/xlk", "POCL_CACHE_DIR": f"{folder}/pocl"}
    return subprocess.check_output([sys.executable, "-c", code], env=os.environ | folders).split()


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def run(bench):
    with tempfile.TemporaryDirectory() as folder:
        if bench.wants(name := "a second process, per kernel"):
            cold, warm = (float(in_new_process(KERNELS, folder)[0]) for _ in range(2))
            figure = (
                f"{warm / cold:.3f} of cold (target 0.1)  [{warm * 1e3:.1f}, {cold * 1e3:.0f} ms]"
            )
            bench.report(name, figure, warm < cold / 10)
        if bench.wants(name := "59 new scalars, offsets and extents"):
            ours, drivers = map(int, in_new_process(NEW_SIZES, folder))
            bench.report(name, f"{ours} compiles, {drivers} in the driver", ours == drivers == 0)

    if bench.wants(name := "10,000 frames of 640x360") and sys.platform == "linux":
        frame = np.random.default_rng(0).integers(0, 256, (360, 640, 3), np.uint8)
        state, result = xlk.zeros(frame.shape), np.empty_like(frame)
        for number in range(10_000):
            if number == 3:
                allocations = xlk.memory_info().allocations
            if number == 100:
                resident = resident_bytes()
            state = state * 0.9 + xlk.asarray(frame) * (number % 100 / 1000)
            xlk.saturate_cast(state, xlk.uint8).numpy(result)
        new, growth = xlk.memory_info().allocations - allocations, resident_bytes() - resident
        figure = f"{new} allocations after the third, resident memory {growth / 2**20:+.2f} MiB"
        bench.report(name, figure, new == 0 and growth < 2**21)
