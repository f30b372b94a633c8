"""Runs an op of every family against NumPy, with nothing but xlk's own requirements.

python scripts/every_family.py SOURCE     # the installed package must have every file of SOURCE
"""

import sys
from pathlib import Path

import numpy as np

import xlk
from xlk import image, nn


def files(folder):
    found = (path for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder) for path in found}


def cases():
    rng = np.random.default_rng(0)
    a, frame = rng.random((32, 32), np.float32), rng.integers(0, 256, (32, 32, 3), np.uint8)
    x, grey = xlk.asarray(a), np.full((32, 32, 3), 100, np.uint8)
    softmax = np.exp(a @ a.T) / np.exp(a @ a.T).sum(1, keepdims=True)
    double = xlk.kernel(
        '{{ y.store("get_global_id(0)", value="2 * " ~ x.load("get_global_id(0)")) }};',
        inputs=["x"],
        outputs=["y"],
    )
    step = xlk.jit(lambda x: x * 2 + 1)
    batch, weights = x[None, None], xlk.quantize(x)

    yield "elementwise", xlk.exp(x), np.exp(a)
    yield "op strings", xlk.any_wise("O = I0 * I1 + 1", x, x), a * a + 1
    yield "templates", double(x[0], shape=(32,), dtype=xlk.float32, grid=(32,)), 2 * a[0]
    yield "indexing", x[[3, 1]], a[[3, 1]]
    yield "reductions", x.sum(axis=1), a.sum(1)
    yield "scans", xlk.cumulative_sum(x, axis=1), a.cumsum(1)
    yield "random", xlk.random.uniform(8, seed=0).numpy() < 1, True
    yield "norms", nn.softmax(x @ x.T), softmax
    yield "attention", nn.scaled_dot_product_attention(x, x, x, scale=1.0), softmax @ a
    yield "pooling", nn.max_pool2d(batch, 2)[0, 0], a.reshape(16, 2, 16, 2).max((1, 3))
    yield "convolution", nn.conv2d(batch, batch).item(), (a * a).sum()
    yield "quantization", xlk.qmatmul(x, weights), a @ weights.dequantize().numpy().T
    yield "colour", image.convert_color(frame, "bgr", "rgb"), frame[..., ::-1]
    yield "YUV", image.to_yuv(grey, "nv12", matrix="bt709", range="full").numpy()[:32], 100
    yield "tables", image.histogram(frame[..., 0])[0], np.bincount(frame[..., 0].flat, None, 256)
    yield "filters", image.gaussian_blur(grey, 1.0), grey
    yield "resizing", image.resize(grey, height=9, width=9), grey[:9, :9]
    yield "warps", image.warp_affine(frame, np.eye(2, 3)), frame
    yield "jit and stream", next(xlk.stream(step, [a])), a * 2 + 1


if __name__ == "__main__":
    installed = Path(xlk.__file__).parent
    if missing := files(sys.argv[1]) - files(installed):
        sys.exit(f"{installed} lacks {', '.join(sorted(map(str, missing)))}")
    for family, result, expected in cases():
        np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-3, err_msg=family)
    print(f"every family works, from {installed}")
