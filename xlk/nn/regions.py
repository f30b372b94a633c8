"""Layers that sample a feature map between its pixels, as torchvision has them."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import numpy as np

from xlk.calls import transfers
from xlk.calls.dispatch import apply, borrowing
from xlk.calls.transfers import Out, TensorLike
from xlk.compiler.plans.geometry.regions import plan_deformed_windows, plan_roi_align
from xlk.compiler.plans.window import (
    DenseLayout,
    PaddingLike,
    PairLike,
    as_pair,
    check_dense_layout,
)
from xlk.errors import naming
from xlk.functions.assembly import concat
from xlk.nn.convolution import checked_filters, conv2d
from xlk.nn.volumes import check_operands, with_taps_as_channels
from xlk.tensor import Tensor

__all__ = ["deform_conv2d", "roi_align"]

# Of a bin along each axis. More would only keep the device busy for hours.
_MAX_SAMPLES = 1024


def checked_samples(sampling_ratio: int) -> int:
    """0 stands for as many as a bin has pixels."""
    if (samples := operator.index(sampling_ratio)) > _MAX_SAMPLES:
        raise ValueError(f"sampling_ratio must be at most {_MAX_SAMPLES}, not {samples}")
    return max(samples, 0)


@borrowing
def roi_align(
    x: TensorLike,
    boxes: TensorLike | Sequence[TensorLike],
    output_size: PairLike,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    layout: DenseLayout = "NCHW",
    out: Out = None,
) -> Tensor:
    """Each box of `x` as `output_size` bins, each the mean of `sampling_ratio`² bilinear samples,
    or by default of about one for each pixel. `boxes` has rows of (image, x0, y0, x1, y1), or is a
    list with rows of (x0, y0, x1, y1) for each image. `spatial_scale` turns those into pixels."""
    with naming("roi_align"):
        size, samples = as_pair("output_size", output_size), checked_samples(sampling_ratio)
        parameters = size, samples, bool(aligned), False, check_dense_layout(layout)
        owners = None
        if isinstance(boxes, list | tuple) and boxes and np.ndim(boxes[0]) == 2:
            x, *parts = transfers.as_tensors(x, *boxes, out=out)
            if x.ndim != 4 or len(parts) > len(x) or any(y.shape[1:] != (4,) for y in parts):
                shapes = ", ".join(str(part.shape) for part in parts)
                raise ValueError(
                    f"each image of {x.shape} needs boxes of shape (count, 4), not {shapes}"
                )
            boxes = parts[0] if len(parts) == 1 else concat(parts)
            owners = np.arange(len(parts), dtype=np.int32).repeat([len(part) for part in parts])
    return apply("roi_align", plan_roi_align, (x, boxes, owners, spatial_scale), parameters, out)


@borrowing
def deform_conv2d(
    x: TensorLike,
    offset: TensorLike,
    weight: TensorLike,
    bias: TensorLike = None,
    stride: PairLike = 1,
    padding: PaddingLike = 0,
    dilation: PairLike = 1,
    mask: TensorLike = None,
    *,
    layout: DenseLayout = "NCHW",
    out: Out = None,
) -> Tensor:
    """`conv2d` whose taps are displaced. For each pixel of the result, `offset` has the channels
    (down, across) of each tap, and `mask` a factor for each tap; both may have such channels for
    several groups of `x`'s. The weight's own groups follow from its shape."""
    with naming("deform_conv2d"):
        x, offset, weight = transfers.as_tensors(x, offset, weight, out=out)
        if x.ndim != 4 or weight.ndim != 4:
            raise ValueError(
                f"x and weight must be 4-d, not of shapes {x.shape} and {weight.shape}"
            )
        is_last = check_dense_layout(layout) == "NHWC"
        channels = x.shape[-1 if is_last else 1]
        groups = max(channels // max(weight.shape[1], 1), 1)
        filters = checked_filters(weight.shape, stride, padding, dilation, groups, layout)
        shape = list(offset.shape)
        if offset.ndim == 4:
            shape[-1 if is_last else 1] = len(weight)
        bias = check_operands(x, channels, weight, bias, groups, out, tuple(shape))
    windows = apply("deform_conv2d", plan_deformed_windows, (x, offset, mask), (filters,))
    flat = with_taps_as_channels(
        weight.reshape(*weight.shape[:2], math.prod(weight.shape[2:]), 1, 1)
    )
    images = windows if is_last else windows.transpose(0, 3, 1, 2)
    return conv2d(images, flat, bias, groups=groups, layout=layout, out=out)
