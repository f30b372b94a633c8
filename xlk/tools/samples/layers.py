"""The rows of `xlk.nn`, but for its activations, and of quantized weights."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import xlk
from xlk import nn
from xlk.tools.samples.filters import WINDOW, resizing, sampled
from xlk.tools.samples.operands import (
    Array,
    Function,
    Operand,
    crop,
    data,
    f32,
    pixels,
    some,
    u8,
    unit,
)
from xlk.tools.samples.reductions import each_row
from xlk.tools.samples.table import ROWS, Arguments, call, row


def _planes(n: int, m: int, layout: str = "NCHW", dtype: Any = f32) -> Operand:
    """A batch of images of five channels."""
    batch, size = 1 + n % 2, (some(n), some(m) % 97 or 1)
    return data(batch, *((5, *size) if layout == "NCHW" else (*size, 5)), dtype=dtype)


def _in_any_layout(oracle: Function) -> Function:
    def moved(x: Array, *others: Any, layout: str = "NCHW", **options: Any) -> Array:
        axis = -3 if layout == "NCHW" else -1
        return np.moveaxis(oracle(np.moveaxis(x, axis, -3), *others, **options), -3, axis)

    return moved


def _layer(kind: Function) -> Function:
    return lambda x, *weights, **options: kind(*weights, **options)(x)


def _activated(oracle: Function) -> Function:
    def layer(*operands: Any, activation: str | None = None, **options: Any) -> Array:
        y = oracle(*operands, **options)
        return ROWS[f"nn.{activation}"].oracle(y) if activation else y

    return layer


def _softmax(x: Array, axis: int = -1) -> Array:
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def _standard(x: Array, axis: Any) -> Array:
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


def _by_channel(values: Array) -> Array:
    return values[:, None, None]


op = row("nn.softmax", _softmax)
op.sized(each_row)
op.check("norms", "softmax of rows", data(37, 301, values=lambda x: 3 * x))
op.check("norms", "softmax of columns", data(37, 301, values=lambda x: 3 * x), 0)
op.tiny("along", data(3, 301))
op.tiny("across", data(37, 35), axis=0)

op = row("nn.layer_norm", lambda x, shape: _standard(x, -1))
op.sized(lambda n, m: call(crop(n, m), m, data(m), data(m)))
op.check("norms", "layer_norm", data(37, 301), 301)
op.tiny("short", data(21, 3), 3)

row("nn.log_softmax", lambda x, axis: np.log(_softmax(x, axis))).sized(each_row)
op = row("nn.normalize_l2", lambda x, axis: x / np.linalg.norm(x, axis=axis, keepdims=True))
op.sized(each_row)
op = row("nn.rms_norm", lambda x, shape: x / np.sqrt((x**2).mean(-1, keepdims=True)))
op.sized(lambda n, m: call(crop(n, m), m))
op = row("nn.grn", lambda x, bias: x / np.sqrt((x**2).sum(1, keepdims=True) + bias))
op.sized(lambda n, m: call(_planes(n, m), 1e-3))
row("nn.instance_norm", lambda x: _standard(x, WINDOW)).sized(lambda n, m: call(_planes(n, m)))
op = row(
    "nn.group_norm", lambda x, _, w, b: _standard(x, (1, 2, 3)) * _by_channel(w) + _by_channel(b)
)
op.sized(lambda n, m: call(_planes(n, m), 1, data(5), data(5)))
op.tiny("pixels", data(1, 57, 58, 5).viewed(lambda x: x.transpose(0, 3, 1, 2)), 1, data(5), data(5))
op = row(
    "nn.batch_norm", lambda x, mean, var: (x - _by_channel(mean)) / _by_channel(var + 1e-5) ** 0.5
)
op.sized(lambda n, m: call(_planes(n, m), data(5), unit(5)))
op = row("nn.prelu", lambda x, weight: np.where(x > 0, x, x * _by_channel(weight)))
op.sized(lambda n, m: call(_planes(n, m), data(5)))
op = row("nn.rotate_half", lambda x: np.hstack([-np.hsplit(x, 2)[1], np.hsplit(x, 2)[0]]))
op.sized(lambda n, m: call(data(n, 2 * m)))


def _levels(rows: int, columns: int, low: int, high: int, noise: float = 0.4) -> Operand:
    """Each run of 32 reaches both ends of the range, so that to quantize is to round."""

    def values(draws: Array) -> Array:
        x = np.rint(low + 1 + abs(draws) * (high - low - 2)) + noise * draws
        x[:, ::32], x[:, 1::32] = low, high
        return x

    return data(rows, columns, values=values)


def _whole(rows: int, columns: int) -> Operand:
    return _levels(rows, columns, -127, 127, noise=0)


def _qmatmul(x: Any, weight: Any, bits: Any, activations: Any = "float", **options: Any) -> Any:
    return xlk.qmatmul(x, xlk.quantize(weight, bits, **options), activations=activations)


def _qlinear(x: Any, weight: Any, bias: Any) -> Any:
    return nn.QLinear(xlk.quantize(weight, 4, group_size=32), bias)(x)


op = row("quantize", np.rint, lambda w: xlk.quantize(w, 4, group_size=32).dequantize())
op.sized(lambda n, m: call(data(some(n), 70)))
op.tiny("and back", _levels(19, 70, -7, 7))

op = row("qmatmul", lambda x, weight, *_, **__: x @ np.rint(weight).T, _qmatmul)
op.sized(
    lambda n, m: [call(crop(n, 64), data(40, 64), 4, x, group_size=32) for x in ("float", "int8")]
)
for bits in (4, 8):
    for rows, kind in ((1, "float"), (67, "float"), (3, "int8")):
        operands = _whole(rows, 256), _levels(45, 256, 0, 2**bits - 1), bits, kind
        name = f"int{bits} by {rows} of {kind}"
        op.check("quantized", name, *operands, group_size=32, symmetric=False)
op.tiny("row", data(1, 70), _levels(19, 70, -7, 7), 4, group_size=32)
op.tiny("int8", _whole(3, 70), _levels(19, 70, -7, 7), 4, "int8", group_size=32)
op.tiny("rows", data(33, 40), _levels(19, 40, 0, 255), 8, symmetric=False)
op.tiny("rows of int8", _whole(33, 40), _levels(19, 40, 0, 255), 8, "int8", symmetric=False)
op.raced("rows", data(33, 70), _levels(19, 70, -7, 7), 4, group_size=32)

op = row("nn.QLinear", lambda x, weight, bias: x @ np.rint(weight).T + bias, _qlinear)
op.sized(lambda n, m: call(data(n, m % 5, 64), _levels(40, 64, -7, 7), data(40)))


def _patches(x: Array, size: Any, stride: int | None, padding: Any, fill: float = 0) -> Array:
    """The windows over the last two axes, on two more."""
    sides, stride = np.broadcast_to(size, 2).tolist(), stride or size
    totals = [2 * padding] * 2
    if padding == "same":
        totals = [
            max(k - 1 - (n - 1) % stride, 0) for n, k in zip(x.shape[-2:], sides, strict=True)
        ]
    margins = [(0, 0)] * (x.ndim - 2) + [(n // 2, n - n // 2) for n in totals]
    padded = np.pad(x, margins, constant_values=fill)
    return sliding_window_view(padded, sides, WINDOW)[..., ::stride, ::stride, :, :]


@_in_any_layout
def _conv2d(
    x: Array, weight: Array, bias: Any = None, stride: int = 1, padding: Any = 0, groups: int = 1
) -> Array:
    under = np.split(_patches(x, weight.shape[2:], stride, padding), groups, -5)
    each_group = partial(np.einsum, "...cyxij,ocij->...oyx", optimize=True)
    y = np.concat(list(map(each_group, under, np.split(weight, groups))), -3)
    return y if bias is None else y + _by_channel(bias)


@_in_any_layout
def _conv_transpose2d(
    x: Array, weight: Array, bias: Any, stride: int, padding: int = 0, **options: Any
) -> Array:
    """For one image."""
    groups, dilation = options.get("groups", 1), np.array(options.get("dilation", (1, 1)))
    size = (np.array(x.shape[1:]) - 1) * stride + (np.array(weight.shape[2:]) - 1) * dilation + 1
    y = np.zeros((groups * weight.shape[1], *size))
    for i, j in np.ndindex(weight.shape[2:]):
        tap = np.einsum("gcyx,gco->goyx", np.split(x, groups), np.split(weight[..., i, j], groups))
        spread = y[:, i * dilation[0] :: stride, j * dilation[1] :: stride]
        spread[:, : x.shape[1], : x.shape[2]] += np.concat(tap)
    y = y[:, padding : size[0] - padding, padding : size[1] - padding]
    return y if bias is None else y + _by_channel(bias)


_LAST: dict[str, Any] = {"layout": "NHWC"}
_PADDED: dict[str, Any] = {"padding": 1, "layout": "NHWC"}

op = row("nn.conv2d", _conv2d)
op.sized(lambda n, m: call(_planes(n, m), data(6, 5, 1 + m % 5, 3), None, 1, "same"))
op.check("convolution", "3x3", data(21, 23, 19), data(35, 19, 3, 3), **_PADDED)
op.check("convolution", "3x3 of planes", data(19, 21, 23), data(35, 19, 3, 3), padding=1)
op.check("convolution", "strided planes", data(19, 21, 23), data(35, 19, 3, 3), None, 2, 1)
op.check("convolution", "a first layer", data(37, 41, 3), data(17, 3, 5, 5), None, 2, 2, **_LAST)
op.check("convolution", "depthwise", data(21, 23, 19), data(19, 1, 3, 3), groups=19, **_PADDED)
op.check(
    "convolution", "depthwise planes", data(19, 21, 23), data(19, 1, 3, 3), padding=1, groups=19
)
op.tiny("nchw", data(3, 9, 11), data(9, 3, 3, 3), data(9), 2, 1)
op.tiny("nhwc", data(6, 7, 5), data(9, 5, 3, 2), **_PADDED)
op.tiny("nhwc/deep", data(3, 4, 180), data(9, 180, 3, 2), **_LAST)
op.tiny("nhwc/last", data(4, 11, 7), data(1, 7, 3, 3), **_PADDED)
op.tiny("multiplier", data(4, 9, 5), data(10, 1, 3, 3), groups=5, **_PADDED)
op.tiny("winograd", data(16, 5, 6), data(17, 16, 3, 3), padding=1)
op.tiny("depthwise", data(2, 7, 11), data(2, 1, 3, 3), padding=1, groups=2)
op.tiny("depthwise/nhwc", data(5, 7, 17), data(17, 1, 3, 3), groups=17, **_PADDED)
op.tiny("depthwise/fours", data(8, 8, 12), data(12, 1, 3, 3), None, 2, groups=12, **_PADDED)
op.raced("1x1", data(9, 7, 48), data(22, 48, 1, 1), **_LAST)
op.raced("winograd", data(16, 13, 10), data(37, 16, 3, 3), padding=1)
op.raced("patches", data(19, 21, 3), data(35, 3, 3, 3), **_PADDED)
op.raced("depthwise", data(31, 28, 35), data(35, 1, 3, 3), groups=35, **_PADDED)

op = row("nn.Conv2d", _activated(_conv2d), _layer(nn.Conv2d))
strided = data(12, 5, 3, 3), data(12), 2
op.sized(lambda n, m: call(_planes(n, m, "NHWC"), *strided, activation="relu", **_PADDED))
op.sized(lambda n, m: call(_planes(n, m, "NHWC"), data(5, 1, 3, 3), groups=5, **_PADDED))
for channels, side in ((64, 56), (128, 28), (256, 14)):
    x = data(1, side, side, channels)
    op.common(f"{channels} dense", x, data(channels, channels, 3, 3), **_PADDED)
    op.common(f"{channels} depthwise", x, data(channels, 1, 3, 3), groups=channels, **_PADDED)

op = row("nn.conv1d", lambda x, w, **same: _conv2d(x[:, :, None], w[:, :, None], **same)[:, :, 0])
op.sized(lambda n, m: call(data(2, 5, some(n)), data(6, 5, 1 + m % 9), padding="same"))

op = row("nn.conv_transpose2d", _conv_transpose2d)
op.sized(lambda n, m: call(_planes(n, m, "NHWC"), data(5, 2, 1 + m % 4, 2), data(2), 2, **_LAST))
op.check("convolution", "transposed", data(19, 21, 23), data(19, 5, 2, 2), None, 2)
op.tiny("nchw", data(3, 4, 9), data(3, 5, 3, 3), data(5), 2, 1)
op.tiny("nhwc", data(3, 4, 6), data(6, 4, 3, 2), data(4), 2, **_LAST)
op.tiny("depthwise", data(3, 5, 9), data(9, 1, 4, 3), None, 2, groups=9, dilation=(1, 3), **_LAST)

_linear = _activated(lambda x, weight, bias: x @ weight.T + bias)


def _mlp(x: Any, up: Any, bias: Any, down: Any) -> Any:
    return nn.MLP(nn.Linear(up, bias, activation="gelu"), nn.Linear(down), activation="relu")(x)


op = row("nn.Linear", _linear, _layer(nn.Linear))
op.sized(lambda n, m: call(data(n, m % 5, 64), data(40, 64), data(40), activation="gelu"))
layer = data(35, 19).on_host(), data(35).on_host()
op.check("convolution", "a layer", data(21, 23, 19), *layer, activation="relu")
op.tiny("relu", data(9, 21), data(131, 21), data(131), activation="relu")

op = row("nn.linear", _linear)
op.sized(lambda n, m: call(crop(n, m), data(some(n % 70), m), data(some(n % 70))))
op = row("nn.MLP", lambda x, w, b, down: _linear(x, w, b, activation="gelu").clip(0) @ down.T, _mlp)
op.sized(lambda n, m: call(data(n, m % 5, 64), data(40, 64), data(40), data(64, 40)))
op = row("nn.perm021fc", lambda x, weight: x.swapaxes(1, 2) @ weight)
op.sized(lambda n, m: call(data(n % 4, m, n % 50), data(m, 7)))


@_in_any_layout
def _max_pool(x: Array, size: int, stride: int | None = None, padding: Any = 0) -> Array:
    return _patches(x, size, stride, padding, -np.inf).max(WINDOW)


@_in_any_layout
def _avg_pool(x: Array, size: int, stride: int | None = None, padding: Any = 0) -> Array:
    return _patches(x, size, stride, padding).mean(WINDOW)


def _winners(x: Array, *window: Any) -> Array:
    under = _patches(x, *window, fill=-np.inf)  # type: ignore[misc]
    return under == under.max(WINDOW, keepdims=True)


def _returned(parts: Array, shape: Any, size: int, stride: int | None, padding: Any) -> Array:
    """The sum for each element of its `parts` in the windows that hold it."""
    places = _patches(1 + np.arange(np.prod(shape)).reshape(shape), size, stride, padding)
    total = np.zeros(1 + np.prod(shape))  # the first is for the padding
    np.add.at(total, places, parts)
    return total[1:].reshape(shape)


def _max_gradient(
    dy: Array, x: Array, size: int, stride: Any = None, padding: int = 0, layout: str = "NCHW"
) -> Array:
    if layout == "NHWC":
        planes = np.moveaxis(dy, 2, 0), np.moveaxis(x, 2, 0)
        return np.moveaxis(_max_gradient(*planes, size, stride, padding), 0, 2)
    window = size, stride, padding
    return _returned(dy[..., None, None] * _winners(x, *window), x.shape, *window)


def _mean_gradient(dy: Array, shape: Any, size: int, layout: str = "NCHW") -> Array:
    planes = shape if layout == "NCHW" else np.roll(shape, 1)
    spread = _in_any_layout(lambda y: _returned(y[..., None, None], planes, size, None, 0))
    return spread(dy / size**2, layout=layout)


def _adaptive(pick: Function, x: Array, count: int) -> Array:
    rows, columns = (
        [slice(i * n // count, -(-(i + 1) * n // count)) for i in range(count)]
        for n in x.shape[-2:]
    )
    return np.block([[pick(x[..., i, j], WINDOW, keepdims=True) for j in columns] for i in rows])


def _pooling(n: int, m: int, **options: Any) -> Arguments:
    return call(_planes(n, m), 1 + n % 7, 1 + m % 3, "same", **options)


def _gradient_at(n: int, m: int, layout: str) -> Arguments:
    """That of a maximum takes `x`, and that of a mean its shape."""
    x, stride = _planes(n, m, layout), 1 + m % 3
    batch, _, height, width = _planes(n, m).shape
    size = -(-height // stride), -(-width // stride)
    dy, of = (data(batch, 5, *size), x) if layout == "NCHW" else (data(batch, *size, 5), x.shape)
    return call(dy, of, 1 + n % 7, stride, "same", layout=layout)


op = row("nn.max_pool2d", _max_pool, tolerance=0)
op.sized(_pooling)
op.sized(partial(_pooling, return_indices=True))
op.check("pooling", "max of planes", data(5, 22, 38), 3, 2, 1)
op.tiny("rows", data(2, 9, 21), 3, 2, 1)
op.tiny("pixels", data(7, 6, 11), 2, **_LAST)

op = row("nn.avg_pool2d", _avg_pool)
op.sized(_pooling)
op.sized(lambda n, m: call(_planes(n, m, "NHWC"), 1 + n % 7, 1 + m % 3, "same", **_LAST))
op.check("pooling", "means of pixels", data(22, 38, 5), 2, **_LAST)

op = row("nn.adaptive_avg_pool2d", partial(_adaptive, np.mean), levels=0.5)
op.sized(lambda n, m: call(_planes(n, m, dtype=u8), 1 + m % 8))
op.check("pooling", "global", data(5, 22, 38), 1)
op.tiny("teams", pixels(2, 9, 35), 1)

op = row("nn.max_pool2d_grad", _max_gradient)
op.sized(partial(_gradient_at, layout="NCHW"))
op.tiny("rows", data(2, 5, 11), data(2, 9, 21), 3, 2, 1)
op.tiny("pixels", data(3, 3, 11), data(7, 6, 11), 2, **_LAST)

op = row("nn.avg_pool2d_grad", _mean_gradient)
op.sized(partial(_gradient_at, layout="NHWC"))
op.check("pooling", "a gradient", data(11, 19, 5), (22, 38, 5), 2, **_LAST)
op.tiny("wide", data(1, 2, 3), (1, 19, 29), 9)

op = row("nn.adaptive_max_pool2d", partial(_adaptive, np.max), tolerance=0)
op.sized(lambda n, m: call(_planes(n, m), 1 + m % 8))
op = row(
    "nn.max_pool2d_with_mask", lambda *x: (_max_pool(*x), np.moveaxis(_winners(*x), WINDOW, (2, 3)))
)
op.sized(_pooling)
op = row("nn.quantized_max_pool2d", lambda *x, scale: _max_pool(*x) * scale, levels=0.55)
op.sized(partial(_pooling, scale=140.0))
op = row(
    "nn.quantized_avg_pool2d", lambda *x, scale, offset: _avg_pool(*x) * scale + offset, levels=0.55
)
op.sized(partial(_pooling, scale=140.0, offset=30))


def _blocked(x: Array, source: str, target: str, c0: int) -> Array:
    whole = np.pad(x, [(0, 0), (0, -x.shape[1] % c0), (0, 0), (0, 0)])
    return np.moveaxis(whole.reshape(len(x), -1, c0, *x.shape[2:]), 2, -1)


def _shuffled(x: Array, factor: int) -> Array:
    batch, _, height, width = x.shape
    squares = x.reshape(batch, -1, factor, factor, height, width).transpose(0, 1, 4, 2, 5, 3)
    return squares.reshape(batch, -1, height * factor, width * factor)


def _unshuffled(x: Array, factor: int) -> Array:
    squares = np.moveaxis(_patches(x, factor, factor, 0), WINDOW, (2, 3))
    return squares.reshape(len(x), -1, *squares.shape[-2:])


@_in_any_layout
def _interpolated(x: Array, size: Any, mode: str, antialias: bool = False) -> Array:
    kernel = "antialiased " * antialias + mode.removeprefix("bi")
    return resizing(x.shape[2], size[0], kernel) @ x @ resizing(x.shape[3], size[1], kernel).T


@_in_any_layout
def _grid_sample(x: Array, grid: Array, mode: str = "bilinear", padding: str = "zeros") -> Array:
    """For a batch of one."""
    xs, ys = np.moveaxis(((grid[0] + 1) * x.shape[:1:-1] - 1) / 2, 2, 0)
    border = {"zeros": "constant", "reflection": "reflect"}[padding]
    img = sampled(np.moveaxis(x[0], 0, 2), xs, ys, mode.removeprefix("bi"), border)
    return np.moveaxis(img, 2, 0)[None]


def _interpolate_at(n: int, m: int) -> list[Arguments]:
    x, size = _planes(n, m), (some(m), 1 + n % 5)
    smooth = call(_planes(n, m, dtype=u8), size, mode="bicubic", antialias=True)
    return [call(x, size), smooth, call(x, size, mode="bilinear")]


row("nn.convert_layout", _blocked).sized(lambda n, m: call(_planes(n, m), "NCHW", "NC1HWC0", c0=4))
row("nn.pixel_shuffle", _shuffled).sized(lambda n, m: call(data(1, 8, n, m), 2))
row("nn.pixel_unshuffle", _unshuffled).sized(lambda n, m: call(data(1, 2, 2 * n, 2 * m), 2))

op = row("nn.interpolate", _interpolated, levels=0.55)
op.sized(_interpolate_at)
op.check("sampling", "interpolate", data(1, 5, 10, 38), (5, 19), mode="bilinear")
op.tiny("nhwc", data(1, 4, 5, 11), (7, 6), mode="bilinear", **_LAST)
op.tiny("antialias", pixels(1, 5, 9, 37), (4, 11), mode="bicubic", antialias=True)

op = row("nn.grid_sample", _grid_sample)
op.sized(lambda n, m: call(x := _planes(n, m), data(x.shape[0], m, n % 9, 2)))
op.check("sampling", "grid_sample", data(1, 5, 10, 38), data(1, 5, 19, 2))
op.tiny("nchw", data(1, 3, 5, 7), data(1, 3, 19, 2, values=lambda x: 2 * x))
beyond = data(1, 3, 4, 2, values=lambda x: 2 * x)
op.tiny("nhwc", data(1, 5, 7, 9), beyond, "bicubic", "reflection", **_LAST)


def _attention(q: Array, k: Array, v: Array, is_causal: bool = False) -> Array:
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    is_seen = (np.tri(*scores.shape[-2:]) > 0) | (not is_causal)
    return _softmax(np.where(is_seen, scores, -np.inf)) @ v


op = row("nn.scaled_dot_product_attention", _attention)
op.sized(lambda n, m: call(data(1 + m % 3, n, 12), data(m, 12), data(m, 12), data(n, m)))
context = data(3, 1100, 36), data(3, 1100, 36)
op.check("attention", "causal", data(3, 131, 36), *context, is_causal=True)
op.check("attention", "one query", data(3, 131, 36)[:, :1], *context)
op.tiny("tiles", data(19, 12), data(21, 12), data(21, 10), is_causal=True)
op.tiny("decode", data(1, 6), data(1030, 6), data(1030, 5))
op.raced("tiles", data(70, 12), data(75, 12), data(75, 10), is_causal=True)
op.raced("decode", data(1, 6), data(1030, 6), data(1030, 5))
op.common("prompt", heads := data(1, 12, 512, 64), heads, heads, is_causal=True)
