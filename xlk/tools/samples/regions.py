"""Rows for the layers that sample or slide over volumes and regions."""

from __future__ import annotations

from typing import Any

import numpy as np

from xlk.tools.samples.operands import Array, Function, Operand, data, some
from xlk.tools.samples.table import call, row

_LAST: dict[str, Any] = {"layout": "NHWC"}


def _in_any_layout(oracle: Function, maps: int = 1) -> Function:
    """The first `maps` arguments, a mask and the result have their channels where `layout` says."""

    def moved(*given: Any, layout: str = "NCHW", **options: Any) -> Array:
        axis = 1 if layout == "NCHW" else -1
        options.update({k: np.moveaxis(x, axis, 1) for k, x in options.items() if k == "mask"})
        first = [np.moveaxis(x, axis, 1) for x in given[:maps]]
        return np.moveaxis(oracle(*first, *given[maps:], **options), 1, axis)

    return moved


def _weighted(taps: Array, weight: Array, bias: Any) -> Array:
    """`taps` is (image, channel, tap, pixels...)."""
    groups = taps.shape[1] // weight.shape[1]
    pairs = zip(np.split(taps, groups, 1), np.split(weight, groups), strict=True)
    sums = [np.einsum("nct...,oct->n...o", x, w.reshape(*w.shape[:2], -1)) for x, w in pairs]
    return np.moveaxis(np.concat(sums, -1) + (0 if bias is None else bias), -1, 1)


@_in_any_layout
def _conv3d(
    x: Array,
    weight: Array,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Array:
    steps, sides, gaps = (np.broadcast_to(each, 3) for each in (stride, padding, dilation))
    x = np.pad(x, [(0, 0), (0, 0), *((n, n) for n in sides)])
    room = x.shape[2:] - (np.array(weight.shape[2:]) - 1) * gaps
    starts = (tap * gaps for tap in np.ndindex(weight.shape[2:]))
    taps = [x[(..., *map(slice, start, start + room, steps))] for start in starts]
    return _weighted(np.stack(taps, 2), weight, bias)


op = row("nn.conv3d", _conv3d)
op.sized(
    lambda n, m: call(
        data(1 + n % 2, 3, 1 + n % 7, some(m) % 31 + 1, 5), data(4, 3, 2, 3, 1), None, 1, 1
    )
)
op.tiny("nhwc", data(1, 4, 3, 5, 6), data(5, 6, 3, 2, 2), data(5), (2, 1, 1), 1, **_LAST)


def _tents(places: Array, extent: int) -> Array:
    """The weight of each pixel of an axis in the samples at these places."""
    return (1 - abs(places[..., None] - np.arange(extent))).clip(0)


def _pooling(start: float, length: float, bins: int, samples: int, extent: int) -> Array:
    count = samples if samples > 0 else max(int(np.ceil(length / bins)), 0)
    places = start + (np.arange(bins)[:, None] + (np.arange(count) + 0.5) / count) * length / bins
    is_near = (places >= -1) & (places <= extent)
    return (_tents(places.clip(0, extent - 1), extent) * is_near[..., None]).sum(1) / max(count, 1)


@_in_any_layout
def _roi_align(
    x: Array,
    boxes: Array,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Array:
    size = np.broadcast_to(output_size, 2)
    y = np.zeros((len(boxes), x.shape[1], *size))
    for result, (image, *corners) in zip(y, boxes, strict=True):
        starts, ends = np.reshape(corners, (2, 2))[:, ::-1] * spatial_scale - 0.5 * aligned
        lengths = ends - starts if aligned else (ends - starts).clip(1)
        down, across = map(_pooling, starts, lengths, size, [sampling_ratio] * 2, x.shape[2:])
        result[...] = down @ x[int(image)] @ across.T
    return y


def _boxes(count: int) -> Operand:
    """Of the first image. Some reach outside it."""
    return data(count, 5, values=lambda x: x * [0, 3, 3, 4, 4] + [0, 1, 1, 7, 6])


def _boxed(n: int, m: int) -> Any:
    x = data(1 + n % 2, 1 + m % 5, some(n), some(m))
    return call(x, _boxes(n % 11), (1 + m % 5, 3), 0.5)


op = row("nn.roi_align", _roi_align)
op.sized(_boxed)
op.tiny("nchw", data(1, 3, 7, 9), _boxes(3), (2, 3))
op.tiny("nhwc", data(1, 7, 9, 19), _boxes(2), 2, 0.75, 2, True, **_LAST)


def _deform_conv2d(
    x: Array,
    offset: Array,
    weight: Array,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    mask: Any = None,
) -> Array:
    images, kernel, size = len(x), weight.shape[2:], offset.shape[2:]
    steps, sides, gaps = (np.broadcast_to(n, 2)[:, None, None] for n in (stride, padding, dilation))
    taps = np.indices(kernel).reshape(2, -1).T[..., None, None]
    places = offset.reshape(images, -1, len(taps), 2, *size) + taps * gaps
    down, across = map(
        _tents, np.moveaxis(places + np.indices(size) * steps - sides, 3, 0), x.shape[2:]
    )
    fields = x.reshape(images, places.shape[1], -1, *x.shape[2:])
    samples = np.einsum("nftijy,nfcyx,nftijx->nfctij", down, fields, across, optimize=True)
    samples = samples * (1 if mask is None else mask.reshape(images, -1, 1, len(taps), *size))
    return _weighted(samples.reshape(images, -1, len(taps), *size), weight, bias)


def _displaced(n: int, m: int) -> Any:
    size = some(n) % 37 + 1, some(m) % 41 + 1
    return call(data(1 + n % 2, 4, *size), data(1 + n % 2, 18, *size), data(5, 4, 3, 3), padding=1)


op = row("nn.deform_conv2d", _in_any_layout(_deform_conv2d, maps=2))
op.sized(_displaced)
offsets, factors = data(1, 3, 4, 16, values=lambda x: 3 * x), data(1, 3, 4, 8)
op.tiny("masked", data(1, 4, 5, 6), offsets, data(5, 6, 2, 2), data(5), mask=factors, **_LAST)
