"""Transforms that are fitted to points, and points that are moved or smoothed.

Points are `(N, 2)`: x, y. A row of NaN is no point.
"""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import numpy as np

from xlk.calls.dispatch import apply, apply_many
from xlk.calls.interception import compute
from xlk.calls.transfers import Out, TensorLike
from xlk.compiler.plans.fitting import points as plans
from xlk.core.options import choice
from xlk.errors import naming
from xlk.image.operands import above_zero, coordinates, whole_number
from xlk.tensor import Tensor

__all__ = ["estimate_transform", "transform_points"]

Model: TypeAlias = Literal["translation", "similarity", "affine", "homography"]


@naming("estimate_transform")
def estimate_transform(
    source_points: TensorLike,
    target_points: TensorLike,
    *,
    model: Model = "similarity",
    threshold: float = 3.0,
    seed: int = 0,
) -> tuple[Tensor, Tensor]:
    """The float32 matrix that takes the one set of points to the other, whatever some wrong pairs
    say, and for each pair whether it lands within `threshold` of its target.

    The matrix is 2 x 3, or 3 x 3 for a homography. Where too few pairs agree it is the identity,
    and none is an inlier. Axes before the last two are a batch, and broadcast.
    """
    numbers = compute(above_zero, "threshold", threshold), compute(_key, seed)
    operands = coordinates(source_points), coordinates(target_points), *numbers
    parameters = (choice("model", model, Model),)
    matrix, inliers = apply_many("estimate_transform", plans.plan_estimate, operands, parameters)
    return matrix, inliers


def _key(seed: Any) -> np.uint64:
    return np.uint64(whole_number("seed", seed, -np.inf, np.inf) % 2**64)


@naming("transform_points")
def transform_points(points: TensorLike, matrix: TensorLike, *, out: Out = None) -> Tensor:
    """The points moved by a 2 x 3 matrix or a 3 x 3 homography, as float32. A batch of matrices
    broadcasts with the axes before `(N, 2)`."""
    operands = coordinates(points), coordinates(matrix)
    return apply("transform_points", plans.plan_transform, operands, (), out)
