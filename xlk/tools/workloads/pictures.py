"""A frame to work on, and what filters should make of it, in NumPy and not rounded."""

from __future__ import annotations

import numpy as np

from xlk.calls.transfers import HostArray


def noise(height: int, width: int) -> HostArray:
    """RGB noise on coloured squares, so that a shrunken copy still has contrast."""
    random = np.random.default_rng(0)
    squares = random.integers(0, 192, (height // 16, width // 16, 3), np.uint8)
    frame: HostArray = random.integers(0, 48, (height, width, 3), np.uint8)
    frame += squares.repeat(16, 0).repeat(16, 1)
    return frame


def resized(x: HostArray, size: tuple[int, ...]) -> HostArray:
    """Linearly, with pixels' centres at halves."""
    for count in size:
        last = len(x) - 1
        places = np.clip((np.arange(count) + 0.5) * len(x) / count - 0.5, 0, last)
        before, share = places.astype(int), (places % 1)[:, None, None]
        x = (x[before] * (1 - share) + x[np.minimum(before + 1, last)] * share).swapaxes(0, 1)
    return x


def blurred(x: HostArray, sigma: float, taps: int) -> HostArray:
    bell = np.exp(-0.5 * ((np.arange(taps) - taps // 2) / sigma) ** 2)
    for _ in range(2):
        padded = np.pad(x, [(taps // 2,) * 2, (0, 0), (0, 0)], "reflect")
        rows = (padded[i : i + len(x)] * np.float32(w) for i, w in enumerate(bell / bell.sum()))
        x = np.swapaxes(sum(rows), 0, 1)
    return x


def blended(frame: HostArray, behind: HostArray, mask: HostArray) -> HostArray:
    """The mask is a model's output, which is enlarged to the frame."""
    result: HostArray = behind + (frame - behind) * resized(mask[0, 0, ..., None], frame.shape[:2])
    return result
