"""Resize, in every mode. A rule for each axis says where its samples lie and how they mix."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import xlk
from xlk.calls.transfers import HostArray
from xlk.compiler.plans.geometry.axis_rules import (
    FILTERS,
    AxisRule,
    Filter,
    Placement,
    Rounding,
    cubic,
)
from xlk.core import dtypes
from xlk.core.layout import normalize_axis
from xlk.errors import ModelError
from xlk.functions.resampling import resample
from xlk.models.constants import upload
from xlk.models.ops.layout import memory_order, restored
from xlk.models.ops.table import ints, op
from xlk.tensor import Tensor

_ROUNDINGS: dict[str, Rounding] = {
    "round_prefer_floor": "half_down", "round_prefer_ceil": "half_up", "floor": "floor",
    "ceil": "ceil", "legacy": "floor",
}  # fmt: skip
_CROPPING = "tf_crop_and_resize"
_TRANSFORMATIONS = (
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
    "tf_half_pixel_for_nn", _CROPPING,
)  # fmt: skip


@dataclass(frozen=True)
class _Axis:
    inputs: int
    outputs: int
    scale: float
    crop: tuple[float, float]
    transformation: str

    def placement(self, real: Any) -> Placement:
        """With ONNX Runtime's order of operations, in the float type `real`."""
        inputs, outputs, scale = self.inputs, self.outputs, real(self.scale)
        centres = Placement(over=scale, centre=0.5, back=0.5, real=real)
        corners = Placement(inputs - 1, max(outputs - 1, 1), real=real)
        if self.transformation == "asymmetric":
            return Placement(over=scale, real=real)
        if self.transformation == "tf_half_pixel_for_nn":
            return centres._replace(back=0)
        if self.transformation == "half_pixel_symmetric":
            offset = real(inputs) / 2 * (1 - real(outputs) / (scale * real(inputs)))
            return centres._replace(offset=offset)
        if self.transformation == _CROPPING:
            start, end = map(real, self.crop)
            first = start if outputs > 1 else real(0.5) * (start + end)
            return corners._replace(offset=first * real(inputs - 1), span=end - start)
        is_lone = self.transformation == "pytorch_half_pixel" and outputs == 1
        return corners if is_lone or self.transformation == "align_corners" else centres

    def rule(self, kernel: Filter, nearest_mode: str, excludes: bool, antialias: bool) -> AxisRule:
        rule = AxisRule(self.inputs, self.outputs, kernel)
        if not (self.inputs and self.outputs):
            return rule
        if kernel.name != "nearest":
            return rule._replace(
                placement=self.placement(np.float64),
                edge="exclude" if excludes else "replicate",
                stretch=max(1 / self.scale, 1) if antialias else 1,
            )
        is_up = nearest_mode == "legacy" and self.scale < 1
        rounding = "ceil" if is_up else _ROUNDINGS[nearest_mode]
        if rounding in ("floor", "ceil"):  # in float32, as ONNX Runtime has it
            return rule._replace(placement=self.placement(np.float32), rounding=rounding)
        # A tie is exact, but for the error in a scale that the file gives as a float32.
        is_single = np.float32(self.scale).item() == self.scale
        slack = 2**-24 if is_single and self.transformation != "align_corners" else 2**-48
        return rule._replace(placement=self.placement(np.float64), rounding=rounding, slack=slack)


