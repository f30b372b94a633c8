"""Puts a green-screen subject in front of a blurred video, with a moving badge and a grade."""

import argparse
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import props
import studio
import video
from PIL import Image

import xlk


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", nargs="?", help="a file or a camera; by default, a sample clip")
    parser.add_argument("--subject", help="green-screen footage or a camera; by default, a robot")
    parser.add_argument("-o", "--output", type=Path, default=Path("demo.mp4"))
    parser.add_argument("--frames", type=int, help="stop after this many (or press Ctrl-C)")
    arguments = parser.parse_args()
    if arguments.frames is not None and arguments.frames < 1:
        parser.error("--frames must be at least 1")
    return arguments


def main() -> None:
    arguments = parse()
    reader = video.Reader(arguments.video, arguments.frames)
    footage = video.Reader(arguments.subject) if arguments.subject else None
    picture = video.picture_beside(arguments.output, reader, footage)
    print(f"device: {xlk.get_device().name}")

    badge, grade, gamma = map(xlk.asarray, (props.badge(), studio.GRADE, studio.GAMMA))
    seconds = []
    with video.Writer(arguments.output, reader) as writer, suppress(KeyboardInterrupt):
        for number, background in enumerate(reader.frames("bgr24")):
            height, width, _ = background.shape
            if not number:
                result = np.empty(background.shape, np.uint8)
                subjects = props.green_screen(height, width)
                if footage:
                    subjects = footage.frames("bgr24", height=height, width=width, quiet=True)
            if (subject := next(subjects, None)) is None:
                break
            spot = props.BADGE_SIDE, (0.16 * width, 0.18 * height), width / 2200
            place, box = studio.placement(number, *spot), studio.box(*spot)
            inputs = (subject, background, badge, place, grade, gamma, box, result)
            start = time.perf_counter()
            if not number:
                studio.compose.warmup(*inputs)
                print(f"warm-up: {time.perf_counter() - start:.2f} s")
                start = time.perf_counter()
            with xlk.no_compile():
                studio.compose(*inputs)
            seconds.append(time.perf_counter() - start)
            if number in (0, (reader.count or 60) // 3):
                sheet = contact_sheet(subject, background, result)
            writer.write(result, "bgr24")
    if not seconds:
        raise KeyboardInterrupt

    sheet.save(picture)
    video.report(seconds, result.shape)
    print(f"wrote {arguments.output} and {picture}")


def contact_sheet(subject: np.ndarray, background: np.ndarray, result: np.ndarray) -> Image.Image:
    """The two inputs at half size, beside the result."""
    inputs = np.vstack([subject, background])[::2, ::2]
    return Image.fromarray(np.hstack([inputs, result])[..., ::-1])


if __name__ == "__main__":
    video.run(main)
