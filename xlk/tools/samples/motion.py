"""Rows for pyramids, corners, tracking and optical flow."""

from __future__ import annotations

from typing import Any

import numpy as np

from xlk.tools.samples.filters import WINDOW, sobel, windows
from xlk.tools.samples.operands import Array, Operand, crop, data, frame, grey, pixels, some, u8
from xlk.tools.samples.table import call, row

_SHIFT = np.array([2.25, -0.5])  # between the two frames of `_waves`


def _doubled(img: Array) -> Array:
    """Along the first axis."""
    padded = img[[min(1, len(img) - 1), *range(len(img)), -1]].astype(np.float64)
    before, own, after = padded[:-2], padded[1:-1], padded[2:]
    phases = (before + 6 * own + after) / 8, (own + after) / 2
    return np.stack(phases, 1).reshape(-1, *img.shape[1:])


op = row("image.pyr_up", lambda x: _doubled(_doubled(x).swapaxes(0, 1)).swapaxes(0, 1), levels=0.5)
op.sized(lambda n, m: [call(frame(n, m)), call(crop(n, m))])
op.tiny("bytes", pixels(5, 37, 3))


def _corners(img: Array, max_count: int, min_distance: float, mask: Array = 1) -> Array:
    dx, dy = sobel(img, 1, 0), sobel(img, 0, 1)
    a, b, c = (windows(x, 3, "reflect101").sum(WINDOW) for x in (dx * dx, dx * dy, dy * dy))
    strength = a + c - np.hypot(a - c, 2 * b)
    is_peak = (strength == windows(strength, 3).max(WINDOW)) * mask
    is_peak &= strength > 0.01 * (strength * mask).max()
    places = np.argwhere(is_peak[1:-1, 1:-1]) + 1
    kept: list[Array] = []
    for place in places[np.argsort(-strength[tuple(places.T)])]:
        if all(np.hypot(*(place - other)) >= min_distance for other in kept):
            kept.append(place)
    return np.vstack([*kept, np.full((max_count, 2), np.nan)])[:max_count, ::-1]


op = row("image.good_features", _corners)
op.sized(lambda n, m: call(frame(n, m), m, quality=n / 600, min_distance=n / 7))
op.sized(lambda n, m: call(grey(n, m), n, mask=grey(n, m)))
op.check("motion", "corners", pixels(67, 131), 400, min_distance=5.5)
op.tiny("masked", pixels(19, 61), 9, min_distance=4.0, mask=data(19, 61, dtype=bool))


def _waves(height: int, width: int, scale: float = 1) -> list[Operand]:
    """Two frames of a smooth pattern that moves by `_SHIFT`."""

    def drawn(shift: Array) -> Operand:
        ys, xs = (np.indices((height, width)) - shift[::-1, None, None]) / scale
        waves = np.sin(xs / 3 + ys / 7) + np.sin(ys / 2.5 - xs / 9) + np.sin(xs / 11 + 1)
        return data(height, width, dtype=u8, values=lambda _: 128 + 40 * waves)

    return [drawn(0 * _SHIFT), drawn(_SHIFT)]


def _points(count: int, height: int, width: int) -> Operand:
    return data(count, 2, values=lambda x: (0.5 + 0.35 * x) * (width, height))


op = row("image.track_points", lambda _, __, points, **how: points + _SHIFT, tolerance=1e-3)
op.sized(lambda n, m: call(frame(n, m), frame(n, m), _points(m, n, m), window=some(n % 40)))
op.sized(
    lambda n, m: call(grey(n, m), grey(n, m), (at := _points(n, n, m)), guess=at, levels=m % 9)
)
op.check("motion", "tracking", *_waves(67, 131), _points(40, 67, 131))
op.tiny("waves", *_waves(23, 61), _points(3, 23, 61), window=9)


def _flow(before: Array, after: Array, **how: Any) -> Array:
    return np.broadcast_to(_SHIFT, (*before.shape, 2))


op = row("image.optical_flow", _flow, tolerance=0.2)
op.sized(lambda n, m: call(frame(n, m), frame(n, m), quality="fastest", guess=crop(n, m, 2)))
op.sized(lambda n, m: call(grey(n, m), grey(n, m), quality="fine"))
op.check("motion", "flow", *_waves(67, 131, 2), quality="fine")
op.tiny("refined", *_waves(17, 35))
op.tiny("quartered", *_waves(35, 197, 3), quality="fastest", guess=data(35, 197, 2))
