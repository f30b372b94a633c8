"""Odd and bad op strings, indices and image arguments, under a time and a memory cap. Needs Linux.

    python stress/fuzz.py [--seconds 180] [--seed 0]
    python stress/fuzz.py --case image:123            # repeats one case, in this process

A call must give NumPy's answer, where there is one, or one of the documented errors. A worker
that crashes or hangs is reported and replaced.
"""

import argparse
import faulthandler
import itertools
import multiprocessing
import random
import resource
import sys
import time
import warnings
from collections import Counter

import numpy as np

import xlk

MEMORY, PATIENCE = 6 * 2**30, 120
REFUSALS = (ValueError, TypeError, IndexError, xlk.CompileError, xlk.OutOfMemoryError)
NAN, INF = float("nan"), float("inf")
ODD = [0, -1, 2, 2**31 - 1, 2**31, -(2**63), 2**64, 1.5, 1e-30, 1e30, NAN, INF, None, True, "x", ()]
TOKENS = [
    *"O O0 O1 O9 I0 I1 I7 gid o0 o5 = += ; ; ( ) { } , ? : / % << - ! . 0 1.5 1e999 0x 08".split(),
    *"if else float int max( sin( // /* */ # #define #if #endif {{ }} {% \\ \" ' é \0".split(" "),
    *["\n", "I0_TYPE", "xlk_x", "__kernel", "return", "\ud800"],
]


def data(rng, shape, dtype):
    return np.random.default_rng(rng.getrandbits(32)).integers(0, 200, shape).astype(dtype)


def expression(rng, depth):
    """Integer arithmetic that means the same in C and NumPy."""
    if not depth or rng.random() < 0.2:
        return rng.choice(["I0", "I1", str(rng.randrange(9))])
    return f"( {expression(rng, depth - 1)} {rng.choice('+-&|^')} {expression(rng, depth - 1)} )"


def op_string(rng):
    """Loops and subscripts are left out: in C they may hang or crash, and that is the user's."""
    a, b = data(rng, (3, 37), np.int32), data(rng, 37, np.int32)
    formula = expression(rng, 4)
    words, changes = f"O = {formula}".split(), rng.choice([0, 1, 1, 2, 4])
    for _ in range(changes):
        at = rng.randrange(len(words) + 1)
        words[at : at + rng.randrange(2)] = [rng.choice(TOKENS)]
    text = " ".join(words)
    oracle = (
        None if changes else lambda: np.broadcast_to(eval(formula, {"I0": a, "I1": b}), a.shape)
    )
    return repr(text), lambda: xlk.any_wise(text, a, b), oracle


def index(rng):
    a = data(rng, [rng.choice([0, 1, 5, 6, 7, 9]) for _ in range(rng.randrange(4))], np.int32)

    def number():
        return rng.choice(ODD) if rng.random() < 0.1 else rng.randrange(-7, 7)

    def part():
        return rng.choice(
            [number(), slice(*[rng.choice([None, number()]) for _ in range(3)])] * 5
            + [None, ..., [number(), number()], data(rng, (5, 1), np.int64) % 12 - 6]
        )

    key, writes = tuple(part() for _ in range(rng.randrange(4))), rng.random() < 0.3

    def run(x):
        if writes:
            x[key] = 7
        return x if writes else x[key]

    text = f"{a.shape}[{key}]{' = 7' * writes}"
    return text, lambda: run(xlk.asarray(a)), lambda: run(a.copy())


