"""roi_align and deform_conv2d, against the oracles of their rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xlk
from tests.support import assert_same, counting, sample, strided
from xlk import nn
from xlk.tools.samples import ROWS

pooled, deformed = ROWS["nn.roi_align"].oracle, ROWS["nn.deform_conv2d"].oracle
X, LAST = sample((2, 4, 9, 11)), {"layout": "NHWC"}
BOXES = np.float32([[1, 0.3, 1.2, 8.1, 7.4], [0, -4.2, 3.3, 14.9, 5.1], [0, 5.1, 5.2, 2.3, 5.3]])
WEIGHT, OFFSET, MASK = sample((6, 4, 3, 3)), 2 * sample((2, 18, 7, 9)), sample((2, 9, 7, 9))


@settings(max_examples=25)
@given(st.sampled_from([2, 127, 128, 129]), st.integers(-1, 3), st.integers(0, 99))
def test_boxes_anywhere_at_the_edges_of_a_block_of_channels(channels, samples, seed):
    x, boxes = sample((2, 9, 11, channels)), BOXES + 6 * sample((3, 5), seed=seed) * (BOXES % 1 > 0)
    options = (3, 2), 0.5 + seed / 64, samples, True
    wanted = np.float32(pooled(x, boxes, *options, **LAST))
    assert_same(nn.roi_align(x, boxes, *options, **LAST), wanted, atol=1e-4)


def test_a_list_has_the_boxes_of_each_image():
    boxes, wanted = [BOXES[1:, 1:], xlk.asarray(BOXES[:1, 1:])], pooled(X, BOXES[[1, 2, 0]], 2)
    assert_same(nn.roi_align(strided(X), boxes, 2), np.float32(wanted), atol=1e-5)


def test_a_new_scale_compiles_nothing_and_a_call_is_one_launch():
    x, step = xlk.asarray(X), xlk.jit(lambda x, scale: nn.roi_align(x, BOXES, 2, scale))
    step(x, 1.0)
    with counting() as counts, xlk.no_compile(retrace=False):
        y = step(x, 0.25)
    assert counts.launches == 1
    assert_same(y, np.float32(pooled(X, BOXES, 2, 0.25)), atol=1e-5)


def test_odd_boxes_give_zeros_at_once_and_there_may_be_none():
    odd = np.float32([[0, -1e30, -1e30, 1e30, 1e30], [0, np.nan, 0, 4, np.inf], [2, 0, 0, 4, 4]])
    y = nn.roi_align(X, np.concat([odd, -odd[2:], BOXES]), 2)
    assert_same(y, np.float32([*np.zeros((4, 4, 2, 2)), *pooled(X, BOXES, 2)]), atol=1e-5)
    wide = np.float32([[0, -300.2, -200.1, 290.3, 250.7]])
    assert_same(nn.roi_align(X, wide, 2), np.float32(pooled(X, wide, 2)), atol=1e-7)
    assert nn.roi_align(X, BOXES[:0], (2, 3)).shape == (0, 4, 2, 3)


@settings(max_examples=10)
@given(st.sampled_from([1, 2, 4]), st.integers(1, 2), st.integers(0, 2), st.integers(1, 2))
def test_displaced_windows_of_any_geometry(fields, stride, padding, dilation):
    size = [(n + 2 * padding - 2 * dilation - 1) // stride + 1 for n in X.shape[2:]]
    offset, mask = (3 * sample((2, n * fields, *size), seed=n) for n in (18, 9))
    operands = X, offset, WEIGHT[:, :2], sample(6), stride, padding, dilation, mask
    assert_same(nn.deform_conv2d(*operands), np.float32(deformed(*operands)), atol=2e-4)


def test_without_offsets_it_is_conv2d_and_odd_ones_touch_only_their_pixel():
    offset, wanted = np.zeros_like(OFFSET), nn.conv2d(X, WEIGHT).numpy()
    offset[0, :, 1, 2], offset[0, :, 2, 2], offset[1, 3, 4, 5] = np.inf, -1e30, np.nan
    wanted[0, :, 1:3, 2], wanted[1, :, 4, 5] = 0, np.nan
    layer = xlk.jit(lambda x, offset: nn.deform_conv2d(x, offset, WEIGHT))
    assert_same(layer(strided(X), offset), wanted, atol=1e-4)
    assert nn.deform_conv2d(X[:0], OFFSET[:0], WEIGHT).shape == (0, 6, 7, 9)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: nn.roi_align(X[0], BOXES, 2), "x must be 4-d"),
        (lambda: nn.roi_align(X[:, :, :0], BOXES, 2), "x's size"),
        (lambda: nn.roi_align(X, BOXES[:, 1:], 2), r"boxes must have shape \(count, 5\)"),
        (lambda: nn.roi_align(X, [BOXES], 2), r"needs boxes of shape \(count, 4\)"),
        (lambda: nn.roi_align(X, [BOXES[:, 1:]] * 3, 2), "each image of"),
        (lambda: nn.roi_align(X[0], [BOXES[:, 1:]] * 2, 2), "each image of"),
        (lambda: nn.roi_align(X, BOXES, 0), "output_size must be from 1"),
        (lambda: nn.roi_align(X, BOXES, 2, 1.0, 10**6), "sampling_ratio must be at most"),
        (lambda: nn.deform_conv2d(X[0], OFFSET, WEIGHT), "must be 4-d"),
        (lambda: nn.deform_conv2d(X, OFFSET, WEIGHT[:, :3]), "has 4 channels, but the weight"),
        (lambda: nn.deform_conv2d(X, OFFSET[:, 1:], WEIGHT), r"offset must .* \(2, 18, 7, 9\)"),
        (lambda: nn.deform_conv2d(X, OFFSET, WEIGHT, mask=MASK[:1]), "mask must have shape"),
        (lambda: nn.deform_conv2d(X, np.tile(OFFSET, (3, 1, 1)), WEIGHT), "has 3 groups"),
        (lambda: nn.deform_conv2d(X, OFFSET, WEIGHT, sample(5)), "bias"),
        (lambda: nn.deform_conv2d(X, OFFSET, WEIGHT, out=X.copy()), "out has shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments_are_refused_before_anything_runs(call, cause):
    with counting() as counts, pytest.raises(ValueError, match=f"(roi_align|conv2d): .*{cause}"):
        call()
    assert counts.launches == 0
