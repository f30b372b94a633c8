"""`xlk.jit`: fused kernels, and the cost of tracing and of a replay."""

import statistics
import time
from contextlib import suppress
from types import SimpleNamespace

import numba
import numpy as np

import xlk
from benchmarks import peers
from benchmarks.harness import finished

FRAME = (1080, 1920, 3)


def run(bench):
    rng = np.random.default_rng(0)
    chain(bench, rng)
    blend(bench, rng)
    products(bench, rng)
    long_traces(bench)
    sliders(bench, rng)
    watching(bench)


def eleven_ops(xp, a, b):
    d = a - b
    r = xp.sqrt(d * d + a * b)
    return xp.where(r > 0.5, r * a, d + b) * 0.75 + 0.125


def launches(work):
    with xlk.profile() as profile:
        work()
    return len(profile.launches)


def host_seconds(work):
    """The median time to make a call, on an idle queue. Small tensors leave the cores free."""
    times = []
    for _ in range(2000):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
        xlk.synchronize()
    return statistics.median(times)


def replay(bench, name, function, *args):
    if bench.wants(name := f"host time of a replay, {name}"):
        jitted = xlk.jit(function)
        ours, eager = host_seconds(lambda: jitted(*args)), host_seconds(lambda: function(*args))
        figure = (
            f"{ours / eager:.2f} of eager (target 0.5)  [{ours * 1e6:.0f} us; {eager * 1e6:.0f} us]"
        )
        bench.report(name, figure, ours <= eager / 2)


def chain(bench, rng):
    @numba.njit(parallel=True)
    def loop(a, b, out):
        for i in numba.prange(a.size):
            d = a[i] - b[i]
            r = np.sqrt(d * d + a[i] * b[i])
            chosen = r * a[i] if r > np.float32(0.5) else d + b[i]
            out[i] = chosen * np.float32(0.75) + np.float32(0.125)

    def with_numba():
        loop(a.reshape(-1), b.reshape(-1), out.reshape(-1))
        return out

    a, b, out = rng.integers(0, 256, (3, *FRAME)).astype(np.float32) / 256
    torch = peers.torch()
    x, y, ta, tb = xlk.asarray(a), xlk.asarray(b), torch.from_numpy(a), torch.from_numpy(b)
    fused = xlk.jit(lambda a, b: eleven_ops(xlk, a, b))
    eager = {"NumPy": lambda: eleven_ops(np, a, b), "PyTorch": lambda: eleven_ops(torch, ta, tb)}
    name = f"11-op chain, 1080p float32, {launches(lambda: fused(x, y))} launch"
    bench.compare(name, lambda: fused(x, y), eager, target=8, moved=3 * a.nbytes)
    name = "11-op chain, against Numba"
    bench.compare(name, lambda: fused(x, y), {"Numba": with_numba}, target=0.9)
    replay(bench, "11 ops", lambda a, b: eleven_ops(xlk, a, b), x[0, :64], y[0, :64])


def blend(bench, rng):
    def with_operators(fg, bg, a, gain):
        return xlk.saturate_cast((bg + (fg.astype(xlk.float32) - bg) * a) * gain, xlk.uint8)

    def with_text():
        text = "O = mix((float)bg, (float)fg, a) * gain"
        return xlk.any_wise(text, fg=fg, bg=bg, a=a, gain=1.1, dtype=xlk.uint8, saturate=True)

    fg, bg = map(xlk.asarray, rng.integers(0, 256, (2, *FRAME), np.uint8))
    a, fused = xlk.asarray(rng.random((*FRAME[:2], 1), np.float32)), xlk.jit(with_operators)
    name = f"1080p blend in operators, {launches(lambda: fused(fg, bg, a, 1.1))} launch"
    text = {"op string": finished(with_text)}
    bench.compare(name, lambda: fused(fg, bg, a, 1.1), text, target=1 / 1.1, tolerance=0.004)
    replay(bench, "blend", with_operators, fg[0, :64], bg[0, :64], a[0, :64], 1.1)
    if bench.wants(name := "100 replays with new gains"):
        before = xlk.cache_info().compiles + xlk.memory_info().allocations
        for gain in np.linspace(0.5, 1.5, 100):
            fused(fg, bg, a, float(gain))
        count = xlk.cache_info().compiles + xlk.memory_info().allocations - before
        bench.report(name, f"{count} compiles and allocations (target 0)", not count)


