"""Steadies a shaky video: follows corners, fits the camera's motion, smooths that, and warps.

xlk run examples/stabilise.py 0 --show --set inertia=0.95
python examples/stabilise.py [VIDEO] [-o steady.mp4]
"""

import argparse
from pathlib import Path

import numpy as np
import video

import xlk
from xlk import image

CORNERS, LEAST_INLIERS = 200, 12
WIDEST = 960  # motion is measured in a frame that is halved until it is no larger


class Stabiliser:
    """Call it with each frame. It shows a window of the frame, which clings to the scene and only
    slowly returns to the middle. Nothing is read back from the device."""

    previous: xlk.Tensor | None = None

    @xlk.jit
    def __call__(self, img: xlk.Tensor, inertia: float = 0.9, margin: float = 0.06) -> xlk.Tensor:
        grey, scale = image.convert_color(img, "rgb", "gray"), 1
        while max(grey.shape) > WIDEST:
            grey, scale = image.pyr_down(grey), 2 * scale
        edges, home, low, high = outline(*img.shape[:2], margin)

        # The window follows a leader, which follows the middle: so the path is smoothed twice.
        # The corners of both are carried along with the scene, but never out of the frame.
        if self.previous is None or self.previous.shape != grey.shape:
            self.leader = self.window = home
        else:
            matrix = motion(self.previous, grey, scale)
            leader, window = (image.transform_points(x, matrix) for x in (self.leader, self.window))
            self.leader = xlk.clip(home + (leader - home) * inertia, low, high)
            self.window = xlk.clip(self.leader + (window - self.leader) * inertia, low, high)
        self.previous = grey
        view = image.estimate_similarity(self.window, edges)
        return image.warp_affine(img, view, border="replicate")


def outline(height: int, width: int, margin: float) -> xlk.Tensor:
    """Four sets of corners: the frame's, the window's at rest, and their least and greatest."""
    size = np.float32([width - 1, height - 1])
    edges = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]]) * size
    home = edges + (size - 2 * edges) * margin
    return xlk.asarray(np.stack([edges, home, home - size * margin, home + size * margin]))


@xlk.jit(pure=True, static=("scale",))
def motion(before: xlk.Tensor, after: xlk.Tensor, scale: int) -> xlk.Tensor:
    """The matrix by which most of the scene moved, in frames `scale` times as large as these."""
    corners = image.good_features(before, CORNERS, min_distance=max(before.shape) / 48)
    found = image.track_points(before, after, corners)
    matrix, inliers = image.estimate_transform(corners * scale, found * scale, threshold=scale)
    # A few points say little about the camera: they may all be on a logo.
    return xlk.where(inliers.sum() >= LEAST_INLIERS, matrix, xlk.eye(2, 3))


step = Stabiliser()


def shaken(img: xlk.Tensor, rng: np.random.Generator) -> xlk.Tensor:
    """The frame as an unsteady hand would have filmed it."""
    turn, (x, y) = rng.normal(0, 0.004), rng.normal(0, 0.006 * img.shape[0], 2)
    return image.warp_affine(img, [[1, -turn, x], [turn, 1, y]], border="reflect")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("video", nargs="?", help="a file or a camera (default: a clip, shaken)")
    parser.add_argument("-o", "--output", type=Path, default=Path("steady.mp4"))
    parser.add_argument("--inertia", type=float, default=0.9, help="1 is a tripod (0.9)")
    parser.add_argument("--margin", type=float, default=0.06, help="cropped at each side (0.06)")
    parser.add_argument("--frames", type=int, help="stop after this many")
    args = parser.parse_args()
    if not (0 <= args.inertia <= 1 and 0 <= args.margin < 0.5):
        parser.error("--inertia is from 0 to 1, and --margin from 0 to less than 0.5")
    if args.frames is not None and args.frames < 1:
        parser.error("--frames is at least 1")
    rng = np.random.default_rng(0)

    def steadied(frame: xlk.Tensor) -> xlk.Tensor:
        if args.video:
            return step(frame, args.inertia, args.margin)
        frame = shaken(frame, rng)
        return xlk.hstack([frame, step(frame, args.inertia, args.margin)])

    options = {"frames": args.frames, "format": video.format_for(args.output)}
    count = xlk.video.process(video.or_sample(args.video), args.output, steadied, **options)
    print(f"wrote {args.output}: {count} frames")


if __name__ == "__main__":
    video.run(main)
