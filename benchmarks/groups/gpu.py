"""On an NVIDIA GPU, against CuPy and PyTorch on the same card, all in float32 with TF32 off.

A sample is a batch of calls and then one wait, so a row shows the slower of the card and the host.
Beside it is the time of xlk's kernels by the card's own clock. A frame fits in a large card's
cache, for every contender alike; the rows that give GB/s do not.
"""

import itertools
import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

import xlk
from benchmarks.harness import Work

FRAME = (1080, 1920)
SIDE, IMAGES, TOKENS = 8192, 32, 2048
SAMPLE_SECONDS, SAMPLES = 0.01, 5


@dataclass
class Case:
    name: str
    ours: Work
    peers: Mapping[str, Work]
    tolerance: float = 1e-4  # times the largest value
    moved: int = 0
    flops: int = 0


class Card:
    """The peers' modules, and the same data for all three libraries."""

    def __init__(self, device="cuda"):
        import cupy
        import torch
        from cupyx.scipy import ndimage

        torch.set_grad_enabled(False)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        self.cupy, self.ndimage, self.torch, self.device = cupy, ndimage, torch, device
        self.functional = torch.nn.functional
        self.rng = np.random.default_rng(0)

    def share(self, array):
        """As an xlk, a CuPy and a PyTorch array."""
        tensor = self.torch.from_numpy(array).to(self.device)
        return xlk.asarray(array), self.cupy.asarray(array), tensor

    def floats(self, *shape, low=-1):
        return self.share(self.rng.random(shape, np.float32) * (1 - low) + low)

    def frame(self, *channels):
        return self.share(self.rng.integers(0, 256, (*FRAME, *channels), np.uint8))

    def to_numpy(self, value):
        if isinstance(value, self.torch.Tensor):
            value = value.cpu().float()
        return np.asarray(value.get() if hasattr(value, "get") else value, np.float32)

    def wait(self):
        self.torch.cuda.synchronize()  # for the whole CUDA context, which CuPy shares


def eleven_ops(xp, a, b):
    d = a - b
    r = xp.sqrt(d * d + a * b)
    return xp.where(r > 0.5, r * a, d + b) * 0.75 + 0.125


