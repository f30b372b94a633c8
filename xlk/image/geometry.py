"""Resizing, warping and remapping, with OpenCV's geometry: pixel centres are whole numbers."""

from __future__ import annotations

import math
from typing import Any, get_args

import numpy as np

from xlk.calls.dispatch import apply, apply_many
from xlk.calls.interception import on_host
from xlk.calls.transfers import Out, TensorLike, host_array
from xlk.compiler.plans.geometry.letterbox import plan_letterbox
from xlk.compiler.plans.geometry.pyramid import plan_pyr_down
from xlk.compiler.plans.geometry.resize import plan_resize_images
from xlk.compiler.plans.geometry.warp import check_matrix_shape, plan_remap, plan_warp
from xlk.compiler.plans.images import BORDERS
from xlk.compiler.plans.window import as_size
from xlk.core import dtypes
from xlk.core.options import Border, Interpolation, PointInterpolation, choice
from xlk.errors import naming
from xlk.image.operands import colour, narrowed
from xlk.tensor import Tensor

__all__ = ["letterbox", "pyr_down", "remap", "resize", "warp_affine", "warp_perspective"]

_MODES, _POINT_MODES = get_args(Interpolation), get_args(PointInterpolation)


def resize(
    img: TensorLike,
    *,
    height: int,
    width: int,
    interpolation: Interpolation = "linear",
    antialias: bool = False,
    out: Out = None,
) -> Tensor:
    """The image, of any number of channels, or each of a batch `(N, H, W, C)`, scaled to `height`
    by `width`.

    `interpolation` is "nearest", "linear", "cubic", "lanczos4" or "area". With `antialias` the
    filter widens to take in all the pixels that it shrinks, as Pillow's and PyTorch's do. Without,
    all but "area" alias below about half size.
    """
    with naming("resize"):
        size = as_size("height", height, 0), as_size("width", width, 0)
        how = _filter(interpolation, antialias)
    return apply("resize", plan_resize_images, (img,), (*size, *how), out)


def letterbox(
    img: TensorLike,
    *,
    height: int,
    width: int,
    color: TensorLike = 114,
    interpolation: Interpolation = "linear",
    antialias: bool = False,
) -> tuple[Tensor, Tensor]:
    """The image scaled to fit `height` by `width` in its own proportions, and centred between bars
    of `color`; and the float32 2 x 3 matrix that takes its points there."""
    with naming("letterbox"):
        size = as_size("height", height), as_size("width", width)
        operands, how = (img, *colour(color)), _filter(interpolation, antialias)
    boxed, matrix = apply_many("letterbox", plan_letterbox, operands, (*size, *how))
    return boxed, matrix


def _filter(interpolation: str, antialias: bool) -> tuple[str, bool]:
    if choice("interpolation", interpolation, _MODES) == "nearest" and antialias:
        raise ValueError("'nearest' copies pixels, so it cannot antialias")
    return interpolation, bool(antialias)


def pyr_down(img: TensorLike, *, out: Out = None) -> Tensor:
    """The next level of a Gaussian pyramid: the image blurred, and then every other pixel of every
    other row. An odd extent is rounded up."""
    return apply("pyr_down", plan_pyr_down, (img,), (), out)


def warp_affine(
    img: TensorLike,
    matrix: TensorLike,
    *,
    height: int | None = None,
    width: int | None = None,
    interpolation: PointInterpolation = "linear",
    border: Border = "constant",
    value: TensorLike = 0,
    inverse: bool = False,
    out: Out = None,
) -> Tensor:
    """The image moved by a 2 x 3 matrix, which takes its `(x, y, 1)` to the result's `(x, y)`.

    With `inverse`, the matrix goes from the result to the image. The result is as large as the
    image unless `height` or `width` says otherwise. `value` is the colour of a constant border:
    a number, or one for each channel.
    """
    return _warp("affine", img, matrix, (height, width), interpolation, border, value, inverse, out)


