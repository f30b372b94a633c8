"""`pyr_down` and `pyr_up`, which equal OpenCV's exactly for integers."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xlk
from tests.support import assert_same, counting, device_with, sample, strided
from xlk.image import pyr_down, pyr_up

# Widths around those of a vector and of a strip, twice over.
SIZES = [(1, 1), (2, 2), (3, 3), (4, 31), (5, 32), (1, 33), (6, 1023), (2, 1024), (7, 1027)]


def assert_like_opencv(result, image, peer=cv2.pyrDown):
    source = image.astype(np.float32) if image.dtype == np.float16 else image
    expected = peer(source).reshape(result.shape).astype(image.dtype)
    assert_same(result, expected, atol={"float32": 1e-6, "float16": 2e-3}.get(image.dtype.name, 0))


@pytest.mark.parametrize(
    ("dtype", "channels"), [("uint8", ()), ("uint8", (3,)), ("uint16", (2,)), ("float16", (4,))]
)
def test_against_opencv(dtype, channels):
    for size in SIZES:
        assert_like_opencv(pyr_down(image := sample((*size, *channels), dtype)), image)


@given(st.integers(1, 40), st.integers(1, 70))
def test_any_size_with_eight_lanes(height, width):
    with xlk.use_device(device_with(vector_width=8)):
        assert_like_opencv(pyr_down(image := sample((height, width, 3))), image)


def test_views_white_nan_and_nothing():
    image = sample((9, 37, 3), np.uint8)
    assert_like_opencv(pyr_down(strided(image), out=strided(image[:5, :19])), image)
    assert (pyr_down(np.full((9, 37, 3), 255, np.uint8)).numpy() == 255).all()
    (spot := np.zeros((9, 37), np.float32))[4, 20] = np.nan
    assert np.argwhere(np.isnan(pyr_down(spot).numpy()))[[0, -1]].tolist() == [[1, 9], [3, 11]]
    assert pyr_down(image[:0]).shape == (0, 19, 3)
    with pytest.raises(TypeError, match="pyr_down: the image must be uint8"):
        pyr_down(np.zeros((4, 4), np.int32))


def test_a_pyramid_is_one_kernel():
    level = pyr_down(xlk.asarray(sample((64, 96, 3), np.uint8)))
    with counting() as counts:
        assert pyr_down(pyr_down(level)).shape == (8, 12, 3)
    assert (counts.launches, counts.compiles) == (2, 0)


@pytest.mark.one_schedule
def test_two_dtypes_share_a_program():
    images = sample((9, 37, 2), np.uint8), sample((9, 37, 2))
    with counting() as counts:
        results = xlk.jit(lambda *given: [pyr_down(x) for x in given])(*images)
    assert counts.compiles == 1
    for result, image in zip(results, images, strict=True):
        assert_like_opencv(result, image)


@pytest.mark.parametrize(
    ("dtype", "channels"), [("uint8", (3,)), ("uint16", ()), ("float32", (2,))]
)
def test_pyr_up_against_opencv(dtype, channels):
    for size in [*SIZES, (2, 511), (3, 513)]:
        assert_like_opencv(pyr_up(image := sample((*size, *channels), dtype)), image, cv2.pyrUp)


def test_pyr_up_of_views_white_nan_and_nothing():
    image = sample((9, 37, 3), np.uint8)
    assert_like_opencv(pyr_up(strided(image), out=strided(cv2.pyrUp(~image))), image, cv2.pyrUp)
    with counting() as counts:
        assert (pyr_up(np.full((9, 37, 3), 255, np.uint8)).numpy() == 255).all()
    assert (counts.launches, counts.compiles) == (1, 0)
    (spot := np.zeros((9, 37, 2), np.float32))[4, 20, 0] = np.nan
    assert np.argwhere(np.isnan(pyr_up(spot).numpy()))[[0, -1]].tolist() == [
        [6, 38, 0],
        [10, 42, 0],
    ]
    assert pyr_up(image[:0]).shape == (0, 74, 3)
