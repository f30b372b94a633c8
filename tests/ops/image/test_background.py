"""`BackgroundSubtractor`, against OpenCV's mixture of Gaussians."""

import pickle

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xlk
from tests.support import assert_same, counting, device_with, strided
from xlk.image import BackgroundSubtractor


def clip(shape, count=60, seed=0):
    """Noise on a still scene, a box that crosses it, a flickering part, and a change of light."""
    rng = np.random.default_rng(seed)
    scene = rng.uniform(40, 200, shape)
    for number in range(count):
        frame = scene + rng.normal(0, 3, shape) + 30 * (number > 40)
        frame[:, number : number + 6] = 250
        frame[-1] = rng.integers(0, 8, shape[1:2] + (1,) * (len(shape) - 2)) * 30
        yield frame.clip(0, 255).astype(np.uint8)


def assert_like_opencv(step, shape, history=500, threshold=16.0):
    theirs = cv2.createBackgroundSubtractorMOG2(history, threshold, detectShadows=False)
    masks = np.array([(step(frame).numpy(), theirs.apply(frame)) for frame in clip(shape)])
    assert masks.dtype == np.uint8 and masks[0].all() and not masks[30].all()
    assert np.mean(masks[:, 0] != masks[:, 1]) < 1e-3  # ties between weights may round apart


@settings(max_examples=10)
@given(st.sampled_from([15, 16, 17, 1025]), st.sampled_from([8, 30, 500]), st.floats(4, 40))
def test_against_opencv(width, history, threshold):
    ours = BackgroundSubtractor(history=history, threshold=threshold)
    assert_like_opencv(ours, (9, width, 3), history, threshold)


def test_what_stands_still_for_a_tenth_of_the_history_is_background():
    ours, scene = BackgroundSubtractor(history=200), np.zeros((9, 37, 3), np.uint8)
    for _ in range(200):
        ours(scene)
    assert 18 <= sum(ours(scene + 200).numpy().all() for _ in range(40)) <= 24


def test_grey_views_of_floats_with_eight_lanes():
    with xlk.use_device(device_with(vector_width=8)):
        ours = BackgroundSubtractor()
        assert_like_opencv(lambda frame: ours(strided(frame / np.float32(255))), (9, 37))
        hole = np.full((9, 37), np.nan, np.float32)
        last = strided(list(clip((9, 37)))[-1] / np.float32(255))
        assert ours(strided(hole)).numpy().all() and ours(last).numpy()[:-1, :30].mean() < 20


def test_under_jit_after_a_warm_up_that_teaches_it_nothing():
    ours = BackgroundSubtractor()
    step = xlk.jit(lambda frame: ours(frame[::-1][::-1]))
    step.warmup(np.zeros((9, 37, 3), np.uint8))
    with xlk.no_compile():
        assert_like_opencv(step, (9, 37, 3))


def test_a_pickle_goes_on_and_a_reset_starts_again():
    ours, frames = BackgroundSubtractor(), [*map(xlk.asarray, clip((9, 37, 3), 9))]
    for frame in frames[:-1]:
        ours(frame)
    twin = pickle.loads(pickle.dumps(ours))
    ours.history = twin.history = 10
    with counting() as counts:
        mask = ours(frames[-1])
    assert (counts.launches, counts.compiles) == (1, 0)
    assert_same(twin(frames[-1]), mask.numpy())
    with pytest.raises(ValueError, match=r"has shape \(8, 37, 3\), and those before it had \(9,"):
        ours(frames[0][1:])
    ours.reset()
    assert ours(frames[0][1:]).numpy().all()
    assert BackgroundSubtractor()(frames[0][:0]).shape == (0, 37)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BackgroundSubtractor(history=0), "history must be at least 1"),
        (lambda: BackgroundSubtractor(threshold=-1), "threshold must be above 0"),
        (lambda: BackgroundSubtractor()(np.zeros(5, "u1")), r"Subtractor: the image must be \(H"),
        (lambda: BackgroundSubtractor()(np.zeros((5, 5), "i4")), "the image must be uint8"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
