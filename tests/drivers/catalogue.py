"""Calls that between them render every template, for the checks on other drivers and compilers.

`CALLS` has the tiny calls of the table of samples, and some that need a mock or a planner.
A call in `MODEL_CALLS` has the sizes of a real network, and is only ever planned.
"""

from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np

import xlk
from tests.support import sample
from xlk import nn
from xlk.calls import dispatch
from xlk.compiler.plans.conv.byte_depthwise import plan_byte_depthwise
from xlk.compiler.plans.drawing.planner import plan_text
from xlk.compiler.plans.gemm import bytes as byte_product
from xlk.compiler.plans.geometry.depth import plan_fold
from xlk.compiler.plans.maps.indexing import plan_fold_at
from xlk.compiler.plans.plan import Signature
from xlk.compiler.plans.window import Axis
from xlk.models.ops.convolution import PairedConv2d
from xlk.nn.convolution import checked_filters
from xlk.runtime import op_cache
from xlk.tools.samples import calls_for


def data(*shape, dtype=np.float32):
    return xlk.asarray(sample(shape, dtype, seed=sum(shape)))


def product_of_bytes():
    weight = sample((19, 12), np.int8) // 2
    panels = xlk.asarray(byte_product.packed(xlk.get_device()._target, weight))
    operands = data(9, 12, dtype=np.uint8), panels
    return dispatch.apply("bytes", byte_product.plan_product, operands, (19,))


def depthwise_bytes():
    """Only a CPU does it."""
    filters = checked_filters((19, 1, 3, 3), 1, 1, 1, 19, "NHWC")
    weights = xlk.asarray(sample((3, 3, 19), np.int8).astype(np.int16).view(np.uint16), xlk.int32)
    operands = data(1, 3, 9, 19, dtype=np.uint8), np.int32(7), weights
    return dispatch.apply("bytes", plan_byte_depthwise, operands, (filters,))


def in_pairs(size):
    """Only a CPU does it. The values are whole, so that every order of summing gives the same."""

    def call():
        is_cpu = xlk.get_device()._target.schedule == "cpu"
        kind = partial(PairedConv2d, "pixels") if is_cpu else nn.Conv2d
        layer = kind(np.round(9 * sample((19, 10, size, size))), padding="same", layout="NHWC")
        return layer(np.round(9 * sample((3, 9, 10))))

    return call


def merged_runs():
    """A CPU cuts only long lines, unless it is told otherwise."""
    with mock.patch("xlk.compiler.plans.sorting.sort._CPU_SHARE", 64):
        return xlk.argsort(data(151, dtype=np.uint8))


def folded():
    rows = xlk.asarray([7, 2, 40, 7, 0, 2, 7])
    operands = rows, xlk.argsort(rows), data(7, 3)
    return dispatch.apply("scatter", plan_fold_at, operands, ("add",), data(9, 3))


def overlapped():
    axis = Axis(size=9, outputs=4, kernel=3, stride=2, dilation=2, before=1)
    return dispatch.apply("fold", plan_fold, (data(2, 4, 3, 3, 9),), (axis,))


def letters():
    """A made-up atlas, so that the checks need no Pillow."""
    glyphs = xlk.asarray([[0, -1, 2, 3, 4, 0], [0, 33, 8, 4, 4, 5]], xlk.int32)
    operands = glyphs, data(21, dtype=np.uint8), 0.5, 0.25, 1.0
    return dispatch.apply("draw_text", plan_text, operands, (1,), data(11, 37, 3))


def in_general(call):
    """The call on the kernels that serve every size."""

    def general():
        plan = Signature.plan
        with (
            mock.patch.object(Signature, "plan", lambda x, to: plan(x, replace(to, general=True))),
            mock.patch.dict(op_cache.entries, clear=True),
        ):
            return call()

    return general


CALLS = calls_for("tiny") | {
    "matmul/bytes": product_of_bytes,
    "nn.conv2d/depthwise/bytes": depthwise_bytes,
    "nn.Conv2d/pairs/1x1": in_pairs(1),
    "nn.Conv2d/pairs/3x3": in_pairs(3),
    "argsort/merged": merged_runs,
    "fold_at": folded,
    "fold": overlapped,
    "image.draw_text/atlas": letters,
}
CALLS |= {
    f"general/{name}": in_general(CALLS[name])
    for name in """floor_divide/broadcast any_wise/root Tensor.__getitem__/rows sum/split
    nn.softmax/across cumulative_sum/across nn.max_pool2d/rows nn.max_pool2d_grad/rows matmul/tiles
    nn.Linear/relu qmatmul/row nn.conv2d/nchw nn.conv2d/depthwise/nhwc nn.conv_transpose2d/nchw
    nn.interpolate/antialias nn.scaled_dot_product_attention/decode image.gaussian_blur/bytes
    image.box_blur/sweeps image.erode/ellipse image.resize/linear""".split()
}


def _product(m, k, n, dtype=xlk.float32):
    return lambda: xlk.empty((m, k), dtype=dtype) @ xlk.empty((k, n), dtype=dtype)


def _linear(rows):
    layer = lambda: nn.Linear(xlk.empty((3072, 768)), xlk.empty(3072), activation="gelu")  # noqa: E731
    return lambda: layer()(xlk.empty((rows, 768)))


def _quantized(rows, bits, activations="float"):
    def call():
        packed = xlk.quantize(xlk.empty((4096, 4096)), bits, group_size=32 if bits == 4 else None)
        return xlk.qmatmul(xlk.empty((rows, 4096)), packed, activations=activations)

    return call


def _convolution(layout, inputs, outputs, size, stride=1, groups=1):
    def call():
        weight, bias = xlk.empty((outputs, inputs // groups, size, size)), xlk.empty(outputs)
        options = {"groups": groups, "activation": "relu", "layout": layout}
        layer = nn.Conv2d(weight, bias, stride, size // 2, **options)
        return layer(xlk.empty((8, inputs, 56, 56) if layout == "NCHW" else (8, 56, 56, inputs)))

    return call


MODEL_CALLS = {
    "matmul/large": _product(2048, 2048, 2048),
    "matmul/large/half": _product(2048, 2048, 2048, xlk.float16),
    "matmul/few_rows": _product(8, 4096, 4096),
    "nn.Linear/token": _linear(1),
    "nn.Linear/prompt": _linear(512),
    "qmatmul/4/token": _quantized(1, 4),
    "qmatmul/4/batch": _quantized(8, 4),
    "qmatmul/4/batch/int8": _quantized(8, 4, "int8"),
    "qmatmul/4/prompt": _quantized(512, 4),
    "qmatmul/8/token": _quantized(1, 8),
    "qmatmul/8/prompt": _quantized(512, 8),
    "nn.Conv2d/stem": _convolution("NHWC", 3, 64, 7, stride=2),
    "nn.Conv2d/3x3/nchw": _convolution("NCHW", 128, 128, 3),
    "nn.Conv2d/3x3/nhwc": _convolution("NHWC", 128, 128, 3),
    "nn.Conv2d/depthwise/7x7": _convolution("NHWC", 96, 96, 7, groups=96),
}
