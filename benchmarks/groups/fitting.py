"""Fitted transforms against OpenCV's, in time and in error; and small systems against NumPy's."""

import itertools
from functools import partial

import cv2
import numpy as np

import xlk
from benchmarks import peers
from benchmarks.groups.outlines import LEAST, SIZES, gap, report_ratios
from xlk import image, linalg

MOVES = {
    "translation": [[1, 0, 11.5], [0, 1, -7.25]],
    "similarity": [[0.99, -0.05, 20], [0.05, 0.99, -30]],
    "affine": [[1.05, 0.08, -25], [-0.03, 0.93, 18]],
    "homography": [[1.03, 0.05, -20], [-0.04, 0.97, 15], [4e-5, -3e-5, 1]],
}
# OpenCV's ways to fit each model. The fastest is the yardstick for time, and the best for errors.
WAYS = {"RANSAC": cv2.RANSAC, "USAC": cv2.USAC_DEFAULT, "fast USAC": cv2.USAC_FAST}
FITS = {
    "translation": {"RANSAC": cv2.estimateTranslation2D},
    "similarity": {"RANSAC": cv2.estimateAffinePartial2D},
    "affine": {name: partial(cv2.estimateAffine2D, method=way) for name, way in WAYS.items()},
    "homography": {name: partial(cv2.findHomography, method=way) for name, way in WAYS.items()},
}
POINTS = 100, 400, 1000  # for each size of frame
TRIALS, MOST_ERROR = 200, 1.1


def moved(points, matrix):
    if np.size(matrix) == 2:
        return points + np.ravel(matrix)
    ends = np.c_[points, np.ones(len(points))] @ np.transpose(matrix)
    return ends[:, :2] / (ends[:, 2:] if len(matrix) == 3 else 1)


def pairs(model, size, count, wrong=0.3, noise=0.5, seed=0):
    """A third of the wrong pairs are on something that moves by itself, and the rest astray."""
    rng = np.random.default_rng(seed)
    source = rng.uniform(0, size[::-1], (count, 2))
    target = moved(source, MOVES[model]) + rng.normal(0, noise, (count, 2))
    kinds = rng.permutation(count)[:, None] / count
    target += np.where(
        kinds < wrong * 2 / 3, rng.uniform(-40, 40, (count, 2)), (kinds < wrong) * [9, 4]
    )
    return source.astype(np.float32), target.astype(np.float32)


def error(fit, model, source, target):
    """The mean distance of the points from where the true motion takes them."""
    found = moved(source, np.asarray(fit(source, target)[0]))
    return np.linalg.norm(found - moved(source, MOVES[model]), axis=1).mean()


def run(bench):
    cv2.setNumThreads(peers.CORES)
    ratios = []
    for (size, count), model in itertools.product(zip(SIZES, POINTS, strict=True), MOVES):
        ours, points = partial(image.estimate_transform, model=model), pairs(model, size, count)
        if bench.wants(name := f"{model}, {count} points of {size[0]}p"):
            assert error(ours, model, *points) < 0.5
            rivals = {way: partial(fit, *points) for way, fit in FITS[model].items()}
            ratios += [
                bench.race(name, partial(ours, *map(xlk.asarray, points)), rivals, target=LEAST)
            ]
        if model == "homography" and bench.wants(name := f"transform_points, {count}"):
            matrix = np.float32(MOVES[model])
            work = partial(image.transform_points, xlk.asarray(points[0]), xlk.asarray(matrix))
            theirs = partial(cv2.perspectiveTransform, points[0][None], matrix)
            assert gap(work(), theirs()).max() < 1e-3
            ratios += [bench.race(name, work, {"OpenCV": theirs}, target=LEAST)]
    report_ratios(bench, ratios)

    for model, (count, wrong, noise) in itertools.product(MOVES, [(400, 0.3, 0.5), (60, 0.5, 1.0)]):
        if bench.wants(name := f"error of {model}, {wrong:.0%} of {count} wrong"):
            sets = [pairs(model, SIZES[1], count, wrong, noise, seed) for seed in range(TRIALS)]
            fits = {"xlk": partial(image.estimate_transform, model=model), **FITS[model]}
            errors = {
                way: np.mean([error(fit, model, *x) for x in sets]) for way, fit in fits.items()
            }
            ratio = errors["xlk"] / min(errors[way] for way in FITS[model])
            figures = "; ".join(f"{way} {pixels:.3f} px" for way, pixels in errors.items())
            bench.report(name, f"{ratio:.2f} of OpenCV's  [{figures}]", ratio <= MOST_ERROR)

    rng = np.random.default_rng(0)
    for count, size in [(10_000, 3), (1000, 8), (100, 32), (1, 8)]:
        a = rng.standard_normal((count, size, size), np.float32) / size**0.5 + 2 * np.eye(
            size, dtype="f"
        )
        for name, operands in {"solve": (a, a[..., :1] + 1), "inv": (a,), "det": (a,)}.items():
            ours = partial(getattr(linalg, name), *map(xlk.asarray, operands))
            rivals = {"NumPy": partial(getattr(np.linalg, name), *operands)}
            bench.compare(f"{name}, {count} of {size}x{size}", ours, rivals, tolerance=1e-3)
    for rows, size in [(100, 6), (100_000, 4), (1000, 32)]:
        a, b = (rng.standard_normal(shape, np.float32) for shape in ((rows, size), rows))
        x, y = xlk.asarray(a), xlk.asarray(b)
        rivals = {"NumPy": lambda a=a, b=b: np.linalg.lstsq(a, b)[0]}
        bench.compare(f"lstsq, {rows}x{size}", lambda x=x, y=y: linalg.lstsq(x, y)[0], rivals)
