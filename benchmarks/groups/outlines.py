"""Masks, templates, backgrounds and shrinking, against OpenCV at three sizes of frame."""

import itertools
import statistics
from functools import partial

import cv2
import numpy as np
from PIL import Image

import xlk
from benchmarks import peers
from benchmarks.harness import finished
from xlk import image

SIZES = [(360, 640), (720, 1280), (1080, 1920)]
LEAST, MEAN = 0.8, 2
GROWTH = 1.2  # of the time for each pixel, at ten times the pixels: the caches hold less of them


def smooth_noise(height, width, *channels, grain=120, seed=0):
    shape = height // grain + 1, width // grain + 1, *channels
    coarse = np.random.default_rng(seed).standard_normal(shape, np.float32)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def picture(height, width):
    layers = (smooth_noise(height, width, 3, grain=grain) * grain**0.7 for grain in (2, 9, 120))
    return (sum(layers) + 128).clip(0, 255).astype(np.uint8)


def spiral(height, width):
    """A wall and a corridor of one pixel each, from the corner to the middle."""
    mask = np.zeros((height, width), np.uint8)
    for k in range(1, min(height, width) // 2 - 1, 2):
        mask[k, max(k - 2, 0) : -k] = mask[k:-k, -k - 1] = mask[-k - 1, k:-k] = 1
        mask[k + 2 : -k, k] = 1
    return mask


MASKS = {
    "blobs": lambda *size: abs(smooth_noise(*size, grain=size[0] // 8) - 0.8) < 0.6,
    "a person": lambda h, w: np.hypot(*(np.mgrid[:h, :w].T - (h * 0.7, w / 2)).T) < h / 2,
    "specks": lambda *size: np.random.default_rng(0).random(size) < 0.01,
    "a spiral": spiral,
    "a chequerboard": lambda *size: np.indices(size).sum(0) % 2,
    "noise": lambda *size: np.random.default_rng(0).random(size) < 0.5,
}


def mask_of(kind, size):
    return np.ascontiguousarray(MASKS[kind](*size), np.uint8) * 255


def flood_fill(mask):
    padded = cv2.copyMakeBorder(mask, 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    cv2.floodFill(padded, None, (0, 0), 1)
    return cv2.compare(padded[1:-1, 1:-1], 1, cv2.CMP_NE)


def outlines(mask):
    return cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]


def letterbox(frame, side, boxed):
    height = round(frame.shape[0] * side / frame.shape[1])
    top = (side - height) // 2
    boxed[:top] = boxed[top + height :] = 114
    cv2.resize(frame, (side, height), boxed[top : top + height])
    return boxed


def clip(frame, count=12):
    """A camera's noise, and a box that moves."""
    rng, side = np.random.default_rng(0), len(frame) // 3
    for number in range(count):
        noisy = (frame + 2 * rng.standard_normal(frame.shape, np.float32)).clip(0, 255)
        noisy[side : 2 * side, number * side // 6 :][:, :side] = frame[:side, :side]
        yield noisy.astype(np.uint8)


def gap(ours, theirs):
    return np.abs(np.asarray(ours, np.float64) - theirs)


def races(bench, size):
    """Yields a name, our work and OpenCV's, and any other peers, once their results agree."""
    frame = picture(*size)
    x, grey = xlk.asarray(frame), frame[..., 1].copy()
    for kind in MASKS:
        mask = mask_of(kind, size)
        on_device, far = xlk.asarray(mask), np.empty(size, np.float32)
        if bench.wants(name := f"fill_holes, {kind}, {size[0]}p"):
            assert not gap(image.fill_holes(on_device), flood_fill(mask)).any()
            yield name, partial(image.fill_holes, on_device), partial(flood_fill, mask)
        if bench.wants(name := f"distance_transform, {kind}, {size[0]}p"):
            theirs = partial(cv2.distanceTransform, mask, cv2.DIST_L2, cv2.DIST_MASK_PRECISE, far)
            assert gap(image.distance_transform(on_device), theirs()).max() < 1e-3
            yield name, partial(image.distance_transform, on_device), theirs
        if bench.wants(name := f"find_contours, {kind}, {size[0]}p"):
            assert [*map(len, image.find_contours(on_device))] == [*map(len, outlines(mask))][::-1]
            yield name, partial(image.find_contours, on_device), partial(outlines, mask)

    for kind, img, side in [
        ("grey", grey, 8),
        ("grey", grey, 48),
        ("grey", grey, 300),
        ("colour", frame, 48),
    ]:
        if bench.wants(name := f"match_template, {kind} {side}x{side}, {size[0]}p"):
            template = img[40 : 40 + side, 90 : 90 + side].copy()
            ours = partial(image.match_template, xlk.asarray(img), xlk.asarray(template))
            scores = cv2.matchTemplate(img, template, cv2.TM_CCOEFF_NORMED)
            assert gap(ours(), scores).max() < 5e-3
            yield (
                name,
                ours,
                partial(cv2.matchTemplate, img, template, cv2.TM_CCOEFF_NORMED, scores),
            )

    for side in (256, 640):
        if bench.wants(name := f"letterbox to {side}, {size[0]}p"):
            ours = partial(image.letterbox, x, height=side, width=side)
            theirs = partial(letterbox, frame, side, np.empty((side, side, 3), np.uint8))
            assert gap(ours()[0], theirs()).max() <= 1
            yield name, ours, theirs

    # OpenCV has no such filter. Its areas are the nearest, and read a quarter as many taps.
    for kind, to in {"half": (size[1] // 2, size[0] // 2), "224": (224, 224)}.items():
        if bench.wants(name := f"antialias to {kind}, {size[0]}p"):
            ours = partial(image.resize, x, height=to[1], width=to[0], antialias=True)
            pillow = partial(Image.fromarray(frame).resize, to, Image.Resampling.BILINEAR)
            assert gap(ours(), pillow()).max() <= 1
            small = np.empty((*to[::-1], 3), np.uint8)
            yield (
                name,
                ours,
                partial(cv2.resize, frame, to, small, 0, 0, cv2.INTER_AREA),
                ("Pillow", pillow),
            )

    if bench.wants(name := f"BackgroundSubtractor, {size[0]}p"):
        frames, found = list(clip(frame)), np.empty(size, np.uint8)
        here, there = itertools.cycle([*map(xlk.asarray, frames)]), itertools.cycle(frames)
        ours = image.BackgroundSubtractor()
        theirs = cv2.createBackgroundSubtractorMOG2(detectShadows=False)
        for _ in range(2 * len(frames)):
            assert gap(ours(next(here)), theirs.apply(next(there))).mean() < 0.1
        yield name, lambda: ours(next(here)), lambda: theirs.apply(next(there), found)


def report_ratios(bench, ratios):
    if ratios:
        mean, worst = statistics.geometric_mean(ratios), min(ratios)
        figure = f"geometric mean {mean:.2f}x (target {MEAN}x), worst {worst:.2f}x"
        bench.report(f"all {len(ratios)} rows", figure, mean >= MEAN and worst >= LEAST)


def run(bench):
    cv2.setNumThreads(peers.CORES)
    ratios = [
        bench.race(name, ours, {"OpenCV": theirs}, target=LEAST, others=dict(others))
        for size in SIZES
        for name, ours, theirs, *others in races(bench, size)
    ]
    report_ratios(bench, ratios)

    functions = image.fill_holes, image.distance_transform, image.find_contours
    for function, kind in itertools.product(functions, list(MASKS)[-3:]):
        if bench.wants(name := f"growth of {function.__name__}, {kind}"):
            masks = [xlk.asarray(mask_of(kind, size)) for size in (SIZES[0], (1138, 2024))]
            times = bench.medians({x.size: finished(partial(function, x)) for x in masks})
            small, large = times.values()
            figure = f"{large / small:.1f}x the time for 10x the pixels"
            bench.report(name, figure, large / small <= 10 * GROWTH)
