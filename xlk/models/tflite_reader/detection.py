"""The custom op that ends TensorFlow's SSD models."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from flatbuffers import flexbuffers

from xlk.models.tflite_reader.builder import Translation, Value, translates


@translates("TFLite_Detection_PostProcess")
def _post_process(op: Translation) -> Sequence[Value]:
    try:
        options = dict(flexbuffers.GetRoot(op.operator.custom_options).AsMap.Value)
    except (struct.error, AssertionError, LookupError, RecursionError, TypeError, ValueError):
        raise op.error("has unreadable options") from None
    count, each = int(options["max_detections"]), int(options["max_classes_per_detection"])
    by_class = bool(options.get("use_regular_nms"))
    results = op.emit_several(
        4,
        "DetectionPostProcess",
        *(op.input(position) for position in range(3)),
        classes=int(options["num_classes"]),
        most=count,
        classes_each=each,
        per_class=int(options.get("detections_per_class", 100)) if by_class else None,
        least_score=float(options["nms_score_threshold"]),
        most_overlap=float(options["nms_iou_threshold"]),
        scales=tuple(float(options[f"{name}_scale"]) for name in "yxhw"),
    )
    # Converters leave these undeclared.
    shapes = (1, count * each, 4), (1, count * each), (1, count * each), (1,)
    op.builder.shapes.update(zip(op.operator.outputs, shapes, strict=True))
    return results