def _litert_rule(
    inputs: int, outputs: int, corners: bool, centres: bool, is_bytes: bool
) -> AxisRule:
    """LiteRT's rounding errors decide which pixel it takes, so this has its very arithmetic."""
    ends = corners and outputs > 1
    spanned, steps = inputs - ends, max(outputs - ends, 1)
    if is_bytes and not (corners or centres):  # in 16.16 fixed point
        placement = Placement((spanned << 16) // steps + 1, 2**16)
    else:
        step = float(np.float32(spanned) / np.float32(steps))
        placement = Placement(step, centre=0.5 * centres, real=np.float32)
    rounding: Rounding = "half_up" if corners else "floor"
    return AxisRule(inputs, outputs, FILTERS["nearest"], placement, rounding=rounding)


@op("LiteRTResizeNearest", host=["sizes"], internal=True)
def litert_resize_nearest(x: Tensor, sizes: HostArray, *, corners: int, centres: int) -> Tensor:
    if x.ndim != 4 or min(sizes) < 0:
        raise ModelError(f"it cannot resize {x.shape} to {ints(sizes)}")
    order, options = memory_order(x), (bool(corners), bool(centres), x.itemsize == 1)
    rules = {
        order.index(a): _litert_rule(x.shape[a], n, *options) for a, n in enumerate(ints(sizes), 2)
    }
    return restored(resample("Resize", x.transpose(order), rules), order)  # type: ignore[no-any-return]


def _check(name: str, value: str, known: Collection[str]) -> None:
    if value not in known:
        raise ModelError(f"{name} {value!r} is not supported")


def _sizes_and_scales(
    inputs: Sequence[int], scales: HostArray | None, sizes: HostArray | None, policy: str
) -> list[tuple[int, float]]:
    """Opset 11 gives an empty tensor for the one of `scales` and `sizes` that it leaves out."""
    given = [each for each in (scales, sizes) if each is not None and each.size]
    if len(given) != 1 or given[0].shape != (len(inputs),):
        raise ModelError(f"it needs either scales or sizes, one for each of {len(inputs)} axes")
    if given[0] is scales:
        outputs = given[0].astype(np.float32) * np.array(inputs, np.float32)
        if not np.all((given[0] > 0) & np.isfinite(outputs)):
            raise ModelError(f"its scales, {given[0].tolist()}, must be positive and finite")
        return list(zip(ints(outputs), given[0].tolist(), strict=True))
    if min(wanted := ints(sizes)) < 0:
        raise ModelError(f"its sizes, {wanted}, must not be negative")
    ratios = [size / n if n else 1.0 for size, n in zip(wanted, inputs, strict=True)]
    if policy == "stretch":
        return list(zip(wanted, ratios, strict=True))
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return [(int(scale * n + 0.5), scale) for n in inputs]


def _crops(roi: HostArray | None, count: int) -> list[tuple[float, float]]:
    if roi is None or roi.shape != (2 * count,) or not np.isfinite(roi).all():
        raise ModelError(f"{_CROPPING} needs a roi of {2 * count} finite numbers")
    return list(zip(roi[:count].tolist(), roi[count:].tolist(), strict=True))


@op("Resize", host=["roi", "scales", "sizes"])
def resize(
    x: Tensor,
    roi: HostArray | None = None,
    scales: HostArray | None = None,
    sizes: HostArray | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    transformation, policy = coordinate_transformation_mode, keep_aspect_ratio_policy
    _check(
        "mode", mode, ("nearest",) if x.dtype == dtypes.bool_ else ("nearest", "linear", "cubic")
    )
    _check("coordinate_transformation_mode", transformation, _TRANSFORMATIONS)
    _check("nearest_mode", nearest_mode, _ROUNDINGS)
    _check("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    axes = [normalize_axis(axis, x.ndim) for axis in axes or range(x.ndim)]
    if len(set(axes)) != len(axes):
        raise ModelError(f"its axes, {axes}, repeat")
    targets = _sizes_and_scales([x.shape[axis] for axis in axes], scales, sizes, policy)
    crops = _crops(roi, len(axes)) if transformation == _CROPPING else [(0.0, 1.0)] * len(axes)
    kernel = cubic(cubic_coeff_a) if mode == "cubic" else FILTERS[mode]
    options = kernel, nearest_mode, bool(exclude_outside), bool(antialias)

    order = memory_order(x)
    resized = {
        order.index(axis): _Axis(x.shape[axis], outputs, scale, crop, transformation)
        for axis, (outputs, scale), crop in zip(axes, targets, crops, strict=True)
        if (scale, crop) != (1, (0, 1)) or outputs != x.shape[axis]
    }
    if not resized:
        return x
    rules = {number: axis.rule(*options) for number, axis in resized.items()}
    y = resample("Resize", x.transpose(order), rules)
    if transformation == _CROPPING and y.size:
        y = _extrapolated(y, resized, extrapolation_value)
    return restored(y, order)  # type: ignore[no-any-return]


@op("ResizeUnlessLarger", host=["sizes"], internal=True, passes_on=resize)
def resize_unless_larger(x: Tensor, sizes: HostArray, **attributes: Any) -> Tensor:
    """It leaves an image that would only gain pixels to a later Resize: see passes/resizes.py."""
    *others, height, width = sizes.tolist()
    is_larger = x.ndim == 4 and height * width > x.shape[2] * x.shape[3]
    return (
        x if is_larger and others in ([], [*x.shape[:2]]) else resize(x, sizes=sizes, **attributes)
    )


def _extrapolated(y: Tensor, axes: dict[int, _Axis], value: float) -> Tensor:
    """`y` with `value` wherever a crop reaches outside the input."""
    filling = np.array(value).astype(y.dtype)[()]
    for number, axis in axes.items():
        places = axis.placement(np.float32).places(axis.outputs)
        outside = (places < 0) | (places > np.float32(axis.inputs - 1))
        if outside.any():
            mask = upload(outside.reshape(-1, *[1] * (y.ndim - 1 - number)), y.device)
            y = xlk.where(mask, filling, y)
    return y
