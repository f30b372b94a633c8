"""Transforms that are fitted to points, and points that are moved or smoothed.

Points are `(N, 2)`: x, y. A row of NaN is no point.
"""

from __future__ import annotations

import math
from typing import Any, Literal, TypeAlias

import numpy as np

from xlk.calls.dispatch import apply, apply_many
from xlk.calls.interception import compute
from xlk.calls.transfers import Out, TensorLike, common_device
from xlk.compiler.plans.fitting import points as plans
from xlk.core.options import choice
from xlk.errors import naming
from xlk.functions.creation import full
from xlk.image.operands import above_zero, at_least_zero, coordinates, whole_number
from xlk.image.stateful import Stateful
from xlk.tensor import Tensor

__all__ = ["PointSmoother", "estimate_transform", "transform_points"]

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
    parameters = (choice("model", model, plans.MODELS),)
    matrix, inliers = apply_many("estimate_transform", plans.plan_estimate, operands, parameters)
    return matrix, inliers


def _key(seed: Any) -> np.uint64:
    return np.uint64(whole_number("seed", seed, -math.inf, math.inf) % 2**64)


@naming("transform_points")
def transform_points(points: TensorLike, matrix: TensorLike, *, out: Out = None) -> Tensor:
    """The points moved by a 2 x 3 matrix or a 3 x 3 homography, as float32. A batch of matrices
    broadcasts with the axes before `(N, 2)`."""
    operands = coordinates(points), coordinates(matrix)
    return apply("transform_points", plans.plan_transform, operands, (), out)


class PointSmoother(Stateful):
    """The one-euro filter, which takes the jitter out of points that rest and lets fast ones keep
    up. Each coordinate has a low-pass filter whose cutoff, in Hz, is `min_cutoff` plus `beta` times
    its speed. Both may be changed between calls."""

    def __init__(self, *, min_cutoff: float = 1.0, beta: float = 0.0) -> None:
        self.min_cutoff, self.beta = min_cutoff, beta
        self._settings()
        self.reset()

    def reset(self) -> None:
        """Forgets the points."""
        self._state: Tensor | None = None
        self._time = math.inf

    @naming("PointSmoother")
    def __call__(self, points: TensorLike, time: float) -> Tensor:
        """The float32 points at `time`, in seconds. One that was NaN starts afresh, as all do when
        the time goes back."""
        if not hasattr(time, "__float__") or not math.isfinite(now := float(time)):
            raise ValueError(f"time must be a finite number of seconds, not {time!r}")
        state, given = self._state, coordinates(points)
        shape = np.shape(given) if np.shape(given) != (0,) else (0, 2)
        if state is not None and state.shape[1:] != shape:
            raise ValueError(
                f"the points have shape {shape}, and had {state.shape[1:]}: "
                "give a row of NaN for one that is missing, or call reset()"
            )
        if state is None or now < self._time:
            state = full((2, *shape), math.nan, device=common_device(given))
        operands = given.reshape(shape), state, max(now - self._time, 0.0), *self._settings()
        smooth, self._state = apply_many("PointSmoother", plans.plan_smooth, operands)
        self._time = now
        return smooth

    @naming("PointSmoother")
    def _settings(self) -> tuple[float, float]:
        return above_zero("min_cutoff", self.min_cutoff), at_least_zero("beta", self.beta)
