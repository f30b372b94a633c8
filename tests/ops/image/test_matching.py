"""`match_template`, against sums in float64 and against OpenCV."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import xlk
from tests.support import assert_same, counting, device_with, sample, strided
from xlk.image import match_template

METHODS = [kind + end for kind in ("ccoeff", "ccorr", "sqdiff") for end in ("", "_normed")]


def coefficients(img, template):
    img, template = (np.atleast_3d(x).astype(np.float64) for x in (img, template))
    windows = sliding_window_view(img, template.shape)[:, :, 0]
    a, b = (x - x.mean((-3, -2), keepdims=True) for x in (windows, template))
    with np.errstate(invalid="ignore"):
        scores = (a * b).sum((2, 3, 4)) / np.sqrt((a * a).sum((2, 3, 4)) * (b * b).sum())
    return np.where((a == 0).all((2, 3, 4)), 0, scores).astype(np.float32)


@given(st.integers(2, 70), st.integers(2, 70), st.integers(0, 70), st.integers(0, 130))
def test_any_size(tall, wide, taller, wider):
    img = sample((tall + taller, wide + wider), np.uint8)
    template = sample((tall, wide), np.uint8, seed=1)
    expected = cv2.matchTemplate(img, template, cv2.TM_CCOEFF_NORMED)
    assert_same(match_template(img, template), expected, atol=1e-3 if tall * wide < 20 else 5e-5)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_in_colour_and_on_flat_parts(method):
    img = sample((61, 150, 3), np.uint8)
    img[:20, :30], img[40:, :30] = 0, (200, 90, 255)
    for template in (img[30:41, 70:83].copy(), img[40:51, :13].copy(), img[:11, :13].copy()):
        expected = cv2.matchTemplate(img, template, getattr(cv2, f"TM_{method.upper()}"))
        scale = 1 if "normed" in method else template.size * 255**2
        assert_same(match_template(img, template, method=method), expected, atol=2e-5 * scale)


def test_the_faintest_detail_on_white_and_the_smallest_templates():
    img = np.full((70, 90), 255, np.uint8)
    img[20, 20], img[50:, 60:] = 254, sample((20, 30), np.uint8)
    template = sample((25, 25), np.uint8, seed=1)
    assert_same(match_template(img, template), coefficients(img, template), atol=2e-4)
    for part in (template[:1].copy(), template[:3, :2].copy()):
        assert_same(match_template(img, part), coefficients(img, part), atol=2e-4)


def test_floats_of_any_scale_and_nan_in_views_with_eight_lanes():
    for scale, offset in [(1, 0), (1e-9, 0), (1e9, 0), (1, 1000)]:
        img = sample((40, 75)) * np.float32(scale) + np.float32(offset)
        template = img[7:16, 50:62].copy()
        img[30, 30], img[2, 2] = np.nan, np.inf
        with xlk.use_device(device_with(vector_width=8)), np.errstate(invalid="ignore"):
            scores = match_template(strided(img), strided(template))
            assert_same(scores, coefficients(img, template), atol=5e-5)
    with xlk.use_device(device_with(vector_width=8)):
        assert np.isnan(match_template(strided(img), strided(img[:9, :12])).numpy()).all()


def test_it_finds_a_crop_under_jit_and_compiles_for_no_other_size():
    @xlk.jit
    def find(img, template):
        scores = match_template(img, template)
        return xlk.argmax(scores), scores.shape[1]

    img = xlk.asarray(sample((90, 160), np.uint8))
    best, width = find(img, img[31:50, 77:99])
    assert divmod(best.item(), width) == (31, 77)
    match_template(img, img[:9, :9])
    with counting() as counts:
        match_template(img[:80], img[:70, :33])
    assert counts.compiles == 0 and counts.launches <= 8


@pytest.mark.parametrize(
    ("template", "method", "message"),
    [
        (np.zeros((3, 10), "u1"), "ccorr", r"larger than the image.* \(3, 10\) and \(8, 9\)"),
        (np.zeros((3, 3, 3), "u1"), "ccorr", "must have the same channels"),
        (np.zeros((3, 3), "f"), "ccorr", "the template is float32, but the image is uint8"),
        (np.zeros((0, 3), "u1"), "ccorr", "the template must have 1 to"),
        (np.zeros((3, 3), "u1"), "best", "match_template: method must be one of"),
    ],
)
def test_errors(template, method, message):
    with pytest.raises((ValueError, TypeError), match=message):
        match_template(np.zeros((8, 9), "u1"), template, method=method)
