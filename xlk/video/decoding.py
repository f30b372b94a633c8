"""The frames of a source, in order, each with a time. Damaged packets are passed over."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av

from xlk.errors import VideoError
from xlk.video import sources

_USUAL_RATE = Fraction(25)  # FFmpeg's, for a stream that names none
_MOST_FAILURES = 10  # to find the next packet, in a row
# FFmpeg's own decoders leave out the alpha that WebM keeps beside the picture.
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}


class Clock:
    """Makes time stamps increase. One that is missing follows on from the one before."""

    def __init__(self, time_base: Fraction) -> None:
        self._second = int(1 / time_base)
        self._last: int | None = None
        self._next = self._shift = 0

    def stamp(self, stored: int | None, duration: int) -> int:
        stamp = self._next if stored is None else stored + self._shift
        if self._last is not None and stamp <= self._last:
            if self._last - stamp > self._second / 4:  # as where two recordings were joined
                self._shift += self._next - stamp
                stamp = self._next
            else:
                stamp = self._last + 1
        self._last, self._next = stamp, stamp + max(duration, 1)
        return stamp


class Decoder:
    def __init__(self, source: sources.Source) -> None:
        self.name, self._source = str(source), source
        self.is_camera = sources.is_camera(source)
        self.damaged = 0  # packets, so far
        self._open()

    def _open(self) -> None:
        self.container = sources.open_source(self._source)
        try:
            self.stream = stream = sources.video_stream(self.container, self.name)
        except VideoError:
            self.container.close()
            raise
        self.time_base: Fraction = stream.time_base
        guess, average = stream.guessed_rate, stream.average_rate
        # Where the rate varies, the guess can be that of the time base.
        rate = guess if guess and (guess <= 240 or not average) else average
        self.rate = Fraction(rate or _USUAL_RATE)
        self._codec = stream.codec_context
        tags = {key.lower(): value for key, value in stream.metadata.items()}
        if tags.get("alpha_mode") == "1" and self._codec.name in _ALPHA_DECODERS:
            self._codec = av.CodecContext.create(_ALPHA_DECODERS[self._codec.name], "r")
        # With a thread for each frame, an error comes late and takes good frames with it.
        self._codec.thread_type = "SLICE"

    def count(self) -> int | None:
        """The number of frames as the file states it, or as its length suggests."""
        if self.stream.frames or not self.container.duration:
            return self.stream.frames or None
        return round(self.container.duration / av.time_base * self.rate) or None

    def times(self) -> list[Fraction]:
        """Each frame's time, without decoding. It uses the source up."""
        stamps = [x.pts for x in self._packets() if x and x.size and not x.is_discard]
        if not stamps or None in stamps or self.container.format.name == "avi":
            raise VideoError(f"cannot cut {self.name}: it has no frames with time stamps")
        return [stamp * self.time_base for stamp in sorted(set(stamps))]

    def frames(self) -> Iterator[Any]:
        clock, usual = Clock(self.time_base), max(round(1 / self.rate / self.time_base), 1)
        is_avi, origin = self.container.format.name == "avi", None  # AVI has no times of showing
        for frame in self._decoded():
            frame.time_base, frame.duration = self.time_base, max(frame.duration or 0, 0) or usual
            stamp = clock.stamp(frame.dts if is_avi else frame.pts, frame.duration)
            if origin is None:  # a camera counts from when the machine started
                origin = stamp if self.is_camera else 0
            frame.pts = stamp - origin
            yield frame

    def frames_between(self, first: Fraction | float, last: Fraction | float) -> Iterator[Any]:
        start, end = (round(Fraction(seconds) / self.time_base) for seconds in (first, last))
        try:
            self.container.seek(start, stream=self.stream)
            frame = next(frames := self.frames(), None)
        except av.FFmpegError:
            frame = None
        if frame is None or frame.pts > start:  # with no index, seeking can fail or overshoot
            self.container.close()
            self._open()
            frame = next(frames := self.frames(), None)
        self.damaged = 0  # what was lost before the first frame had lost its references
        while frame is not None and frame.pts <= end:
            if frame.pts >= start:
                yield frame
            frame = next(frames, None)

    def _decoded(self) -> Iterator[Any]:
        for packet in self._packets():
            try:
                frames = self._codec.decode(packet)
            except av.FFmpegError as error:
                if isinstance(error, MemoryError):
                    raise
                self.damaged += 1
                continue
            self.damaged += any(frame.is_corrupt for frame in frames)
            yield from frames

    def _packets(self) -> Iterator[Any]:
        """They end with None, which empties the decoder."""
        failures = 0
        while failures < _MOST_FAILURES:
            try:
                for packet in self.container.demux(self.stream):
                    if packet.size:
                        failures = 0
                        yield packet
                break
            except av.InvalidDataError:
                self.damaged += not failures
                failures += 1
            except av.FFmpegError as error:
                raise VideoError(f"cannot read {self.name}: {sources.reason(error)}") from None
        yield None