def warp_perspective(
    img: TensorLike,
    matrix: TensorLike,
    *,
    height: int | None = None,
    width: int | None = None,
    interpolation: PointInterpolation = "linear",
    border: Border = "constant",
    value: TensorLike = 0,
    inverse: bool = False,
    out: Out = None,
) -> Tensor:
    """`warp_affine` for a 3 x 3 homography, which takes `(x, y, 1)` to `(w x', w y', w)`."""
    size = height, width
    return _warp("perspective", img, matrix, size, interpolation, border, value, inverse, out)


def remap(
    img: TensorLike,
    map_x: TensorLike,
    map_y: TensorLike,
    *,
    interpolation: PointInterpolation = "linear",
    border: Border = "constant",
    value: TensorLike = 0,
    out: Out = None,
) -> Tensor:
    """The image sampled at column `map_x[y, x]` and row `map_y[y, x]`, for each `(y, x)`.

    A coordinate that is NaN or infinite lies far outside the image.
    """
    with naming("remap"):
        modes = _modes(interpolation, border)
        operands = img, narrowed(map_x), narrowed(map_y), *colour(value)
    return apply("remap", plan_remap, operands, modes, out)


def _warp(
    kind: str,
    img: TensorLike,
    matrix: TensorLike,
    size: tuple[int | None, int | None],
    interpolation: str,
    border: str,
    value: TensorLike,
    inverse: bool,
    out: Out,
) -> Tensor:
    name = f"warp_{kind}"
    with naming(name):
        height = None if size[0] is None else as_size("height", size[0], 0)
        width = None if size[1] is None else as_size("width", size[1], 0)
        modes, values = _modes(interpolation, border), colour(value)
        operands = img, *values, *_matrix(kind, matrix, bool(inverse))
    parameters = kind, (height, width), bool(inverse), *modes, len(values)
    return apply(name, plan_warp, operands, parameters, out)


def _modes(interpolation: str, border: str) -> tuple[str, str]:
    return choice("interpolation", interpolation, _POINT_MODES), choice("border", border, BORDERS)


def _matrix(kind: str, matrix: TensorLike, inverse: bool) -> list[TensorLike]:
    """A tensor as it is; host data as two floats an entry, which together keep 48 of its bits."""
    matrix = on_host(matrix)
    if isinstance(matrix, Tensor):
        return [matrix]
    if isinstance(matrix, list | tuple) and all(isinstance(row, list | tuple) for row in matrix):
        entries: list[Any] = [x for row in matrix for x in row]
        if len({len(row) for row in matrix}) != 1:
            raise ValueError(f"the matrix has rows of lengths {[len(row) for row in matrix]}")
        if any(isinstance(x, Tensor) for x in entries):
            check_matrix_shape(kind, (len(matrix), len(matrix[0])))
            return [part for x in entries for part in (x, 0.0)]
    return _host_matrix(kind, matrix, inverse)


def _host_matrix(kind: str, matrix: TensorLike, inverse: bool) -> list[float]:
    array = matrix if isinstance(matrix, np.ndarray) else host_array(matrix, doubles=True)
    dtypes.as_dtype(array.dtype)
    check_matrix_shape(kind, array.shape)
    rows = array.astype(dtypes.float64, copy=False).tolist()
    if not inverse:
        _check_invertible(rows)
    return [part for row in rows for x in row for part in _split(x)]


def _split(x: float) -> tuple[float, float]:
    """Veltkamp's: the leading 24 bits, and the rest."""
    scaled = x * (2.0**29 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _check_invertible(rows: list[list[float]]) -> None:
    (a, b, c), (d, e, f), (g, h, i) = [*rows, [0.0, 0.0, 1.0]][:3]
    terms = a * e * i, b * f * g, c * d * h, -c * e * g, -b * d * i, -a * f * h
    # What is left after cancelling this far is the entries' own rounding.
    if abs(sum(terms)) <= 2.0**-48 * sum(map(abs, terms)) < math.inf:
        raise ValueError(f"the matrix is singular: {rows}")
