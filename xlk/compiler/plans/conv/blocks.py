"""How a GPU's direct convolution is cut up. No GPU has timed the estimates here: they count what a
typical one issues, loads and waits for. The tuner races the likeliest few."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from xlk.compiler.plans.bands import HABITS, groups_to_fill, usual_band
from xlk.core.layout import ceil_div, round_up
from xlk.core.target import Target

WAVE = 32
# A work-item's pixels and vectors.
_SHAPES = ((8, 1), (4, 3), (4, 2), (4, 1), (2, 2), (2, 1), (1, 2), (1, 1))
_MAX_SPLIT_SUMS, _MAX_PARTS = 4, 32
_CANDIDATES = 6
_FULL = 0.88  # the share of useful products below which a block is distrusted, as one is that idles
# In cycles of a compute unit: a launch, a load that is waited for, and a wave's start and stores.
_LAUNCH, _LATENCY, _SETTING_UP = 10000, 250, 40
_LOOPING = 16  # for each turn of a loop, with its pointers
_RESIDENT = 4  # work-groups that hide one another's waits
_FLOATS_PER_CYCLE = 8  # from the cache that all the units share


class Layer(NamedTuple):
    """`inputs` and `outputs` are those of one group. `lanes` outputs make a vector."""

    pixels: int
    groups: int
    inputs: int
    outputs: int
    taps: int
    lanes: int
    has_windows: bool
    has_planes: bool = False  # each channel of the input then needs an address of its own

    @property
    def products(self) -> int:
        return self.pixels * self.groups * self.inputs * self.outputs * self.taps


class Block(NamedTuple):
    """A work-item sums `pixels` by `vectors`, and takes `step` inputs at a time. A work-group has a
    `band` of pixels by `across` items. In `parts`, that many items share each sum."""

    pixels: int
    vectors: int
    step: int
    band: int
    across: int
    parts: int

    def columns(self, layer: Layer) -> int:
        """The items that cover the outputs of one group."""
        return ceil_div(layer.outputs, self.vectors * layer.lanes)

    def slices(self, layer: Layer) -> int:
        """The work-groups that cover a band."""
        return ceil_div(layer.groups * self.columns(layer), self.across)

    def work_groups(self, layer: Layer) -> int:
        return ceil_div(layer.pixels, self.band) * self.slices(layer)

    @property
    def jobs(self) -> int:
        """Of a work-group. Its items take them in turns, if there are more jobs than items."""
        return self.band // self.pixels * self.across * self.parts

    def items(self, layer: Layer, target: Target) -> int:
        """Those that have a job."""
        return self.work_groups(layer) * min(self.jobs, target.max_group)

    def products(self, layer: Layer) -> int:
        """With those that only fill a block, a vector or a wave."""
        in_a_turn = self.pixels * self.vectors * layer.lanes * self.step
        return self.work_groups(layer) * round_up(self.jobs, WAVE) * self.turns(layer) * in_a_turn

    def turns(self, layer: Layer) -> int:
        """Of a job's inner loop."""
        return ceil_div(layer.inputs // self.step, self.parts) * layer.taps

    @property
    def room(self) -> int:
        """The vectors of local memory for each item."""
        return self.pixels * self.vectors * (self.parts > 1)


@lru_cache(maxsize=512)
def candidates(layer: Layer, target: Target) -> list[Block]:
    """The likeliest first. If that can share its launch, so can the others."""
    usual = usual_band(layer.pixels, target)

    def shares(block: Block) -> bool:
        return block.band == usual and block.slices(layer) == 1

    def time(block: Block) -> float:
        idle = max(
            0, 1 - block.items(layer, target) / (groups_to_fill(target) * target.max_group / 2)
        )
        wasted = max(0, _FULL - layer.products / block.products(layer))
        caution = 1 + (idle > 0) * (0.3 + idle) + (wasted > 0) * (0.2 + 2 * wasted)
        return _cycles(layer, block, target) * caution + _LAUNCH * (not shares(block))

    best = sorted(_blocks(layer, target, usual), key=time)
    return [x for x in best if shares(x) or not shares(best[0])][:_CANDIDATES]


def _blocks(layer: Layer, target: Target, usual: int) -> Iterator[Block]:
    most_room = min(_MAX_SPLIT_SUMS, target.local_memory // (16 * target.max_group))
    habits = HABITS[target.vendor]
    most_sums = (habits.window_sums if layer.has_windows else habits.sums) >> layer.has_planes
    for pixels, vectors in _SHAPES:
        sums = pixels * vectors
        if (
            sums > most_sums
            or pixels > habits.pixels
            or (vectors - 1) * layer.lanes >= layer.outputs
        ):
            continue
        columns = layer.groups * ceil_div(layer.outputs, vectors * layer.lanes)
        cuts = {ceil_div(columns, ceil_div(columns, most)) for most in (4, 8, 16, 32)}
        bands = {
            min(size, 1 << (layer.pixels - 1).bit_length()) for size in (4, 8, 16, 32, 64, 128)
        }
        tiles = [(usual, columns), *itertools.product(sorted(bands), sorted(cuts))]
        for band, across in tiles:
            if band < pixels:
                continue
            step = _step(layer.inputs, max(4, habits.terms // sums))
            yield Block(pixels, vectors, step, band, across, 1)
            spare = min(target.max_group // (band // pixels * across), _MAX_PARTS)
            if spare > 1 and sums <= most_room:
                for size in sorted({step, _step(layer.inputs, 8), _step(layer.inputs, 4)}):
                    steps = layer.inputs // size
                    if (parts := ceil_div(steps, ceil_div(steps, spare))) > 1:
                        yield Block(pixels, vectors, size, band, across, parts)


def _step(inputs: int, most: int) -> int:
    """It divides the inputs, so that none is left over, and is whole vectors if it can be."""
    return next((n for n in (16, 8, 4, 7, 6, 5, 3, 2) if n <= most and inputs % n == 0), 1)


def _cycles(layer: Layer, block: Block, target: Target) -> float:
    sums, turns, units = block.pixels * block.vectors, block.turns(layer), groups_to_fill(target)
    each = ceil_div(block.work_groups(layer), units)  # work-groups for the busiest unit
    # A unit issues four waves' multiply-adds in a cycle, and loads one wave's floats.
    loads = (block.pixels / 4 + block.vectors * 2) * HABITS[target.vendor].load
    turn = block.step * (sums * layer.lanes / 4 + loads) + _LOOPING
    waves = round_up(block.jobs, WAVE) / WAVE
    issuing = waves * (turns * turn + _SETTING_UP + 8 * sums * (1 + (block.parts > 1)))
    outputs = block.across * block.vectors * layer.lanes
    fetching = layer.inputs * (outputs * layer.taps + block.band) / _FLOATS_PER_CYCLE
    waiting = ceil_div(block.jobs, target.max_group) * (turns + block.parts / 8) * _LATENCY
    both = each * max(issuing, fetching), ceil_div(each, _RESIDENT) * waiting
    return max(both) + min(both) / 3  # they overlap, but not wholly
