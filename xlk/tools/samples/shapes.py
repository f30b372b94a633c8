"""Rows for shapes, templates and backgrounds."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import xlk
from xlk.tools.samples.filters import resizing
from xlk.tools.samples.operands import Array, Operand, crop, data, frame, grey, pixels, some, unit
from xlk.tools.samples.table import call, row


def _letterbox(img: Array, height: int, width: int) -> tuple[Array, Array]:
    """For a wide image."""
    tall = round(len(img) * width / img.shape[1])
    down, across = (
        resizing(n, m, "linear") for n, m in zip(img.shape, (tall, width), strict=False)
    )
    boxed, top = np.full((height, width, 3), 114.0), (height - tall) // 2
    boxed[top : top + tall] = np.einsum("yi,xj,ijc->yxc", down, across, img)
    x, y = width / img.shape[1], tall / len(img)
    return boxed, np.array([[x, 0, (x - 1) / 2], [0, y, top + (y - 1) / 2]])


op = row("image.letterbox", _letterbox)
op.sized(lambda n, m: call(frame(some(n), some(m)), height=some(m), width=n * 7 % 600 + 1))
op.tiny("wide", unit(9, 37, 3), height=21, width=23)


def _mask(height: int, width: int, share: float) -> Operand:
    return data(height, width, dtype=bool, values=lambda x: abs(x) < share)


def _filled(mask: Array) -> Array:
    wet = np.pad(np.zeros_like(mask), 1, constant_values=True)
    for _ in range(mask.size):
        near = wet[2:, 1:-1] | wet[:-2, 1:-1] | wet[1:-1, 2:] | wet[1:-1, :-2]
        if (wet[1:-1, 1:-1] == (later := near & ~mask)).all():
            break
        wet[1:-1, 1:-1] = later
    return ~wet[1:-1, 1:-1]


op = row("image.fill_holes", _filled)
op.sized(lambda n, m: call(grey(n, m)))
op.tiny("noise", _mask(11, 70, 0.4))


def _distances(mask: Array) -> Array:
    ys, xs = np.indices(mask.shape)[..., None]
    rows, columns = np.nonzero(~mask)
    return np.hypot(ys - rows, xs - columns).min(-1)


op = row("image.distance_transform", _distances)
op.sized(lambda n, m: call(grey(n, m)))
op.check("detection", "distances", _mask(67, 131, 0.995))
op.tiny("sparse", _mask(26, 37, 0.98))


def _box_and_dot(draws: Array) -> Array:
    mask = np.zeros_like(draws)
    mask[1:4, 60:70], mask[2, 62:68], mask[4, 0] = 1, 0, 1
    return mask


op = row(
    "image.find_contours", lambda *_, simplify: [[[60, 1], [60, 3], [69, 3], [69, 1]], [[0, 4]]]
)
op.sized(lambda n, m: call(grey(n, m)))
op.tiny("corners", data(5, 70, dtype=bool, values=_box_and_dot), simplify=True)


def _scores(img: Array, template: Array, method: str = "ccoeff_normed") -> Array:
    img, template = np.atleast_3d(img * 1.0, template * 1.0)
    windows = sliding_window_view(img, template.shape)[:, :, 0]
    if method == "sqdiff":
        return ((windows - template) ** 2).sum((2, 3, 4))
    a, b = (x - x.mean((-3, -2), keepdims=True) for x in (windows, template))
    return (a * b).sum((2, 3, 4)) / np.sqrt((a * a).sum((2, 3, 4)) * (b * b).sum())


op = row("image.match_template", _scores)
op.sized(lambda n, m: call(frame(some(n), some(m)), frame(n // 3 + 1, m * 7 % some(m) + 1)))
op.sized(lambda n, m: call(crop(some(n), some(m)), crop(some(n // 2), some(m)), method="sqdiff"))
op.check("detection", "template", pixels(67, 131), pixels(9, 14))
op.tiny("bytes", pixels(7, 37), pixels(3, 9))
op.tiny("floats", data(7, 21, 2), data(4, 3, 2), method="sqdiff")


def _after_a_still_scene(scene: Any, img: Any) -> Any:
    subtractor = xlk.image.BackgroundSubtractor()
    return [subtractor(x) for x in (scene, scene, img)][-1]


def _changed(scene: Array, img: Array) -> Array:
    """The second frame takes a quarter off the first variance, of 15."""
    return 255 * (((scene * 1.0 - img) ** 2).sum(2) >= 16 * 15 * (1 - 0.25 / (1 - 0.05 / 4)))


op = row("image.BackgroundSubtractor", _changed, _after_a_still_scene)
op.sized(lambda n, m: call(frame(n, m), frame(n, m)))
op.tiny("colour", *(data(3, 37, 3, dtype=np.uint8, values=lambda x: 9 * x + 99) for _ in range(2)))
