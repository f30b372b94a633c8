"""Blurs, linear filters, erosion and dilation."""

from __future__ import annotations

import math
import operator
from typing import Any, TypeAlias

from xlk import interception
from xlk.dispatch import apply
from xlk.errors import naming
from xlk.image.operands import colour, narrowed
from xlk.interception import Parameters
from xlk.layout import Shape, is_one_int
from xlk.plans.image import filters as plans
from xlk.plans.image.common import BORDERS, choice
from xlk.tensor import Tensor
from xlk.transfers import Out, TensorLike

__all__ = ["box_blur", "dilate", "erode", "filter2d", "gaussian_blur", "sep_filter2d"]

Size: TypeAlias = int | tuple[int, int]


def gaussian_blur(
    img: TensorLike,
    sigma: float | tuple[float, float],
    ksize: Size | None = None,
    *,
    border: str = "reflect101",
    value: TensorLike = 0,
    out: Out = None,
) -> Tensor:
    """A Gaussian blur. `sigma` and `ksize` are each one number or (vertical, horizontal).

    As in OpenCV, `ksize` defaults to three sigmas each way for uint8 and four otherwise, and a
    sigma of 0 is worked out from `ksize`.
    """
    with naming("gaussian_blur"):
        parameters = interception.parameters(_gaussian, sigma, ksize, border)
        operands = img, *colour(value)
    return apply("gaussian_blur", plans.plan_gaussian, operands, parameters, out)


def box_blur(
    img: TensorLike,
    ksize: Size,
    *,
    border: str = "reflect101",
    value: TensorLike = 0,
    out: Out = None,
) -> Tensor:
    """The mean of the `ksize` pixels around each. A larger box takes no longer."""
    with naming("box_blur"):
        parameters = interception.parameters(_box, ksize, border)
        operands = img, *colour(value)
    return apply("box_blur", plans.plan_box, operands, parameters, out)


def filter2d(
    img: TensorLike,
    kernel: TensorLike,
    *,
    border: str = "reflect101",
    value: TensorLike = 0,
    out: Out = None,
) -> Tensor:
    """Correlates each channel with `kernel`, (height, width), centred on the pixel."""
    with naming("filter2d"):
        operands = img, narrowed(kernel, integers_too=True), *colour(value)
        parameters = (choice("border", border, BORDERS),)
    return apply("filter2d", plans.plan_dense, operands, parameters, out)


def sep_filter2d(
    img: TensorLike,
    kernel_x: TensorLike,
    kernel_y: TensorLike,
    *,
    border: str = "reflect101",
    value: TensorLike = 0,
    out: Out = None,
) -> Tensor:
    """Correlates each row with `kernel_x` and each column with `kernel_y`, and rounds once."""
    with naming("sep_filter2d"):
        operands = (
            img,
            narrowed(kernel_x, integers_too=True),
            narrowed(kernel_y, integers_too=True),
            *colour(value),
        )
        parameters = (choice("border", border, BORDERS),)
    return apply("sep_filter2d", plans.plan_separable, operands, parameters, out)


def erode(
    img: TensorLike,
    size: Size,
    *,
    shape: str = "rect",
    iterations: int = 1,
    out: Out = None,
) -> Tensor:
    """The minimum over a "rect" or "ellipse" around each pixel. What lies outside is ignored."""
    with naming("erode"):
        parameters = interception.parameters(_window, "minimum", size, shape, iterations)
    return apply("erode", plans.plan_morphology, (img,), parameters, out)


def dilate(
    img: TensorLike,
    size: Size,
    *,
    shape: str = "rect",
    iterations: int = 1,
    out: Out = None,
) -> Tensor:
    """The maximum over a "rect" or "ellipse" around each pixel. What lies outside is ignored."""
    with naming("dilate"):
        parameters = interception.parameters(_window, "maximum", size, shape, iterations)
    return apply("dilate", plans.plan_morphology, (img,), parameters, out)


def _gaussian(sigma: Any, ksize: Size | None, border: str) -> Parameters:
    size = None if ksize is None else _size("ksize", ksize)
    return _sigmas(sigma, size), size, choice("border", border, BORDERS)


def _box(ksize: Size, border: str) -> Parameters:
    return _size("ksize", ksize), choice("border", border, BORDERS)


def _size(name: str, size: Any) -> Shape:
    try:
        sizes = tuple(map(operator.index, (size, size) if is_one_int(size) else size))
    except TypeError:
        sizes = ()
    if len(sizes) != 2:
        error = ValueError if sizes else TypeError
        raise error(f"{name} must be an odd int or (height, width), not {size!r}")
    return plans.check_size(name, sizes[0], size), plans.check_size(name, sizes[1], size)


def _sigmas(sigma: Any, size: Shape | None) -> tuple[float, ...]:
    pair = sigma if isinstance(sigma, tuple | list) else (sigma, sigma)
    if len(pair) != 2 or any(x is None or isinstance(x, str) for x in pair):
        raise TypeError(f"sigma must be a number or (vertical, horizontal), not {sigma!r}")
    sigmas = float(pair[0]), float(pair[1])
    if not all(0 < x < math.inf or (x == 0 and size) for x in sigmas):
        raise ValueError(f"sigma must be positive and finite, or 0 with a ksize, not {sigma!r}")
    return sigmas


def _window(fold: str, size: Size, shape: str, iterations: int) -> Parameters:
    if not hasattr(iterations, "__index__"):
        raise TypeError(f"iterations must be an int, not {iterations!r}")
    if iterations < 0:
        raise ValueError(f"iterations must be 0 or more, not {iterations}")
    shape = choice("shape", shape, plans.SHAPES)
    return fold, _size("size", size), shape, operator.index(iterations)
