"""What moves between two frames: corners, tracked points and optical flow.

Points are `(N, 2)`: x, y. A row of NaN is no point. A colour image is read as its grey levels.
"""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from xlk.calls.dispatch import apply
from xlk.calls.interception import compute, on_host
from xlk.calls.transfers import Out, TensorLike
from xlk.compiler.plans.geometry.pyramid import plan_pyr_up
from xlk.compiler.plans.motion.corners import plan_good_features
from xlk.compiler.plans.motion.flow import plan_optical_flow
from xlk.compiler.plans.motion.tracking import plan_track_points
from xlk.compiler.plans.window import as_size
from xlk.core.options import choice
from xlk.errors import naming
from xlk.image.operands import at_least_zero, coordinates, narrowed, whole_number
from xlk.tensor import Tensor

__all__ = ["good_features", "optical_flow", "pyr_up", "track_points"]

FlowQuality: TypeAlias = Literal["fastest", "fast", "fine"]


def pyr_up(img: TensorLike, *, out: Out = None) -> Tensor:
    """The way back up a Gaussian pyramid: the image at twice its height and width, blurred as
    `pyr_down` blurs."""
    return apply("pyr_up", plan_pyr_up, (img,), (), out)


@naming("good_features")
def good_features(
    img: TensorLike,
    max_count: int,
    *,
    quality: float = 0.01,
    min_distance: float = 8.0,
    mask: TensorLike = None,
    out: Out = None,
) -> Tensor:
    """The float32 `(max_count, 2)` corners that are best to track, the strongest first, padded with
    rows of NaN.

    Each is stronger than `quality` times the strongest, is at least `min_distance` from any before
    it, and lies where `mask` is not zero.
    """
    if not isinstance(on_host(quality), Tensor):
        quality = compute(_share, "quality", quality)
    if not isinstance(on_host(min_distance), Tensor):
        min_distance = compute(at_least_zero, "min_distance", min_distance)
    operands = img, quality, min_distance, None if mask is None else narrowed(mask)
    parameters = (as_size("max_count", max_count, 0),)
    return apply("good_features", plan_good_features, operands, parameters, out)


def _share(name: str, value: Any) -> float:
    if (number := at_least_zero(name, value)) > 1:
        raise ValueError(f"{name} must be from 0 to 1, not {value}")
    return number


@naming("track_points")
def track_points(
    before: TensorLike,
    after: TensorLike,
    points: TensorLike,
    *,
    window: int = 21,
    levels: int = 3,
    guess: TensorLike = None,
    out: Out = None,
) -> Tensor:
    """Where the `points` of one frame are in the next, as float32, with NaN for any that is lost.

    Each is matched by the square of `window` pixels around it, in frames that are first halved up
    to `levels` times. The search starts at its row of `guess`, or else at the point.
    """
    parameters = whole_number("window", window, 1, 255), whole_number("levels", levels, 0, 24)
    operands = before, after, coordinates(points), None if guess is None else coordinates(guess)
    return apply("track_points", plan_track_points, operands, parameters, out)


@naming("optical_flow")
def optical_flow(
    before: TensorLike,
    after: TensorLike,
    *,
    quality: FlowQuality = "fast",
    guess: TensorLike = None,
    out: Out = None,
) -> Tensor:
    """How far each pixel moves, as float32 `(H, W, 2)`: `before[y, x]` is found at
    `after[y + flow[y, x, 1], x + flow[y, x, 0]]`.

    `guess` is a flow to try too, such as that of the frame before.
    """
    parameters = (choice("quality", quality, FlowQuality),)
    operands = before, after, None if guess is None else narrowed(guess)
    return apply("optical_flow", plan_optical_flow, operands, parameters, out)
