"""Fourier transforms as matrix products, and the windows and filters that go with them.

A complex number is a last axis of two. A short transform is one product. A long one is split into
two of its factors, or is a convolution with a chirp (Bluestein's way) if it has no small ones.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

import xlk
from xlk.calls.transfers import HostArray
from xlk.core import dtypes
from xlk.core.dtypes import DType
from xlk.core.layout import normalize_axis
from xlk.errors import ModelError
from xlk.models.constants import check_foldable, upload
from xlk.models.ops.elementwise import converted, widened
from xlk.models.ops.table import op
from xlk.runtime.device import Device
from xlk.tensor import Tensor

_MAX_DIRECT = 512


def _roots(powers: HostArray, length: int) -> Any:
    """Of unity. Those on the axes are exact, so that a real spectrum's ends are real."""
    roots = np.exp(-2j * np.pi * (powers % length) / length)
    return np.where(4 * powers % length, roots, roots.round())


def _pairs(z: HostArray) -> HostArray:
    return np.stack([z.real, z.imag], -1)


def _matrix(length: int, parts: int, bins: int) -> HostArray:
    roots = _roots(np.outer(np.arange(length), np.arange(bins)), length)
    return _pairs(np.stack([roots, 1j * roots][:parts], 1)).reshape(length * parts, 2 * bins)


def _twiddles(rows: int, columns: int) -> HostArray:
    return _pairs(_roots(np.outer(np.arange(rows), np.arange(columns)), rows * columns))


def _chirp(length: int, sign: int) -> HostArray:
    return _pairs(_roots(sign * np.arange(length) ** 2, 2 * length))


@lru_cache(maxsize=16)
def _uploaded(device: Device, dtype: DType, make: Callable[..., HostArray], *sizes: int) -> Tensor:
    return upload(make(*sizes).astype(dtype), device)


def _table(like: Tensor, make: Callable[..., HostArray], *sizes: int) -> Tensor:
    return _uploaded(like.device, like.dtype, make, *sizes)


def _times(a: Tensor, b: Tensor) -> Tensor:
    if a.shape[-1] == 1:
        return xlk.multiply(a, b)
    (p, q), (r, s) = ((x[..., 0], x[..., 1]) for x in (a, b))
    return xlk.stack([p * r - q * s, p * s + q * r], axis=-1)


def _swapped(x: Tensor) -> Tensor:
    """With the real and imaginary parts exchanged, before and after, a transform is its inverse."""
    return _with_length(x, 2, -1)[..., ::-1]


def _with_length(x: Tensor, length: int, axis: int = -2) -> Tensor:
    """Cut short, or padded with zeros."""
    if (missing := length - x.shape[axis]) <= 0:
        return x[..., :length, :] if axis == -2 else x
    return xlk.pad(x, [(0, missing * (i == x.ndim + axis)) for i in range(x.ndim)])


def _transform(x: Tensor, bins: int) -> Tensor:
    """The first `bins` of the spectra of `[signals, length, 1 or 2]`."""
    count, length, parts = x.shape
    if length <= _MAX_DIRECT:
        flat = x.reshape(count, length * parts) @ _table(x, _matrix, length, parts, bins)
        return flat.reshape(count, bins, 2)
    rows = max(n for n in range(1, min(math.isqrt(length), _MAX_DIRECT) + 1) if length % n == 0)
    if rows == 1:
        return _by_chirp(x)[:, :bins]
    columns = length // rows
    y = x.reshape(count, columns, rows, parts).transpose(0, 2, 1, 3)
    y = _transform(y.reshape(count * rows, columns, parts), columns)
    y = _times(y.reshape(count, rows, columns, 2), _table(x, _twiddles, rows, columns))
    y = _transform(y.transpose(0, 2, 1, 3).reshape(count * columns, rows, 2), rows)
    y = y.reshape(count, columns, rows, 2).transpose(0, 2, 1, 3)
    return y.reshape(count, length, 2)[:, :bins]


def _by_chirp(x: Tensor) -> Tensor:
    length = x.shape[1]
    chirp, back = _table(x, _chirp, length, 1), _table(x, _chirp, length, -1)
    size = 1 << (2 * length - 1).bit_length()
    around = xlk.concat([_with_length(back, size - length + 1), back[:0:-1]])
    spectrum = _transform(_with_length(_times(x, chirp), size), size)
    product = _times(spectrum, _transform(around[None], size) / size)
    return _times(_swapped(_transform(_swapped(product), length)), chirp)


def _check_signal(x: Tensor, is_one_sided: bool) -> None:
    if x.ndim < 2 or x.shape[-1] not in (1, 2) or not dtypes.is_float(x.dtype):
        raise ModelError(
            f"a signal is floats with a last axis of 1 or 2, not {x.shape} of {x.dtype}"
        )
    if is_one_sided and x.shape[-1] == 2:
        raise ModelError("a complex signal has no one-sided spectrum")


