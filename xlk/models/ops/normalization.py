"""Softmax, and the norms that work along chosen axes or with stored statistics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import xlk
from xlk import nn
from xlk.core import dtypes
from xlk.core.layout import normalize_axis
from xlk.errors import ModelError
from xlk.functions.views import with_axes_after
from xlk.models.ops.elementwise import converted, widened
from xlk.models.ops.layout import along_axes, pointwise
from xlk.models.ops.table import Array, op
from xlk.tensor import Tensor


def _axes_from(axis: int, x: Tensor) -> tuple[int, ...]:
    return tuple(range(normalize_axis(axis, x.ndim), x.ndim))


@op("Softmax")
def softmax(x: Tensor, *, axis: int = -1, flattens: bool = False) -> Array:
    return along_axes(nn.softmax, x, _axes_from(axis, x) if flattens else (axis,))


@op("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int = -1, flattens: bool = False) -> Array:
    return along_axes(nn.log_softmax, x, _axes_from(axis, x) if flattens else (axis,))


@op("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Array:
    """With constant statistics, a pass has made this `ScaleChannels`."""
    if training_mode:
        raise ModelError("training mode is not supported")
    factor = scale * xlk.rsqrt(widened(variance) + epsilon)
    return scale_channels(x, factor, bias - mean * factor)


@op("ScaleChannels", internal=True)
def scale_channels(x: Tensor, scale: Tensor, offset: Tensor, *, rank: int = 0) -> Tensor:
    """Before opset 9, a batch norm might have statistics for each pixel too. One that stands for a
    convolution has the `rank` that x must have."""
    would_broadcast = x.shape[1:2] == (1,) and scale.ndim == 1 and scale.size > 1
    if would_broadcast or rank not in (0, x.ndim):
        raise ModelError(f"its weights for {len(scale)} channels do not fit the shape {x.shape}")
    by_channel = (with_axes_after(y, x.ndim - 1 - y.ndim) for y in (scale, offset))
    return pointwise(lambda y, a, b: converted(y * a + b, x.dtype), x, *by_channel)


@op("Standardize", internal=True)
def standardize(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    axes: Sequence[int],
    epsilon: float,
) -> Array:
    """A layer norm over any axes. `scale` and `bias` broadcast against x."""
    places = sorted(normalize_axis(axis, x.ndim) for axis in axes)
    last = list(range(x.ndim - len(places), x.ndim))
    shape = tuple(x.shape[axis] for axis in places)
    if places == last and all(y is None or y.shape == shape for y in (scale, bias)):
        return converted(nn.layer_norm(x, shape, scale, bias, epsilon), x.dtype)
    y = xlk.moveaxis(nn.layer_norm(xlk.moveaxis(x, places, last), shape, eps=epsilon), last, places)
    y = y if scale is None else pointwise(xlk.multiply, y, scale)
    return converted(y if bias is None else pointwise(xlk.add, y, bias), x.dtype)


@op("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: Sequence[bool],
) -> Array:
    y = standardize(x, scale, bias, axes=(axes := _axes_from(axis, x)), epsilon=epsilon)
    if not any(outputs[1:]):
        return y
    if stash_type != 1:
        raise ModelError("statistics of another dtype than float32 are not supported")
    wide = converted(x, dtypes.float32)
    return y, wide.mean(axes, keepdims=True), xlk.rsqrt(wide.var(axes, keepdims=True) + epsilon)


@op("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    shape = x.shape[normalize_axis(axis, x.ndim) :]
    if scale.shape == shape:
        return converted(nn.rms_norm(x, shape, scale, epsilon), scale.dtype)
    return converted(nn.rms_norm(x, shape, None, epsilon) * scale, scale.dtype)


@op("LpNormalization")
def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Array:
    if p not in (1, 2):
        raise ModelError(f"p={p} is not supported")

    def normalize(x: Tensor, axes: tuple[int, ...]) -> Array:
        wide = widened(x)
        total = (abs(wide) if p == 1 else wide * wide).sum(axes, keepdims=True)
        norm = total if p == 1 else xlk.sqrt(total)
        return converted(xlk.where(norm == 0, 0, wide / norm), x.dtype)

    return along_axes(normalize, x, (axis,))


@op("MeanVarianceNormalization")
def mean_variance_norm(x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Any:
    def normalize(x: Tensor, axes: tuple[int, ...]) -> Array:
        wide = widened(x)
        mean, deviation = wide.mean(axes, keepdims=True), wide.std(axes, keepdims=True)
        return converted((wide - mean) / (deviation + epsilon), x.dtype)

    return along_axes(normalize, x, axes or range(x.ndim))


@op("ScaledDotProduct", internal=True)
def scaled_dot_product(
    q: Tensor,
    keys: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float,
    axis: int,
    flattens: bool = False,
) -> Tensor:
    """`softmax(q @ keys * scale + mask) @ v`, as a pass found it. Only now are the ranks known."""
    if min(q.ndim, keys.ndim, v.ndim) >= 2:
        batch = xlk.broadcast_shapes(q.shape[:-2], keys.shape[:-2])
        shape = (*batch, q.shape[-2], keys.shape[-1])
        fits = mask is None or xlk.broadcast_shapes(mask.shape, shape) == shape
        if fits and axis in (-1, len(shape) - 1) and q.size and keys.size:
            return nn.scaled_dot_product_attention(q, keys.mT, v, mask, scale=scale)
    scores = xlk.matmul(q, keys) * scale
    scores = scores if mask is None else scores + mask
    return xlk.matmul(softmax(scores, axis=axis, flattens=flattens), v)
