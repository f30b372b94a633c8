"""The rows of the functions that run a user's code: Python, op strings and templates."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

import xlk
from xlk.tools.samples.filters import windows
from xlk.tools.samples.operands import Array, Function, crop, data, f32, frame, unit
from xlk.tools.samples.table import ROWS, call, row


class _Oracles:
    """Stands in for xlk, so that a program is its own oracle."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix

    def __getattr__(self, name: str) -> Any:
        name = self._prefix + name
        return ROWS[name].oracle if name in ROWS else _Oracles(f"{name}.")


def _waves(xp: Any, x: Array) -> Array:
    waves = xp.sin(9 * x) + xp.erf(x) + xp.tanh(x) + xp.nn.gelu(x)
    return waves + xp.exp(x) + xp.log(x + 2) + xp.abs(x) ** (x + 2.2) + xp.floor(x)


def _formats(xp: Any, x: Array) -> Array:
    return x.astype(xlk.float8_e4m3fn).astype(xlk.bfloat16).astype(xlk.float16)


def _steps(xp: Any, x: Array, w: Array) -> Array:
    for _ in range(3):
        y = abs(x @ w) * 0.1
        x = (y - y.mean()) @ w.T
    return x


def _layers(xp: Any, x: Array, spread: Array, wide: Array, narrow: Array) -> Array:
    """On a GPU these share launches, one after another and side by side."""
    x = abs(x)
    y = xp.nn.conv2d(x, spread, padding=1, groups=len(spread), layout="NHWC")
    z = xp.nn.conv2d(xp.nn.relu(xp.nn.conv2d(y, wide, layout="NHWC")), narrow, layout="NHWC")
    return (z + y) * xp.nn.conv2d(x, narrow[:, :8], layout="NHWC") - z


def _jitted(program: Function, *operands: Any) -> Any:
    return xlk.jit(partial(program, xlk))(*operands)


def _warmed(x: Any, w: Any) -> Any:
    with xlk.warming():
        _steps(xlk, x, w)
    with xlk.no_compile():
        return _steps(xlk, x[:19, :7], w[:7, :33])


op = row("stream", np.negative, lambda frames: np.stack([*xlk.stream(xlk.negative, frames)]))
op.check("transfers", "a stream", data(5, 200, 301).on_host())

op = row("jit", lambda program, *operands: program(_Oracles(), *operands), _jitted)
op.check("maps", "functions", _waves, data(257, 301))
op.check("fusion", "into a load", lambda xp, x: xp.sum(x * x + 1, axis=1), data(37, 45))
op.check("fusion", "many steps", _steps, data(37, 45), data(45, 67))
filters = data(8, 1, 3, 3), data(20, 8, 1, 1), data(8, 20, 1, 1)
op.check("fusion", "layers", _layers, data(21, 23, 8), *filters)
op.tiny("layers", _layers, data(3, 5, 8), *filters)
op.tiny("functions", _waves, data(37))
op.tiny("formats", _formats, data(37))
op.tiny("load", lambda xp, x, y: xp.sum(x * y + 1, axis=1), data(3, 45), data(45))
op.tiny("store", lambda xp, x, w: xp.nn.relu(x @ w) * 2, data(2, 11), data(11, 37))
op.tiny("bundle", lambda xp, x, gain: xp.image.erode(x, 3) * gain - xp.max(x), data(9, 37), 1.5)

op = row("warming", lambda x, w: _steps(np, x[:19, :7], w[:7, :33]), _warmed)
op.check("fusion", "the general kernels", data(37, 45), data(45, 67))

_ROOT = "O = fmax(sqrt(fabs(I0)), 0.5) * I1"
op = row("any_wise", lambda text, x, gain: np.maximum(abs(x) ** 0.5, 0.5) * gain)
op.sized(lambda n, m: call("O = I0 * I1 + o0", frame(n, m), data(n, m, 1)))
op.check("templates", "an op string", _ROOT, data(37, 131), 1.5)
op.tiny("root", _ROOT, data(3, 21), 1.5)


def _doubled(x: Any) -> Any:
    text = """int j = get_global_id(0), i = get_global_id(1);
    {{ y.store("i", "j", value=x.load("i", "j") ~ " * 2") }};"""
    double = xlk.kernel(text, inputs=["x"], outputs=["y"])
    return double(x, shape=x.shape, dtype=f32, grid=x.shape[::-1])


def _across(x: Any, radius: int) -> Any:
    text = """vfloat gap = {{ x.at("-radius", "radius") }} - {{ x.at(0, "-radius") }};
    {{ y.store(value="exp(gap)") }};"""
    return xlk.image.stencil(text, inputs=["x"], outputs=["y"])(x, radius=radius)


def _across_windows(x: Array, radius: int) -> Array:
    near = windows(x, 2 * radius + 1, "reflect101")
    return np.exp(near[..., 0, -1] - near[..., radius, 0])


op = row("kernel", lambda x: 2 * x, _doubled)
op.sized(lambda n, m: call(crop(n, m)))
op.check("templates", "a kernel", data(37, 131))
op.tiny("double", data(5, 13))

op = row("image.stencil", _across_windows, _across)
op.sized(lambda n, m: call(crop(n, m), n % 9))
op.tiny("across", unit(5, 13), 2)