def image(rng):
    def mostly(*usual):
        return rng.choice(ODD) if rng.random() < 0.12 else rng.choice(usual)

    def matrix(*shape):
        m = np.eye(*shape) if len(shape) == 2 else data(rng, shape, float)
        m = m.astype(np.float32) * rng.choice([1, 1, -1, 1e-9, 1e9])
        if m.size:
            m.flat[rng.randrange(m.size)] = rng.choice([0.3, 5, 0, NAN, INF, -1e30, 2**31])
        return mostly(m, m, xlk.asarray(m), m[1:])

    height, width = (rng.choice([0, 1, 2, 6, 12, 12, 33, 70]) for _ in range(2))
    channels = rng.choice([(3,)] * 12 + [(), (4,), (5,), (0,), (1, 1)])
    img = data(
        rng, (height, width, *channels), rng.choice([np.uint8] * 12 + [np.float32, np.int32])
    )
    size = {"height": mostly(1, 7, 40, 300), "width": mostly(1, 7, 40, 300)}
    edge = {"border": mostly("reflect101", "wrap", "constant"), "value": mostly(0, 300, (1, 2, 3))}
    how = {"interpolation": mostly("nearest", "linear", "linear", "cubic", "area")}
    ksize, yuv = mostly(1, 3, 3, (5, 3), 301), mostly("nv12", "i420", "yuyv", "p010")
    name, arguments, keywords = rng.choice(
        [
            ("resize", (), size | how),
            ("warp_affine", (matrix(2, 3),), size | how | edge),
            ("warp_perspective", (matrix(3, 3),), size | how | edge),
            ("remap", (matrix(9, 9), matrix(9, 9)), how | edge),
            ("gaussian_blur", (mostly(0.8, 0.8, 90.0), rng.choice([None, ksize])), edge),
            ("box_blur", (ksize,), edge),
            ("filter2d", (matrix(3, 3),), edge),
            ("sep_filter2d", (matrix(3), matrix(3)), edge),
            ("erode", (ksize,), {"shape": mostly("rect", "ellipse"), "iterations": mostly(1, 3)}),
            ("convert_color", (mostly("bgr", "hsv"), mostly("gray", "lab", "rgb")), {}),
            ("from_yuv", (yuv,), {"matrix": mostly("bt709")}),
            ("to_yuv", (yuv,), {"matrix": mostly("bt709")}),
            ("transform_color", (matrix(3, 4),), {}),
            ("lut", (matrix(256),), {}),
            ("lut3d", (matrix(*[rng.choice([1, 2, 5])] * 3, 3),), {}),
            ("blend", (img, matrix(height, width)), {}),
            ("over", (img[..., :3],), {}),
            ("chroma_key", (matrix(3),), {"tolerance": mostly(0.1), "softness": mostly(0.1)}),
            ("histogram", (mostly(256, 7),), {}),
        ]
    )
    text = " ".join(f"{name}({img.dtype}{img.shape}, {arguments}, {keywords})".split())
    return text, lambda: getattr(xlk.image, name)(img, *arguments, **keywords), None


KINDS = {kind.__name__: kind for kind in (op_string, index, image)}


def verdict(call, oracle):
    """ "ran", "refused", or what went wrong."""
    try:
        result = call()
        result = [x.numpy() for x in result] if isinstance(result, tuple) else result.numpy()
    except REFUSALS as error:
        return "refused" if str(error) else f"{type(error).__name__} without a message"
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    try:
        return "ran" if not oracle or np.array_equal(result, oracle()) else "a wrong value"
    except Exception as error:
        return f"ran, but NumPy says: {error}"


def work(kind, first, pipe):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    faulthandler.enable()
    warnings.simplefilter("ignore")
    for seed in itertools.count(first):
        text, call, oracle = KINDS[kind](random.Random(seed))
        pipe.send(text)
        pipe.send(verdict(call, oracle))


def fuzz(kind, seed, seconds):
    tally, deadline, worker = Counter(), time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        if worker is None:
            pipe, other_end = multiprocessing.Pipe()
            worker = multiprocessing.Process(target=work, args=(kind, seed, other_end))
            worker.start()
            other_end.close()
        text = pipe.recv()
        try:
            outcome = pipe.recv() if pipe.poll(PATIENCE) else "hang"
        except EOFError:
            outcome = "crash"
        if outcome in ("hang", "crash"):
            worker.kill()
            worker = None
        if outcome not in ("ran", "refused"):
            print(f"{kind}:{seed}: {outcome}\n    {text[:400]}", flush=True)
            outcome = "FAILED"
        tally[outcome] += 1
        seed += 1
    if worker is not None:
        worker.kill()
    print(f"{kind}: {dict(tally)}", flush=True)
    return tally["FAILED"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=180)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--case", metavar="KIND:SEED")
    options = parser.parse_args()
    if options.case:
        kind, seed = options.case.split(":")
        text, call, _ = KINDS[kind](random.Random(int(seed)))
        print(text, flush=True)
        print(call())
    else:
        share = options.seconds / len(options.kinds)
        sys.exit(sum(fuzz(kind, options.seed, share) for kind in options.kinds) > 0)
