"""Blurs, linear filters and erosion, against OpenCV."""

from functools import partial

import cv2
import numpy as np

import xlk
from benchmarks.harness import finished
from xlk import image


def run(bench):
    rng = np.random.default_rng(0)
    frame = rng.integers(0, 256, (1080, 1920, 3), np.uint8)
    mask, floats = frame[..., 0].copy(), frame.astype(np.float32)

    def row(name, data, ours, theirs, target=None):
        """OpenCV writes to an array made ahead. The results agree to one level."""
        ours, theirs = partial(ours, xlk.asarray(data)), partial(theirs, data, dst=data.copy())
        bench.compare(name, ours, {"OpenCV": theirs}, target=target, tolerance=0.0075)

    def gaussian(name, data, size, sigma, target=None):
        ours = partial(image.gaussian_blur, sigma=sigma, ksize=size)
        theirs = partial(cv2.GaussianBlur, ksize=(size, size), sigmaX=sigma)
        row(f"Gaussian {size}x{size}, {name}", data, ours, theirs, target)

    def erosion(name, data, size, shape="rect", target=None):
        kind = cv2.MORPH_RECT if shape == "rect" else cv2.MORPH_ELLIPSE
        theirs = partial(cv2.erode, kernel=cv2.getStructuringElement(kind, (size, size)))
        ours = partial(image.erode, size=size, shape=shape)
        name = f"erode {size}x{size} {shape}, {name}"
        # The blocks leave something for a large window to keep.
        row(
            name,
            data if size < 9 else data[::60, ::60].repeat(60, 0).repeat(60, 1),
            ours,
            theirs,
            target,
        )

    def box(name, data, size):
        ours, theirs = partial(image.box_blur, ksize=size), partial(cv2.blur, ksize=(size, size))
        row(f"box {size}x{size}, {name}", data, ours, theirs)

    gaussian("1080p x 3 uint8", frame, 13, 2, target=1.3)
    gaussian("1080p x 3 uint8", frame, 17, 4)
    gaussian("1080p x 3 uint8", frame, 61, 10)
    gaussian("1080p uint8 mask", mask, 9, 2)
    gaussian("1080p x 3 float32", floats, 13, 2)
    erosion("1080p x 3 uint8", frame, 5, target=0.8)
    erosion("1080p uint8 mask", mask, 5)
    erosion("1080p uint8 mask", mask, 51, "ellipse")
    box("1080p x 3 uint8", frame, 5)
    box("1080p x 3 uint8", frame, 101)
    box("1080p x 3 float32", floats, 101)
    sharpen = np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]], np.float32)
    ours = partial(image.filter2d, kernel=xlk.asarray(sharpen))
    theirs = partial(cv2.filter2D, ddepth=-1, kernel=sharpen)
    row("filter2d 3x3, 1080p x 3 uint8", frame, ours, theirs)
    scaling(bench, frame, mask)


def scaling(bench, frame, mask):
    """The three filters of a keyed composite. A plain copy shows what leaving the cache costs."""

    def filters(frame, mask):
        return image.gaussian_blur(image.erode(mask, 5), 2, 9), image.gaussian_blur(frame, 4, 17)

    if bench.wants(name := "4K over 1080p: erode and two Gaussians"):
        small = [xlk.asarray(x) for x in (frame, mask)]
        large = [xlk.asarray(x.repeat(2, 0).repeat(2, 1)) for x in (frame, mask)]
        work = {
            "1080p": partial(filters, *small),
            "4K": partial(filters, *large),
            "1080p copy": small[0].copy,
            "4K copy": large[0].copy,
        }
        times = bench.medians({key: finished(call) for key, call in work.items()})
        ratio = times["4K"] / times["1080p"]
        figures = "; ".join(f"{key} {seconds * 1e3:.3f} ms" for key, seconds in times.items())
        bench.report(name, f"{ratio:.2f}x the time (at most 4.5x)  [{figures}]", ratio <= 4.5)
