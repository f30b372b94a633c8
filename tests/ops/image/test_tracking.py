"""`track_points`, on known motions and beside OpenCV's tracker."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xlk
from tests.ops.image.motion_support import MOTIONS, in_colour, moved, texture
from tests.support import assert_same, counting, device_with, strided
from xlk.image import track_points


def scene(motion, height=181, width=243):
    """Two frames, the corners of the first, and where those are in the second."""
    before, after, flow = moved(height, width, MOTIONS[motion])
    points = cv2.goodFeaturesToTrack(before, 100, 0.01, 8)[:, 0]
    return before, after, points, points + flow[tuple(points.astype(int).T[::-1])]


def errors(found, truth):
    return np.hypot(*(np.asarray(found) - truth).T)


@pytest.mark.parametrize("motion", MOTIONS)
def test_it_is_as_good_as_opencv(motion):
    before, after, points, truth = scene(motion)
    ours = errors(track_points(before, after, points), truth)
    theirs = errors(cv2.calcOpticalFlowPyrLK(before, after, points, None)[0], truth)
    stays = ((truth >= 0) & (truth <= [242, 180])).all(1)
    assert (ours[stays] < 1).sum() >= 0.97 * (theirs[stays] < 1).sum()
    assert np.nanmedian(ours) <= 1.1 * np.median(theirs[stays])
    assert np.nanmax(ours) < 1
    assert np.isnan(ours[((truth < -1) | (truth > [243, 181])).any(1)]).all()


@given(st.integers(12, 60), st.integers(12, 60), st.integers(7, 70))
def test_any_size_and_window_with_eight_lanes(height, width, window):
    before, after, _ = moved(height, width, lambda x, y: (1, -1))
    middle = np.float32([[width / 2 - 0.3, height / 2 + 0.4]])
    with xlk.use_device(device_with(vector_width=8)):
        found = track_points(before, after, middle, window=window)
    assert_same(found, middle + np.float32([1, -1]), atol=0.05)


def test_a_guess_reaches_further():
    before, after, points, truth = scene("pan")
    guess = truth + 1
    guess[0] = np.nan
    alone, helped = (
        errors(track_points(before, after, points, levels=0, guess=x), truth) for x in (None, guess)
    )
    assert (alone < 1).mean() < 0.1 and (helped < 0.2).mean() > 0.8
    assert_same(track_points(before, before, points[:1], guess=guess[:1]), points[:1])


def test_what_is_lost():
    before, after, points, _ = scene("shift")
    odd = [[np.nan, 5], [5, np.inf], [-1, 50], [50, 181], [1e30, -1e30]]
    assert np.isnan(track_points(before, after, odd).numpy()).all()
    for frames in [(before * 0, after * 0), (before, after * 0), (before[:1, :1],) * 2]:
        assert np.isnan(track_points(*frames, [[0, 0], *points]).numpy()).all()
    assert np.isnan(track_points(before, after, points, window=1).numpy()).all()
    assert np.isnan(track_points(before[:0], after[:0], points).numpy()).all()
    assert track_points(before, after, []).shape == (0, 2)


def test_a_cut_loses_every_point_but_those_on_what_stays():
    before, after, points, truth = scene("shift")
    for seed in range(1, 20):
        assert np.isnan(track_points(before, texture(181, 243, seed), points).numpy()).all()
    cut, (x, y) = texture(181, 243, seed=1), points[0].astype(int)
    logo = np.s_[max(y - 20, 0) : y + 20, max(x - 20, 0) : x + 20]
    cut[logo] = after[logo]
    found = errors(track_points(before, cut, points, levels=0, guess=truth), truth)
    assert found[0] < 0.1 and np.isnan(found).mean() > 0.9


def test_colour_views_floats_and_jit():
    before, after, points, _ = scene("turn")
    expected = track_points(before, after, points).numpy()
    assert_same(track_points(in_colour(before), in_colour(after), points), expected)
    assert_same(track_points(strided(before), strided(after), points), expected)
    steps = xlk.jit(lambda a, b, at: track_points(a, b, at) - at)(before, after, points)
    assert_same(steps, expected - points)
    floats = [x / np.float32(255) for x in (before, after)]
    assert_same(track_points(*floats, points), expected, atol=0.02)
    floats[1][:, 120:] = np.nan
    assert np.nanmax(track_points(*floats, points).numpy()[:, 0]) < 120


def test_a_launch_for_each_level_and_no_compile_for_a_window():
    before, after, points = map(xlk.asarray, scene("shift")[:3])
    track_points(before, after, points)
    with counting() as counts:
        track_points(before, after, points[:7], window=15, levels=2)
    assert (counts.launches, counts.compiles) == (2 * 2 + 3 + 1, 0)


@pytest.mark.one_schedule
def test_errors():
    img, points = np.zeros((9, 8), np.uint8), np.zeros((3, 2))
    for arguments, options, message in [
        ((img, img.T, points), {}, r"one shape, not \(9, 8\) and \(8, 9\)"),
        ((img, img, points.T), {}, r"the points must have shape \(N, 2\)"),
        ((img, img, points), {"guess": points[:2]}, "the guess must have the points' shape"),
        ((img, img, points), {"window": 0}, "window must be at least 1"),
        ((img, img, points), {"levels": -1}, "levels must be at least 0"),
    ]:
        with pytest.raises(ValueError, match=f"track_points: .*{message}"):
            track_points(*arguments, **options)
    with pytest.raises(TypeError, match="one dtype, not uint8 and float32"):
        track_points(img, img.astype(np.float32), points)
