"""What `xlk.tuning()` gains: each job as the rules plan it, and tuned, taking turns.

With XLK_SCHEDULE=gpu it tunes the GPU schedules on a CPU's driver.
"""

import os
import statistics
import tempfile
import time

import numpy as np
import pyopencl

import xlk
from benchmarks.groups import models
from benchmarks.harness import finished
from xlk import image, nn

SLOWEST = 0.97
MOST_SECONDS = 300


def noise(*shape, dtype=np.float32):
    values = np.random.default_rng(0).random(shape)
    return xlk.asarray((values * 255 if dtype == np.uint8 else values).astype(dtype))


def product(m, k, n):
    a, b = noise(m, k), noise(k, n)
    return lambda: a @ b


def convolution(inputs, outputs, side, size, layout, **options):
    weight = noise(outputs, inputs // options.get("groups", 1), size, size)
    layer = nn.Conv2d(weight, padding=size // 2, layout=layout, **options)
    x = noise(1, side, side, inputs) if layout == "NHWC" else noise(1, inputs, side, side)
    return lambda: layer(x)


def attention(queries, keys):
    q, k = noise(12, queries, 64), noise(12, keys, 64)
    return lambda: nn.scaled_dot_product_attention(q, k, k, is_causal=queries == keys)


def on_a_frame(function, dtype=np.uint8):
    frame = noise(1080, 1920, 3, dtype=dtype)
    return lambda: function(frame)


def model(name, path):
    loaded = xlk.load_model(path)
    inputs = {port.name: xlk.asarray(models.example(name, port)) for port in loaded.inputs}
    return lambda: next(iter(loaded.run(inputs).values()))


# Each gives the job, on the default device.
CALLS = {
    "product 1024^3": lambda: product(1024, 1024, 1024),
    "product 1000x777x515": lambda: product(1000, 777, 515),
    "product 256^3": lambda: product(256, 256, 256),
    "product 4096x32x32": lambda: product(4096, 32, 32),
    "product of a vector by 4096^2": lambda: product(1, 4096, 4096),
    "convolution 3x3, 64 at 56^2, NHWC": lambda: convolution(64, 64, 56, 3, "NHWC"),
    "convolution 3x3, 128 at 28^2, NCHW": lambda: convolution(128, 128, 28, 3, "NCHW"),
    "convolution 1x1, 256 to 128 at 28^2": lambda: convolution(256, 128, 28, 1, "NHWC"),
    "convolution 7x7, 3 to 64 at 224^2": lambda: convolution(3, 64, 224, 7, "NHWC", stride=2),
    "convolution, depthwise 96 at 112^2": lambda: convolution(96, 96, 112, 3, "NHWC", groups=96),
    "attention, causal 12x512x64": lambda: attention(512, 512),
    "attention of one query to 4,096": lambda: attention(1, 4096),
    "filter: Gaussian 13x13": lambda: on_a_frame(lambda x: image.gaussian_blur(x, 2)),
    "filter: the same in floats": lambda: on_a_frame(lambda x: image.gaussian_blur(x, 2), "f4"),
    "filter: erode 5x5": lambda: on_a_frame(lambda x: image.erode(x, 5)),
    "resize to 720p": lambda: on_a_frame(lambda x: image.resize(x, height=720, width=1280)),
    "map: add": lambda: on_a_frame(lambda x: x + x, np.float32),
    "map: a fused blend": lambda: on_a_frame(xlk.jit(lambda x: image.blend(x, ~x, 0.3))),
}


def run(bench):
    files = {
        f"model: {name}": lambda name=name, find=find: model(name, find())
        for name, find in models.sources(bench.folders).items()
    }
    context = xlk.get_device().queue.context
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XLK_CACHE_DIR"] = folder  # the user's own choices are neither used nor changed
        plain, tuned = (xlk.Device.from_queue(pyopencl.CommandQueue(context)) for _ in range(2))
        for kind, jobs in (("calls", CALLS), ("models", files)):
            gains = [compare(bench, x, jobs[x], plain, tuned) for x in jobs if bench.wants(x)]
            if gains:
                mean, least = statistics.geometric_mean(gains), min(gains)
                figure = f"{mean:.2f}x  [from {least:.2f}x to {max(gains):.2f}x]"
                bench.report(f"geometric mean of {len(gains)} {kind}", figure, least >= SLOWEST)


def compare(bench, name, make, plain, tuned):
    def on(device):
        with xlk.use_device(device):
            xlk.release_memory()
            job = finished(make())

        def work():
            with xlk.use_device(device):
                return job()

        return work

    work, start = on(tuned), time.perf_counter()
    with xlk.tuning():
        result = work().numpy()
    seconds = time.perf_counter() - start
    expected = on(plain)().numpy()
    np.testing.assert_allclose(result, expected, 0, 1e-3 * np.abs(expected).max())

    # The two may differ by less than the machine's speed wanders in a second, or than the places of
    # their buffers tell. So the turns are short, and the data is made anew between them.
    turns = []
    for _ in range(7):
        contenders = {"by rule": on(plain), "tuned": on(tuned)}
        turns += [bench.medians(contenders, pause=0, turn=0.01) for _ in range(3)]
    gain = statistics.median(x["by rule"] / x["tuned"] for x in turns)
    before = statistics.median(x["by rule"] for x in turns) * 1e3
    figure = f"{gain:.2f}x (target {SLOWEST}x)  [{before:.3f} ms by rule; tuning {seconds:.0f} s]"
    bench.report(name, figure, gain >= SLOWEST and seconds <= MOST_SECONDS)
    return gain
