"""Pictures that move in known ways."""

import cv2
import numpy as np


def texture(height, width, seed=0):
    """Grey bytes with detail at every scale, as a photograph has."""
    rng = np.random.default_rng(seed)
    layers = (rng.standard_normal((height + 64, width + 64), np.float32) for _ in range(3))
    total = sum(s * cv2.GaussianBlur(x, (0, 0), s) for x, s in zip(layers, (1, 3, 9), strict=True))
    return np.clip(128 + 80 * total[32:-32, 32:-32], 0, 255).astype(np.uint8)


def moved(height, width, motion, seed=0):
    """Two frames and the flow between them, which is `motion(x, y)`."""
    margin = 48
    scene = texture(height + 2 * margin, width + 2 * margin, seed)
    ys, xs = np.indices((height, width), np.float32)
    flow = np.dstack([part + 0 * xs for part in motion(xs, ys)]).astype(np.float32)
    before = cv2.remap(scene, flow + np.dstack([xs, ys]) + margin, None, cv2.INTER_CUBIC)
    return before, scene[margin:-margin, margin:-margin].copy(), flow


MOTIONS = {
    "shift": lambda x, y: (2.3, -1.6),
    "pan": lambda x, y: (-17.5, 9.25),
    "turn": lambda x, y: (0.02 * x - 0.03 * y, 0.03 * x + 0.02 * y - 5),
    "waves": lambda x, y: (3 * np.sin(y / 25), 2 * np.cos(x / 35)),
}


def in_colour(grey):
    """Red and blue differ, and have the grey as their mean."""
    tint = np.minimum(np.minimum(grey, 255 - grey), 20)
    return np.dstack([grey + tint, grey, grey - tint])
