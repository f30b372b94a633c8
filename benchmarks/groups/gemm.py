"""Matrix products and linear layers, against OpenBLAS (through NumPy) and PyTorch."""

import ctypes
import ctypes.util
import itertools

import numpy as np

import xlk
from benchmarks import peers
from benchmarks.harness import finished

ROW_MAJOR, NO_TRANSPOSE = 101, 111


def run(bench):
    rng = np.random.default_rng(0)

    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    def matrix(size, transposed):
        return normal(size, size).T if transposed else normal(size, size)

    for size, left, right in itertools.product((1024, 2048), (False, True), (False, True)):
        name = f"{size}^3, {'a.T' if left else 'a'} @ {'b.T' if right else 'b'}"
        if bench.wants(name):
            product(bench, name, matrix(size, left), matrix(size, right), 0.9)
    for name, left, right, target in [
        ("1000x777x515", (1000, 777), (777, 515), 0.8),
        ("256^3", (256, 256), (256, 256), 0.9),
        ("64^3", (64, 64), (64, 64), None),
        ("4096x32x32", (4096, 32), (32, 32), None),
        ("4096^2 @ vector", (4096, 4096), (4096,), 1.0),
        ("vector @ 4096^2", (4096,), (4096, 4096), 0.9),
        ("10,000 of 8x8x8", (10_000, 8, 8), (10_000, 8, 8), None),
    ]:
        if bench.wants(name):
            product(bench, name, normal(*left), normal(*right), target)
    layer(bench, normal)
    permuted(bench, normal)
    against_clblast(bench, normal)


def upload(array):
    """An upload is in C order, so a transposed array is uploaded as what it is a view of."""
    return xlk.asarray(array) if array.flags.c_contiguous else xlk.asarray(array.T).T


def product(bench, name, a, b, target):
    torch = peers.torch()
    x, y, out = upload(a), upload(b), a @ b
    p, q, r = map(torch.from_numpy, (a, b, out.copy()))
    rivals = {
        "NumPy": lambda: np.matmul(a, b, out=out),
        "PyTorch": lambda: torch.matmul(p, q, out=r) if a.ndim > 1 else p @ q,
    }
    streams = 1 in (a.ndim, b.ndim) or a.ndim > 2
    limit = {"moved": a.nbytes + b.nbytes + out.nbytes} if streams else {}
    limit = limit or {"flops": 2 * out.size * a.shape[-1]}
    bench.compare(name, lambda: x @ y, rivals, target=target, **limit)


def layer(bench, normal):
    torch = peers.torch()
    x, weight, bias = normal(128, 768), normal(3072, 768) / 28, normal(3072)
    ours, resident = xlk.nn.Linear(weight, bias, activation="gelu"), xlk.asarray(x)
    operands, functional = [*map(torch.from_numpy, (x, weight, bias))], torch.nn.functional
    # NumPy has no erf, so its BLAS does the product and PyTorch the rest, in place.
    out = np.empty((128, 3072), np.float32)
    shared = torch.from_numpy(out)

    def with_numpy():
        np.add(np.matmul(x, weight.T, out=out), bias, out=out)
        return torch.ops.aten.gelu_(shared)

    bench.compare(
        "Linear 768->3072, bias, gelu, 128 rows",
        lambda: ours(resident),
        {"PyTorch": lambda: functional.gelu(functional.linear(*operands)), "NumPy": with_numpy},
        target=1.0,
        flops=2 * 128 * weight.size,
    )


def permuted(bench, normal):
    torch = peers.torch()
    x, weight, bias = normal(128, 742, 32), normal(742, 64), normal(64)
    p, w, b = map(torch.from_numpy, (x, weight, bias))
    out = np.empty((128, 32, 64), np.float32)
    rivals = {
        "PyTorch": lambda: torch.nn.functional.linear(p.permute(0, 2, 1), w.T, b).contiguous(),
        "NumPy": lambda: np.add(np.matmul(x.mT, weight, out=out), bias, out=out),
    }
    for dtype, tolerance in [("float32", 1e-4), ("float16", 2e-3)]:
        operands = [xlk.asarray(array, dtype) for array in (x, weight, bias)]
        bench.compare(
            f"perm021fc 128x742x32x64, {dtype}",
            lambda operands=operands: xlk.nn.perm021fc(*operands),
            rivals,
            target=1.0,
            tolerance=tolerance,
            flops=2 * out.size * 742,
        )


def against_clblast(bench, normal, size=512):
    """CLBlast, untuned, on the same queue: what an OpenCL user would otherwise pick."""
    name, path = f"{size}^3, beside CLBlast", ctypes.util.find_library("clblast")
    if path is None or not bench.wants(name):
        return
    sgemm = ctypes.CDLL(path).CLBlastSgemm
    a, b, out = normal(size, size), normal(size, size), np.empty((size, size), np.float32)
    x, y, z = xlk.asarray(a), xlk.asarray(b), xlk.zeros((size, size))
    queue, extent = ctypes.c_void_p(x.device.queue.int_ptr), ctypes.c_size_t(size)
    left, right, result = (
        (ctypes.c_void_p(tensor.to_pyopencl().base_data.int_ptr), ctypes.c_size_t(0), extent)
        for tensor in (x, y, z)
    )
    head = (ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, extent, extent, extent, ctypes.c_float(1))

    def clblast():
        status = sgemm(*head, *left, *right, ctypes.c_float(0), *result, ctypes.byref(queue), None)
        if status:
            raise RuntimeError(f"CLBlastSgemm failed with status {status}")
        return z

    numpy = {"NumPy": lambda: np.matmul(a, b, out=out)}
    others = {"CLBlast": finished(clblast)}
    bench.compare(name, lambda: x @ y, numpy, others=others, flops=2 * size**3)
