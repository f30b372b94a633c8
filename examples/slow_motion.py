"""Slow motion: makes the frames between two from the optical flow.

xlk run examples/slow_motion.py 0 --show --set factor=8
python examples/slow_motion.py [VIDEO] [-o slow.mp4] [--factor 4]
"""

import argparse
from collections import deque
from pathlib import Path

import video

import xlk
from xlk import image


class Between:
    """Two frames. Call it with a time from 0, at the first, to 1, at the second."""

    def __init__(self, first: xlk.Tensor, second: xlk.Tensor, quality: str = "fast") -> None:
        self.frames = first, second
        self.forward = image.optical_flow(first, second, quality=quality)
        self.backward = image.optical_flow(second, first, quality=quality)

    def __call__(self, time: float) -> xlk.Tensor:
        return interpolated(*self.frames, self.forward, self.backward, time)


@xlk.jit
def interpolated(
    first: xlk.Tensor, second: xlk.Tensor, forward: xlk.Tensor, backward: xlk.Tensor, time: float
) -> xlk.Tensor:
    # What passes a pixel at that time is taken to move like what was there, and what will be.
    flow = forward * (1 - time) - backward * time
    rows, columns = xlk.arange(first.shape[0])[:, None], xlk.arange(first.shape[1])
    early, late = (
        image.remap(img, columns + flow[..., 0] * by, rows + flow[..., 1] * by, border="replicate")
        for img, by in ((first, -time), (second, 1 - time))
    )
    return image.blend(late, early, time)


class Replay:
    """A step gives one frame for each that it takes, so slow motion falls behind. This one plays
    `span` frames slowly, and then jumps to the present."""

    def __init__(self) -> None:
        self.waiting: deque[xlk.Tensor] = deque()
        self.shown = 0

    def __call__(
        self, img: xlk.Tensor, factor: int = 4, span: int = 25, quality: str = "fast"
    ) -> xlk.Tensor:
        if self.shown >= factor * span:
            self.waiting.clear()
            self.shown = 0
        if self.shown <= span:
            self.waiting.append(img)
        part, self.shown = self.shown % factor, self.shown + 1
        if part == 0:
            self.first = self.waiting.popleft()
            return self.first
        if part == 1:
            self.between = Between(self.first, self.waiting[0], quality)
        return self.between(part / factor)


step = Replay()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("video", nargs="?", help="a file (default: the sample clip)")
    parser.add_argument("-o", "--output", type=Path, default=Path("slow.mp4"))
    parser.add_argument("--factor", type=int, default=4, help="how many times slower (4)")
    parser.add_argument("--quality", choices=["fastest", "fast", "fine"], default="fast")
    parser.add_argument("--frames", type=int, help="stop after this many of the source")
    args = parser.parse_args()
    if args.factor < 1 or (args.frames is not None and args.frames < 1):
        parser.error("--factor and --frames are at least 1")

    options = {"sound": False, "format": video.format_for(args.output)}
    with (
        xlk.video.Reader(video.or_sample(args.video), frames=args.frames) as reader,
        xlk.video.Writer(args.output, reader, rate=reader.rate, **options) as writer,
    ):
        previous, count = None, 0
        for frame in reader:
            if previous is not None:
                between = Between(previous, frame, args.quality)
                for part in range(1, args.factor):
                    writer.write(between(part / args.factor))
                count += args.factor - 1
            writer.write(frame)
            previous, count = frame, count + 1
    print(f"wrote {args.output}: {count} frames")


if __name__ == "__main__":
    video.run(main)
