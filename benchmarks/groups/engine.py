"""Elementwise maps, and the cost of a call."""

import cv2
import numexpr
import numpy as np
import pyopencl.array

import xlk
from benchmarks.harness import finished
from benchmarks.peers import CORES

SIZE = 8 * 2**20
BLEND = "O = mix((float)bg, (float)fg, a) * gain"


def run(bench):
    rng = np.random.default_rng(0)
    numexpr.set_num_threads(CORES)
    cv2.setNumThreads(CORES)
    maps(bench, rng)
    blends(bench, rng)
    chain(bench, rng)


def maps(bench, rng):
    a, b, out, spare = rng.standard_normal((4, SIZE), np.float32)
    x, y = xlk.asarray(a), xlk.asarray(b)
    numpy_add = {"NumPy": lambda: np.add(a, b, out=out)}
    bench.compare("add, 8M float32", lambda: x + y, numpy_add, target=0.95, moved=12 * SIZE)

    def numpy_formula():
        np.multiply(np.tanh(a, out=out), b, out=out)
        np.exp(np.negative(np.multiply(a, a, out=spare), out=spare), out=spare)
        return np.add(out, spare, out=out)

    compiled = numexpr.NumExpr("tanh(a)*b + exp(-a*a)", [("a", float), ("b", float)])
    bench.compare(
        "tanh(I0)*I1 + exp(-I0*I0), 8M",
        lambda: xlk.any_wise("O = tanh(I0)*I1 + exp(-I0*I0)", x, y),
        {"NumPy": numpy_formula, "numexpr": lambda: compiled(a, b, out=out, ex_uses_vml=False)},
        target=4,
        moved=12 * SIZE,
    )

    half_x, half_y = x.astype(xlk.float16), y.astype(xlk.float16)
    plain = {"float32": finished(lambda: x + y)}
    name = "add, 8M float16, against float32"
    bench.compare(name, lambda: half_x + half_y, plain, target=0.5, tolerance=2e-3, moved=6 * SIZE)


def blends(bench, rng):
    def blend(fg, bg, a):
        return xlk.any_wise(BLEND, fg=fg, bg=bg, a=a, gain=1.1, dtype=xlk.uint8, saturate=True)

    big = rng.integers(0, 256, (2, 1200, 2100, 3), np.uint8)
    big_mask = rng.random((1200, 2100, 1), np.float32)
    crop = np.s_[50:1130, 77:1997]
    fg, bg, mask = big[0][crop].copy(), big[1][crop].copy(), big_mask[crop].copy()
    weight, rest, mixed = mask[..., 0], np.empty(mask.shape[:2], np.float32), np.empty_like(fg)

    def opencv():
        np.subtract(1, weight, out=rest)
        cv2.blendLinear(fg, bg, weight, rest, dst=mixed)
        return cv2.convertScaleAbs(mixed, dst=mixed, alpha=1.1)

    f, b, m = map(xlk.asarray, (fg, bg, mask))
    moved = 3 * fg.nbytes + mask.nbytes
    name = "1080p uint8 blend with gain"
    peers = {"OpenCV": opencv}
    bench.compare(name, lambda: blend(f, b, m), peers, target=2.5, tolerance=0.004, moved=moved)

    plain = {"plain": finished(lambda: blend(f, b, m))}
    cropped = [xlk.asarray(array)[crop] for array in (*big, big_mask)]
    bench.compare("blend of crops, against plain", lambda: blend(*cropped), plain, target=0.5)
    flipped = [xlk.asarray(array[..., ::-1])[..., ::-1] for array in (fg, bg)]
    name = "blend, channels reversed, against plain"
    bench.compare(name, lambda: blend(*flipped, m), plain, target=0.5)


def chain(bench, rng):
    def add_500_times(x):
        total = x
        for _ in range(500):
            total = total + x
        return total

    def with_pyopencl():
        return add_500_times(theirs).get()

    data = rng.standard_normal(1024, np.float32)
    queue = pyopencl.CommandQueue(pyopencl.Context([xlk.get_device()._cl_device]))
    pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(queue))
    ours, theirs = xlk.asarray(data), pyopencl.array.to_device(queue, data, allocator=pool)
    peers = {"pyopencl.array": with_pyopencl}
    bench.compare("500 chained adds of 1,024", lambda: add_500_times(ours).numpy(), peers, target=2)
