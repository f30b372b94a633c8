"""`optical_flow`, on known motions and beside OpenCV's DIS."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xlk
from tests.ops.image.motion_support import MOTIONS, in_colour, moved, texture
from tests.support import assert_same, counting, device_with, strided
from xlk.image import optical_flow

PRESETS = {
    "fastest": cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST,
    "fast": cv2.DISOPTICAL_FLOW_PRESET_FAST,
    "fine": cv2.DISOPTICAL_FLOW_PRESET_MEDIUM,
}
SIZE = 181, 243


def error(flow, truth):
    return np.linalg.norm(np.asarray(flow) - truth, axis=2).mean()


def with_a_moving_square():
    before, after, truth = moved(*SIZE, MOTIONS["shift"])
    before[50:120, 80:150] = after[56:126, 71:141] = texture(70, 70, seed=1)
    truth[50:120, 80:150] = -9, 6
    return before, after, truth


@pytest.mark.parametrize("motion", [*MOTIONS, "square"])
@pytest.mark.parametrize("quality", PRESETS)
def test_it_is_as_good_as_opencv(quality, motion):
    *frames, truth = moved(*SIZE, MOTIONS[motion]) if motion in MOTIONS else with_a_moving_square()
    theirs = cv2.DISOpticalFlow_create(PRESETS[quality]).calc(*frames, None)
    assert error(optical_flow(*frames, quality=quality), truth) <= 1.1 * error(theirs, truth)


@given(st.integers(16, 70), st.integers(16, 230))
def test_any_size_with_eight_lanes(height, width):
    before, after, truth = moved(height, width, lambda x, y: (1.5, -0.5))
    with xlk.use_device(device_with(vector_width=8)):
        assert error(optical_flow(before, after, quality="fine"), truth) < 0.2


def test_a_guess_is_tried_and_a_bad_one_does_no_harm():
    before, after, truth = moved(40, 243, lambda x, y: (45, 0))
    alone, helped = (optical_flow(before, after, guess=x)[:, :190] for x in (None, truth + 1))
    assert error(alone, truth[:, :190]) > 10 and error(helped, truth[:, :190]) < 0.3
    before, after, truth = moved(*SIZE, MOTIONS["shift"])
    for bad in (np.nan, np.inf, 1e30, 60):
        assert error(optical_flow(before, after, guess=truth * 0 + bad), truth) < 0.15


def test_a_change_of_brightness_moves_nothing():
    before, after, truth = moved(*SIZE, MOTIONS["shift"])
    assert error(optical_flow(before // 2, after // 2 + 25), truth) < 0.15


def test_blank_tiny_and_unrelated_frames():
    img = texture(*SIZE)
    for same in (img, img * 0, img[:1, :1], img[:3, :200], img[:, :2], img[:0]):
        assert_same(optical_flow(same, same), np.zeros((*same.shape, 2), np.float32), atol=1e-3)
    for other in (img * 0, texture(*SIZE, seed=1)):
        assert np.abs(optical_flow(img, other).numpy()).max() < 2 * max(SIZE)


def test_colour_views_and_jit():
    before, after, _ = moved(*SIZE, MOTIONS["turn"])
    expected = optical_flow(before, after).numpy()
    assert_same(optical_flow(in_colour(before), in_colour(after)), expected)
    assert_same(optical_flow(strided(before), strided(after), out=strided(expected * 0)), expected)
    assert_same(xlk.jit(lambda a, b: optical_flow(a, b) * 2)(before, after), expected * 2)


def test_floats_with_a_hole():
    before, after, truth = moved(*SIZE, MOTIONS["shift"])
    before, after = before / np.float32(255), after / np.float32(255)
    assert error(optical_flow(before, after), truth) < 0.15
    before[20:24, 30:34], after[100, 150] = np.nan, np.inf
    assert error(optical_flow(before, after), truth) < 0.5


def test_launches_and_no_compile_for_another_size():
    img = xlk.asarray(texture(*SIZE))
    optical_flow(img, img, quality="fastest")
    with counting() as counts:
        optical_flow(img[:150, :200], img[:150, :200], quality="fastest")
    assert (counts.launches, counts.compiles) == (2 * 4 + 2, 0)  # four at each level


@pytest.mark.one_schedule
def test_errors():
    img = np.zeros((9, 8), np.uint8)
    for after, options, message in [
        (img.T, {}, r"before and after must have one shape, not \(9, 8\) and \(8, 9\)"),
        (img, {"quality": "best"}, "quality must be"),
        (img, {"guess": img}, r"the guess must have shape \(9, 8, 2\)"),
    ]:
        with pytest.raises(ValueError, match=f"optical_flow: {message}"):
            optical_flow(img, after, **options)
