"""Convolution, against a sum over the taps in float64."""

import os
import pickle
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xlk
from tests.support import assert_same, counting, device_with, sample, strided
from xlk import nn

layouts = pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
# Weights that take each method on a CPU, and their groups.
METHODS = {
    "product": ((20, 18, 2, 3), 1),
    "winograd": ((20, 18, 3, 3), 1),
    "depthwise": ((18, 1, 3, 3), 18),
}
methods = pytest.mark.parametrize(("shape", "groups"), METHODS.values(), ids=METHODS)
# For the tests that compile kernels of their own: each method, and each layout.
pairs = pytest.mark.parametrize(
    ("method", "layout"), [("product", "NCHW"), ("winograd", "NHWC"), ("depthwise", "NHWC")]
)


def oracle(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    """For NCHW. `padding` is an int or four sides."""
    (sh, sw), (dh, dw) = np.broadcast_to(stride, 2), np.broadcast_to(dilation, 2)
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *np.broadcast_to(padding, 4).reshape(2, 2)])
    outputs, inputs, kh, kw = weight.shape
    height, width = x.shape[2] - (kh - 1) * dh, x.shape[3] - (kw - 1) * dw
    x = x.reshape(len(x), groups, inputs, *x.shape[2:])
    weight = weight.astype(np.float64).reshape(groups, outputs // groups, inputs, kh, kw)
    total = 0
    with np.errstate(invalid="ignore"):
        for i, j in np.ndindex(kh, kw):
            taps = x[..., i * dh : i * dh + height : sh, j * dw : j * dw + width : sw]
            total = total + np.einsum("ngchw,goc->ngohw", taps, weight[..., i, j])
    total = total.reshape(len(x), outputs, *total.shape[3:])
    return total if bias is None else total + bias.astype(np.float64)[:, None, None]


def arranged(array, layout):
    return array if layout == "NCHW" else np.ascontiguousarray(np.moveaxis(array, -3, -1))


def assert_close(result, expected, layout, dtype=np.float32, tolerance=4e-6):
    bound = tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    assert_same(result, arranged(expected, layout).astype(dtype), atol=bound)


def takes_blocks(layout):
    """A GPU's kernels for channels that lie last have blocks that suit the image's size."""
    return layout == "NHWC" and xlk.get_device()._target.schedule == "gpu"


def operands(shape, groups, size=(9, 13), batch=2, dtype=np.float32):
    x = sample((batch, shape[1] * groups, *size), dtype)
    return x, sample(shape, dtype, seed=1), sample(shape[:1], dtype, seed=2)


def check(layout, shape, size, *, batch=2, groups=1, **window):
    x, weight, bias = operands(shape, groups, size, batch)
    result = nn.conv2d(arranged(x, layout), weight, bias, groups=groups, layout=layout, **window)
    assert_close(result, oracle(x, weight, bias, groups=groups, **window), layout)


@layouts
@methods
def test_sizes_around_the_tiles(layout, shape, groups):
    for size in [(2, 2), (3, 5), (4, 4), (7, 7), (8, 9), (5, 16), (6, 33), (35, 31), (3, 270)]:
        check(layout, shape, size, groups=groups, padding=1)
    for padding in [0, (0, 2, 1, 0), (5, 6, 13, 11)]:
        check(layout, shape, (9, 21), groups=groups, padding=padding)


@layouts
@pytest.mark.parametrize("window", [(2, 3), (3, 3)])
def test_channels_around_the_panels_and_the_stretches(layout, window):
    for outputs, inputs in [(21, 17), (25, 33), (47, 70), (277, 22)]:
        check(layout, (outputs, inputs, *window), (7, 10), padding=1)


@layouts
def test_a_long_sum_for_few_pixels(layout):
    check(layout, (20, 1030, 2, 3), (6, 7), batch=1)
    check(layout, (20, 2046, 3, 3), (9, 9), padding=1)


@layouts
def test_a_first_layer(layout):
    for size in [(8, 8), (23, 45)]:
        check(layout, (20, 3, 7, 7), size, stride=2, padding=3)


@layouts
def test_groups(layout):
    check(layout, (60, 18, 3, 3), (9, 10), groups=3, padding=1)
    check(layout, (60, 5, 2, 3), (9, 10), groups=3, padding=2, dilation=2)
    check(layout, (36, 1, 3, 3), (9, 21), groups=18, stride=2, padding=1)


@pytest.mark.one_schedule(after=2)
@pytest.mark.parametrize(("each", "groups"), [(2, 3), (4, 5), (8, 3)])
def test_groups_narrower_than_a_vector(each, groups):
    check("NHWC", (each * groups, each, 3, 3), (6, 14), groups=groups, padding=1)


@layouts
def test_large_depthwise_windows(layout):
    window = {"stride": (2, 3), "dilation": (1, 2), "padding": 5}
    check(layout, (18, 1, 9, 8), (20, 50), groups=18, **window)
    if layout == "NCHW":  # too wide for a patch
        check(layout, (3, 1, 2, 2), (3, 2100), groups=3, dilation=(1, 2000))


@layouts
def test_pointwise_is_a_plain_product(layout):
    x, weight, bias = operands((40, 24, 1, 1), 1)
    tensors = [xlk.asarray(array) for array in (arranged(x, layout), weight, bias)]
    with counting() as counts:
        result = nn.conv2d(*tensors, layout=layout)
    assert counts.launches == 1 + takes_blocks(layout)  # whose weights are packed first
    assert_close(result, oracle(x, weight, bias), layout)
    layer = nn.Conv2d(weight, bias, layout=layout)
    assert_close(layer(tensors[0]), oracle(x, weight, bias), layout)


@settings(max_examples=12)
@given(st.data())
def test_random_geometry(data):
    """The window's size is fixed, because a GPU compiles for each."""
    layout = data.draw(st.sampled_from(["NCHW", "NHWC"]))
    size = data.draw(st.tuples(st.integers(7, 12), st.integers(7, 40)))
    stride, dilation = (data.draw(st.tuples(*[st.integers(1, 3)] * 2)) for _ in range(2))
    padding = data.draw(st.tuples(*[st.integers(0, 9)] * 4))
    check(layout, (20, 18, 2, 3), size, stride=stride, dilation=dilation, padding=padding)


def test_same_padding_and_no_batch_axis():
    x, weight, bias = operands(*METHODS["product"], size=(9, 12))
    result = nn.conv2d(x[0], weight, bias, 2, "same")
    assert_close(result, oracle(x, weight, bias, 2, (0, 1, 0, 1))[0], "NCHW")


@layouts
@methods
def test_what_is_not_finite_reaches_only_its_own_windows(layout, shape, groups):
    x, weight, bias = operands(shape, groups)
    x[0, 0, 0, 0], x[0, 3, 5, 6], x[1, 17, 8, 12] = np.nan, np.inf, -np.inf
    result = nn.conv2d(arranged(x, layout), weight, bias, 1, 1, 1, groups, layout=layout)
    assert_close(result, oracle(x, weight, bias, 1, 1, 1, groups), layout)


@pytest.mark.parametrize(
    ("method", "layout"),
    [("product", "NCHW"), ("winograd", "NHWC"), ("depthwise", "NCHW"), ("depthwise", "NHWC")],
)
def test_narrow_views_as_every_operand(method, layout):
    shape, groups = METHODS[method]
    dtype = xlk.float16 if layout == "NCHW" else xlk.bfloat16
    x, weight, bias = operands(shape, groups, dtype=dtype)
    expected = oracle(x, weight, bias, 1, 1, 1, groups)
    out = strided(np.zeros_like(arranged(expected, layout), dtype))
    views = map(strided, (arranged(x, layout), weight, bias))
    assert nn.conv2d(*views, 1, 1, 1, groups, layout=layout, out=out) is out
    # The sums are float32, so no more than the last place may differ.
    last_place = 2**-10 if layout == "NCHW" else 2**-7
    assert_same(out, arranged(expected, layout).astype(dtype), rtol=last_place, atol=1e-4)


@methods
def test_bytes_and_doubles_promote(shape, groups):
    if not xlk.get_device()._target.fp64:
        pytest.skip("the device has no float64")
    _, weight, bias = operands(shape, groups, dtype=np.float64)
    x = sample((2, 18, 9, 13), np.uint8)
    expected = oracle(x, weight, bias, 1, 1, 1, groups)
    assert_close(nn.conv2d(x, weight, bias, 1, 1, 1, groups), expected, "NCHW", np.float64, 1e-13)


def test_out_may_be_the_input():
    x, weight, bias = operands(*METHODS["depthwise"])
    tensor = xlk.asarray(x)
    nn.conv2d(tensor, weight, bias, padding=1, groups=18, out=tensor)
    assert_close(tensor, oracle(x, weight, bias, padding=1, groups=18), "NCHW")


@pytest.mark.parametrize(("inputs", "outputs", "gap"), [(16, 7, 1), (37, 9, 3), (20, 40, 4)])
def test_winograd_with_few_outputs_or_a_dilation(inputs, outputs, gap):
    """The largest image outgrows the cache, and so is prefetched."""
    with xlk.use_device(device_with(schedule="cpu", vector_width=16, last_cache=2**20)):
        for size, padding in [((150, 161), gap), ((1, 2), gap), ((9, 25), 0), ((13, 11), 7)]:
            x, weight, bias = operands((outputs, inputs, 3, 3), 1, size=size)
            x[1, 2, -1, 1] = np.inf
            layer = nn.Conv2d(weight, bias, 1, padding, gap, layout="NHWC")
            with counting() as counts:
                result = layer(arranged(x, "NHWC"))
            assert "xlk_p_room" in counts.sources[-1]
            assert_close(result, oracle(x, weight, bias, 1, padding, gap), "NHWC")


@pytest.mark.parametrize(
    ("shape", "groups", "lanes"), [((6, 20, 5, 5), 1, 16), ((6, 9, 3, 4), 2, 8)]
)
def test_few_outputs_over_many_patches(shape, groups, lanes):
    x, weight, bias = operands(shape, groups, size=(70, 131))
    x[0, 1, 30, 64] = np.nan
    with xlk.use_device(device_with(schedule="cpu", vector_width=lanes)):
        with counting() as counts:
            result = nn.Conv2d(weight, bias, 1, 2, 1, groups, layout="NHWC")(arranged(x, "NHWC"))
        assert "first_task" in counts.sources[-1]
        assert_close(result, oracle(x, weight, bias, 1, 2, 1, groups), "NHWC")


def test_empty_operands():
    x, weight, bias = operands(*METHODS["winograd"])
    assert nn.conv2d(x[:0], weight).shape == (0, 20, 7, 11)
    assert nn.Conv2d(weight[:0])(x).shape == (2, 0, 7, 11)
    only_bias = np.broadcast_to(bias[:, None, None], (2, 20, 2, 15))
    assert_same(nn.conv2d(x[:, :, :0], weight, bias, padding=2), only_bias)
    assert_same(
        nn.Conv2d(weight[:, :0], bias)(x[:, :0]), only_bias[..., :1, :1].repeat(7, 2).repeat(11, 3)
    )


@layouts
@methods
def test_a_layer_is_one_launch_and_new_sizes_compile_nothing(layout, shape, groups):
    x, weight, bias = operands(shape, groups, size=(40, 41))
    given, relu6 = xlk.asarray(weight), partial(xlk.clip, min=0, max=6)
    layer = nn.Conv2d(given, bias, 1, 1, 1, groups, activation=relu6, layout=layout)
    given[...] = np.zeros_like(weight)  # the layer has its own copy
    layer(arranged(x, layout))
    x = x[..., :37, :30].copy()
    tensor = xlk.asarray(arranged(x, layout))
    with counting() as counts:
        result = layer(tensor)
    assert counts.launches == 1
    assert counts.compiles <= takes_blocks(layout)
    is_winograd = "xlk_p_room" in counts.sources[0]  # which has a fixed amount for each core
    assert counts.peak_bytes < 2 * result.nbytes + is_winograd * 2**20 * os.cpu_count()
    expected = oracle(x, weight, bias, 1, 1, 1, groups).clip(0, 6)
    assert_close(result, expected, layout, tolerance=4e-5)


@pairs
def test_jit_adds_a_residual_in_the_same_kernel(method, layout):
    shape, groups = METHODS[method]
    x, weight, bias = operands(shape, groups)
    layer = nn.Conv2d(weight, bias, 1, 1, 1, groups, layout=layout)
    expected = oracle(x, weight, bias, 1, 1, 1, groups)
    residual = sample(expected.shape, seed=3)
    tensors = [xlk.asarray(arranged(array, layout)) for array in (x, residual)]
    block = xlk.jit(lambda x, residual: nn.relu(layer(x) + residual))
    with counting() as counts:
        result = block(*tensors)
    assert counts.launches == 1
    assert_close(result, np.maximum(expected + residual, 0), layout)


def test_an_activation_that_is_not_elementwise_sees_the_whole_result():
    x, weight, bias = operands(*METHODS["product"])
    out = xlk.empty((2, 20, 10, 13))
    nn.Conv2d(weight, bias, padding=1, activation=lambda y: y[:, ::-1])(x, out=out)
    assert_close(out, oracle(x, weight, bias, padding=1)[:, ::-1], "NCHW")
    with pytest.raises(TypeError, match="Conv2d: the activation returned tuple"):
        nn.Conv2d(weight, bias, padding=1, activation=lambda y: y.shape)(x)


@pairs
def test_a_pickle_loads_on_another_kind_of_device(method, layout):
    (shape, groups), (width, group) = METHODS[method], (16, 1) if layout == "NCHW" else (4, 64)
    x, weight, bias = operands(shape, groups, size=(9, 37))
    layer = nn.Conv2d(weight, bias, 1, (1, 2), 1, groups, activation=nn.relu, layout=layout)
    with xlk.use_device(device_with(vector_width=width, max_group=group)) as other:
        loaded = pickle.loads(pickle.dumps(layer))
    result = loaded(arranged(x, layout))
    assert (result.device, repr(loaded)) == (other, repr(layer))
    expected = oracle(x, weight, bias, 1, (1, 1, 2, 2), 1, groups)
    assert_close(result, np.maximum(expected, 0), layout)


@pytest.mark.parametrize(
    ("x", "weight", "options", "message"),
    [
        ((1, 5, 8, 8), (4, 3, 3, 3), {}, r"5 channels, but the weight \(4, 3, 3, 3\) takes 3"),
        ((1, 3, 8, 8), (4, 3, 3, 3), {"layout": "NHWC"}, "NHWC input .* has 8 channels"),
        ((1, 5, 8, 8), (4, 2, 3, 3), {"groups": 2}, "5 channels, which do not divide into 2"),
        ((1, 6, 8, 8), (4, 2, 3, 3), {"groups": 2}, r"takes 4 \(2 groups of 2\)"),
        ((1, 6, 8, 8), (4, 2, 3, 3), {"groups": 3}, "4 output channels, .* into 3 groups"),
        ((1, 3, 8, 8), (4, 3, 3, 3), {"groups": 0}, "groups must be from 1"),
        ((1, 3, 2, 8), (4, 3, 5, 3), {"padding": 1}, "height of 5 is larger than .* 4"),
        ((1, 3, 8, 8), (4, 3, 3, 3), {"dilation": 4}, r"9 \(3 dilated by 4\)"),
        ((1, 3, 8, 8), (4, 3, 3), {}, r"weight must be 4-d.*\(4, 3, 3\)"),
        ((1, 3, 8, 8), (4, 3, 0, 3), {}, "at least one tap"),
        ((8, 8), (4, 3, 3, 3), {}, r"4 dimensions.*\(8, 8\)"),
        ((1, 3, 8, 8), (4, 3, 3, 3), {"bias": np.zeros(3)}, r"bias has shape \(3,\).* 4 output"),
        ((1, 3, 8, 8), (4, 3, 3, 3), {"stride": 0}, "stride must be from 1"),
        ((1, 3, 8, 8), (4, 3, 3, 3), {"layout": "NC1HWC0"}, "the layouts are NCHW, NHWC"),
    ],
)
def test_bad_shapes_are_named(x, weight, options, message):
    with counting() as counts, pytest.raises(ValueError, match=f"^conv2d: .*{message}"):
        nn.conv2d(sample(x), sample(weight), **options)
    assert not counts.launches


def test_other_bad_arguments_are_named():
    x, weight, bias = operands(*METHODS["product"])
    with pytest.raises(TypeError, match=r"conv2d: .* float, not int8 and int8"):
        nn.conv2d(x.astype(np.int8), weight.astype(np.int8))
    with pytest.raises(TypeError, match="conv2d: stride takes integers, not None"):
        nn.conv2d(x, weight, stride=None)
    with pytest.raises(ValueError, match=r"conv2d: out has shape \(2, 20\)"):
        nn.conv2d(x, weight, out=xlk.empty((2, 20)))
    with pytest.raises(ValueError, match="Conv2d: bias has shape"):
        nn.Conv2d(weight, bias[1:])
    with pytest.raises(ValueError, match="Conv2d: unknown activation 'rleu'"):
        nn.Conv2d(weight, activation="rleu")


@pytest.mark.one_schedule
@pytest.mark.parametrize(("method", "layout"), [("product", "NCHW"), ("depthwise", "NHWC")])
def test_conv1d_is_conv2d_of_one_row(method, layout):
    shape, groups = METHODS[method]
    x, weight, bias = operands((*shape[:2], 1, 3), groups, (1, 37))
    expected = arranged(oracle(x, weight, bias, (1, 2), (0, 0, 3, 1), (1, 2), groups), layout)
    row_axis = 2 if layout == "NCHW" else 1
    signal, expected = arranged(x, layout).squeeze(row_axis), expected.squeeze(row_axis)
    for batch in slice(None), 1:
        result = nn.conv1d(
            signal[batch], weight[:, :, 0], bias, 2, (3, 1), 2, groups, layout=layout
        )
        assert_same(result, expected[batch].astype(np.float32), atol=2e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": sample(9)}, "x has 3 dimensions, or 2"),
        ({"x": sample((1, 5, 9))}, r"input \(1, 5, 9\) has 5 channels, but the weight \(2, 4, 3\)"),
        ({"weight": sample((2, 4, 3, 3))}, "weight must be 3-d"),
        ({"stride": (1, 2)}, "stride is an int"),
        ({"out": lambda: xlk.empty((1, 2, 9))}, r"the result has shape \(1, 2, 7\)"),
    ],
)
def test_conv1d_speaks_of_its_own_shapes(change, message):
    arguments = {"x": sample((1, 4, 9)), "weight": sample((2, 4, 3))}
    arguments |= {name: value() if callable(value) else value for name, value in change.items()}
    with pytest.raises(ValueError, match=f"conv1d: .*{message}"):
        nn.conv1d(**arguments)


@pytest.mark.peers
def test_the_oracle_is_pytorch():
    import torch

    arrays = operands((6, 4, 2, 3), 3, dtype=np.float64)
    theirs = torch.nn.functional.conv2d(*map(torch.from_numpy, arrays), (2, 1), 2, (1, 2), 3)
    np.testing.assert_allclose(oracle(*arrays, (2, 1), 2, (1, 2), 3), theirs, atol=1e-12)


def test_a_huge_value_spoils_its_neighbours_by_no_more_than_the_manual_says():
    x, weight = np.ones((16, 12, 12), np.float32), np.zeros((16, 16, 3, 3), np.float32)
    x[0, 0, 0], weight[range(16), range(16), 1, 1] = 1e9, 1
    result = nn.conv2d(x, weight, padding=1).numpy()
    np.testing.assert_allclose(result, x, 1e-6, 1e-7 * 1e9)
    np.testing.assert_allclose(result[:, 4:], 1, 1e-5)  # the other tiles