@op("DFT", host=["length", "axis"])
def fourier_transform(
    x: Tensor,
    length: HostArray | None = None,
    axis: HostArray | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Any:
    _check_signal(x, bool(onesided and not inverse))
    place = normalize_axis(-2 if axis is None else int(axis.item()), x.ndim)
    given = x.shape[place]
    size = (2 * given - 2 if inverse and onesided else given) if length is None else length.item()
    if place == x.ndim - 1 or size < 1:
        raise ModelError(f"axis {place} of {x.shape} has no transform of length {size}")
    moved = xlk.moveaxis(widened(x), place, -2)
    y = moved.reshape(math.prod(moved.shape[:-2]), given, x.shape[-1])
    if not inverse:
        y = _transform(_with_length(y, size), size // 2 + 1 if onesided else size)
    else:
        if onesided:  # each bin stands for its mirror image too, but for those that are their own
            y = _with_length(y, size // 2 + 1)
            bins = xlk.arange(y.shape[1], device=x.device)[:, None]
            y = xlk.where(2 * bins % size == 0, y, 2 * y)
        y = _swapped(_transform(_swapped(_with_length(y, size)), size)) / size
        y = y[..., :1] if onesided else y
    return converted(xlk.moveaxis(y.reshape(*moved.shape[:-2], *y.shape[1:]), -2, place), x.dtype)


@op("STFT", host=["step", "length"])
def short_time_transform(
    x: Tensor,
    step: HostArray,
    window: Tensor | None = None,
    length: HostArray | None = None,
    *,
    onesided: int = 1,
) -> Any:
    x = x[..., None] if x.ndim == 2 else x  # as PyTorch exports a real signal
    _check_signal(x, bool(onesided))
    size = x.shape[1] if window is None else window.size
    size, hop = size if length is None else int(length.item()), int(step.item())
    fits = window is None or window.shape == (size,)
    if not (fits and x.ndim == 3 and 0 < size <= x.shape[1] and hop > 0):
        shapes = f"a signal of {x.shape}" + (
            "" if window is None else f" and a window of {window.shape}"
        )
        raise ModelError(f"frames of {size} in steps of {hop} do not fit {shapes}")
    starts = xlk.arange(0, x.shape[1] - size + 1, hop, device=x.device)
    frames = widened(xlk.take(x, starts[:, None] + xlk.arange(size, device=x.device), 1))
    frames = frames if window is None else frames * window[:, None]
    return converted(fourier_transform(frames, onesided=onesided), x.dtype)


def _window(weights: Sequence[float], size: HostArray, dtype: DType | None, periodic: int) -> Any:
    """The `weights` are those of the cosines of 0, 1 and 2 turns."""
    check_foldable((count := int(size.item()),), np.float64)
    angles = 2 * np.pi * np.arange(count) / (count if periodic else count - 1)
    terms = [weight * np.cos(turns * angles) for turns, weight in enumerate(weights)]
    return np.asarray(sum(terms), np.float32 if dtype is None else dtype)


@op("HannWindow", host=["size"], folds=True)
def hann(size: HostArray, *, output_datatype: DType | None = None, periodic: int = 1) -> Any:
    return _window((0.5, -0.5), size, output_datatype, periodic)


@op("BlackmanWindow", host=["size"], folds=True)
def blackman(size: HostArray, *, output_datatype: DType | None = None, periodic: int = 1) -> Any:
    return _window((0.42, -0.5, 0.08), size, output_datatype, periodic)


@op("HammingWindow", host=["size"], folds=True)
def hamming(
    size: HostArray,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: DType | None = None,
    periodic: int = 1,
) -> Any:
    return _window((alpha, -beta), size, output_datatype, periodic)


@op("MelWeightMatrix", host=["bands", "length", "rate", "low", "high"], folds=True)
def mel_weights(
    bands: HostArray,
    length: HostArray,
    rate: HostArray,
    low: HostArray,
    high: HostArray,
    *,
    output_datatype: DType | None = None,
) -> HostArray:
    """Triangles whose corners are whole bins, evenly spaced on the mel scale."""
    count, size = int(bands.item()), int(length.item())
    check_foldable((size // 2 + 1, count + 2), np.float64)
    lowest, highest = (math.log1p(hertz.item() / 700) for hertz in (low, high))
    mels = np.linspace(lowest, highest, count + 2, endpoint=False)
    corners = (size + 1) * 700 * np.expm1(mels) // rate.item()
    left, top, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(size // 2 + 1)[:, None]
    slopes = np.where(bins < top, bins - left, right - bins)
    slopes = slopes / np.maximum(np.where(bins < top, top - left, right - top), 1)
    weights = np.where(bins == top, 1, slopes.clip(0))
    return weights.astype(np.float32 if output_datatype is None else output_datatype)
