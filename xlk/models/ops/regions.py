"""Ops that sample a feature map between its pixels."""

from __future__ import annotations

import math
from typing import Any

from xlk.calls.dispatch import apply
from xlk.compiler.plans.geometry.regions import plan_deformed_windows, plan_roi_align
from xlk.compiler.plans.window import as_pair
from xlk.errors import ModelError
from xlk.models.constants import Constant
from xlk.models.ops.convolution import convolution
from xlk.models.ops.indexing import in_range
from xlk.models.ops.layout import channels_first
from xlk.models.ops.table import op
from xlk.models.ops.volumes import rearranged
from xlk.models.ops.windows import geometry
from xlk.nn.convolution import checked_filters
from xlk.nn.regions import checked_samples
from xlk.nn.volumes import with_taps_as_channels
from xlk.tensor import Tensor

_IS_ALIGNED = {"half_pixel": True, "output_half_pixel": False}
_TAKES_LARGEST = {"avg": False, "max": True}


@op("RoiAlign")
def roi_align(
    x: Tensor,
    boxes: Tensor,
    owners: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    size = as_pair("the output's size", (output_height, output_width))
    rules = _IS_ALIGNED[coordinate_transformation_mode], _TAKES_LARGEST[mode]
    operands = x.transpose(0, 2, 3, 1), boxes, in_range(owners, len(x), least=0), spatial_scale
    parameters = size, checked_samples(sampling_ratio), *rules, "NHWC"
    return channels_first(apply("RoiAlign", plan_roi_align, operands, parameters))


@op("DeformConv", packs=["weight", "bias"], passes_on=geometry)
def deformable_convolution(
    x: Tensor,
    weight: Tensor | Constant,
    offset: Tensor,
    bias: Tensor | Constant | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **attributes: Any,
) -> Tensor:
    if x.ndim != 4:
        raise ModelError(f"a {x.ndim - 2}-d input is not supported, only a 2-d one")
    window, taps = geometry(x.shape, weight.shape[2:], **attributes), math.prod(weight.shape[2:])
    if x.shape[1] != group * weight.shape[1] or offset.shape[1:2] != (2 * taps * offset_group,):
        shapes = f"the input {x.shape}, the weight {weight.shape} and the offset {offset.shape}"
        raise ModelError(f"{shapes} do not fit {group} groups and {offset_group} of offsets")
    settings = window.stride, window.padding, window.dilation, group
    filters = checked_filters(weight.shape, *settings, "NCHW")
    windows = apply("DeformConv", plan_deformed_windows, (x, offset, mask), (filters,))
    (flat,) = rearranged(
        weight, "taps", lambda w: [with_taps_as_channels(w.reshape(*w.shape[:2], taps, 1, 1))]
    )
    return convolution(channels_first(windows), flat, bias, group=group)
