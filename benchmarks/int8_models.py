"""Compares two runtimes on an int8 model by what it finds, since their numbers differ."""

import functools

import cv2
import numpy as np

from examples import video

_STRIDES = 8, 16, 32  # of YuNet's three maps


def portrait(height, width, frame=0):
    """A face for a detector to find: BGR from 0 to 255, in planes."""
    return cv2.dnn.blobFromImage(_frames()[frame], size=(width, height))


@functools.cache
def _frames():
    return list(video.Reader(video.sample_clip("carphone_pristine")).frames("bgr24"))


def disagreement(ours, theirs):
    """0 if they find the same, and 1 if they find nothing alike. A face detector is judged by its
    boxes, and any other model by the direction of each vector that it gives."""
    if "bbox_8" not in ours:
        return max(1 - _cosines(y, theirs[name]).min() for name, y in ours.items())
    first, second = _faces(ours), _faces(theirs)
    if not len(first) or len(first) != len(second):
        return 1
    return max(1 - max(_overlap(a, b) for b in second) for a in first)


def _cosines(a, b):
    a, b = np.float64(a), np.float64(b)
    return np.vecdot(a, b) / (np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1))


def _faces(outputs):
    """Rows of x, y, width and height, from a square image."""
    boxes, scores = [], []
    for stride in _STRIDES:
        found = outputs[f"bbox_{stride}"][0]
        side = round(len(found) ** 0.5)
        cells = np.indices((side, side))[::-1].reshape(2, -1).T
        sizes = np.exp(found[:, 2:]) * stride
        boxes.append(np.hstack([(cells + found[:, :2]) * stride - sizes / 2, sizes]))
        scores.append(np.sqrt(outputs[f"cls_{stride}"] * outputs[f"obj_{stride}"]).ravel())
    boxes = np.vstack(boxes)
    return boxes[list(cv2.dnn.NMSBoxes(boxes, np.hstack(scores), 0.6, 0.3))]


def _overlap(a, b):
    shared = (np.minimum(a[:2] + a[2:], b[:2] + b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    return shared / (a[2:].prod() + b[2:].prod() - shared)
