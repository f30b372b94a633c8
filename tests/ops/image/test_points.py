"""Fitted transforms, on points with known motions and known outliers; and smoothing."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xlk
from tests.support import assert_same, counting, device_with, sample, strided
from xlk.image import PointSmoother, estimate_transform, transform_points

MOVES = {
    "translation": [[1, 0, 31.5], [0, 1, -12.25]],
    "similarity": [[0.98, -0.17, 40], [0.17, 0.98, -90]],
    "affine": [[1.1, 0.2, -70], [-0.05, 0.8, 33]],
    "homography": [[1.05, 0.1, -20], [-0.04, 0.95, 15], [1e-4, -8e-5, 1]],
}
LEAST = dict(zip(MOVES, (1, 2, 3, 4), strict=True))
CORNERS = np.float64([[0, 0], [1920, 0], [0, 1080], [1920, 1080]])


def moved(points, matrix):
    ends = np.c_[points, np.ones(len(points))] @ np.transpose(matrix)
    return ends[:, :2] / (ends[:, 2:] if len(matrix) == 3 else 1)


def pairs(model, count, wrong=0.0, noise=0.0, seed=0):
    rng = np.random.default_rng(seed)
    source = rng.uniform(0, (1920, 1080), (count, 2))
    target = moved(source, MOVES[model]) + rng.normal(0, noise, (count, 2))
    is_right = rng.permutation(count) >= wrong * count
    misses = rng.uniform(20, 300, (count, 2)) * rng.choice([-1, 1], (count, 2))
    target += misses * ~is_right[:, None]
    return source.astype("f"), target.astype("f"), is_right


def gap(matrix, expected):
    return np.abs(moved(CORNERS, np.asarray(matrix)) - moved(CORNERS, expected)).max()


def assert_no_fit(source, target, model):
    matrix, inliers = estimate_transform(source, target, model=model)
    assert_same(matrix, np.eye(len(MOVES[model]), 3, dtype="f"))
    assert_same(inliers, np.zeros(len(source), bool))


@given(st.sampled_from(list(MOVES)), st.integers(30, 300), st.floats(0, 0.6), st.integers(0, 99))
def test_known_outliers_and_missing_points(model, count, wrong, seed):
    source, target, is_right = pairs(model, count, wrong, seed=seed)
    source[3], target[7, 1], target[11], is_right[[3, 7, 11]] = np.nan, np.inf, 1e30, False
    matrix, inliers = estimate_transform(source, target, model=model, seed=seed)
    assert_same(inliers, is_right)
    assert gap(matrix, MOVES[model]) < 0.01


@pytest.mark.parametrize("model", MOVES)
def test_noisy_inliers_get_their_least_squares_fit(model):
    source, target, is_right = pairs(model, 500, 0.3, 0.5)
    p, q = source[is_right].astype("d"), target[is_right].astype("d")
    (a, b) = np.polyfit(p @ [1, 1j], q @ [1, 1j], 1)
    expected = {
        "translation": np.c_[np.eye(2), (q - p).mean(0)],
        "similarity": [[a.real, -a.imag, b.real], [a.imag, a.real, b.imag]],
        "affine": np.linalg.lstsq(np.c_[p, np.ones(len(p))], q)[0].T,
        "homography": cv2.findHomography(p, q)[0],
    }
    assert gap(estimate_transform(source, target, model=model)[0], expected[model]) < 0.005


@pytest.mark.parametrize("model", MOVES)
def test_the_fewest_points_and_fewer(model):
    source, target = CORNERS.astype("f"), moved(CORNERS, MOVES[model]).astype("f")
    least = LEAST[model]
    matrix, inliers = estimate_transform(source[:least], target[:least], model=model)
    assert gap(matrix, MOVES[model]) < 0.01 and inliers.numpy().all()
    assert_no_fit(source[: least - 1], target[: least - 1], model)
    assert_no_fit(source * np.nan, target, model)


@pytest.mark.parametrize("model", MOVES)
def test_unrelated_and_degenerate_points_give_the_identity(model, rng):
    for count in (8, 15, 64, 65, 1000):
        assert_no_fit(*rng.uniform(0, 360, (2, count, 2)).astype("f"), model)
    spread, line = pairs(model, 40)[0], np.float32(np.arange(40)[:, None] * [3.1, 7.3])
    if LEAST[model] > 1:
        assert_no_fit(spread, np.ones_like(spread), model)
        assert_no_fit(np.ones_like(spread), np.ones_like(spread), model)
    if LEAST[model] > 2:
        assert_no_fit(line, line + 5, model)


def test_the_larger_of_two_motions_wins_far_from_the_origin():
    source = pairs("similarity", 200)[0] / 8 + 30_000
    target = source + np.where(np.arange(200)[:, None] < 80, [9, 0], [1, 2]).astype("f")
    matrix, inliers = estimate_transform(source, target)
    assert_same(inliers, np.arange(200) >= 80)
    assert_same(transform_points(source[80:], matrix), target[80:], atol=0.01)


def test_a_batch_of_views_with_eight_lanes_under_jit():
    source, target, is_right = pairs("similarity", 41, 0.3)
    with xlk.use_device(device_with(vector_width=8, max_group=32)):
        batch = strided(np.stack([target, target * np.nan, target]))
        matrices, inliers = xlk.jit(estimate_transform)(strided(source), batch)
    assert_same(inliers, np.stack([is_right, is_right & False, is_right]))
    assert gap(matrices[2], MOVES["similarity"]) < 0.01
    assert_same(matrices[0], matrices[2].numpy())


def test_seeds_and_thresholds_are_data():
    source, target = map(xlk.asarray, pairs("similarity", 99, 0.3, 1.0)[:2])
    first = estimate_transform(source, target)
    with counting() as counts:
        again = estimate_transform(source[:, None], target[:, None])
        loose = estimate_transform(source, target, threshold=np.inf, seed=-(2**70))
    assert (counts.launches, counts.compiles) == (2, 0)
    assert_same(again[0], first[0].numpy())
    assert loose[1].numpy().all() and not first[1].numpy().all()


def test_transform_points():
    points = sample((37, 2)) * 500
    points[4, 0] = np.nan
    for matrix in (MOVES["affine"], MOVES["homography"]):
        expected = moved(points, matrix).astype("f")
        assert_same(transform_points(strided(points), matrix), expected, atol=1e-3)
    both = np.float32([MOVES["affine"], MOVES["similarity"]])
    expected = np.float32([moved(points, matrix) for matrix in both])
    assert_same(transform_points(points, both), expected, atol=1e-3)
    assert transform_points([], both[0]).shape == (0, 2)


def one_euro(values, times, min_cutoff, beta):
    """For one coordinate, as its authors define it."""
    smooth, speed = [values[0]], 0.0
    for value, step in zip(values[1:], np.diff(times), strict=True):
        speed += ((value - smooth[-1]) / step - speed) / (1 + 1 / (2 * np.pi * step))
        lag = 1 / (2 * np.pi * (min_cutoff + beta * abs(speed)))
        smooth.append(smooth[-1] + (value - smooth[-1]) / (1 + lag / step))
    return smooth


@pytest.mark.parametrize("wrap", [lambda step: step, xlk.jit])
def test_smoothing_at_uneven_times_of_the_clock(wrap, rng):
    times = 1.8e9 + np.cumsum(rng.uniform(0.01, 0.1, 30))
    paths = np.cumsum(sample((30, 5, 2)) * 9, axis=0, dtype="f")
    expected = np.apply_along_axis(one_euro, 0, paths.astype("d"), times, 0.7, 0.02)
    paths[10, 3, 0], expected[10, 3] = np.nan, np.nan
    expected[11:, 3] = np.apply_along_axis(one_euro, 0, paths[11:, 3], times[11:], 0.7, 0.02)
    smoother = PointSmoother(min_cutoff=0.7, beta=0.02)
    step = wrap(lambda points, time: smoother(points, time))
    getattr(step, "warmup", lambda *_: None)(paths[9], times[0] - 0.01)  # which leaves no trace
    for points, time, smooth in zip(paths, times, expected, strict=True):
        assert_same(result := step(points, time), smooth.astype("f"), atol=1e-4)
        result[...] = 0  # which is not the smoother's own


def test_a_time_that_stands_or_goes_back_and_other_points():
    smoother, (first, second) = PointSmoother(), map(xlk.asarray, sample((2, 5, 2)))
    assert_same(smoother(first, 3), first.numpy())
    smoother.beta = 0.5
    with counting() as counts:
        assert_same(smoother(second, 3), first.numpy(), atol=1e-6)
    assert (counts.launches, counts.compiles) == (1, 0)
    assert_same(smoother(strided(second.numpy()), 1), second.numpy())
    with pytest.raises(ValueError, match=r"have shape \(4, 2\), and had \(5, 2\)"):
        smoother(first[1:], 2)
    smoother.reset()
    assert smoother([], 2).shape == (0, 2)


POINTS = np.zeros((5, 2), "f")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: estimate_transform(POINTS, POINTS[1:]), r"one shape \(N, 2\), not \(5, 2\) and"),
        (lambda: estimate_transform(POINTS, POINTS, model="rigid"), "model must be"),
        (lambda: estimate_transform(POINTS, POINTS, threshold=0), "threshold must be above 0"),
        (lambda: estimate_transform(POINTS, POINTS, seed=0.5), "seed must be an int"),
        (lambda: PointSmoother(min_cutoff=0), "PointSmoother: min_cutoff must be above 0"),
        (lambda: PointSmoother(beta=-1), "beta must be 0 or more"),
        (lambda: PointSmoother()(POINTS, None), "time must be a finite number"),
        (lambda: PointSmoother()(POINTS.T, 0), "must end in 1 to 4 coordinates"),
        (lambda: transform_points(POINTS.T, np.eye(3)), r"points must have shape \(N, 2\)"),
        (lambda: transform_points(POINTS, np.eye(2)), r"\(2, 3\) or \(3, 3\), not \(2, 2\)"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_a_homography_without_a_threshold_is_as_close_as_opencvs():
    random = np.random.default_rng(5)
    source = random.uniform(0, 500, (30, 2)).astype(np.float32)
    target = (source + 5 + random.normal(0, 3, source.shape)).astype(np.float32)
    matrix, _ = estimate_transform(source, target, model="homography", threshold=xlk.inf)
    ours, theirs = (
        np.linalg.norm(cv2.perspectiveTransform(source[None], each)[0] - target)
        for each in (matrix.numpy(), cv2.findHomography(source, target)[0])
    )
    assert ours <= 1.05 * theirs


def test_points_on_a_line_and_a_singular_best_fit_give_the_identity():
    line = (np.random.default_rng(71).random((200, 1)) * [1400, 573]).astype(np.float32)
    square = np.float32([[0, 0], [100, 0], [100, 100], [0, 100]])
    for matrix, inliers in (
        estimate_transform(line, line + np.float32([5.3, 7.1]), model="affine"),
        estimate_transform(square, square[[0, 1, 3, 2]], model="affine", threshold=xlk.inf),
        estimate_transform(square, square * np.float32([-1, 1]), threshold=xlk.inf),
    ):
        assert_same(matrix, np.eye(2, 3, dtype=np.float32))
        assert not inliers.numpy().any()
