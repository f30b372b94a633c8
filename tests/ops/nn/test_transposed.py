"""Transposed convolution, against adding up each tap's share in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xlk
from tests.ops.nn import layer_oracle as oracle
from tests.ops.nn.layer_oracle import arranged, assert_close, layouts, pytorch
from tests.support import assert_same, counting, sample, strided
from xlk import nn
from xlk.nn.transposed import TransposedConvolution

# The weight's shape, the options, and the input's height and width.
CASES = {
    "tiles": ((5, 18, 2, 2), {"stride": 2}, (3, 33)),
    "narrow tiles": ((5, 18, 2, 2), {"stride": 2}, (3, 7)),
    "overlapping": ((5, 18, 4, 3), {"stride": 2, "padding": 1, "output_padding": (0, 1)}, (3, 7)),
    "grouped": ((6, 9, 3, 2), {"stride": (3, 4), "dilation": (2, 6), "groups": 2}, (3, 7)),
    "depthwise": ((18, 1, 4, 3), {"stride": 2, "padding": (0, 2), "groups": 18}, (3, 7)),
}


def operands(shape, options, size, dtype=np.float32, batch=2):
    bias = sample(shape[1] * options.get("groups", 1), dtype, seed=2)
    return sample((batch, shape[0], *size), dtype), sample(shape, dtype, seed=1), bias


@layouts
@pytest.mark.parametrize(("shape", "options", "size"), CASES.values(), ids=CASES)
def test_each_method(layout, shape, options, size):
    x, weight, bias = operands(shape, options, size)
    result = nn.conv_transpose2d(arranged(x, layout), weight, bias, **options, layout=layout)
    assert_close(result, oracle.conv_transpose2d(x, weight, bias, **options), layout)


def test_float16_views_into_a_view_without_a_batch():
    _, options, _ = case = CASES["overlapping"]
    x, weight, bias = operands(*case, np.float16)
    expected = oracle.conv_transpose2d(x, weight, bias, **options)[0]
    out = strided(np.zeros(expected.shape, np.float16))
    assert nn.conv_transpose2d(strided(x[0]), strided(weight), bias, **options, out=out) is out
    assert_close(out, expected, dtype=np.float16, tolerance=1e-3)


def test_nan_reaches_only_its_own_window():
    _, options, _ = case = CASES["overlapping"]
    x, weight, bias = operands(*case)
    x[1, 2, 1, 3] = np.nan
    expected = oracle.conv_transpose2d(x, weight, bias, **options)
    assert np.isnan(expected).sum() == 18 * 4 * 3
    assert_close(nn.conv_transpose2d(x, weight, bias, **options), expected)


def test_padding_may_differ_on_each_side():
    x, weight, bias = operands(*CASES["overlapping"])
    expected = oracle.conv_transpose2d(x, weight, bias, 2)[..., 1:-3, :-2]
    assert_close(nn.conv_transpose2d(x, weight, bias, 2, (1, 3, 0, 2)), expected)


def test_empty_input():
    weight, bias = sample((5, 18, 2, 2)), sample(18)
    assert nn.conv_transpose2d(sample((0, 5, 3, 3)), weight, stride=2).shape == (0, 18, 6, 6)
    result = nn.conv_transpose2d(sample((1, 0, 3, 3)), weight[:0], bias, 2)
    assert_same(result, np.broadcast_to(bias[:, None, None], (1, 18, 6, 6)))


@pytest.mark.parametrize(("name", "launches"), [("tiles", 1), ("overlapping", 2)])
def test_a_layer_packs_once_and_what_follows_fuses(name, launches):
    x, weight, bias = operands(*CASES[name])
    layer = TransposedConvolution(weight, bias, 2, activation="relu", layout="NHWC")
    step, image = xlk.jit(lambda x: layer(x) * 2), xlk.asarray(arranged(x, "NHWC"))
    step(image)
    with counting() as counts:
        result = step(image)
    is_joint = xlk.get_device()._target.schedule == "gpu"
    assert (counts.launches, counts.compiles, counts.allocations) == (
        1 if is_joint else launches,
        0,
        0,
    )
    assert_close(result, np.maximum(oracle.conv_transpose2d(x, weight, bias, 2), 0) * 2, "NHWC")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"weight": sample((4, 2, 3))}, ValueError, "weight must be 4-d"),
        ({"x": sample((1, 3, 5, 5))}, ValueError, "has 3 channels, but the weight"),
        ({"x": sample((1, 4, 0, 5))}, ValueError, "height and width must be positive"),
        ({"bias": sample(3)}, ValueError, "bias has shape"),
        ({"groups": 3}, ValueError, "do not divide into 3 groups"),
        ({"stride": 0}, ValueError, "stride must be from 1"),
        ({"stride": 2**29}, ValueError, "passes the limit"),
        ({"stride": 2, "output_padding": 2}, ValueError, "less than the stride or the dilation"),
        ({"padding": 4}, ValueError, "the padding leaves a height and width of -1"),
        ({"padding": "same"}, TypeError, "padding takes integers"),
        ({"layout": "CHWN"}, ValueError, "unknown layout"),
    ],
)
def test_bad_arguments_launch_nothing(change, error, message):
    arguments = {"x": sample((1, 4, 5, 5)), "weight": sample((4, 2, 3, 3))} | change
    with counting() as counts, pytest.raises(error, match=f"conv_transpose2d: .*{message}"):
        nn.conv_transpose2d(**arguments)
    assert counts.launches == 0


@st.composite
def problems(draw):
    def pair(low, high):
        return draw(st.tuples(*[st.integers(low, high)] * 2))

    stride, dilation, groups = pair(1, 4), pair(1, 3), draw(st.sampled_from([1, 1, 2, 5]))
    extra = tuple(
        draw(st.integers(0, max(each) - 1)) for each in zip(stride, dilation, strict=True)
    )
    options = {"stride": stride, "dilation": dilation, "groups": groups, "output_padding": extra}
    inputs, outputs = draw(st.sampled_from([(1, 1), (3, 1), (3, 17)]))
    shape = (groups * inputs, outputs, *pair(1, 5))
    return shape, options | {"padding": pair(0, 2)}, pair(5, 9)


@pytest.mark.peers
@settings(max_examples=12)
@given(problems(), st.sampled_from(["NCHW", "NHWC"]))
def test_against_pytorch(problem, layout):
    (x, weight, bias), options = operands(*problem), problem[1]
    expected = pytorch("conv_transpose2d", x, weight, bias, **options)
    np.testing.assert_allclose(
        oracle.conv_transpose2d(x, weight, bias, **options), expected, 0, 1e-5
    )
    result = nn.conv_transpose2d(arranged(x, layout), weight, bias, **options, layout=layout)
    assert_close(result, expected, layout)
