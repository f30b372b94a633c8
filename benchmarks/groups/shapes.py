"""Copies of views, and what is put together from them."""

import cv2
import numpy as np

import xlk
from benchmarks import peers


def run(bench):
    rng, torch = np.random.default_rng(0), peers.torch()
    cv2.setNumThreads(peers.CORES)
    a = rng.standard_normal((2048, 4096), np.float32)
    x, t, out = xlk.asarray(a), torch.from_numpy(a), np.empty((4096, 2048), np.float32)
    t_out = torch.empty(4096, 2048)

    def with_numpy():
        np.copyto(out, a.T)
        return out

    rivals = {
        "NumPy": with_numpy,
        "PyTorch": lambda: t_out.copy_(t.T),
        "ONNX Runtime": peers.onnx_op("Transpose", {"x": a}),
    }
    bench.compare("transposed copy, 2048x4096", x.T.copy, rivals, target=2, moved=2 * a.nbytes)

    frame, table = (
        rng.integers(0, 256, (1080, 1920, 3), np.uint8),
        rng.permutation(256).astype("u1"),
    )
    planes, merged = cv2.split(frame), np.empty_like(frame)
    ours, image, lut = [xlk.asarray(p) for p in planes], xlk.asarray(frame), xlk.asarray(table)
    rivals = {"OpenCV": lambda: cv2.merge(planes, merged)}
    bench.compare("stack three 1080p planes", lambda: xlk.dstack(ours), rivals)
    rivals = {"OpenCV": lambda: cv2.LUT(frame, table, merged)}
    bench.compare("table[frame], 1080p uint8", lambda: lut[image], rivals)
    rivals = {"NumPy": lambda: rng.standard_normal(out=out, dtype=np.float32)}
    bench.compare("random.normal, 8M", lambda: xlk.random.normal(a.shape), rivals, tolerance=None)
