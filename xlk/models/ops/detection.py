"""The end of an SSD model: it decodes boxes and suppresses them. Its results have fixed shapes, so
nothing is waited for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import xlk
from xlk.calls.dispatch import apply
from xlk.compiler.plans.detection.boxes import plan_batched_nms
from xlk.errors import ModelError
from xlk.models.ops.table import op
from xlk.tensor import Tensor


def _decoded(codes: Tensor, anchors: Tensor, scales: Sequence[float]) -> Tensor:
    """Both have rows of (y, x, height, width). The result has (top, left, bottom, right)."""
    centres = [codes[:, i] / scales[i] * anchors[:, i + 2] + anchors[:, i] for i in (0, 1)]
    halves = [0.5 * xlk.exp(codes[:, i] / scales[i]) * anchors[:, i] for i in (2, 3)]
    pairs = list(zip(centres, halves, strict=True))
    return xlk.stack([*(a - b for a, b in pairs), *(a + b for a, b in pairs)], axis=1)


@op("DetectionPostProcess", internal=True)
def detections(
    codes: Tensor,
    scores: Tensor,
    anchors: Tensor,
    *,
    classes: int,
    most: int,
    classes_each: int,
    per_class: int | None,
    least_score: float,
    most_overlap: float,
    scales: Sequence[float],
) -> Any:
    """The boxes, classes and scores of the best `most`, padded with zeros, and how many there are.
    With `per_class`, each class is suppressed by itself. Otherwise a box competes by its best
    score, and has a row for each of its best `classes_each` classes."""
    total = len(anchors)
    fits = codes.ndim == scores.ndim == 3 and codes.shape[:2] == scores.shape[:2] == (1, total)
    if not (fits and total and anchors.shape[1:] == (4,) and codes.shape[2] >= 4):
        shapes = f"boxes of {codes.shape} and scores of {scores.shape}"
        raise ModelError(f"{shapes} are not one image's, for anchors of {anchors.shape}")
    if scores.shape[2] - classes not in (0, 1) or min(classes, most, classes_each) < 1:
        raise ModelError(f"scores of {scores.shape} give no {most} detections of {classes} classes")
    boxes, scores = _decoded(codes[0], anchors, scales), scores[0, :, -classes:]
    # Here a score that equals the threshold passes, which it would not in the suppression.
    passing = xlk.where(scores >= float(np.float32(least_score)), scores, -np.inf)

    def suppressed(ranked: Tensor, room: int) -> Tensor:
        operands = boxes[None], ranked[None], most_overlap, -np.inf
        return apply("nms", plan_batched_nms, operands, (room,))

    if per_class is None:
        chosen = suppressed(passing.max(1)[None], most)[0]
        is_found, chosen = chosen >= 0, xlk.maximum(chosen, 0)
        best, labels = xlk.top_k(scores[chosen], min(classes_each, classes))
    else:
        each = suppressed(passing.T, room := min(max(per_class, 1), most))
        kept = xlk.take_along_axis(passing.T, xlk.maximum(each, 0), 1)
        kept = xlk.where(each >= 0, kept, -np.inf).ravel()
        best, places = xlk.top_k(kept, min(most, kept.size))
        is_found, chosen = best > -np.inf, xlk.maximum(each.ravel()[places], 0)
        best, labels = best[:, None], (places // room)[:, None]

    def rows(x: Tensor) -> Tensor:
        """From (detection, its classes, values) to all the rows."""
        x = xlk.where(is_found[:, None, None], x.astype(xlk.float32), 0)
        x = xlk.broadcast_to(x, (*best.shape, x.shape[2]))
        gaps = classes_each - best.shape[1] if per_class is None else 0
        x = xlk.pad(x, [(0, 0), (0, gaps), (0, 0)]).reshape(-1, x.shape[2])
        return xlk.pad(x, [(0, most * classes_each - len(x)), (0, 0)])[None]

    number = is_found.sum(keepdims=True).astype(xlk.float32)
    return (
        rows(boxes[chosen][:, None]),
        *(rows(x[..., None])[..., 0] for x in (labels, best)),
        number,
    )
