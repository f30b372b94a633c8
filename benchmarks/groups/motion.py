"""Corners, tracking and optical flow, for speed and for error, and examples/stabilise.py."""

import importlib.util
import itertools
import statistics
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import cv2
import numpy as np

import xlk
from benchmarks import peers
from benchmarks.harness import finished
from xlk import image

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
import stabilise
import video

SIZES = {"360p": (640, 360), "720p": (1280, 720), "1080p": (1920, 1080)}
PRESETS = {
    "fastest": cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST,
    "fast": cv2.DISOPTICAL_FLOW_PRESET_FAST,
    "fine": cv2.DISOPTICAL_FLOW_PRESET_MEDIUM,
}
# Each is of a place, and gives a shift. Both are in widths of the frame.
MOTIONS = {
    "turn": lambda x, y: (0.02 * x - 0.03 * y, 0.03 * x + 0.02 * y - 0.02),
    "drift": lambda x, y: (0 * x + 0.0013, 0 * y - 0.0008),
    "pan": lambda x, y: (0 * x - 0.027, 0 * y + 0.014),
    "waves": lambda x, y: (0.008 * np.sin(14 * y), 0.006 * np.cos(11 * x)),
}


def moved(scene, motion):
    """Two frames, and the true flow between them."""
    places = np.dstack(np.indices(scene.shape, np.float32)[::-1])
    flow = np.dstack(MOTIONS[motion](*places.transpose(2, 0, 1) / scene.shape[1])) * scene.shape[1]
    before = cv2.remap(scene, places + flow, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    return before, scene, flow


def motorcycle():
    """Middlebury's stereo pair, from scikit-image's wheel. Unknown disparities are infinite."""
    folder = Path(importlib.util.find_spec("skimage").origin).parent / "data"
    frames = [cv2.imread(folder / f"motorcycle_{side}.png", 0) for side in ("left", "right")]
    disparity = np.load(folder / "motorcycle_disp.npz")["arr_0"]
    return *frames, np.dstack([-disparity, np.zeros_like(disparity)])


def distances(found, truth):
    return np.linalg.norm(np.asarray(found) - truth, axis=-1)[np.isfinite(truth[..., 0])]


def opencv_tracks(before, after, points):
    found, status, _ = cv2.calcOpticalFlowPyrLK(before, after, points, None)
    return np.where(status, found, np.nan)


def errors(before, after, truth):
    """For each kind of work, our error and OpenCV's, in pixels."""
    for quality, preset in PRESETS.items():
        ours = image.optical_flow(before, after, quality=quality)
        theirs = cv2.DISOpticalFlow_create(preset).calc(before, after, None)
        yield f"flow, {quality}", [distances(x, truth).mean() for x in (ours, theirs)]
    # The mean would reward the losing of hard points. In this median a lost one is as bad as any.
    points = cv2.goodFeaturesToTrack(before, 1000, 0.01, 8)[:, 0]
    goals = points + truth[tuple(points.astype(int).T[::-1])]
    tracks = image.track_points(before, after, points), opencv_tracks(before, after, points)
    yield "tracking", [np.median(np.nan_to_num(distances(x, goals), nan=np.inf)) for x in tracks]


def compare_errors(bench, greys):
    pairs = {
        f"{motion}, {size}": partial(moved, grey, motion)
        for size, grey in greys.items()
        for motion in MOTIONS
    }
    for name, pair in (pairs | {"stereo_motorcycle": motorcycle}).items():
        for work, (ours, theirs) in errors(*pair()) if bench.wants(f"error: {name}") else ():
            figure = f"{ours / theirs:.2f} of OpenCV's (target 1.1)  [{ours:.3f}; {theirs:.3f} px]"
            bench.report(f"error: {name}: {work}", figure, bool(ours <= 1.1 * theirs))


def races(grey):
    """Each function's name, our call, OpenCV's, and whether two results agree."""
    before, after, _ = moved(grey, "turn")
    a, b, half = xlk.asarray(before), xlk.asarray(after), cv2.pyrDown(grey)
    points = cv2.goodFeaturesToTrack(before, 1000, 0.01, 8)[:, 0]

    def near(ours, theirs):
        return np.nanmedian(distances(ours, theirs)) < 0.5

    def same_corners(ours, theirs):
        return len({*map(tuple, theirs[:, 0])} - {*map(tuple, ours)}) <= 0.01 * len(theirs)

    for kind, small in (("grey", half), ("colour", np.dstack([half] * 3))):
        theirs = partial(cv2.pyrUp, small, cv2.pyrUp(small))
        yield f"pyr_up, {kind}", partial(image.pyr_up, xlk.asarray(small)), theirs, np.array_equal
    theirs = partial(cv2.goodFeaturesToTrack, before, 1000, 0.01, 8)
    yield "good_features, 1,000", partial(image.good_features, a, 1000), theirs, same_corners
    for count in (100, 1000):
        ours = partial(image.track_points, a, b, xlk.asarray(points[:count]))
        theirs = partial(opencv_tracks, before, after, points[:count])
        yield f"track_points, {count:,}", ours, theirs, near
    for quality, preset in PRESETS.items():
        # A flow that is passed in would be taken as a guess.
        theirs = partial(cv2.DISOpticalFlow_create(preset).calc, before, after, None)
        ours = partial(image.optical_flow, a, b, quality=quality)
        yield f"optical_flow, {quality}", ours, theirs, near


def compare_speeds(bench, greys):
    ratios = []
    for size, grey in greys.items():
        for function, ours, theirs, agree in races(grey):
            if bench.wants(name := f"{function}, {size}"):
                assert agree(ours().numpy(), theirs()), name
                ratios.append(bench.race(name, ours, {"OpenCV": theirs}, target=0.8))
    if ratios:
        mean = statistics.geometric_mean(ratios)
        figure = f"{mean:.2f}x (target 2x), and the worst {min(ratios):.2f}x"
        bench.report(f"geometric mean of {len(ratios)}", figure, mean >= 2)


def hard_pictures(height, width):
    ys, xs = np.indices((height, width)) - np.array([height, width])[:, None, None] // 2
    spiral = (np.hypot(xs, ys) / 8 + np.arctan2(ys, xs) / (2 * np.pi)) % 1 < 0.5
    noise = np.random.default_rng(0).random((height, width))
    pictures = {"spiral": spiral, "chequerboard": (xs // 4 + ys // 4) % 2, "noise": noise}
    return {name: (255 * x).astype(np.uint8) for name, x in pictures.items()}


def compare_growth(bench):
    """With ten times the pixels there are ten times the points."""

    def calls(picture):
        a, b = xlk.asarray(picture), xlk.asarray(np.roll(picture, (1, 2), (0, 1)))
        corners = partial(image.good_features, a, picture.size // 500)
        tracks = partial(image.track_points, a, b, corners())
        return {"corners": corners, "tracking": tracks, "flow": partial(image.optical_flow, a, b)}

    small, large = hard_pictures(342, 607), hard_pictures(1080, 1920)
    for picture in filter(lambda name: bench.wants(f"growth: {name}"), small):
        few, many = calls(small[picture]), calls(large[picture])
        for work in few:
            times = bench.medians({"few": finished(few[work]), "many": finished(many[work])}, 0)
            growth = times["many"] / times["few"]
            figure = f"{growth:.1f}x the time for 10x the pixels  [{times['many'] * 1e3:.2f} ms]"
            bench.report(f"growth: {picture}: {work}", figure, growth <= 12)


class WithOpenCV:
    """The steps of `stabilise.Stabiliser`."""

    previous = None

    def __call__(self, frame, out=None, inertia=0.9, margin=0.06):
        grey, scale = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), 1
        while max(grey.shape) > stabilise.WIDEST:
            grey, scale = cv2.pyrDown(grey), 2 * scale
        size = np.float32(frame.shape[1::-1]) - 1
        edges = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]]) * size
        home, room = edges + (size - 2 * edges) * margin, size * margin
        if self.previous is None:
            self.leader = self.window = home
        else:
            matrix, bounds = self.motion(grey, scale), (home - room, home + room)
            leader, window = cv2.transform(np.stack([self.leader, self.window]), matrix)
            self.leader = np.clip(home + (leader - home) * inertia, *bounds)
            self.window = np.clip(self.leader + (window - self.leader) * inertia, *bounds)
        self.previous = grey
        matrix, _ = cv2.estimateAffinePartial2D(self.window, edges, ransacReprojThreshold=1e3)
        size = frame.shape[1::-1]
        return cv2.warpAffine(frame, matrix, size, out, borderMode=cv2.BORDER_REPLICATE)

    def motion(self, grey, scale):
        distance = max(grey.shape) / 48
        corners = cv2.goodFeaturesToTrack(self.previous, stabilise.CORNERS, 0.01, distance)
        found, status, _ = cv2.calcOpticalFlowPyrLK(self.previous, grey, corners, None)
        pairs = corners[status == 1] * scale, found[status == 1] * scale
        matrix, inliers = cv2.estimateAffinePartial2D(*pairs, ransacReprojThreshold=scale)
        return matrix if inliers.sum() >= stabilise.LEAST_INLIERS else np.eye(2, 3)