def maps(card):
    cupy, torch, size = card.cupy, card.torch, 4 * SIDE * SIDE
    (x, cx, tx), (y, cy, ty) = (card.floats(SIDE, SIDE, low=0) for _ in range(2))
    peers = {"CuPy": lambda: cx + cy, "PyTorch": lambda: tx + ty}
    yield Case(f"add, {SIDE}²", lambda: x + y, peers, moved=3 * size)
    peers = {"CuPy": lambda: cx * 2, "PyTorch": lambda: tx * 2}
    yield Case(f"scale, {SIDE}²", lambda: x * 2, peers, moved=2 * size)
    peers = {"CuPy": lambda: cx + cy[0], "PyTorch": lambda: tx + ty[0]}
    yield Case(f"add a row, {SIDE}²", lambda: x + y[0], peers, moved=2 * size)
    peers = {"CuPy": lambda: cx.T.copy(), "PyTorch": lambda: tx.T.contiguous()}
    yield Case(f"transposed copy, {SIDE}²", lambda: x.T.copy(), peers, moved=2 * size)

    # On a grid of values, so that no rounding decides the comparison.
    grid = card.rng.integers(0, 256, (2, SIDE, SIDE), np.uint8)
    (a, ca, ta), (b, cb, tb) = map(card.share, grid.astype(np.float32) / 256)
    ours = xlk.jit(lambda a, b: eleven_ops(xlk, a, b))
    fused = cupy.fuse(kernel_name="chain")(lambda a, b: eleven_ops(cupy, a, b))
    peers = {"cupy.fuse": lambda: fused(ca, cb), "PyTorch": lambda: eleven_ops(torch, ta, tb)}
    yield Case(f"11-op chain, {SIDE}²", lambda: ours(a, b), peers, moved=3 * size)
    (u, cu, tu), (v, cv, tv) = map(card.share, grid)
    peers = {"CuPy": lambda: cu + cv, "PyTorch": lambda: tu + tv}
    yield Case(f"add, {SIDE}² uint8", lambda: u + v, peers, 0, moved=3 * size // 4)

    p, cp, tp = card.floats(16)
    peers = {"CuPy": lambda: cp + cp, "PyTorch": lambda: tp + tp}
    yield Case("launch overhead: add, 16 elements", lambda: p + p, peers)


def rows(card):
    size, functional = 4 * SIDE * SIDE, card.functional
    x, cx, tx = card.floats(SIDE, SIDE)
    for axis in (1, 0, None):
        peers = {"CuPy": lambda a=axis: cx.sum(a), "PyTorch": lambda a=axis: tx.sum(a)}
        yield Case(f"sum, {SIDE}², axis {axis}", lambda a=axis: x.sum(a), peers, 1e-3, moved=size)
    for n in (SIDE // 8, SIDE):
        y, ty, (w, _, tw) = x.reshape(-1, n), tx.reshape(-1, n), card.floats(n)
        peers = {"PyTorch": lambda ty=ty: ty.softmax(-1)}
        yield Case(f"softmax, rows of {n}", lambda y=y: xlk.nn.softmax(y), peers, moved=2 * size)
        yield Case(
            f"layer_norm, rows of {n}",
            lambda y=y, n=n, w=w: xlk.nn.layer_norm(y, n, w, w),
            {"PyTorch": lambda ty=ty, n=n, tw=tw: functional.layer_norm(ty, (n,), tw, tw)},
            moved=2 * size,
        )


def products(card):
    functional = card.functional
    for n in (SIDE // 8, SIDE // 2):
        (a, ca, ta), (b, cb, tb) = card.floats(n, n), card.floats(n, n)
        peers = {"CuPy": lambda a=ca, b=cb: a @ b, "PyTorch": lambda a=ta, b=tb: a @ b}
        yield Case(f"matmul, {n}³", lambda a=a, b=b: a @ b, peers, flops=2 * n**3)
    (m, cm, tm), (v, cv, tv) = card.floats(SIDE, SIDE), card.floats(SIDE)
    peers = {"CuPy": lambda: cm @ cv, "PyTorch": lambda: tm @ tv}
    yield Case(f"matrix @ vector, {SIDE}²", lambda: m @ v, peers, moved=m.nbytes)
    peers = {"CuPy": lambda: cv @ cm, "PyTorch": lambda: tv @ tm}
    yield Case(f"vector @ matrix, {SIDE}²", lambda: v @ m, peers, moved=m.nbytes)

    packed = xlk.quantize(m, 4, group_size=32)
    int4, half = xlk.nn.QLinear(packed), card.share(packed.dequantize().numpy())[2].half()
    row, half_row = v[None], tv[None].half()
    peers = {"PyTorch, float16 weights": lambda: functional.linear(half_row, half)}
    yield Case(f"int4, one row, {SIDE}²", lambda: int4(row), peers, 5e-3)

    (x, _, tx), (w, _, tw) = card.floats(TOKENS, 768), card.floats(3072, 768)
    bias, _, torch_bias = card.floats(3072)
    layer = xlk.nn.Linear(w, bias, activation="gelu")
    peers = {"PyTorch": lambda: functional.gelu(functional.linear(tx, tw, torch_bias))}
    name = f"Linear with gelu, {TOKENS}x768x3072"
    yield Case(name, lambda: layer(x), peers, flops=2 * TOKENS * w.size)


def attention(card):
    attend = card.functional.scaled_dot_product_attention
    for name, queries, keys, causal in (
        (f"attention, causal, 4x12x{TOKENS}x64", TOKENS, TOKENS, True),
        (f"attention, one query, 4x12x{2 * TOKENS}x64", 1, 2 * TOKENS, False),
    ):
        ours, _, theirs = zip(
            *(card.floats(4, 12, n, 64) for n in (queries, keys, keys)), strict=True
        )
        yield Case(
            name,
            lambda x=ours, c=causal: xlk.nn.scaled_dot_product_attention(*x, is_causal=c),
            {"PyTorch": lambda x=theirs, c=causal: attend(*x, is_causal=c)},
            1e-3,
        )


def windows(card):
    functional = card.functional
    x, _, tx = card.floats(IMAGES, 64, 112, 112)
    peers = {"PyTorch": lambda: functional.max_pool2d(tx, 3, 2, 1)}
    name = f"max pool 3x3/2, {IMAGES}x64x112²"
    yield Case(name, lambda: xlk.nn.max_pool2d(x, 3, 2, 1), peers, 0, moved=x.nbytes * 5 // 4)
    w, _, tw = card.floats(64, 1, 3, 3)
    depthwise = xlk.nn.Conv2d(w, padding=1, groups=64)
    peers = {"PyTorch": lambda: functional.conv2d(tx, tw, padding=1, groups=64)}
    yield Case(f"depthwise 3x3, {IMAGES}x64x112²", lambda: depthwise(x), peers, moved=2 * x.nbytes)
    (y, _, ty), (k, _, tk) = card.floats(IMAGES, 128, 28, 28), card.floats(128, 128, 3, 3)
    dense = xlk.nn.Conv2d(k, padding=1)
    peers = {"PyTorch": lambda: functional.conv2d(ty, tk, padding=1)}
    name = f"conv 3x3, {IMAGES}x128x28²"
    yield Case(name, lambda: dense(y), peers, 1e-3, flops=2 * y.size * 128 * 9)


def pixels(card):
    cupy = card.cupy

    def blend(xp, fg, bg, a):
        return (bg + (fg.astype(xp.float32) - bg) * a) * 1.1

    (fg, cfg, tfg), (bg, cbg, tbg) = card.frame(3), card.frame(3)
    a, ca, ta = card.floats(*FRAME, 1, low=0)
    ours = xlk.jit(lambda *x: xlk.saturate_cast(blend(xlk, *x), xlk.uint8))

    @cupy.fuse
    def fused(fg, bg, a):
        return cupy.rint(cupy.minimum(blend(cupy, fg, bg, a), 255)).astype(np.uint8)

    peers = {
        "cupy.fuse": lambda: fused(cfg, cbg, ca),
        "PyTorch": lambda: tbg.float().lerp_(tfg.float(), ta).mul_(1.1).clamp_(0, 255).byte(),
    }
    yield Case("blend and gain, 1080p uint8", lambda: ours(fg, bg, a), peers, 1.5 / 255)

    height, width = FRAME
    nv12, planes, _ = card.share(card.rng.integers(16, 236, (height * 3 // 2, width), np.uint8))
    luma = planes[:height].reshape(height // 2, 2, width // 2, 2, 1)
    chroma = planes[height:].reshape(height // 2, 1, width // 2, 1, 2)
    weights = [cupy.asarray(np.float32(x)) for x in ((2.017, -0.392, 0), (0, -0.813, 1.596))]

    @cupy.fuse
    def decode(y, u, v, of_u, of_v):
        y, u, v = (x.astype(np.float32) - zero for x, zero in ((y, 16), (u, 128), (v, 128)))
        return cupy.clip(y * 1.164 + u * of_u + v * of_v + 0.5, 0, 255).astype(np.uint8)

    u, v = chroma[..., :1], chroma[..., 1:]
    peers = {"cupy.fuse": lambda: decode(luma, u, v, *weights).reshape(*FRAME, 3)}
    name = "NV12 to BGR, 1080p"
    yield Case(name, lambda: xlk.image.from_yuv(nv12, "nv12", matrix="bt601"), peers, 1.5 / 255)


def images(card):
    ndimage, functional, image = card.ndimage, card.functional, xlk.image
    (x, cx, tx), (grey, cgrey, _) = card.frame(3), card.frame()
    # CuPy truncates after each of its two passes.
    peers = {"CuPy": lambda: ndimage.gaussian_filter(cx, (4, 4, 0), mode="mirror", truncate=2)}
    yield Case("Gaussian 17x17, 1080p BGR", lambda: image.gaussian_blur(x, 4.0, 17), peers, 0.02)
    peers = {"CuPy": lambda: ndimage.minimum_filter(cgrey, 5, mode="nearest")}
    yield Case("erode 5x5, 1080p grey", lambda: image.erode(grey, 5), peers, 0)

    # PyTorch samples only floats, so it is given them: no conversion is timed.
    floats, (height, width) = tx.permute(2, 0, 1)[None].float(), (n * 2 // 3 for n in FRAME)

    def interpolate():
        return functional.interpolate(floats, (height, width), mode="bilinear")[0].permute(1, 2, 0)

    name, peers = "resize, 1080p BGR to 720p", {"PyTorch": interpolate}
    yield Case(name, lambda: image.resize(x, height=height, width=width), peers, 1.5 / 255)

    matrix = np.float32([[0.96, -0.25, 150], [0.25, 0.96, -200]])
    places = np.stack([*np.meshgrid(*map(np.arange, FRAME[::-1])), np.ones(FRAME)], -1) @ matrix.T
    grid = card.share(np.float32((2 * places + 1) / FRAME[::-1] - 1))[2][None]
    on_card = xlk.asarray(matrix)

    def sample():
        return functional.grid_sample(floats, grid, align_corners=False)[0].permute(1, 2, 0)

    name, peers = "warp_affine, 1080p BGR", {"PyTorch, grid made ahead": sample}
    yield Case(name, lambda: image.warp_affine(x, on_card, inverse=True), peers, 1.5 / 255)


def transfers(card):
    frame = card.rng.integers(0, 256, (*FRAME, 3), np.uint8)
    (x, _, tx), result = card.share(frame), np.empty_like(frame)
    source, target = card.torch.from_numpy(frame), card.torch.empty(frame.shape, dtype=tx.dtype)
    peers = {"PyTorch": lambda: source.to(card.device)}
    yield Case("upload, 1080p BGR", lambda: xlk.asarray(frame), peers, 0)
    peers = {"PyTorch": lambda: target.copy_(tx)}
    yield Case("download, 1080p BGR", lambda: x.numpy(result), peers, 0)


def studio(card):
    import cv2

    from benchmarks.groups.studio import Scene
    from benchmarks.peers import CORES

    cv2.setNumThreads(CORES)
    picture = card.rng.integers(0, 256, (90, 160, 3), np.uint8)
    name = f"OpenCV on {CORES} cores"
    # A scene for each row, so that both libraries start from the same placement.
    first, second, third = (Scene(*FRAME, picture) for _ in range(3))
    resident = xlk.asarray(first.frame)
    yield Case(
        "studio frame, on the card", lambda: first.step(resident), {name: first.opencv}, 0.02
    )
    yield Case("studio frame, with transfers", second.ours, {name: second.opencv}, 0.02)
    frames = xlk.stream(third.step, itertools.repeat(third.frame))
    yield Case("studio frame, through xlk.stream", lambda: next(frames), {name: third.opencv}, 0.02)


FAMILIES = maps, rows, products, attention, windows, pixels, images, transfers, studio


def batch_seconds(work, wait, calls):
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        work()
    wait()
    return (time.perf_counter() - start) / calls


def samples(work, wait):
    calls = max(10, round(SAMPLE_SECONDS / batch_seconds(work, wait, 5)))
    return [batch_seconds(work, wait, calls) for _ in range(SAMPLES)]


def kernel_seconds(work):
    with xlk.profile() as profile:
        work()
    return sum(launch.seconds for launch in profile.launches)


def measure(bench, card, case):
    result = card.to_numpy(case.ours())
    for peer, work in case.peers.items():
        expected = card.to_numpy(work())
        worst, bound = np.abs(result - expected).max(), case.tolerance * np.abs(expected).max()
        assert worst <= bound, f"{case.name}: {peer} differs by {worst}"
    contenders = {"xlk": (case.ours, xlk.synchronize)}
    contenders |= {peer: (work, card.wait) for peer, work in case.peers.items()}
    taken = {name: [] for name in contenders}
    for _, name in itertools.product(range(bench.rounds), contenders):
        taken[name] += samples(*contenders[name])
    times = {name: statistics.median(each) for name, each in taken.items()}
    figures = [f"{name} {seconds * 1e6:.1f} us" for name, seconds in times.items()]
    if kernels := statistics.median(kernel_seconds(case.ours) for _ in range(SAMPLES)):
        figures[0] += f", kernels {kernels * 1e6:.1f}"
    if case.moved:
        figures.append(f"{case.moved / times['xlk'] / 1e9:.0f} GB/s")
    if case.flops:
        figures.append(f"{case.flops / times['xlk'] / 1e12:.1f} TFLOP/s")
    ratio = min(times[peer] for peer in case.peers) / times["xlk"]
    bench.report(case.name, f"{ratio:.2f}x  [{'; '.join(figures)}]")


def run(bench):
    if xlk.get_device().kind != "gpu":
        return bench.report("skipped", "the default device is not a GPU")
    try:
        card = Card()
    except ImportError as error:
        return bench.report("skipped", f"this group needs CuPy and PyTorch: {error}")
    if not card.torch.cuda.is_available():
        return bench.report("skipped", "PyTorch finds no CUDA device")
    bench.report(
        "peers", f"CuPy {card.cupy.__version__}, PyTorch {card.torch.__version__}; no TF32"
    )
    for family in FAMILIES:
        for case in family(card):
            if bench.wants(case.name):
                measure(bench, card, case)
    return None
