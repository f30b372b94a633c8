"""Rows for fitted transforms and small systems of equations."""

from __future__ import annotations

from typing import Any

import numpy as np

import xlk
from xlk.tools.samples.operands import Array, Operand, data, given
from xlk.tools.samples.table import call, row

_MOVES = {
    "similarity": [[0.9, -0.2, 7], [0.2, 0.9, -3]],
    "homography": [[0.9, -0.1, 7], [0.2, 1.1, -3], [1e-3, -2e-3, 1]],
}


def _moved(points: Array, matrix: Array) -> Array:
    ends = points @ matrix[:, :2].T + matrix[:, 2]
    return ends[..., :2] / ends[..., 2:] if len(matrix) == 3 else ends


def _pairs(model: str) -> tuple[Operand, Operand]:
    """Every fourth target is wrong, and one is missing."""
    source = 50 * data(75, 2).memory(0)
    target = _moved(source, np.float32(_MOVES[model]))  # type: ignore[arg-type]
    target[::4], target[5] = target[::4] + 99 + source[::4, ::-1], np.nan
    return given(source), given(target)


def _known_fit(source: Array, target: Array, model: str, **options: Any) -> tuple[Array, Array]:
    matrix = np.array(_MOVES[model])
    return matrix, np.linalg.norm(_moved(source, matrix) - target, axis=1) < 3


op = row("image.estimate_transform", _known_fit)
op.sized(lambda n, m: call(data(m, 2), data(m, 2), threshold=n + 0.5, seed=n))
op.sized(lambda n, m: call(data(m + 2, 2), data(n % 5, m + 2, 2), model="homography"))
op.check("detection", "robust fit", *_pairs("similarity"), model="similarity")
for model in _MOVES:
    op.tiny(model, *_pairs(model), model=model)

op = row("image.transform_points", _moved)
op.sized(lambda n, m: [call(data(n, 2), data(rows, 3)) for rows in (2, 3)])


def _smoothed(first: Any, second: Any, time: float) -> Any:
    smoother = xlk.image.PointSmoother()
    smoother(first, 0)
    return smoother(second, time)


op = row("image.PointSmoother", lambda a, b, time: b + (a - b) / (1 + 2 * np.pi * time), _smoothed)
op.sized(lambda n, m: call(data(n, 2), data(n, 2), m / 100))


def _matrices(count: int, size: int) -> Operand:
    """Far from singular, and with their large entries off the diagonal."""
    return data(count, size, size, values=lambda x: x + 3 * np.eye(size)[::-1])


op = row("linalg.solve")
op.sized(lambda n, m: call(_matrices(n, m % 33), data(n, m % 33, n % 5)))
op.tiny("batch", _matrices(19, 5), data(5, 2))

op = row("linalg.inv")
op.sized(lambda n, m: call(_matrices(n, m % 33)))
op.tiny("unrolled", _matrices(19, 3))

row("linalg.det").sized(lambda n, m: call(_matrices(n, m % 33)))

op = row("linalg.lstsq")
op.sized(lambda n, m: call(data(n * 3, m % 33), data(n * 3, m % 3)))
op.tiny("tall", data(133, 3), data(133, 2))