def products(bench, rng):
    def block(x, w, b, residual):
        return xlk.nn.gelu(x @ w + b) + residual

    def layers(x, w, b):
        for _ in range(8):
            x = xlk.nn.layer_norm(xlk.nn.linear(x, w, b), 16)
        return x

    def tensors(*shapes):
        return [xlk.asarray(rng.standard_normal(shape, np.float32) / 8) for shape in shapes]

    args, fused = tensors((128, 768), (768, 3072), 3072, (128, 3072)), xlk.jit(block)
    extra = launches(lambda: fused(*args)) - launches(lambda: args[0] @ args[1])
    name = f"gelu(x @ w + b) + residual, {extra} extra launches"
    bench.compare(name, lambda: fused(*args), {"eager": finished(lambda: block(*args))})
    replay(bench, "16 ops that do not fuse", layers, *tensors((1, 16), (16, 16), 16))


def long_traces(bench):
    def seconds(ops):
        def function(x, step):
            for _ in range(ops // 2):
                x = x * step + 1.0
            return x

        start = time.perf_counter()
        xlk.jit(function).warmup(x, 0.5)
        return time.perf_counter() - start

    if bench.wants(name := "tracing 5,000 ops, against 1,000"):
        x = xlk.ones(64)
        short, long = (min(seconds(ops) for _ in range(3)) for ops in (1000, 5000))
        figure = f"{long / short:.1f}x the time (linear is 5)  [{short:.2f} s; {long:.2f} s]"
        bench.report(name, figure, long / short < 6.5)


def sliders(bench, rng):
    if not bench.wants(name := "traces for five sliders over 1,000 frames"):
        return
    look = SimpleNamespace(gain=1, lift=0.0, values={"gamma": 1}, shift=(0, 0), mean=None)

    @xlk.jit
    def step(frame, mix):
        moved = xlk.image.warp_affine(frame, [[1, 0, look.shift[0]], [0, 1, 0]])
        graded = (moved.astype(xlk.float32) * look.gain + look.lift) ** look.values["gamma"]
        look.mean = look.mean + (graded - look.mean) * mix
        return xlk.saturate_cast(look.mean, xlk.uint8)

    frame = xlk.asarray(rng.integers(0, 256, (72, 128, 3), np.uint8))
    look.mean, traces = xlk.zeros(frame.shape), 1
    step(frame, 1)
    for halves in rng.integers(0, 5, (1000, 5)).tolist():  # a slider sends 1, 1.5, 2
        numbers = [x / 2 if x % 2 else x // 2 for x in halves]
        look.gain, look.lift, look.values["gamma"], shift, mix = numbers
        look.shift = shift, 0
        with suppress(xlk.CompileError), xlk.no_compile(retrace=False):
            step(frame, mix)
            continue
        traces += 1
        step(frame, mix)
    bench.report(name, f"{traces} (target 6)", traces <= 6)


def watching(bench):
    """Against the same kernel with the values written as literals."""
    x, count = xlk.ones(64), 20
    for kind, value, read in [
        ("floats", 0.5, "settings.v{}"),
        ("ints", 2, "settings.v{}"),
        ("items", 0.5, "values['v{}']"),
        ("objects", 0.5, "parts.v{}.value"),
    ]:
        if not bench.wants(name := f"host time for watching {count} {kind}"):
            continue
        values = {f"v{i}": value + i for i in range(count)}
        parts = SimpleNamespace(**{key: SimpleNamespace(value=v) for key, v in values.items()})
        state = {"values": values, "settings": SimpleNamespace(**values), "parts": parts}
        watched, literal = (
            xlk.jit(eval(f"lambda x: x + {' + '.join(terms)}", state))
            for terms in ([read.format(i) for i in range(count)], map(repr, values.values()))
        )
        np.testing.assert_array_equal(watched(x), literal(x))
        turns = [
            host_seconds(lambda f=watched: f(x)) - host_seconds(lambda f=literal: f(x))
            for _ in range(bench.rounds)
        ]
        added = statistics.median(turns) * 1e6
        bench.report(name, f"{added:.1f} us more (target 10)", added <= 10)
