"""How a GPU's work-groups share out the pixels of a layer.

Each takes a *band*: a run of pixels, with all their channels. The size of a band follows from the
count of pixels alone, so that the layers of one map agree on it, and can then share a launch.
"""

from __future__ import annotations

from typing import NamedTuple

from xlk.core.layout import ceil_div
from xlk.core.target import Target, Vendor

MAX_BAND = 256


class Habits(NamedTuple):
    """What a vendor's GPUs need, and what its compiler builds without spilling."""

    items: int  # that keep one compute unit busy
    pixels: int  # the most that a work-item has
    sums: int  # the most vectors of four that it adds to
    window_sums: int  # the same, if it has windows to keep track of
    terms: int  # vectors of multiply-adds in a turn of its inner loop
    load: int  # what a load costs, compared to the others'
    queries: int  # the most rows of attention that a work-item has
    has_slow_pointers: bool = False  # adding to one takes five instructions


# Intel's compute unit is one small core of seven threads, where the others' hold whole work-groups.
HABITS: dict[Vendor, Habits] = {
    "amd": Habits(256, 4, 8, 8, 32, 1, 4),
    "nvidia": Habits(256, 8, 12, 8, 64, 1, 8),
    "apple": Habits(256, 4, 8, 8, 32, 1, 4),
    "intel": Habits(64, 4, 8, 8, 32, 4, 2, has_slow_pointers=True),
    "other": Habits(256, 4, 8, 8, 32, 1, 4),
}


def groups_to_fill(target: Target) -> int:
    return ceil_div(target.compute_units * HABITS[target.vendor].items, target.max_group)


def usual_band(pixels: int, target: Target) -> int:
    """A power of two. It leaves 1.5 times the groups that fill the device, to even them out."""
    most = max(1, 2 * pixels // (3 * groups_to_fill(target)))
    return min(1 << (most.bit_length() - 1), MAX_BAND)
