"""Whole video jobs under `jit`, with their transfers, against OpenCV."""

import itertools
import time

import cv2
import numpy as np

import xlk
from benchmarks.peers import CORES
from examples import props, studio

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


class Scene:
    """The inputs at one frame size, and the job in both libraries."""

    def __init__(self, height, width, picture):
        self.size = width, height
        self.background, self.overlay = cv2.resize(picture, self.size), props.badge().copy()
        self.frame = next(props.green_screen(height, width))
        centre = (0.2 * width, 0.35 * height)
        self.places = [studio.placement(number, 512, centre, 1.0) for number in range(75)]
        self._box = studio.box(512, centre, 1.0)
        self._turns = {library: itertools.cycle(self.places) for library in ("xlk", "OpenCV")}
        arrays = self.background, self.overlay, studio.GRADE, studio.GAMMA
        self._tensors = [xlk.asarray(array) for array in arrays]
        self._planes = list(np.empty((3, height, width), np.uint8))
        self._images = list(np.empty((3, height, width, 3), np.uint8))
        self._result = np.empty_like(self.frame)

    def step(self, frame, out=None):
        background, overlay, grade, gamma = self._tensors
        place = next(self._turns["xlk"])
        return studio.compose(frame, background, overlay, place, grade, gamma, self._box, out)

    def ours(self):
        self.step(self.frame, self._result)
        return self._result

    def opencv(self):
        """In uint8 and into buffers made once. The overlay is warped into its bounding box only."""
        blue, green, red = cv2.split(self.frame, self._planes)
        excess = cv2.subtract(green, cv2.max(blue, red, dst=red), dst=green)
        top = 255 + studio.KEY_START * studio.KEY_SLOPE
        key = cv2.addWeighted(excess, -studio.KEY_SLOPE, excess, 0, top, dst=blue)
        eroded = cv2.erode(key, np.ones((5, 5), np.uint8), dst=red)
        alpha = cv2.GaussianBlur(eroded, (9, 9), 2, dst=blue)
        scene, weights, subject = self._images
        cv2.GaussianBlur(self.background, (17, 17), 4, dst=scene)
        _mix(self.frame, scene, cv2.cvtColor(alpha, cv2.COLOR_GRAY2BGR, dst=weights), subject)

        place = next(self._turns["OpenCV"]).copy()
        corners = np.float32([[-1, -1], [-1, 513], [513, -1], [513, 513]]) @ place[:, :2].T
        left, up, across, down = cv2.boundingRect((corners + place[:, 2]).clip(0, None))
        place[:, 2] -= left, up
        layer = cv2.warpAffine(self.overlay, place, (across, down))
        cover = cv2.cvtColor(cv2.extractChannel(layer, 3), cv2.COLOR_GRAY2BGR)
        colour = cv2.cvtColor(layer, cv2.COLOR_BGRA2BGR)
        _mix(colour, scene[up : up + down, left : left + across], cover, colour)
        return cv2.LUT(cv2.transform(scene, studio.GRADE, dst=subject), studio.GAMMA, dst=scene)


def _mix(front, back, weights, spare):
    cv2.multiply(front, weights, dst=spare, scale=1 / 255)
    cv2.multiply(back, cv2.bitwise_not(weights, dst=weights), dst=back, scale=1 / 255)
    cv2.add(back, spare, dst=back)


def run(bench):
    from examples import video  # the GPU group uses `Scene` without PyAV

    cv2.setNumThreads(CORES)
    picture = next(video.Reader(str(video.sample_clip())).frames("bgr24"))
    scene = Scene(1080, 1920, picture)
    # Each of the job's seven roundings may differ by a level.
    name = "studio frame, 1080p"
    bench.compare(name, scene.ours, {"OpenCV": scene.opencv}, target=4, tolerance=5 / 255)
    if bench.wants(name := "studio frame through xlk.stream"):
        frames = xlk.stream(scene.step, itertools.repeat(scene.frame))
        times = bench.medians({"stream": lambda: next(frames), "OpenCV": scene.opencv})
        ours, theirs = times["stream"] * 1e3, times["OpenCV"] * 1e3
        bench.report(name, f"{theirs / ours:.2f}x  [xlk {ours:.3f} ms; OpenCV {theirs:.3f} ms]")
        frames.close()
    steadiness(bench, scene)
    if bench.wants(name := "studio frame, 4K against 1080p"):
        times = bench.medians({"4K": Scene(2160, 3840, picture).ours, "1080p": scene.ours})
        ratio = times["4K"] / times["1080p"]
        bench.report(
            name, f"{ratio:.2f}x the time (target 4.5)  [{times['4K'] * 1e3:.1f} ms]", ratio <= 4.5
        )
    network_input(bench, scene.background)


def steadiness(bench, scene):
    if not bench.wants(name := "1,000 frames, 99th percentile over median"):
        return
    times = {scene.ours: [], scene.opencv: []}
    scene.ours()
    before = xlk.cache_info().compiles + xlk.memory_info().allocations
    for _, work in itertools.product(range(10), times):  # in turns, so both meet the same noise
        time.sleep(0.1)
        work()
        for _ in range(100):
            start = time.perf_counter()
            work()
            times[work].append(time.perf_counter() - start)
    count = xlk.cache_info().compiles + xlk.memory_info().allocations - before
    ours, theirs = (np.percentile(each, 99) / np.median(each) for each in times.values())
    worst = "; ".join(f"{np.percentile(each, 99) * 1e3:.1f} ms" for each in times.values())
    bench.report(name, f"{ours:.2f} (target: OpenCV's {theirs:.2f})  [{worst}]", ours <= theirs)
    bench.report("1,000 frames, compiles and allocations", f"{count} (target 0)", not count)


def network_input(bench, picture):
    @xlk.jit
    def prepare(frame, scale, shift):
        rgb = xlk.image.from_yuv(frame, "nv12", matrix="bt601", to="rgb")
        small = xlk.image.resize(rgb, height=224, width=224)
        return (small * scale + shift).transpose(2, 0, 1)[None].copy()

    def opencv():
        cv2.resize(cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12, dst=rgb), (224, 224), dst=small)
        np.multiply(small.transpose(2, 0, 1), scale[:, None, None], out=batch[0])
        return np.add(batch, shift[:, None, None], out=batch)

    frame = xlk.image.to_yuv(picture, "nv12", matrix="bt601").numpy()
    rgb, small = np.empty_like(picture), np.empty((224, 224, 3), np.uint8)
    batch, result = np.empty((2, 1, 3, 224, 224), np.float32)
    scale, shift = 1 / (255 * DEVIATION), -MEAN / DEVIATION
    constants, peer = [xlk.asarray(scale), xlk.asarray(shift)], {"OpenCV and NumPy": opencv}
    on_device, name = xlk.asarray(frame), "NV12 to normalised 224x224 NCHW"
    bench.compare(name, lambda: prepare(on_device, *constants), peer, target=2, tolerance=0.02)
    name += ", with transfers"
    bench.compare(name, lambda: prepare(frame, *constants).numpy(result), peer, tolerance=0.02)
