"""`good_features`, which finds OpenCV's corners in OpenCV's order."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xlk
from tests.ops.image.motion_support import in_colour, texture
from tests.support import assert_same, counting, device_with, sample, strided
from xlk.image import good_features


def opencvs(img, count, quality=0.01, min_distance=8.0, mask=None):
    found = cv2.goodFeaturesToTrack(img, count, quality, min_distance, mask=mask)
    padding = np.full((count, 2), np.nan, np.float32)
    return padding if found is None else np.vstack([found[:, 0], padding])[:count]


# Around the edges of both families' tiles.
@pytest.mark.parametrize("size", [(3, 3), (15, 25), (17, 27), (32, 58), (33, 59), (70, 353)])
def test_against_opencv(size):
    img = sample(size, np.uint8)
    assert_same(good_features(img, 300, min_distance=3), opencvs(img, 300, min_distance=3))


@given(st.integers(3, 50), st.integers(3, 90), st.floats(0.001, 1), st.floats(0, 70))
def test_any_size_and_limits_with_eight_lanes(height, width, quality, min_distance):
    img, limits = texture(height, width), {"quality": quality, "min_distance": min_distance}
    with xlk.use_device(device_with(vector_width=8)):
        assert_same(good_features(img, 40, **limits), opencvs(img, 40, **limits))


def test_a_chequerboard_has_one_corner_at_each_crossing():
    board = ((np.indices((96, 128)) // 8).sum(0) % 2 * 255).astype(np.uint8)
    crossings = [[x, y] for y in range(88, 0, -8) for x in range(120, 0, -8)]
    for distance in (0, 8):
        found = good_features(board, 166, min_distance=distance).numpy()
        assert found[:-1].tolist() == crossings and np.isnan(found[-1]).all()
    assert not np.isnan(good_features(board, 2, min_distance=np.inf).numpy()).any(1)[0]
    assert np.isnan(good_features(board, 2, min_distance=np.inf).numpy()[1]).all()


def test_the_quality_is_of_the_strongest_under_the_mask():
    img, mask = texture(60, 90), np.zeros((60, 90), np.uint8)
    img[:, 45:] //= 16
    mask[5:50, 50:] = 7
    expected = opencvs(img, 20, 0.1, mask=mask)
    assert not np.isnan(expected[5]).any()
    assert_same(good_features(img, 20, quality=0.1, mask=mask != 0), expected)


def test_colour_views_and_floats():
    img = texture(40, 70)
    expected = opencvs(img, 30)
    assert_same(good_features(in_colour(img), 30), expected)
    assert_same(good_features(xlk.asarray(img[::-1].copy())[::-1], 30), expected)
    assert_same(good_features(strided(img), 30), expected)
    floats = img / np.float32(256)
    assert_same(good_features(floats, 30), expected)
    floats[:, 35:] = np.nan
    assert np.nanmax(good_features(floats, 30).numpy()[:, 0]) < 33


def test_pictures_without_corners():
    ramp = np.indices((30, 40)).sum(0).astype(np.uint8)
    for img in (ramp * 0, ramp[:, :1] + ramp * 0, ramp[:2], ramp[:1, :1], ramp[:0]):
        assert_same(good_features(img, 3), np.full((3, 2), np.nan, np.float32))
    assert good_features(ramp, 0).shape == (0, 2)


def test_new_limits_compile_nothing():
    img = xlk.asarray(texture(40, 70))
    good_features(img, 30)
    with counting() as counts:
        good_features(img, 50, quality=0.2, min_distance=2.5)
    assert counts.compiles == 0
    assert counts.launches == 2 or xlk.get_device()._target.schedule == "gpu"


@pytest.mark.one_schedule
@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (-1, {}, "max_count must"),
        (5, {"quality": 1.5}, "quality must be from 0 to 1"),
        (5, {"min_distance": -1}, "min_distance must be 0 or more"),
        (5, {"mask": np.ones((8, 9), bool)}, r"the mask must have shape \(9, 8\)"),
    ],
)
def test_errors(count, options, message):
    with pytest.raises(ValueError, match=f"good_features: {message}"):
        good_features(np.zeros((9, 8), np.uint8), count, **options)
