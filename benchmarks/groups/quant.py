"""Products with quantized 4096 x 4096 weights."""

import time
from functools import cache

import numpy as np

import xlk
from benchmarks.harness import finished
from benchmarks.peers import onnx_op

SIZE = 4096
GROUP = 32
# (activations, rows, target)
INT4_ROWS = [
    ("float", 1, 1.5),
    ("float", 16, 0.9),
    ("float", 128, 0.9),
    ("int8", 1, 0.9),
    ("int8", 16, 0.9),
    ("int8", 128, 0.9),
]


def run(bench):
    for activations, rows, target in INT4_ROWS:
        int4(bench, activations, rows, target)
    int8_per_channel(bench)
    every_row_count(bench)
    memory(bench)


def inputs(rows):
    return np.random.default_rng(rows).standard_normal((rows, SIZE), np.float32)


@cache
def int4_weights():
    """The constants of a MatMulNBits node, and the same weights in xlk and as floats."""
    rng = np.random.default_rng(0)
    b = rng.integers(0, 256, (SIZE, SIZE // GROUP, GROUP // 2), np.uint8)
    scales = rng.random(SIZE * SIZE // GROUP, np.float32) / 100
    qw = xlk.QuantizedTensor.from_matmul_nbits(b, scales, k=SIZE, bits=4, block_size=GROUP)
    return {"b": b, "scales": scales}, qw, qw.dequantize().numpy()


def numpy_product(x, w):
    out = np.empty((len(x), len(w)), np.float32)
    return lambda: np.matmul(x, w.T, out=out)


def int4(bench, activations, rows, target):
    name = f"int4, {activations} activations, {rows} row{'s' * (rows > 1)}"
    if not bench.wants(name):
        return
    constants, qw, w = int4_weights()
    x = inputs(rows)
    sizes = {"K": SIZE, "N": SIZE, "bits": 4, "block_size": GROUP}
    node = onnx_op(
        "MatMulNBits",
        {"x": x},
        constants=constants,
        domain="com.microsoft",
        accuracy_level=4 if activations == "int8" else 1,
        **sizes,
    )
    layer, ours = xlk.nn.QLinear(qw, activations=activations), xlk.asarray(x)
    work = {"moved": qw.nbytes} if rows == 1 else {"flops": 2 * rows * w.size}
    bench.compare(
        name,
        lambda: layer(ours),
        {"ONNX Runtime": node, "NumPy": numpy_product(x, w)},
        target=target,
        tolerance=0.02 if activations == "int8" else 1e-4,
        **work,
    )


def int8_per_channel(bench):
    name = "int8 per channel, 1 row"
    if bench.wants(name):
        qw, x = xlk.quantize(inputs(SIZE)), inputs(1)
        layer, ours = xlk.nn.QLinear(qw), xlk.asarray(x)
        peers = {"NumPy": numpy_product(x, qw.dequantize().numpy())}
        bench.compare(name, lambda: layer(ours), peers, target=2.5, moved=qw.nbytes)


def every_row_count(bench):
    name = "int4, worst of 1 to 128 rows, against Linear"
    if not bench.wants(name):
        return
    _, qw, w = int4_weights()
    layers, x = (xlk.nn.Linear(w), xlk.nn.QLinear(qw)), xlk.asarray(inputs(128))

    def ratio(rows, turns):
        """By the best of a few turns each: a median would need too many."""
        best = [np.inf, np.inf]
        for _ in range(turns):
            for side, layer in enumerate(layers):
                start = time.perf_counter()
                finished(lambda layer=layer: layer(x[:rows]))()
                best[side] = min(best[side], time.perf_counter() - start)
        return best[0] / best[1]

    ratios = {rows: ratio(rows, 2) for rows in range(1, 129)}
    # The least of 128 short timings is mostly noise, so the worst are timed again, at length.
    for rows in sorted(ratios, key=ratios.get)[:12]:
        ratios[rows] = ratio(rows, 10)
    worst = min(ratios, key=ratios.get)
    median = np.median(list(ratios.values()))
    figure = f"{ratios[worst]:.2f}x (target 0.9x)  [at {worst} rows; median {median:.2f}x]"
    bench.report(name, figure, ratios[worst] >= 0.9)


def memory(bench):
    name = "device memory, over the packed size"
    if bench.wants(name):
        packed = int4_weights()[1].to_packed()
        before = xlk.memory_info().live_bytes
        layer = xlk.nn.QLinear(xlk.QuantizedTensor.from_packed(**packed))
        layer(inputs(128))
        used = xlk.memory_info().live_bytes - before
        share = used / (packed["data"].nbytes + packed["scale"].nbytes)
        bench.report(name, f"{share:.2f}x (target at most 1.1x)  [{used:,} bytes]", share <= 1.1)
