"""Holes, distances and outlines of masks, which equal OpenCV's."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xlk
from tests.support import assert_same, counting, device_with, strided
from xlk.image import distance_transform, fill_holes, find_contours


def blobs(height, width, grain=1, share=0.5, seed=0):
    coarse = np.random.default_rng(seed).random((height // grain + 1, width // grain + 1), "f")
    smooth = cv2.resize(coarse, (width, height)) if grain > 1 else coarse[:height, :width]
    return (smooth < share).astype(np.uint8) * 7


def rings(height, width, gaps):
    """Each inside the last. With `gaps`, water winds its way to the middle."""
    ys, xs = np.indices((height, width))
    depth = np.minimum(np.minimum(ys, ys[::-1]), np.minimum(xs, xs[:, ::-1]))
    is_gap = (xs == width // 2) & ((ys < height // 2) == (depth % 4 == 0))
    return ((depth % 2 == 0) & ~(is_gap & gaps)).astype(np.uint8)


def flooded(mask):
    padded = np.pad((mask != 0).astype(np.uint8), 1)
    return cv2.floodFill(padded, None, (0, 0), 2)[1][1:-1, 1:-1] != 2


def distances(mask):
    """From each pixel to the nearest zero of each column, and the least of those."""
    ys, xs = np.indices(mask.shape, np.float64)
    above = np.maximum.accumulate(np.where(mask == 0, ys, -np.inf))
    below = np.minimum.accumulate(np.where(mask == 0, ys, np.inf)[::-1])[::-1]
    squares = np.minimum(ys - above, below - ys) ** 2
    gaps = (xs[0] - xs[0][:, None]) ** 2
    return np.sqrt([(row + gaps).min(1) for row in squares]).astype(np.float32)


def check(mask, view=xlk.asarray):
    white = np.asarray(255 if mask.dtype == np.uint8 else 1, mask.dtype)
    assert_same(fill_holes(view(mask)), flooded(mask) * white)
    assert_same(distance_transform(view(mask)), distances(mask), rtol=2e-7)
    for simplify, method in enumerate((cv2.CHAIN_APPROX_NONE, cv2.CHAIN_APPROX_SIMPLE)):
        expected = cv2.findContours((mask != 0).astype("u1"), cv2.RETR_EXTERNAL, method)[0]
        expected = sorted((x[:, 0].tolist() for x in expected), key=lambda x: x[0][::-1])
        assert [x.tolist() for x in find_contours(view(mask), simplify=simplify)] == expected


@given(
    st.sampled_from([2, 3, 23, 24, 25, 49, 90]),
    st.sampled_from([2, 15, 16, 17, 63, 64, 65, 128, 257, 513]),
    st.sampled_from([1, 4, 25]),
    st.sampled_from([0.1, 0.4, 0.6, 0.9, 0.995]),
)
def test_random_masks(height, width, grain, share):
    check(blobs(height, width, grain, share))


def test_rings_a_chequerboard_and_plain_masks():
    ys, xs = np.indices((53, 131), np.uint8)
    for mask in (rings(53, 131, False), rings(53, 131, True), (xs + ys) % 2, xs * 0, xs * 0 + 1):
        check(mask)


def test_far_zeros_in_a_long_row():
    mask = np.ones((5, 4500), np.uint8)
    mask[[0, 4, 2], [3, 40, 4499]] = 0
    assert_same(distance_transform(mask), distances(mask), rtol=2e-7)


def test_zeros_around_the_reach_of_the_near_search():
    for height in (32, 33, 34, 35):
        mask = np.ones((height, 100), np.uint8)
        mask[0], mask[-1, 50] = 0, 0
        assert_same(distance_transform(mask), distances(mask), rtol=2e-7)


def test_thin_views_of_floats_with_eight_lanes():
    with xlk.use_device(device_with(vector_width=8)):
        for height, width in [(1, 1), (1, 70), (70, 1), (30, 150)]:
            check(np.where(blobs(height, width, 3, 0.6), np.nan, -0.0).astype("f"), strided)


def test_bools_with_a_channel_into_views_under_jit():
    mask = blobs(40, 70, 4, 0.6)[..., None] != 0

    @xlk.jit
    def step(mask, out):
        filled = fill_holes(mask)
        return distance_transform(filled, out=out), find_contours(filled)

    far, outlines = step(mask, strided(np.zeros(mask.shape, "f")))
    assert_same(far[..., 0], distances(flooded(mask[..., 0])), rtol=2e-7)
    assert len(outlines) == cv2.connectedComponents(flooded(mask[..., 0]).astype("u1"))[0] - 1
    assert outlines[0].dtype == np.float32


@pytest.mark.parametrize("function", [fill_holes, distance_transform, find_contours])
def test_nothing_errors_and_another_size(function):
    assert len(function(np.zeros((0, 5), np.uint8))) == 0
    with pytest.raises(ValueError, match=rf"{function.__name__}: the mask must be \(H, W\) or"):
        function(np.zeros((4, 5, 3), np.uint8))
    first, second = (xlk.asarray(blobs(n, 2 * n, 4)) for n in (40, 49))
    function(first)
    with counting() as counts:
        function(second)
    assert counts.compiles == 0 and counts.launches <= 6
