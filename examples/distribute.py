"""Sharpens and grades a long video on Dask workers, a segment to a task."""

import argparse
import os
import pickle
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import cloudpickle
import numpy as np
import video
from distributed import Client, KilledWorker, LocalCluster

import xlk


def make_look():
    """A jitted function of one frame. The table that it closes over is pickled with it."""
    level = np.linspace(0, 1, 256)
    contrast = (level + level * level * (3 - 2 * level)) / 2
    curve = xlk.asarray(np.rint(255 * contrast).astype(np.uint8))

    @xlk.jit
    def look(frame):
        soft = xlk.image.gaussian_blur(frame, 2.0)
        return xlk.image.lut(xlk.saturate_cast(frame * 1.75 - soft * 0.75, xlk.uint8), curve)

    return look


@dataclass(frozen=True)
class Job:
    """What every task needs. A worker imports nothing from this folder: Dask sends the code."""

    path: str
    look: bytes  # pickled apart, or the scheduler would rebuild its tensors and need a device
    width: int
    height: int
    rate: Fraction
    lossless: bool
    format: str = "mp4"  # the file's ending, for the pieces and for the whole

    def reader(self, segment: tuple[Fraction, Fraction]) -> xlk.video.Reader:
        return xlk.video.Reader(self.path, dtype=xlk.uint8, span=segment)

    def frames(self, first: Fraction, last: Fraction) -> Iterator[np.ndarray]:
        """Those stamped from `first` to `last`."""
        return (self.fitted(frame).numpy() for frame in self.reader((first, last)))

    def fitted(self, frame: xlk.Tensor) -> xlk.Tensor:
        """A file may change its size midway, and the pieces must not."""
        if frame.shape[:2] == (self.height, self.width):
            return frame
        return xlk.image.resize(frame, height=self.height, width=self.width)

    def render(self, segment: tuple[Fraction, Fraction]) -> bytes:
        """A segment as a small file. It changes nothing, so Dask may run it again."""
        look = pickle.loads(self.look)
        # Without B-frames, packets are in the order of their frames and join end to end.
        writing = {"sound": False, "options": {"threads": 1, "bf": 0}}
        if self.lossless:
            writing |= {"codec": "libx264rgb", "lossless": True}
        with tempfile.TemporaryDirectory() as folder, self.reader(segment) as reader:
            piece = Path(folder, f"piece.{self.format}")
            with xlk.video.Writer(piece, reader, **writing) as writer:
                for frame in reader:
                    writer.write(look(self.fitted(frame)))
            return piece.read_bytes()


def survey(path: Path, lossless: bool, format: str = "mp4") -> tuple[Job, list[Fraction]]:
    """The job, and the time of each frame. It decodes next to nothing."""
    with xlk.video.Reader(path, dtype=xlk.uint8) as reader:
        (height, width), look = reader.size, cloudpickle.dumps(make_look())
        job = Job(str(path.resolve()), look, width, height, reader.rate, lossless, format)
        return job, reader.times()


def cut(stamps: list[Fraction], length: int) -> list[tuple[Fraction, Fraction]]:
    """Each segment's first and last time."""
    return [(stamps[i], stamps[i : i + length][-1]) for i in range(0, len(stamps), length)]


@contextmanager
def connect(address: str | None, workers: int) -> Iterator[Client]:
    with ExitStack() as stack:
        if is_local := address is None:
            # Each worker's driver would otherwise start a thread for every core.
            share = str(max(1, usable_cores() // workers))
            limits = ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT")
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",  # it serves a status page even with no dashboard
                scheduler_kwargs={"dashboard": False},
                env={} if any(map(os.getenv, limits)) else dict.fromkeys(limits, share),
            )
            address = stack.enter_context(cluster).scheduler_address
        try:
            client = Client(address)
        except (OSError, ValueError) as error:
            raise video.VideoError(f"cannot reach the scheduler at {address}: {error}") from None
        yield stack.enter_context(client)
        if is_local:  # saves new kernels to disk, which Dask would not wait for at a worker's exit
            client.run(xlk.clear_cache, on_error="ignore")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def in_order(client: Client, job: Job, segments: Iterable[tuple]) -> Iterator[bytes]:
    """The rendered segments. Two are in hand for each thread, so memory stays flat."""
    pending = deque()
    if not client.nthreads():
        print("waiting for a worker", file=sys.stderr)
    for segment in segments:
        pending.append(client.submit(job.render, segment, pure=False))
        while len(pending) >= 2 * max(1, sum(client.nthreads().values())):
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def join(
    pieces: Iterable[bytes],
    path: Path,
    rate: Fraction,
    total: int,
    like: xlk.video.Reader | None = None,
) -> int:
    """Copies the pieces into one file, without encoding them again. `like` gives it its sound."""
    done, options = 0, {"like": like} if like else {"rate": rate}
    with xlk.video.Writer(path, format=video.format_for(path), **options) as writer:
        for piece in pieces:
            done = writer.append(piece)
            end = "\r" if sys.stderr.isatty() else "\n"
            print(f"frame {done}/{total}", end=end, file=sys.stderr)
    return done


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", nargs="?", type=Path, help="by default, a sample clip")
    parser.add_argument("-o", "--output", type=Path, default=Path("distributed.mp4"))
    parser.add_argument("--segment", type=int, default=50, help="frames to a task")
    parser.add_argument("--lossless", action="store_true", help="keep every pixel exact")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--workers", type=int, default=usable_cores(), help="on this machine")
    where.add_argument("--scheduler", metavar="ADDRESS", help="its workers must see the same path")
    arguments = parser.parse_args()
    if arguments.segment < 1 or arguments.workers < 1:
        parser.error("--segment and --workers must be at least 1")
    path, output = video.or_sample(arguments.video), arguments.output
    if not path.is_file():
        raise video.VideoError(f"cannot read {path}: there is no such file")

    start = time.perf_counter()
    job, stamps = survey(path, arguments.lossless, video.format_for(output) or output.suffix[1:])
    segments = cut(stamps, arguments.segment)

    def pieces() -> Iterator[bytes]:  # the cluster starts only once the output has been checked
        with connect(arguments.scheduler, arguments.workers) as client:
            yield from in_order(client, job, segments)

    try:
        with xlk.video.Reader(path) as reader, closing(pieces()) as rendered:
            done = join(rendered, output, job.rate, len(stamps), reader)
    except KilledWorker as error:
        raise video.VideoError(f"cannot process {path}: {error}") from None
    seconds = time.perf_counter() - start
    print(f"wrote {output}: {done} frames in {len(segments)} segments, in {seconds:.1f} s")


if __name__ == "__main__":
    video.run(main)
