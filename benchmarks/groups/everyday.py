"""Every image function and array move against OpenCV: three dtypes, three channel counts, and a
seeded size for each. Each cell is timed with its data on the device, and from NumPy to NumPy."""

import itertools
import os
import statistics
import zlib
from collections import defaultdict

import cv2
import numpy as np

import xlk
from benchmarks import peers
from benchmarks.everyday_calls import CALLS, white

SIZES = [
    (256, 256), (301, 403), (480, 640), (512, 512), (601, 1067), (720, 1280), (720, 1280),
    (1080, 1920), (1080, 1920), (1201, 1599), (1440, 2560), (2160, 3840),
]  # fmt: skip
TABLES = {"on the device": (2, 0.8), "NumPy to NumPy": (1.5, 0.7)}  # the mean's target; the floor
# Against a peer that takes less than the first, the floor allows the second for the launch.
QUICK_SECONDS, LAUNCH_SECONDS = 200e-6, 50e-6
# There are hundreds of cells, and OpenCV's threads soon stop spinning.
PAUSE_SECONDS, TURN_SECONDS = 0.003, 0.02


def frame_for(name, dtype, channels):
    """Smooth, with some grain. EVERYDAY_SEED draws other sizes."""
    rng = np.random.default_rng([zlib.crc32(name.encode()), int(os.getenv("EVERYDAY_SEED", "0"))])
    height, width = SIZES[rng.integers(len(SIZES))]
    coarse = rng.random((height // 16, width // 16, channels), np.float32)
    values = cv2.resize(coarse, (width, height)) * 0.98
    values += 0.02 * rng.random(values.shape, np.float32)
    return values if dtype == "float32" else (values * np.iinfo(dtype).max).astype(dtype)


def check(name, result, expected, error, full):
    """A few pixels may differ by more: those on a warp's edges, and hues near red."""
    if error is not None:
        difference = np.abs(result.astype(np.float32) - expected)
        share = np.mean(difference > 1.001 * error * full + 1e-5 * np.abs(expected))
        assert share < 0.005, f"{name}: {share:.1%} of the values differ"


def measure(bench, name, call, full):
    """The median seconds of the peer and of each table."""
    frames, tables = ([xlk.asarray(a) for a in each] for each in (call.frames, call.tables))
    result, dst = call.ours(*frames, *tables, out=None).numpy(), call.peer(None)
    check(name, result, dst, call.error, full if result.dtype.kind == "u" else 1)
    out = np.zeros_like(result)
    np.testing.assert_allclose(call.ours(*call.frames, *tables, out=out), result, 1e-5)

    def on_the_device():
        call.ours(*frames, *tables, out=None)
        xlk.synchronize()

    contenders = {
        "OpenCV": lambda: call.peer(dst),
        "on the device": on_the_device,
        "NumPy to NumPy": lambda: call.ours(*call.frames, *tables, out=out),
    }
    return bench.medians(contenders, PAUSE_SECONDS, TURN_SECONDS)


def run(bench):
    cv2.setNumThreads(peers.CORES)
    ratios, floors = defaultdict(dict), defaultdict(dict)
    cells = itertools.product(CALLS.items(), ("uint8", "uint16", "float32"), (1, 3, 4))
    for (kind, make), dtype, channels in cells:
        if not bench.wants(name := f"{kind}, {dtype} x{channels}"):
            continue
        if (call := make(frame := frame_for(name, dtype, channels))) is None:
            continue
        times = measure(bench, name, call, white(frame))
        peer, figures, met = times["OpenCV"], [], True
        for table, (_, floor) in TABLES.items():
            allowed = max(times[table] - LAUNCH_SECONDS * (peer < QUICK_SECONDS), 1e-6)
            ratios[table][name], floors[table][name] = peer / times[table], peer / allowed
            figures.append(f"{ratios[table][name]:.2f}x {table}")
            met &= floors[table][name] >= floor
        size = "x".join(map(str, frame.shape[1::-1]))
        bench.report(name, f"{'; '.join(figures)}  [{size}; OpenCV {peer * 1e3:.3f} ms]", met)
    for table in ratios:
        summarise(bench, table, ratios[table], floors[table])


def summarise(bench, table, ratios, floors):
    (target, floor), families = TABLES[table], defaultdict(list)
    for name, ratio in ratios.items():
        families[name.split(",")[0]].append(ratio)
    for family, each in families.items():
        figure = f"{statistics.geometric_mean(each):.2f}x  [{min(each):.2f} to {max(each):.2f}]"
        bench.report(f"{family}, {table}", figure)
    mean, worst = statistics.geometric_mean(ratios.values()), min(floors, key=floors.get)
    name = f"geometric mean of {len(ratios)}, {table}"
    bench.report(name, f"{mean:.2f}x (target {target:g}x)", mean >= target)
    under = sum(ratio < floor for ratio in floors.values())
    figure = f"{floors[worst]:.2f}x (target {floor:g}x)  [{worst}; {under} are under the floor]"
    bench.report(f"the worst, {table}", figure, not under)