def shaky_clip(scene, count):
    """A still scene with a camera's noise, filmed with a slow pan and a shake. Gives the frames,
    and the matrices that take the scene to them."""
    rng, size = np.random.default_rng(0), scene.shape[1::-1]
    frames, cameras = [], []
    for number in range(count):
        camera = cv2.getRotationMatrix2D(np.divide(size, 2), rng.normal(0, 0.25), 1.1)
        camera[:, 2] += rng.normal(0, 0.006 * size[1], 2) + np.array([0.2 * number, 0])
        frame = cv2.warpAffine(scene, camera, size, flags=cv2.INTER_CUBIC)
        frames.append(cv2.add(frame, rng.integers(0, 8, frame.shape, np.uint8)))
        cameras.append(camera)
    return frames, cameras


def shake(views, cameras):
    """How far the scene under a view's corners strays from a steady pace, as a root mean square."""
    paths = [
        cv2.transform(np.float64(view)[None], cv2.invertAffineTransform(camera))[0]
        for view, camera in zip(views, cameras, strict=True)
    ]
    return np.sqrt((np.diff(paths, 2, axis=0) ** 2).sum(-1).mean() / 6)


def race_stabilisers(bench, name, scene):
    """From a NumPy frame to a NumPy frame."""
    (frames, _), out = shaky_clip(scene, 4), np.empty_like(scene)
    step, rival, turns = stabilise.Stabiliser(), WithOpenCV(), itertools.cycle(frames)

    @xlk.jit
    def into(frame, out):
        out[...] = step(frame)

    for frame in frames:
        into(frame, out)
        assert np.abs(out.astype(int) - rival(frame)).mean() < 0.5
    theirs = {"OpenCV": lambda: rival(next(turns), out)}
    others = {"xlk with a copy of the result": lambda: step(next(turns)).numpy(out)}
    bench.race(name, lambda: into(next(turns), out), theirs, target=3, others=others)


