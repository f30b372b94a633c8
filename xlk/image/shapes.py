"""Outlines, holes and distances of masks, and the search for a template.

A mask is `(H, W)` or `(H, W, 1)`, of any dtype. Its pixels that are not 0 are set.
"""

from __future__ import annotations

from functools import lru_cache
from itertools import pairwise
from typing import Literal, TypeAlias

from xlk.calls.dispatch import apply, apply_many
from xlk.calls.transfers import Out, TensorLike
from xlk.compiler.plans.shapes.distances import plan_distances
from xlk.compiler.plans.shapes.masks import plan_fill_holes, plan_outline_points, plan_outlines
from xlk.compiler.plans.shapes.matching import plan_match
from xlk.core.dtypes import float32
from xlk.core.layout import Layout
from xlk.core.options import choice
from xlk.errors import naming
from xlk.tensor import Tensor

__all__ = ["distance_transform", "fill_holes", "find_contours", "match_template"]

Method: TypeAlias = Literal[
    "ccoeff_normed", "ccoeff", "ccorr_normed", "ccorr", "sqdiff_normed", "sqdiff"
]
_FIRST_READ = 64  # offsets, which are all that most masks have


def fill_holes(mask: TensorLike, *, out: Out = None) -> Tensor:
    """A mask of the same dtype, white but for the background that a path along rows and columns
    joins to the image's rim. White is 255 in uint8, 65535 in uint16, and otherwise 1."""
    return apply("fill_holes", plan_fill_holes, (mask,), (), out)


def distance_transform(mask: TensorLike, *, out: Out = None) -> Tensor:
    """Each pixel's exact Euclidean distance to the nearest one that is 0, as float32. Without any,
    it is infinite."""
    return apply("distance_transform", plan_distances, (mask,), (), out)


def find_contours(mask: TensorLike, *, simplify: bool = False) -> list[Tensor]:
    """The outer outline of each region that lies in no hole of another, as the float32 `(N, 2)`
    points of its pixels; with `simplify`, only those where it turns. It waits for the device."""
    traced = apply_many("find_contours", plan_outlines, (mask, int(bool(simplify))))
    count, *offsets = traced[0][:_FIRST_READ].tolist()
    offsets = offsets[: count + 1] if count < len(offsets) else traced[0][1 : count + 2].tolist()
    # Rounded up, so that the next frame finds the same plan.
    room = 1 << count.bit_length(), 1 << offsets[-1].bit_length()
    points = apply("find_contours", plan_outline_points, traced, room)
    return [points._view(_outline(b - a), 2 * a) for a, b in pairwise(offsets)]


@lru_cache(maxsize=1024)
def _outline(length: int) -> Layout:
    """A mask may have many thousands, for which slicing would take far longer than finding them."""
    return Layout((length, 2), float32)


def match_template(
    img: TensorLike, template: TensorLike, *, method: Method = "ccoeff_normed", out: Out = None
) -> Tensor:
    """The float32 score of the template with its top left corner at each pixel where it fits, by
    one of OpenCV's methods. The best match has the highest, or for "sqdiff" the lowest."""
    with naming("match_template"):
        choice("method", method, Method)
    return apply("match_template", plan_match, (img, template), (method,), out)
