"""Makes a plain convolution of a transposed one whose windows overlap.

If the stride s divides the kernel, each of the s x s phases of the result is a convolution of the
input with every s-th tap. All of them make one layer, whose channels are then dealt out to pixels.
That layer needs no scratch for the windows, and can take Winograd's method or 16 bits.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlk.models.graph import Node
from xlk.models.passes.rewriting import Context, as_pass, operand

_UNDERSTOOD = {"activation", "strides", "pads", "output_padding", "kernel_shape"}
_USUAL = {"auto_pad": "NOTSET", "group": 1, "dilations": (1, 1)}
_THE_END = np.iinfo(np.int64).max


@as_pass
def convolve_phases(context: Context, node: Node) -> list[Node] | None:
    weight = context.constants.get(operand(node, 1)) if node.op == "ConvTranspose" else None
    given = {name: value for name, value in node.attributes.items() if _USUAL.get(name) != value}
    if weight is None or weight.ndim != 4 or not weight.size or not given.keys() <= _UNDERSTOOD:
        return None
    (inputs, outputs, *window), strides = weight.shape, given.get("strides", ())
    pads, extra = given.get("pads", (0,) * 4), given.get("output_padding", (0, 0))
    bias = context.constants.get(operand(node, 2)) if operand(node, 2) else np.zeros(outputs)
    is_sound = (len(strides), len(pads), len(extra)) == (2, 4, 2) and min(extra) >= 0
    if not is_sound or bias is None or bias.shape != (outputs,):
        return None
    if list(given.get("kernel_shape", window)) != window or not strides[0] == strides[1] > 1:
        return None
    stride, crop = strides[0], np.subtract(pads, (0, 0, *extra))
    taps, spare = np.divmod(window, stride)
    padding = np.tile(taps, 2) - 1 - crop // stride
    if spare.any() or taps.max() < 2 or crop.min() < 0 or padding.min() < 0:
        return None
    if not np.isfinite(weight).all():  # the padding's zeros would make NaNs of those
        return None

    by_phases = weight.reshape(inputs, outputs, taps[0], stride, taps[1], stride)
    filters = by_phases[:, :, ::-1, :, ::-1].transpose(3, 5, 1, 0, 2, 4).reshape(-1, inputs, *taps)
    parameters = filters, np.tile(bias, stride**2).astype(weight.dtype)
    attributes = {name: given[name] for name in given.keys() & {"activation"}}
    deep, whole, rest = context.new_name(), context.new_name(), crop % stride
    limits = rest[:2], np.where(rest[2:], -rest[2:], _THE_END), np.array([2, 3])
    return [
        replace(
            node,
            op="Conv",
            inputs=(node.inputs[0], *map(context.new_constant, parameters)),
            outputs=(deep,),
            attributes={**attributes, "pads": tuple(padding.tolist())},
        ),
        Node("DepthToSpace", (deep,), (whole,), {"blocksize": stride}),
        Node("Slice", (whole, *map(context.new_constant, limits)), node.outputs),
    ]
