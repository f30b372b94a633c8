"""Activations and transcendental functions of 2048 x 4096 float32."""

from functools import partial

import numpy as np

import xlk
from benchmarks import peers


def run(bench):
    torch = peers.torch()
    signed = np.random.default_rng(0).standard_normal((2048, 4096), np.float32)
    positive, out = np.abs(signed) + 0.01, np.empty_like(signed)
    torch_out = torch.from_numpy(out)

    def compare(name, ours, data, *, numpy=None, pytorch, onnx, target=None, **attributes):
        if not bench.wants(name):
            return
        rivals = {
            "PyTorch": partial(pytorch, torch.from_numpy(data), out=torch_out),
            "ONNX Runtime": peers.onnx_op(onnx, {"x": data}, **attributes),
        }
        if numpy:
            rivals["NumPy"] = partial(numpy, data, out=out)
        work = partial(ours, xlk.asarray(data))
        bench.compare(name, work, rivals, target=target, tolerance=1e-6, moved=2 * data.nbytes)

    for approximate, name in (("none", "gelu"), ("tanh", "gelu, tanh form")):
        ours = partial(xlk.nn.gelu, approximate=approximate)
        theirs = partial(torch.nn.functional.gelu, approximate=approximate)
        compare(name, ours, signed, pytorch=theirs, onnx="Gelu", approximate=approximate, target=1)
    compare("sigmoid", xlk.nn.sigmoid, signed, pytorch=torch.sigmoid, onnx="Sigmoid", target=0.9)
    for name in ("exp", "log", "sin", "tanh", "erf"):
        data = positive if name == "log" else signed
        rivals = {"numpy": getattr(np, name, None), "pytorch": getattr(torch, name)}
        target = 0.9 if name in ("exp", "tanh") else None
        compare(name, getattr(xlk, name), data, onnx=name.title(), target=target, **rivals)
    compare(
        "x ** 2.2",
        lambda x: x**2.2,
        positive,
        numpy=lambda x, out: np.power(x, 2.2, out=out),
        pytorch=lambda x, out: torch.pow(x, 2.2, out=out),
        onnx="Pow",
        constants={"y": np.array(2.2, np.float32)},
    )
