"""Lets an x86 CPU take interleaved pixels apart with shuffles that are written out.

A compiler does that with permutations of whole registers, and widens the elements afterwards. Byte
shuffles within blocks (see kernels/lib/registers) do both at once, in a third of the time. Each
block takes four pixels, through *windows* of 16 bytes:

    window:  R0 G0 B0 R1 G1 B1 R2 G2 B2 R3 G3 B3 ...      ->      plane 1:  G0 | G1 | G2 | G3
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from xlk.plans.packets import Packet

_WINDOW, _NOTHING = 16, 0x80
_MAX_OPERANDS = 6  # more would not fit in registers

Picks = list[tuple[int, list[int]]]  # the number of a register, and the bytes to take from it


@dataclass(frozen=True)
class Planes:
    """A packet's pixels as a word for each channel of each."""

    packet: Packet
    blocks = 4  # with AVX2 that is two registers, whose chains of dependent steps then overlap

    @property
    def group(self) -> int:
        """The bytes of a block's pixels."""
        return 4 * self.packet.nbytes

    @property
    def windows(self) -> list[int]:
        """Where each starts in a group. Only the window of a short group reaches beyond it."""
        return [max(0, min(at, self.group - _WINDOW)) for at in range(0, self.group, _WINDOW)]

    def moved_back(self, block: int) -> int:
        """How much earlier a block's window is loaded, so as not to pass the last pixel."""
        return max(0, _WINDOW - self.group) if block == self.blocks - 1 else 0

    def gathering(self, channel: int) -> Picks:
        """From the windows to a channel's plane."""
        size = self.packet.operand.dtype.itemsize
        found: dict[int, list[int]] = {}
        for pixel in range(4):
            at = pixel * self.packet.nbytes + channel * size
            window = at // _WINDOW
            picks = found.setdefault(window, [_NOTHING] * (_WINDOW * self.blocks))
            for block in range(self.blocks):
                first, to = (
                    at - self.windows[window] + self.moved_back(block),
                    _WINDOW * block + 4 * pixel,
                )
                picks[to : to + size] = range(first, first + size)
        return list(found.items())

    def scattering(self, start: int) -> Picks:
        """From the planes to the window at `start`."""
        size = self.packet.operand.dtype.itemsize
        found: dict[int, list[int]] = {}
        for at in range(start, min(start + _WINDOW, self.group)):
            pixel, within = divmod(at, self.packet.nbytes)
            channel, byte = divmod(within, size)
            found.setdefault(channel, [_NOTHING] * _WINDOW)[at - start] = 4 * pixel + byte
        return [(channel, picks * self.blocks) for channel, picks in found.items()]


@contextmanager
def opened(chosen: Sequence[Planes]) -> Iterator[None]:
    for x in chosen:
        x.packet.open = x.packet.in_planes = True
    yield
    for x in chosen:
        x.packet.open = x.packet.in_planes = False


def choose(packets: Sequence[Packet], lanes: int) -> list[Planes]:
    """For the interleaved operands of a rendered statement, if all of them can be taken apart."""
    interleaved = [x for x in packets if x.block in (3, 4) and (x.read or x.written)]
    for x in interleaved:
        channels = set(range(x.block))
        if (
            x.operand.dtype.itemsize > 4
            or not x.read <= channels
            or x.written not in (set(), channels)
        ):
            return []
    # AVX-512 permutes words from two registers in one step.
    has_narrow = any(x.operand.dtype.itemsize < 4 for x in interleaved)
    if len(interleaved) > _MAX_OPERANDS or not (lanes == 8 or (lanes == 16 and has_narrow)):
        return []
    return [Planes(x) for x in interleaved]
