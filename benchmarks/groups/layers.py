"""The other layers of vision models beside PyTorch, at batch 1, over a grid of sizes.

PyTorch gets its input in the same layout as xlk.
"""

import itertools

import numpy as np

import xlk
from benchmarks import peers
from xlk import nn

LAYOUTS = ("NHWC", "NCHW")
SIZES = ((256, 20), (64, 80), (24, 160), (3, 512))  # channels, and the image's side


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def flow(side):
    """A grid that moves each pixel by a few pixels."""
    steps = np.linspace(-1, 1, side, dtype=np.float32)
    return np.stack(np.meshgrid(steps, steps), -1)[None] + normal(1, side, side, 2) * 4 / side


def calls(channels, side):
    """By the row's name: the function's name, its operands after x, and its options."""
    each, half = normal(channels), max(1, channels // 2)
    found = {
        "nearest 2x": ("interpolate", [], {"scale_factor": 2}),
        "bilinear 2x": ("interpolate", [], {"scale_factor": 2, "mode": "bilinear"}),
        "bicubic 2x": ("interpolate", [], {"scale_factor": 2, "mode": "bicubic"}),
        "antialiased 0.3x": (
            "interpolate", [], {"scale_factor": 0.3, "mode": "bilinear", "antialias": True},
        ),
        "grid_sample": ("grid_sample", [flow(side)], {"align_corners": False}),
        "transposed 2x2": ("conv_transpose2d", [normal(channels, half, 2, 2)], {"stride": 2}),
        "transposed 2x2 to 1": ("conv_transpose2d", [normal(channels, 1, 2, 2)], {"stride": 2}),
        "transposed 4x4": (
            "conv_transpose2d", [normal(channels, half, 4, 4)], {"stride": 2, "padding": 1},
        ),
        "prelu": ("prelu", [each], {}),
        "batch_norm": ("batch_norm", [each, each**2 + 1, each, each], {}),
        "instance_norm": ("instance_norm", [None, None, each, each], {}),
        "pixel_unshuffle": ("pixel_unshuffle", [2], {}),
    }  # fmt: skip
    if channels % 8 == 0:
        found["group_norm"] = ("group_norm", [8, each, each], {})
        found["pixel_shuffle"] = ("pixel_shuffle", [2], {})
    return found


def run(bench):
    torch = peers.torch()
    rows = [(name, size, call) for size in SIZES for name, call in calls(*size).items()]
    for (name, (channels, side), call), layout in itertools.product(sorted(rows), LAYOUTS):
        row = f"{name}, {channels} at {side}, {layout}"
        if bench.wants(row):
            compare(bench, torch, row, normal(1, channels, side, side), layout, *call)
    for (channels, length), layout in itertools.product(((32, 16000), (256, 500)), LAYOUTS):
        row = f"conv1d, {channels} at {length}, {layout}"
        if bench.wants(row):
            x, weight = normal(1, channels, length), normal(channels, channels, 3)
            compare(bench, torch, row, x, layout, "conv1d", [weight], {"padding": 1})


def compare(bench, torch, row, x, layout, function, operands, options):
    def converted(convert):
        return [convert(each) if isinstance(each, np.ndarray) else each for each in operands]

    axis = 1 if layout == "NCHW" else -1
    stored = np.ascontiguousarray(np.moveaxis(x, 1, axis))
    ours = xlk.asarray(stored), *converted(xlk.asarray)
    theirs = torch.from_numpy(stored).movedim(axis, 1), *converted(torch.from_numpy)
    peer = getattr(torch.nn.functional, function)
    bench.compare(
        row,
        lambda: getattr(nn, function)(*ours, **options, layout=layout),
        {"PyTorch": lambda: peer(*theirs, **options).movedim(1, axis)},
        tolerance=1e-3,
    )
