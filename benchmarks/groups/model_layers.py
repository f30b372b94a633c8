"""A seeded sample of the layers that small vision models have, each alone and waited for."""

import statistics

import numpy as np

import xlk
from benchmarks import peers
from xlk import nn

COUNT = 60
# By an image's side, the channels that such models have there: narrow ones, and expanded ones.
CHANNELS = {
    160: ([8, 16, 24], [16, 32]),
    112: ([8, 16, 24], [16, 32, 64, 96]),
    80: ([16, 24, 32], [48, 64]),
    64: ([16, 24, 28], [64, 72]),
    56: ([16, 24, 32], [72, 96, 144]),
    40: ([24, 40, 48], [64, 96, 120]),
    32: ([24, 32, 36, 42], [72, 88, 96]),
    28: ([24, 40, 58], [116, 120, 192, 240]),
    20: ([48, 64, 96], [128, 192]),
    16: ([32, 48, 80], [96, 128]),
    14: ([48, 80, 112], [232, 384, 480, 672]),
    10: ([64, 96], [192, 384]),
    7: ([96, 160], [576, 960]),
}
KINDS = {
    "expand": 0.25,
    "project": 0.22,
    "depthwise": 0.28,
    "first": 0.08,
    "last": 0.06,
    "strided": 0.06,
    "transposed": 0.05,
}


def draw(rng):
    """The kind, inputs, outputs, the image's side, the window's side, the stride and the groups."""
    kind = str(rng.choice(list(KINDS), p=list(KINDS.values())))
    side = int(rng.choice(list(CHANNELS)))
    narrow, wide = (int(rng.choice(choices)) for choices in CHANNELS[side])

    def either(*choices):
        return int(rng.choice(choices))

    return kind, *{
        "expand": (narrow, wide, side, 1, 1, 1),
        "project": (wide, narrow, side, 1, 1, 1),
        "depthwise": (wide, wide, side, either(3, 3, 3, 5, 5, 7), either(1, 1, 2), wide),
        "first": (
            either(1, 3, 3, 4),
            either(8, 16, 24, 32),
            either(128, 224, 320),
            either(3, 5),
            2,
            1,
        ),
        "last": (narrow, either(1, 2, 3, 4), side, either(1, 3), 1, 1),
        "strided": (narrow, 2 * narrow, side, 3, 2, 1),
        "transposed": (narrow, either(1, 2, narrow), side, 2, 2, 1),
    }[kind]


def run(bench):
    rng, torch, ratios = np.random.default_rng(0), peers.torch(), {}
    for layer in [draw(rng) for _ in range(COUNT)]:
        kind, inputs, outputs, side, size, stride, _ = layer
        name = f"{kind} {size}x{size}/{stride}, {inputs}>{outputs} at {side}"
        if bench.wants(name):
            ratios[name] = compare(bench, torch, name, *layer)
    if ratios:
        mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.get)
        figure = f"{mean:.2f}x (target 1x)  [the worst is {worst}, {ratios[worst]:.2f}x]"
        bench.report(f"geometric mean of {len(ratios)} layers", figure, mean >= 1)


def compare(bench, torch, name, kind, inputs, outputs, side, size, stride, groups):
    """Each has its data in its faster layout: NHWC for xlk and PyTorch, NCHW for ONNX Runtime."""
    rng, is_transposed = np.random.default_rng(0), kind == "transposed"
    channels = (inputs, outputs) if is_transposed else (outputs, inputs // groups)
    x, weight, bias = (
        rng.standard_normal(shape, np.float32)
        for shape in [(1, inputs, side, side), (*channels, size, size), outputs]
    )
    image, padding = nn.convert_layout(x, "NCHW", "NHWC"), 0 if is_transposed else size // 2
    theirs = [
        torch.from_numpy(a).contiguous(memory_format=torch.channels_last) for a in (x, weight)
    ]
    theirs += [torch.from_numpy(bias), stride, padding]
    functional = torch.nn.functional
    if is_transposed:
        operands = image, xlk.asarray(weight), xlk.asarray(bias), stride
        ours = lambda: nn.conv_transpose2d(*operands, layout="NHWC")  # noqa: E731
        rivals = {"PyTorch": lambda: functional.conv_transpose2d(*theirs)}
    else:
        layer = nn.Conv2d(weight, bias, stride, padding, 1, groups, layout="NHWC")
        ours = lambda: layer(image)  # noqa: E731
        rivals = {"PyTorch": lambda: functional.conv2d(*theirs, 1, groups)}
    window = {"strides": [stride] * 2, "pads": [padding] * 4, "group": groups}
    op = "ConvTranspose" if is_transposed else "Conv"
    rivals["ORT"] = peers.onnx_op(op, {"x": x}, constants={"w": weight, "b": bias}, **window)
    result = ours().numpy().transpose(0, 3, 1, 2)
    for work in rivals.values():
        np.testing.assert_allclose(result, work(), 0, 1e-5 * np.abs(result).max())
    return bench.race(name, ours, rivals)
