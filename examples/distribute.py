"""Sharpens and grades a long video on Dask workers, a segment to a task."""

import argparse
import io
import os
import pickle
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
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

    def frames(self, first: int, last: int) -> Iterator[np.ndarray]:
        """Those stamped from `first` to `last`."""
        for seek in (True, False):
            with av.open(self.path) as container:
                stream = container.streams.video[0]
                if seek:
                    container.seek(first, stream=stream)
                decoded = container.decode(stream)
                start = next(decoded, None)
                if start is None or (seek and start.pts > first):
                    continue  # a file with no index can overshoot, and is read from its start
                for frame in chain([start], decoded):
                    if frame.pts > last:
                        break
                    if frame.pts >= first:
                        yield frame.to_ndarray(format="rgb24", width=self.width, height=self.height)
                return

    def render(self, segment: tuple[int, int]) -> bytes:
        """A segment as a small .mp4. It changes nothing, so Dask may run it again."""
        look, file = pickle.loads(self.look), io.BytesIO()
        with av.open(file, "w", format="mp4") as container:
            # Without B-frames, packets are in the order of their frames and join end to end.
            options = {"preset": "veryfast", "threads": "1", "bf": "0"}
            if self.lossless:
                stream = container.add_stream("libx264rgb", self.rate, options | {"qp": "0"})
                stream.pix_fmt, stream.width, stream.height = "rgb24", self.width, self.height
            else:
                stream = container.add_stream("h264", self.rate, options)
                stream.width, stream.height = (n + n % 2 for n in (self.width, self.height))
            for frame in xlk.stream(look, self.frames(*segment)):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
            container.mux(stream.encode())
        return file.getvalue()


def survey(path: Path, lossless: bool) -> tuple[Job, list[int]]:
    """The job, and the time stamp of each frame. It decodes next to nothing."""
    with av.open(str(path)) as container:
        if not container.streams.video:
            raise video.VideoError(f"cannot read {path}: it has no video stream")
        stream = container.streams.video[0]
        stamps = [p.pts for p in container.demux(stream) if p.size and not p.is_discard]
        if not stamps or None in stamps:
            raise video.VideoError(f"cannot cut {path}: it has no frames with time stamps")
        look, rate = cloudpickle.dumps(make_look()), stream.average_rate or Fraction(25)
        job = Job(str(path.resolve()), look, stream.width, stream.height, rate, lossless)
    return job, sorted(set(stamps))


def cut(stamps: list[int], length: int) -> list[tuple[int, int]]:
    """Each segment's first and last time stamp."""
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


def in_order(client: Client, job: Job, segments: Iterable[tuple[int, int]]) -> Iterator[bytes]:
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


def join(pieces: Iterable[bytes], path: Path, rate: Fraction, total: int) -> int:
    """Copies the pieces' packets into one file, without encoding them again."""
    stream, done = None, 0
    with av.open(str(path), "w", format="mp4") as output:
        for piece in filter(None, pieces):
            with av.open(io.BytesIO(piece)) as container:
                source = container.streams.video[0]
                stream = stream or output.add_stream_from_template(source)
                for packet in container.demux(source):
                    if packet.size:
                        packet.pts = packet.dts = round(done / rate / packet.time_base)
                        packet.stream = stream
                        output.mux(packet)
                        done += 1
            print(
                f"frame {done}/{total}", end="\r" if sys.stderr.isatty() else "\n", file=sys.stderr
            )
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
    path, output = arguments.video or video.sample_clip(), arguments.output
    if arguments.video is None:
        print(f"clip: {video.CREDIT}")
    if not path.is_file():
        raise video.VideoError(f"cannot read {path}: there is no such file")
    if output.exists() and output.samefile(path):
        raise video.VideoError(f"cannot write {output}: it is the input")
    if not os.access(output.absolute().parent, os.W_OK) or output.is_dir():
        raise video.VideoError(f"cannot write {output}: not a file in a writable folder")

    start = time.perf_counter()
    try:
        job, stamps = survey(path, arguments.lossless)
        segments = cut(stamps, arguments.segment)
        with connect(arguments.scheduler, arguments.workers) as client:
            done = join(in_order(client, job, segments), output, job.rate, len(stamps))
    except (av.FFmpegError, KilledWorker) as error:
        raise video.VideoError(f"cannot process {path}: {error}") from None
    seconds = time.perf_counter() - start
    print(f"wrote {output}: {done} frames in {len(segments)} segments, in {seconds:.1f} s")


if __name__ == "__main__":
    video.run(main)
