"""Antialiased resizing, against Pillow; and `letterbox`."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import xlk
from tests.support import assert_same, counting, device_with, sample, strided
from xlk.image import letterbox, resize, transform_points

FILTERS = {"linear": Image.Resampling.BILINEAR, "cubic": Image.Resampling.BICUBIC}
extents = st.sampled_from([2, 3, 15, 16, 17, 127, 128, 129, 400])


def pillows(img, height, width, interpolation="linear"):
    """In floats, since for bytes Pillow rounds between the axes."""
    planes = np.atleast_3d(img).astype(np.float32).transpose(2, 0, 1)
    small = [Image.fromarray(x).resize((width, height), FILTERS[interpolation]) for x in planes]
    return np.dstack(small).reshape(height, width, *img.shape[2:])


@given(extents, extents, extents, extents)
def test_bytes_of_any_size(rows, columns, height, width):
    img = sample((rows, columns, 3), np.uint8)
    result = resize(img, height=height, width=width, antialias=True).numpy()
    assert result.dtype == np.uint8
    assert np.abs(result - pillows(img, height, width)).max() < 0.501


@pytest.mark.parametrize(
    ("dtype", "channels", "lanes"), [(np.uint8, 3, 16), (np.uint16, 1, 8), (np.float32, 4, 4)]
)
def test_exactly_half(dtype, channels, lanes):
    with xlk.use_device(device_with(vector_width=lanes)):
        for height, width in [(1, 1), (2, 17), (5, 1), (3, 512), (4, 513), (7, 1100)]:
            img = sample((2 * height, 2 * width, channels), dtype)
            if dtype == np.float32:
                img[0, 0], img[-1, width] = np.inf, np.nan
            result = resize(img, height=height, width=width, antialias=True).numpy()
            allowed = 1e-6 if dtype == np.float32 else 0.51
            np.testing.assert_allclose(result, pillows(img, height, width), rtol=0, atol=allowed)


def test_halving_the_largest_floats():
    img = np.full((8, 80), 3e38, np.float32)
    img[4, 40] = np.finfo(np.float32).min
    result = resize(img, height=4, width=40, antialias=True).numpy()
    np.testing.assert_allclose(result, pillows(img, 4, 40), rtol=1e-6)


def test_cubic_floats_in_views_with_eight_lanes():
    img, options = sample((37, 900)), {"interpolation": "cubic", "antialias": True}
    with xlk.use_device(device_with(vector_width=8)):
        for height, width in [(9, 401), (50, 3), (37, 1000)]:
            out = strided(np.zeros((height, width), np.float32))
            resize(strided(img), height=height, width=width, out=out, **options)
            assert_same(out, pillows(img, height, width, "cubic"), atol=2e-6)


def test_a_nan_reaches_only_its_own_outputs():
    img = sample((40, 90))
    img[20, 50] = np.nan
    assert_same(resize(img, height=13, width=31, antialias=True), pillows(img, 13, 31), atol=1e-6)


def test_lanczos_removes_fine_stripes_and_keeps_coarse_ones():
    xs = np.arange(800, dtype=np.float32) + np.zeros((9, 1), np.float32)
    small = resize(
        np.sin(xs / 40) + np.sin(xs * 2),
        height=3,
        width=200,
        interpolation="lanczos4",
        antialias=True,
    )
    assert_same(small[:, 5:-5], np.sin((xs[:3, 5:195] * 4 + 1.5) / 40), atol=2e-3)


def test_one_pixel_nothing_and_another_size():
    img = xlk.asarray(sample((30, 50, 3), np.uint8))
    dot = resize(img, height=1, width=1, antialias=True).numpy()
    assert np.abs(dot - pillows(img.numpy(), 1, 1)).max() < 0.501
    assert resize(img, height=0, width=4, antialias=True).shape == (0, 4, 3)
    resize(img, height=9, width=11, antialias=True)
    with counting() as counts:
        resize(img[:28], height=10, width=13, antialias=True)
    assert counts.compiles == 0 and counts.launches <= 4


@pytest.mark.parametrize(
    ("shape", "top", "left", "inner"),
    [((72, 128), 14, 0, (36, 64)), ((90, 30), 0, 21, (64, 21)), ((8, 8), 0, 0, (64, 64)),
     ((2, 900), 31, 0, (1, 64))],
)  # fmt: skip
def test_letterbox(shape, top, left, inner):
    img = sample((*shape, 3), np.uint8)
    boxed, matrix = letterbox(img, height=64, width=64, color=(1, 2, 300))
    expected = np.full((64, 64, 3), (1, 2, 255), np.uint8)
    expected[top : top + inner[0], left : left + inner[1]] = cv2.resize(img, inner[::-1])
    assert_same(boxed, expected, atol=1)
    corners = transform_points(np.float32([[0, 0], shape[::-1]]) - 0.5, matrix)
    assert_same(
        corners, np.float32([[0, 0], inner[::-1]]) + np.float32([left, top]) - 0.5, atol=1e-4
    )


def test_letterbox_of_a_view_antialiased_under_jit():
    img = sample((40, 90))

    @xlk.jit
    def step(img):
        return letterbox(img, height=31, width=45, antialias=True)[0] * 2

    expected = np.pad(pillows(img, 20, 45), ((5, 6), (0, 0)), constant_values=114)
    assert_same(step(strided(img)), expected * 2, atol=2e-6)


IMAGE = np.zeros((4, 5, 3), np.uint8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: letterbox(IMAGE, height=0, width=4), "letterbox: height must be"),
        (lambda: letterbox(IMAGE[:0], height=4, width=4), "an empty .* image has no pixels"),
        (lambda: letterbox(IMAGE, height=4, width=4, color=(1, 2)), "color must be one number, or"),
        (
            lambda: resize(IMAGE, height=2, width=2, interpolation="nearest", antialias=True),
            "cannot",
        ),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()
