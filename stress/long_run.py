"""100,000 frames with changing crops: memory stays flat and nothing compiles. Needs Linux.

python stress/long_run.py [FRAMES]
"""

import mmap
import sys
from pathlib import Path

import numpy as np

import xlk

HEIGHT, WIDTH, CROP = 72, 96, 32
MAX_GROWTH = 2 * 2**20  # over the second half; the bounded caches fill during the first
FRAME = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)


def grade(crop, gain):
    return xlk.saturate_cast(crop * gain, xlk.uint8)


def grade_window(frame, top, left, gain):
    return grade(xlk.narrow(xlk.narrow(frame, 0, top, CROP), 1, left, CROP), gain)


def crops(count, resizing):
    rng = np.random.default_rng(1)
    for number in range(count):
        height, width = map(int, rng.integers(20, 64, 2)) if resizing else (CROP, CROP)
        top, left = rng.integers(HEIGHT - height + 1), rng.integers(WIDTH - width)
        yield top, left, height, width, 0.5 + number % 1000 / 1000


def eager(count):
    for top, left, height, width, gain in crops(count, resizing=True):
        yield grade(xlk.asarray(FRAME)[top : top + height, left : left + width], gain).numpy()


def jitted(count):
    step = xlk.jit(grade_window)
    for top, left, _, _, gain in crops(count, resizing=False):
        yield step(FRAME, top, left, gain).numpy()


def streamed(count):
    items = ((FRAME[t : t + h, x : x + w], g) for t, x, h, w, g in crops(count, resizing=True))
    return xlk.stream(lambda item: grade(*item), items, depth=3)


def state():
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    programs = xlk.cache_info().compiles + xlk.cache_info().disk_hits
    return np.array([resident, xlk.memory_info().allocations, programs])


def run(mode, count):
    wrong = 0
    for number, (result, crop) in enumerate(
        zip(mode(count), crops(count, mode is not jitted), strict=True)
    ):
        top, left, height, width, gain = crop
        expected = FRAME[top : top + height, left : left + width] * np.float32(gain)
        wrong += not np.array_equal(result, np.rint(expected).clip(0, 255))
        if number == count // 2:
            halfway = state()
    growth, allocations, programs = state() - halfway
    print(
        f"{mode.__name__}: {count:,} frames, {wrong} wrong; in the second half "
        f"{growth >> 10:+,} KiB on {halfway[0] >> 20} MiB, {allocations} allocations, "
        f"{programs} compiles",
        flush=True,
    )
    return not wrong and growth < MAX_GROWTH and not programs


if __name__ == "__main__":
    frames = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    sys.exit(sum(not run(mode, frames) for mode in (eager, jitted, streamed)))