def compare_stabilisers(bench, scenes):
    for how, widest in (("as it is", stabilise.WIDEST), ("tracking at full size", 1920)):
        if bench.wants(name := f"stabiliser: 1080p, {how}"):
            with mock.patch.object(stabilise, "WIDEST", widest):
                race_stabilisers(bench, name, scenes["1080p"])

    # With an inertia of 1 the smoothing lets nothing through, so all that is left is error.
    for inertia in (0.9, 1.0):
        if bench.wants(name := f"stabiliser: shake left, inertia {inertia:g}"):
            frames, cameras = shaky_clip(scenes["720p"], 150)
            views = {stabilise.Stabiliser(): [], WithOpenCV(): []}
            for frame in frames:
                for step, windows in views.items():
                    step(frame, inertia=inertia)
                    windows.append(np.asarray(step.window))
            ours, theirs = (shake(x, cameras) for x in views.values())
            given = shake([windows[0]] * len(frames), cameras)
            figure = f"{ours:.4f} px of {given:.1f}; OpenCV leaves {theirs:.4f}"
            bench.report(name, figure, bool(ours <= theirs))


def run(bench):
    cv2.setNumThreads(peers.CORES)
    *_, still = video.Reader(video.sample_clip(), video.STILL).frames("rgb24", quiet=True)
    shrinking = {"360p": cv2.INTER_AREA}
    scenes = {
        name: cv2.resize(still, size, interpolation=shrinking.get(name, cv2.INTER_CUBIC))
        for name, size in SIZES.items()
    }
    greys = {name: cv2.cvtColor(x, cv2.COLOR_RGB2GRAY) for name, x in scenes.items()}
    compare_speeds(bench, greys)
    compare_errors(bench, greys)
    compare_growth(bench)
    compare_stabilisers(bench, scenes)
