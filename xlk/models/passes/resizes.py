"""Moves a 1x1 convolution ahead of the enlargement before it, where it has fewer pixels.

Each pixel of a resize is a mean of others, with weights that add up to 1. So the two commute.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlk.models.graph import Node
from xlk.models.passes.rewriting import Context, as_pass, operand


@as_pass
def convolve_before_enlarging(context: Context, node: Node) -> list[Node] | None:
    resize = _is_pointwise(context, node) and context.sole_maker(node.inputs[0], "Resize")
    if not resize or not _takes_means(resize):
        return None
    x, axes, before = resize.inputs[0], resize.attributes.get("axes"), []
    scales = context.constants.get(operand(resize, 2))
    if (sizes := operand(resize, 3)) and (
        not operand(resize, 2) or (scales is not None and not scales.size)
    ):
        # Only a plan knows whether it enlarges. If not, the first node does all the resizing.
        x, options = context.new_name(), dict(resize.attributes)
        before = [Node("ResizeUnlessLarger", (resize.inputs[0], sizes), (x,), options, resize.name)]
        if axes is None:
            ends = (context.new_constant(np.array([end])) for end in (2, 4))
            before.append(Node("Slice", (sizes, *ends), (sizes := context.new_name(),)))
        elif axes != (2, 3):
            return None
        resize = replace(resize, inputs=(x, "", "", sizes), attributes={**options, "axes": (2, 3)})
    else:
        if axes is not None or scales is None or scales.shape != (4,):
            return None
        if (scales[:2] != 1).any() or not scales[2:].prod() > 1:
            return None
    between = context.new_name()
    return [
        *before,
        replace(node, inputs=(x, *node.inputs[1:]), outputs=(between,)),
        replace(resize, inputs=(between, *resize.inputs[1:]), outputs=node.outputs),
    ]


def _is_pointwise(context: Context, node: Node) -> bool:
    weight = context.constants.get(operand(node, 1)) if node.op == "Conv" else None
    if weight is None or weight.shape[2:] != (1, 1) or weight.shape[1] == 1 or operand(node, 3):
        return False
    if len(weight) > 2 * weight.shape[1]:  # the resize would have too many more channels
        return False
    strides, pads = node.attributes.get("strides") or (), node.attributes.get("pads") or ()
    return not any(pads) and set(strides) <= {1} and "activation" not in node.attributes


def _takes_means(resize: Node) -> bool:
    given = resize.attributes.get
    return bool(
        given("mode", "nearest") in ("nearest", "linear")
        and given("coordinate_transformation_mode") != "tf_crop_and_resize"
        and given("keep_aspect_ratio_policy", "stretch") == "stretch"
    )
