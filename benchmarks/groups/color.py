"""Colour, YUV, tables and compositing on a 1080p uint8 frame of the sample clip, beside OpenCV."""

from functools import partial

import av
import cv2
import numpy as np

import xlk
from benchmarks import peers
from examples.video import sample_clip
from xlk import image


def run(bench):
    cv2.setNumThreads(peers.CORES)
    with av.open(str(sample_clip())) as clip:
        frame = next(clip.decode(video=0)).to_ndarray(format="bgr24", height=1080, width=1920)
    ours = xlk.asarray(frame)

    def compare(name, work, peer, levels=1, target=None):
        tolerance = levels and (levels + 0.5) / 200
        bench.compare(name, work, {"OpenCV": peer}, target=target, tolerance=tolerance)

    def cvt_color(source, code):
        return partial(cv2.cvtColor, source, code, cv2.cvtColor(source, code))

    for format in ("nv12", "i420", "yuyv"):
        coded = image.to_yuv(ours, format, matrix="bt601")
        peer = cvt_color(coded.numpy(), getattr(cv2, f"COLOR_YUV2BGR_{format.upper()}"))
        work = partial(image.from_yuv, coded, format, matrix="bt601")
        compare(f"{format} to bgr", work, peer, target=0.8 if format == "nv12" else None)
    work = partial(image.to_yuv, ours, "i420", matrix="bt601")
    # OpenCV does not average the chroma.
    compare("bgr to i420", work, cvt_color(frame, cv2.COLOR_BGR2YUV_I420), levels=None)

    # A hue of 179 is next to one of 0, which the harness cannot know.
    for space, levels in (("rgb", 1), ("gray", 1), ("hsv", None), ("lab", 3)):
        peer = cvt_color(frame, getattr(cv2, f"COLOR_BGR2{space.upper()}"))
        compare(f"bgr to {space}", partial(image.convert_color, ours, "bgr", space), peer, levels)

    result = np.empty_like(frame)
    matrix = np.float32([[1.1, -0.05, 0], [0.02, 0.95, 0.03], [-0.1, 0.1, 1.05]])
    work = partial(image.transform_color, ours, xlk.asarray(matrix))
    compare("transform_color, 3 x 3", work, partial(cv2.transform, frame, matrix, result))
    table = np.rint(255 * np.linspace(0, 1, 256) ** 0.8).astype(np.uint8)
    work = partial(image.lut, ours, xlk.asarray(table))
    compare("lut", work, partial(cv2.LUT, frame, table, result))
    cube = xlk.asarray(np.random.default_rng(0).uniform(0, 255, (33, 33, 33, 3)), xlk.float32)
    peer = cvt_color(frame, cv2.COLOR_BGR2Luv)  # which interpolates in a cube of the same size
    compare("lut3d, 33^3, beside bgr to luv", partial(image.lut3d, ours, cube), peer, levels=None)

    def histograms():
        return np.reshape(
            [cv2.calcHist([frame], [c], None, [256], [0, 256]) for c in range(3)], (3, 256)
        )

    bench.compare("histogram", partial(image.histogram, ours), {"OpenCV": histograms}, tolerance=0)

    back, alpha = frame[::-1].copy(), frame[:, ::-1, 1].copy()
    overlay = np.dstack([frame, alpha])
    front, weight, rest = (np.empty_like(frame) for _ in range(3))

    def blend(front, alpha):
        """In uint8 throughout, which is faster than blendLinear and rounds twice."""
        cv2.cvtColor(alpha, cv2.COLOR_GRAY2BGR, weight)
        cv2.bitwise_not(weight, rest)
        cv2.multiply(front, weight, weight, 1 / 255)
        cv2.multiply(back, rest, rest, 1 / 255)
        return cv2.add(weight, rest, result)

    def over():
        return blend(
            cv2.cvtColor(overlay, cv2.COLOR_BGRA2BGR, front), cv2.extractChannel(overlay, 3, alpha)
        )

    below = xlk.asarray(back)
    work = partial(image.blend, ours, below, xlk.asarray(alpha))
    compare("blend, uint8 alpha", work, partial(blend, frame, alpha))
    peer = partial(cv2.addWeighted, frame, 0.3, back, 0.7, 0, result)
    compare("blend, one number", partial(image.blend, ours, below, 0.3), peer)
    compare("over", partial(image.over, xlk.asarray(overlay), below), over)
