"""Reductions, softmax and norms: on a large matrix, and on the shapes of video frames."""

import cv2
import numpy as np

import xlk
from benchmarks import peers
from benchmarks.harness import finished

SHAPE = (2048, 4096)


def run(bench):
    rng = np.random.default_rng(0)
    cv2.setNumThreads(peers.CORES)
    a = rng.standard_normal(SHAPE, np.float32)
    matrices(bench, a)
    frames(bench, rng)
    growth(bench, a)


def matrices(bench, a):
    torch = peers.torch()
    x, t, spare = xlk.asarray(a), torch.from_numpy(a), np.empty_like(a)
    t_spare = torch.from_numpy(spare)

    for axis in 0, 1:
        rivals = {
            "NumPy": lambda axis=axis: a.sum(axis),
            "PyTorch": lambda axis=axis: t.sum(axis),
            "ONNX Runtime": peers.onnx_op(
                "ReduceSum", {"x": a}, constants={"axes": np.array([axis])}, keepdims=0
            ),
        }
        name = f"sum, axis {axis} of 2048x4096"
        bench.compare(name, lambda axis=axis: x.sum(axis), rivals, target=0.9, moved=a.nbytes)

    def numpy_softmax():
        np.exp(np.subtract(a, a.max(1, keepdims=True), out=spare), out=spare)
        return np.divide(spare, spare.sum(1, keepdims=True), out=spare)

    rivals = {
        "NumPy": numpy_softmax,
        "PyTorch": lambda: torch.softmax(t, 1, out=t_spare),
        "ONNX Runtime": peers.onnx_op("Softmax", {"x": a}),
    }
    moved = 2 * a.nbytes
    bench.compare("softmax, 2048x4096", lambda: xlk.nn.softmax(x), rivals, target=1, moved=moved)

    weight, bias = a[0], a[1]
    ours, theirs = (x[0], x[1]), (t[0], t[1])
    rivals = {
        "PyTorch": lambda: torch.nn.functional.layer_norm(t, SHAPE[1:], *theirs),
        "ONNX Runtime": peers.onnx_op(
            "LayerNormalization", {"x": a}, constants={"weight": weight, "bias": bias}
        ),
    }
    name = "layer_norm, 2048x4096"
    bench.compare(name, lambda: xlk.nn.layer_norm(x, SHAPE[1], *ours), rivals, moved=moved)

    rivals = {"NumPy": lambda: a.argmax(1), "PyTorch": lambda: t.argmax(1)}
    bench.compare("argmax, axis 1 of 2048x4096", lambda: x.argmax(1), rivals, moved=a.nbytes)
    rivals = {"PyTorch": lambda: torch.cumsum(t, 1, out=t_spare)}
    bench.compare("cumsum, axis 1 of 2048x4096", lambda: x.cumsum(1), rivals, moved=moved)


def frames(bench, rng):
    frame = rng.integers(0, 256, (1080, 1920, 3), np.uint8)
    x, flat = xlk.asarray(frame), frame.reshape(1080, -1)
    rows = {
        "sum": (x.sum, {"OpenCV": lambda: cv2.sumElems(flat)[0]}),
        "channel means": (lambda: x.mean((0, 1)), {"OpenCV": lambda: cv2.mean(frame)[:3]}),
        "channel deviations": (
            lambda: x.std((0, 1)),
            {"OpenCV": lambda: cv2.meanStdDev(frame)[1][:, 0]},
        ),
        "brightest channel": (
            lambda: x.max(-1),
            {"NumPy": lambda: np.maximum(np.maximum(frame[..., 0], frame[..., 1]), frame[..., 2])},
        ),
    }
    for name, (ours, rivals) in rows.items():
        bench.compare(f"1080p uint8, {name}", ours, rivals, moved=frame.nbytes)


def growth(bench, a):
    """The small size takes ten matrices in turn, so that the cache does not flatter it."""
    works = {
        "sum, axis 0": lambda x: x.sum(0),
        "sum, axis 1": lambda x: x.sum(1),
        "softmax": xlk.nn.softmax,
    }
    works = {f"{name}, at ten times the size": work for name, work in works.items()}
    works = {name: work for name, work in works.items() if bench.wants(name)}
    if not works:
        return
    large = xlk.asarray(np.tile(a, (10, 1)))
    tenths = [large[i : i + len(a)] for i in range(0, len(large), len(a))]
    for name, work in works.items():

        def in_turn(work=work):
            return [work(tenth) for tenth in tenths]

        times = bench.medians(
            {"tenths": finished(in_turn), "all": finished(lambda w=work: w(large))}
        )
        ratio = 10 * times["all"] / times["tenths"]
        scratch = scratch_bytes(work, large)
        figure = f"{ratio:.1f}x the time  [{times['all'] * 1e3:.1f} ms; {scratch:,} B of scratch]"
        bench.report(name, figure, ratio < 12 and scratch <= large.nbytes)


def scratch_bytes(work, x):
    """What a call takes from an empty pool and gives back."""
    xlk.synchronize()
    xlk.release_memory()
    result = work(x)
    xlk.synchronize()
    scratch = xlk.memory_info().pooled_bytes
    del result
    return scratch
