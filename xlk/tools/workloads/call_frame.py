"""A video call's frame, three times over: a model finds the person, and the rest is blurred.

These are the main steps of the call demo, without its smoothing and its refined outline. Each
version takes a function from a planar image of `SIDE` by `SIDE` to a mask.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import xlk
from xlk import image
from xlk.calls.transfers import HostArray
from xlk.tools.workloads import pictures

HEIGHT, WIDTH, SIDE = 720, 1280, 256
LEVELS = 5  # of 255, by which a right picture may differ: it is rounded at every step
_SHRINK = 4  # the model and the blur work on a smaller copy
_ROWS, _COLUMNS = HEIGHT // _SHRINK, WIDTH // _SHRINK
_SIGMA, _TAPS = 3.0, 19

Segment = Callable[[Any], Any]
Step = Callable[[HostArray], HostArray]


def in_xlk(segment: Segment) -> Step:
    @xlk.jit
    def step(frame: HostArray) -> xlk.Tensor:
        small = image.resize(frame, height=_ROWS, width=_COLUMNS, interpolation="area")
        seen = image.resize(small, height=SIDE, width=SIDE) / 255
        alpha = xlk.saturate_cast(255 * segment(xlk.moveaxis(seen, 2, 0)[None])[0, 0], xlk.uint8)
        behind = image.gaussian_blur(small, _SIGMA, _TAPS)
        behind, alpha = (image.resize(x, height=HEIGHT, width=WIDTH) for x in (behind, alpha))
        return image.blend(frame, behind, alpha)

    result = np.empty((HEIGHT, WIDTH, 3), np.uint8)
    return lambda frame: step(frame).numpy(result)


def in_opencv(cv2: Any, segment: Segment) -> Step:
    """The large arrays are made once, as in a real program."""
    alpha = np.empty((HEIGHT, WIDTH), np.uint8)
    behind, weights, result = np.empty((3, HEIGHT, WIDTH, 3), np.uint8)

    def step(frame: HostArray) -> HostArray:
        small = cv2.resize(frame, (_COLUMNS, _ROWS), interpolation=cv2.INTER_AREA)
        mask = segment(cv2.dnn.blobFromImage(small, 1 / 255, (SIDE, SIDE)))[0, 0]
        cv2.resize(cv2.convertScaleAbs(mask, alpha=255), (WIDTH, HEIGHT), alpha)
        cv2.resize(cv2.GaussianBlur(small, (_TAPS, _TAPS), _SIGMA), (WIDTH, HEIGHT), behind)
        cv2.multiply(frame, cv2.cvtColor(alpha, cv2.COLOR_GRAY2RGB, weights), result, 1 / 255)
        cv2.multiply(behind, cv2.bitwise_not(weights, weights), behind, 1 / 255)
        cv2.add(result, behind, result)
        return np.asarray(result)

    return step


def in_numpy(segment: Segment, frame: HostArray) -> HostArray:
    small = frame.reshape(_ROWS, _SHRINK, _COLUMNS, _SHRINK, 3).mean((1, 3))
    mask = segment(np.moveaxis(pictures.resized(small, (SIDE, SIDE)) / 255, 2, 0)[None])
    behind = pictures.resized(pictures.blurred(small, _SIGMA, _TAPS), (HEIGHT, WIDTH))
    return pictures.blended(frame, behind, mask)
