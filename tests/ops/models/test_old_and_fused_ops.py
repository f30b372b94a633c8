"""Ops of old opsets, and those that ONNX Runtime's optimiser saves, against NumPy."""

import numpy as np
import pytest

import xlk
from tests.model_files.onnx_files import load, proto
from tests.support import assert_same, counting, sample

pytestmark = pytest.mark.one_schedule

X, V, W = sample((2, 3, 3, 3)), np.float32([1, 2, 4]), sample((3, 3), seed=1)
PIXELS, BY_CHANNEL = abs(sample((3, 3, 3), seed=2)), V[:, None, None]
NORM = "BatchNormalization <is_test = 1, epsilon = 0.0, spatial = {0}> (x, {1}, {1}, {1}, {1})"
TOTAL = X + V + X
# A node, and its result.
OLD = [
    ("Add <broadcast = 1, axis = 1> (x, v)", X + BY_CHANNEL),
    ("Add <broadcast = 1> (x, v)", X + V),
    ("PRelu(x, v)", np.where(X > 0, X, X * BY_CHANNEL)),
    (NORM.format(1, "v"), (X - BY_CHANNEL) * BY_CHANNEL**0.5 + BY_CHANNEL),
    (NORM.format(0, "pixels"), (X - PIXELS) * PIXELS**0.5 + PIXELS),
    ("Upsample <scales = [1.0, 1.0, 2.0, 1.0]> (x)", X.repeat(2, 2)),
    ("Upsample <height_scale = 2.0, width_scale = 1.0> (x)", X.repeat(2, 2)),
    ("ImageScaler <scale = 0.5, bias = [1.0, 2.0, 4.0]> (x)", X / 2 + BY_CHANNEL),
    ("Crop <border = [1, 0, 0, 1]> (x)", X[:, :, :2, 1:]),
    ("Crop <border = [1, 0, 0, 0], scale = [2, 2]> (x)", X[:, :, :2, 1:]),
    ("Dropout <is_test = 1, ratio = 0.5> (x)", X),
    ("Gemm <broadcast = 1> (w, w, v)", W @ W + V),
    ("ConstantFill <value = 2.0> (x)", np.full_like(X, 2)),
]
FUSED = [
    ("QuickGelu(x)", X / (1 + np.exp(-1.702 * X))),
    ("FusedMatMul <alpha = 0.5, transA = 1, transB = 1> (x, w)", X.mT @ W.T / 2),
    (
        'FusedGemm <activation = "LeakyRelu", activation_alpha = 0.5> (w, w, v)',
        np.maximum(W @ W + V, (W @ W + V) / 2),
    ),
    (
        "SkipLayerNormalization(x, x, v, v, v)",
        (TOTAL - TOTAL.mean(-1, keepdims=True)) / TOTAL.std(-1, keepdims=True) * V + V,
    ),
]


@pytest.mark.parametrize(
    ("node", "expected"),
    [*OLD, *((f"com.microsoft.{node}", y) for node, y in FUSED)],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_node(node, expected):
    file = proto("float[] x", f"y = {node}", opset=6, v=V, w=W, pixels=PIXELS)
    assert_same(load(file)(X), expected, atol=1e-5)


def test_a_fused_layer_is_still_one_launch():
    body = "p = com.microsoft.FusedMatMul <alpha = 0.5, transB = 1> (x, w) "
    model = load(proto("float[] x", body + "y = com.microsoft.BiasGelu(p, v)", v=V, w=W))
    model(X)
    with counting() as counts:
        model(X)
    assert counts.launches == 1


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("Crop(x)", "not supported: missing .* 'border'"),
        ("Add <broadcast = 1, axis = 3> (x, w)", r"\(3, 3\) does not fit .* from axis 3 on"),
        ('com.microsoft.FusedGemm <activation = "Det"> (x, w)', "the activation Det"),
        ("com.microsoft.Attention <num_heads = 1, do_rotary = 1> (x, w)", "'do_rotary'"),
        ("com.microsoft.nchwc.ReorderInput(x)", "one kind of CPU.*ORT_ENABLE_EXTENDED"),
    ],
)
def test_a_form_that_is_refused(node, cause):
    with pytest.raises(xlk.ModelError, match=cause):
        load(proto("float[] x", f"y = {node}", opset=6, w=W))(X)
