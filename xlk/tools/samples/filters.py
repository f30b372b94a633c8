"""The rows of the image functions that read a pixel's neighbours: filters, edges and geometry."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xlk.tools.samples.operands import (
    LARGEST,
    Array,
    Function,
    crop,
    data,
    f32,
    frame,
    grey,
    pixels,
    some,
    u8,
    unit,
)
from xlk.tools.samples.table import Arguments, call, row

FRAMES = (720, 1280), (1080, 1920)
WINDOW = -2, -1  # the axes of one, in the result of `windows`
_NUMPYS_BORDERS = {"reflect101": "reflect", "reflect": "symmetric", "replicate": "edge"}


def _padded(x: Array, margins: Any, border: str) -> Array:
    mode: Any = _NUMPYS_BORDERS.get(border, border)
    return np.pad(x.astype(np.float64), [*margins, *[(0, 0)] * (x.ndim - len(margins))], mode)


def windows(img: Array, size: Any, border: str = "replicate") -> Array:
    """For `(H, W, ...)`, the neighbours of each element, as `(H, W, ..., rows, columns)`."""
    sides = np.broadcast_to(size, 2).tolist()
    return sliding_window_view(_padded(img, [(n // 2,) * 2 for n in sides], border), sides, (0, 1))


def _correlated(img: Array, kernel: Array, border: str = "reflect101") -> Array:
    return np.einsum("...ij,ij", windows(img, kernel.shape, border), kernel)


def _bell(size: int, sigma: float) -> Array:
    weights = np.exp(-0.5 * ((np.arange(size) - size // 2) / sigma) ** 2)
    return np.outer(weights, weights) / weights.sum() ** 2


def _gaussian(img: Array, sigma: float, ksize: int = 0, **border: str) -> Array:
    ksize = ksize or round(sigma * (6 if img.dtype == u8 else 8) + 1) | 1
    return _correlated(img, _bell(ksize, sigma), **border)


def _box(img: Array, ksize: int, border: str = "reflect101") -> Array:
    return windows(img, ksize, border).mean(WINDOW)


def _extreme(pick: Function, img: Array, size: int, shape: str = "rect") -> Array:
    ys, xs = np.indices((size, size)) - size // 2
    is_inside = (abs(xs) <= np.rint(np.sqrt((size // 2) ** 2 - ys**2))) | (shape == "rect")
    return pick(windows(img, size)[..., is_inside], -1)


op = row("image.gaussian_blur", _gaussian, levels=2)
op.sized(lambda n, m: [call(x, 0.1 + n % 97 / 4) for x in (frame(n, m), crop(n, m))])
op.check("filters", "Gaussian", pixels(67, 131, 3), 1.2, 7)
op.check("filters", "a wide Gaussian", data(67, 131), 6, 41)
op.tiny("bytes", pixels(9, 37, 3), 1.0)
op.tiny("floats", data(9, 37), 0.8, border="replicate")
op.tiny("passes", data(3, 7), 9.0, border="wrap")
op.raced("bytes", pixels(37, 700, 3), 1.0)
for height, width in FRAMES:
    for sigma in (1, 2, 3):
        op.common(f"{height}p by {sigma}", pixels(height, width, 3), sigma)

op = row("image.box_blur", _box, levels=1)
op.sized(lambda n, m: call(frame(n, m, 1, np.uint16), (m | 1, n | 1)))
op.sized(lambda n, m: call(frame(n, m, 3, f32), (m | 1, n | 1)))
op.sized(lambda n, m: call(crop(n, m), (1 + m % 20, 1 + n % 20)))
op.check("filters", "box", pixels(67, 131, 3), 21)
op.tiny("bytes", pixels(9, 37, 3), 5)
op.tiny("totals", pixels(9, 37, 3), 11)
op.tiny("sweeps", data(9, 13), 21, border="reflect")

op = row("image.filter2d", _correlated)
op.sized(lambda n, m: call(frame(n, m), data(m % 14 | 1, n % 14 | 1)))
op.check("filters", "filter2d", data(67, 131), data(5, 5))

op = row("image.sep_filter2d", lambda img, across, down: _correlated(img, np.outer(down, across)))
op.sized(lambda n, m: call(crop(n, m), data(n % 61 | 1), data(m % 61 | 1)))

op = row("image.erode", partial(_extreme, np.min), tolerance=0)
op.sized(lambda n, m: call(frame(n, m), (m % 61 | 1, n % 61 | 1), iterations=n % 3))
op.sized(lambda n, m: call(data(n, m, dtype=bool), np.eye(1 + n % 20, 1 + m % 9)))
op.check("filters", "erode", pixels(67, 131, 3), 5)
op.tiny("ellipse", pixels(9, 37), 5, shape="ellipse")
for height, width in FRAMES:
    op.common(f"{height}p", pixels(height, width, 3), 5)

op = row("image.dilate", partial(_extreme, np.max), tolerance=0)
op.sized(lambda n, m: call(crop(n, m), m % 61 | 1, shape="ellipse", iterations=n % 3))
op.tiny("floats", data(5, 21), 3)

op = row("image.median_blur", lambda img, ksize: np.median(windows(img, ksize), WINDOW))
op.sized(lambda n, m: call(frame(n, m), n % 10 | 1))
op.check("edges", "median", pixels(67, 131), 3)
op.tiny("bytes", pixels(5, 37), 3)
op.tiny("counting", pixels(2, 5), 9)


def sobel(img: Array, dx: int, dy: int, ksize: int = 3, **border: str) -> Array:
    """The taps along an axis are the coefficients of (1 + t)^i (t - 1)^order."""
    taps = [np.poly([-1] * (ksize - 1 - order) + [1] * order)[::-1] for order in (dy, dx)]
    return _correlated(img, np.outer(*taps), **border)


def _bilateral(img: Array, diameter: int, sigma_color: float, sigma_space: float) -> Array:
    near = windows(np.atleast_3d(img), diameter, "reflect101")
    gaps = abs(near - np.atleast_3d(img)[..., None, None]).sum(2, keepdims=True)
    is_in_disc = np.hypot(*np.indices((diameter, diameter)) - diameter // 2) <= diameter // 2
    weights = is_in_disc * _bell(diameter, sigma_space) * np.exp(-0.5 * (gaps / sigma_color) ** 2)
    return ((weights * near).sum(WINDOW) / weights.sum(WINDOW)).reshape(img.shape)


def _guided(img: Array, guide: Array, radius: int, eps: float) -> Array:
    mean = partial(_box, ksize=2 * radius + 1, border="reflect")
    slope = (mean(guide * img) - mean(guide) * mean(img)) / (
        mean(guide**2) - mean(guide) ** 2 + eps
    )
    return mean(slope) * guide + mean(mean(img) - slope * mean(guide))


def _guided_at(n: int, m: int) -> Arguments:
    guide = frame(some(n), min(some(m) + n % 2, LARGEST))
    return call(grey(some(n), some(m)), guide, m % 20, 0.01)


op = row("image.sobel", sobel, tolerance=0)
op.sized(lambda n, m: call(grey(n, m), 1, n % 2, m % 8 | 1))
op.check("edges", "Sobel", pixels(67, 131), 1, 0)
op.tiny("3", pixels(5, 37), 1, 0)
op.tiny("5", pixels(5, 19), 1, 0, 5)

op = row("image.bilateral_filter", _bilateral)
op.sized(lambda n, m: call(frame(n, m), n % 11, 1.0 + m, 1.5))
op.check("edges", "bilateral", data(67, 131), 3, 0.5, 2)
op.tiny("colour", unit(5, 13, 3), 5, 0.4, 2)

op = row("image.guided_filter", _guided)
op.sized(_guided_at)
op.check("edges", "guided", data(67, 131), unit(67, 131), 2, 0.1)
op.tiny("grey", unit(5, 9), unit(5, 9), 1, 0.1)


def _cubic(d: Array, a: float = -0.75) -> Array:
    outer = a * (d**3 - 5 * d**2 + 8 * d - 4) * (d < 2)
    return np.where(d < 1, (a + 2) * d**3 - (a + 3) * d**2 + 1, outer)


_KERNELS: dict[str, Function] = {
    "linear": lambda d: np.maximum(1 - d, 0),
    "nearest": lambda d: d < 0.5,  # away from ties
    "cubic": _cubic,
    "antialiased linear": lambda d: np.maximum(1 - d, 0),
    "antialiased cubic": partial(_cubic, a=-0.5),
    "area": lambda d: d < 0.5,  # for whole ratios
}


def shares(
    places: Array, size: int, kernel: str = "linear", border: str = "replicate", reach: float = 1
) -> Array:
    """For each of the places along an axis, the weight of each of its `size` pixels."""
    margin = int(max(-places.min(), places.max() - size, 0) + 2 * reach + 2)
    weights = _KERNELS[kernel](abs(places[..., None] - np.arange(-margin, size + margin)) / reach)
    return np.tensordot(weights, _padded(np.eye(size), [(margin, margin)], border), 1)


def resizing(size: int, wanted: int, kernel: str) -> Array:
    """The matrix that resizes an axis."""
    if kernel == "nearest":
        return np.eye(size)[np.arange(wanted) * size // wanted]
    places = (np.arange(wanted) + 0.5) * size / wanted - 0.5
    if kernel in ("linear", "cubic"):
        return shares(places, size, kernel)
    weights = shares(places, size, kernel, "constant", max(size / wanted, 1))
    return weights / weights.sum(1, keepdims=True)


def _resized(
    img: Array, height: int, width: int, interpolation: str = "linear", antialias: bool = False
) -> Array:
    kernel = "antialiased " * antialias + interpolation
    down, across = map(resizing, img.shape, (height, width), [kernel] * 2)
    return np.einsum("yi,xj,ij...->yx...", down, across, img, optimize=True)


def sampled(
    img: Array, xs: Array, ys: Array, interpolation: str = "linear", border: str = "constant"
) -> Array:
    rows = np.tensordot(shares(ys, img.shape[0], interpolation, border), img, 1)
    return np.einsum("yxj,yxj...->yx...", shares(xs, img.shape[1], interpolation, border), rows)


def _warped(img: Array, matrix: Array, interpolation: str = "linear") -> Array:
    ys, xs = np.indices(img.shape[:2])
    inverse = np.linalg.inv(np.vstack([matrix, [0, 0, 1]])[:3])
    u, v, w = np.tensordot(inverse, np.stack([xs, ys, np.ones_like(xs)]), 1)
    return sampled(img, u / w, v / w, interpolation)


def _resize_at(n: int, m: int, kind: str, channels: int = 3, dtype: Any = u8) -> Arguments:
    img = frame(some(n), some(m), channels, dtype)
    return call(img, height=m, width=n * 7 % 601, interpolation=kind)


op = row("image.resize", _resized, levels=1)
op.sized(lambda n, m: [_resize_at(n, m, "linear"), _resize_at(n, m, "area")])
op.sized(lambda n, m: _resize_at(n, m, "cubic", 1, f32))
op.sized(lambda n, m: call(crop(some(n), some(m)), height=112, width=112, interpolation="nearest"))
op.sized(lambda n, m: call(data(n % 3, 9, some(m), 6), height=n, width=7))
op.sized(lambda n, m: call(frame(some(n), some(m)), height=m, width=n * 7 % 601, antialias=True))
op.check("geometry", "halving", pixels(66, 132, 3), height=33, width=66)
op.check("geometry", "linear", pixels(66, 132, 3), height=66, width=201)
op.check("geometry", "area", data(66, 132), height=22, width=44, interpolation="area")
op.tiny("linear", pixels(9, 37, 3), height=13, width=27)
op.tiny("nearest", pixels(9, 37), height=5, width=43, interpolation="nearest")
op.tiny("floats", data(9, 37), height=7, width=51, interpolation="cubic")
op.tiny("halves", pixels(4, 74, 3), height=2, width=37)
op.tiny("halves/floats", data(4, 38, 3), height=2, width=19)
op.tiny("linear/sparse", pixels(9, 301, 3), height=2, width=37)
op.tiny("enlarged", data(3, 19, 3), height=5, width=43)
op.tiny("skipping", data(3, 90, 4), height=2, width=11)
op.tiny("antialias", data(19, 57, 3), height=7, width=21, interpolation="cubic", antialias=True)
op.tiny("linear/antialiased", pixels(6, 46, 3), height=3, width=23, antialias=True)
op.raced("linear", pixels(19, 37, 3), height=13, width=137)
for height, width in FRAMES:
    img = pixels(height, width, 3)
    op.common(f"{height}p by two thirds", img, height=height * 2 // 3, width=width * 2 // 3)
    op.common(f"{height}p for a model", img, height=224, width=224)

_BINOMIAL = np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1]) / 256

op = row("image.pyr_down", lambda img: _correlated(img, _BINOMIAL)[::2, ::2], levels=0.5)
op.sized(lambda n, m: [call(frame(n, m)), call(crop(n, m))])
op.tiny("bytes", pixels(9, 37, 3))

SHEAR = np.array([[0.9, 0.2, -1.3], [-0.1, 1.1, 2.2]], f32)
ZOOM = np.array([[2, 0, -4.5], [0, 2, -2.5]], f32)
TILT = np.array([[1.0, 0.1, -1.3], [0.05, 0.9, 2.2], [0.002, -0.003, 1.0]], f32)

op = row("image.warp_affine", _warped, levels=1)
op.sized(lambda n, m: call(frame(some(n), some(m)), TILT[:2], height=m))
op.check("geometry", "warp_affine", pixels(66, 132, 3), SHEAR)
op.tiny("bytes", pixels(19, 37, 3), SHEAR)
op.tiny("nearest", pixels(7, 140, 3), ZOOM, interpolation="nearest")
op.raced("bytes", pixels(19, 37, 3), SHEAR)

op = row("image.warp_perspective", _warped)
op.sized(lambda n, m: call(crop(n, m), TILT))
op.tiny("cubic", data(13, 21), TILT, interpolation="cubic")

op = row("image.remap", sampled)
op.sized(lambda n, m: call(frame(some(m), some(n)), crop(n, m), data(n, m)))
places = [data(66, 132, values=lambda x: 70 * abs(x) - 2) for _ in "xy"]
op.check("geometry", "remap", data(66, 132), *places)
