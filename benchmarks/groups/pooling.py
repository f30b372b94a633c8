"""Pooling and its gradients, in each layout."""

import numpy as np

import xlk
from benchmarks import peers
from benchmarks.harness import finished
from xlk import nn

SHAPE = (8, 64, 112, 112)
LAYOUTS = ("NCHW", "NHWC", "NC1HWC0")


def run(bench):
    rng = np.random.default_rng(0)
    torch = peers.torch()
    x = rng.standard_normal(SHAPE, np.float32)
    theirs = torch.from_numpy(x).contiguous(memory_format=torch.channels_last)
    forward(bench, torch, x, theirs)
    gradients(bench, torch, x, theirs, rng)
    frames(bench, rng)


def convert(array, layout):
    return nn.convert_layout(array, "NCHW", layout)


def compare(bench, name, layout, ours, rivals, **options):
    """The peers' results are NCHW, so they are checked here, outside the timing."""
    if bench.wants(name := f"{name}, {layout}"):
        result = nn.convert_layout(ours(), layout, "NCHW").numpy()
        for work in rivals.values():
            np.testing.assert_allclose(result, np.asarray(work()), 0, 1e-5, err_msg=name)
        bench.compare(name, ours, rivals, tolerance=None, **options)


def forward(bench, torch, x, theirs):
    functional = torch.nn.functional
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    maxima = {
        "PyTorch": lambda: functional.max_pool2d(theirs, 3, 2, 1),
        "ORT": peers.onnx_op("MaxPool", {"x": x}, **window),
    }
    averages = {
        "PyTorch": lambda: functional.avg_pool2d(theirs, 2),
        "ORT": peers.onnx_op("AveragePool", {"x": x}, kernel_shape=[2, 2], strides=[2, 2]),
    }
    whole = {
        "PyTorch": lambda: functional.adaptive_avg_pool2d(theirs, 1),
        "ORT": peers.onnx_op("GlobalAveragePool", {"x": x}),
    }
    bins = {"PyTorch": lambda: functional.adaptive_avg_pool2d(theirs, 10)}
    moved = x.nbytes * 5 // 4

    def in_layout(layout):
        ours = convert(x, layout)

        def row(name, function, arguments, rivals, **options):
            compare(
                bench,
                name,
                layout,
                lambda: function(ours, *arguments, layout=layout),
                rivals,
                **options,
            )

        row("max 3x3 stride 2", nn.max_pool2d, (3, 2, 1), maxima, target=1.3, moved=moved)
        row("average 2x2", nn.avg_pool2d, (2,), averages, target=0.95, moved=moved)
        if layout != "NC1HWC0":
            row("global average", nn.adaptive_avg_pool2d, (1,), whole, moved=x.nbytes)
            row("adaptive average to 10x10", nn.adaptive_avg_pool2d, (10,), bins, moved=x.nbytes)

    for layout in LAYOUTS:
        in_layout(layout)


def gradients(bench, torch, x, theirs, rng):
    """PyTorch is handed the indices that its forward pass saved; xlk finds the maxima again."""
    dy = rng.standard_normal((*SHAPE[:2], 56, 56), np.float32)
    their_dy = torch.from_numpy(dy).contiguous(memory_format=torch.channels_last)
    _, indices = torch.nn.functional.max_pool2d(theirs, 3, 2, 1, return_indices=True)
    aten, moved = torch.ops.aten, x.nbytes + dy.nbytes

    planar = their_dy.contiguous(), theirs.contiguous(), indices.contiguous()

    def their_max(dy=their_dy, x=theirs, indices=indices):
        window = [3, 3], [2, 2], [1, 1], [1, 1], False
        return aten.max_pool2d_with_indices_backward(dy, x, *window, indices)

    def their_average():
        return aten.avg_pool2d_backward(their_dy, theirs, [2, 2], [2, 2], [0, 0], False, True, None)

    def in_layout(layout):
        ours, our_dy = convert(x, layout), convert(dy, layout)

        def our_max():
            return nn.max_pool2d_grad(our_dy, ours, 3, 2, 1, layout=layout)

        def our_average():
            return nn.avg_pool2d_grad(our_dy, ours.shape, 2, layout=layout)

        name, rivals = "gradient of max 3x3 stride 2", {"PyTorch": their_max}
        same = {"PyTorch NCHW": lambda: their_max(*planar)} if layout == "NCHW" else {}
        compare(bench, name, layout, our_max, rivals, target=1, others=same, moved=moved + x.nbytes)
        name, rivals = "gradient of average 2x2", {"PyTorch": their_average}
        compare(bench, name, layout, our_average, rivals, target=1, moved=moved)

    for layout in LAYOUTS:
        in_layout(layout)


def frames(bench, rng):
    data = rng.integers(0, 256, (1080, 1920, 3), np.uint8)
    frame, spare = xlk.asarray(data), np.empty_like(data)

    def halve():
        return nn.max_pool2d(frame, 2, layout="NHWC")

    if bench.wants(name := "max 2x2 of a 1080p frame, against a copy"):
        np.testing.assert_array_equal(halve(), data.reshape(540, 2, 960, 2, 3).max((1, 3)))
        copies = {"copy": finished(frame.copy), "NumPy's copy": lambda: np.copyto(spare, data)}
        bench.compare(name, halve, copies, target=0.5, tolerance=None, moved=data.nbytes * 5 // 4)
