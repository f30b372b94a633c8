"""TFLite_Detection_PostProcess, against values worked out here and against LiteRT."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import xlk
from tests.model_files.tflite_files import File, litert
from tests.support import assert_same, sample

OPTIONS = {
    "max_detections": 3, "max_classes_per_detection": 1, "num_classes": 2,
    "nms_score_threshold": 0.25, "nms_iou_threshold": 0.5,
    "y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0,
}  # fmt: skip


def detector(codes, scores, anchors, levels=(None,) * 3, **changes):
    file, options = File(), bytes(flexbuffers.Dumps({**OPTIONS, **changes}))
    operands = file.input(codes, levels=levels[0]), file.input(scores, levels=levels[1])
    operands += (file.constant(anchors, levels=levels[2]),)
    details = {"results": 4, "shape": (), "dtype": np.float32, "levels": None}
    return file.save(*file.op("TFLite_Detection_PostProcess", *operands, custom=options, **details))


# The first two overlap. The third is moved and stretched, and scores just enough.
ANCHORS = np.float32([[1, 1, 2, 2], [1, 1.25, 2, 2], [5, 5, 2, 2], [9, 9, 2, 2]])
CODES = np.float32([[[0] * 4, [0] * 4, [10, -8, 0, 4 * np.log(2)], [0] * 4]])
SCORES = np.float32([[[1, 0.9, 0.1], [1, 0.7, 0.8], [1, 0, 0.25], [1, 0.2, 0.2]]])
BOXES = np.float32([[0, 0, 2, 2], [0, 0.25, 2, 2.25], [6, 1, 8, 5], [0, 0, 0, 0]])


@pytest.mark.parametrize(
    ("by_class", "rows", "classes", "scores"),
    [(False, [0, 2, 3], [0, 1, 0], [0.9, 0.25, 0]), (True, [0, 1, 2], [0, 1, 1], [0.9, 0.8, 0.25])],
)
def test_boxes_are_decoded_and_suppressed_without_a_wait(by_class, rows, classes, scores):
    model = xlk.load_model(detector(CODES, SCORES, ANCHORS, use_regular_nms=by_class))
    expected = [BOXES[rows]], [classes], [scores], [np.count_nonzero(scores)]
    for port, y, wanted in zip(model.outputs, model(CODES, SCORES), expected, strict=True):
        assert port.shape == y.shape
        assert_same(y, np.float32(wanted), atol=1e-5)
    assert not any(y.numpy().any() for y in model(CODES, SCORES * np.nan))
    assert "nms" in model.explain(CODES, SCORES)


@pytest.mark.peers
@pytest.mark.parametrize(
    "changes",
    [{"max_classes_per_detection": 2}, {"use_regular_nms": True, "detections_per_class": 9}],
)
def test_bytes_as_litert(changes):
    levels = (1 / 64, 128), (1 / 256, 0), (1 / 256, 0)
    shapes = (1, 300, 4), (1, 300, 6), (300, 4)
    codes, scores, anchors = (sample(x, np.uint8, seed) for seed, x in enumerate(shapes))
    data = detector(codes, scores, anchors, levels, num_classes=5, max_detections=20, **changes)
    expected = litert(data, [codes, scores])
    for y, wanted in zip(xlk.load_model(data)(codes, scores), expected, strict=True):
        assert_same(y, wanted, atol=1e-5)
