"""The fast resizes, of an image's two axes in one launch, whose kernels work out their own taps."""

from __future__ import annotations

import math
from dataclasses import dataclass
from types import SimpleNamespace
from typing import ClassVar

from xlk.compiler.codegen.kernel import KernelBuilder
from xlk.compiler.codegen.view import View
from xlk.compiler.plans.filters.stencil import writing_rows
from xlk.compiler.plans.geometry.axis_rules import AxisRule
from xlk.compiler.plans.geometry.sampler import (
    MAX_EXTENT,
    Sampler,
    dense_axes,
    dense_rows,
    joined,
    launch_pixels,
    pixel_group,
)
from xlk.compiler.plans.maps.shuffles import Shuffle, shuffles
from xlk.compiler.plans.plan import Plan
from xlk.core import dtypes
from xlk.core.layout import ceil_div, round_up

_SPARSE = 6  # a resize is sparse if the source has this many pixels for each tap that is read
# The elements that a CPU's tile has room for: of a row of output, of the source under that, and so
# on. The tables of a usual tile stay in the first cache.
_FLOATS = SimpleNamespace(tile=1024, line=8192, weights=16384)
_BYTES = SimpleNamespace(tile=2048, line=16384, area_taps=4)
_NEAREST = SimpleNamespace(tile=4096, windows=4)
_USUAL_LINE_BYTES, _ENLARGED_WEIGHTS = 12288, 2048
_POINTS_TILE = 512  # pixels
HALVED_DTYPES = dtypes.uint8, dtypes.uint16, dtypes.float32
_LARGEST_SHUFFLED_PIXEL = 4  # in bytes; a larger one is copied as fast alone
_ITEMS_PER_CORE, _MIN_BAND = 4, 48  # a band has to repay its tables


@dataclass(frozen=True)
class _Resampler(Sampler):
    """What the macros of kernels/geometry/resize_*.cl.j2 take."""

    shortfall_bits: ClassVar = 27

    @property
    def is_area(self) -> bool:
        return not self.taps

    def count(self, axis: str) -> str | int:
        """The C of the number of taps along "x" or "y"."""
        return self.taps or f"{axis}_taps"

    def ways(self, enlarges: bool, stores_cheaply: bool = True) -> list[int | str]:
        """How to load a vector of taps: by picking from so many registers, or as whole "pixels"."""
        is_narrow = self.channels < 3
        pixels: list[int | str] = [] if is_narrow else ["pixels"]
        if self.lanes == 4 or (self.lanes == 8 and not is_narrow):
            return pixels
        if enlarges:
            return [2 if self.channels == 3 else 1]
        if not stores_cheaply:  # each way repeats the store
            return pixels or [2]
        return [1, 2, 4] if is_narrow else [2, *pixels]

    def shares_loads(self, way: int | str) -> bool:
        """Whether both taps are picked from the same registers, whose loads cross cache lines."""
        return way == 2 and self.taps == 2

    def from_pieces(self, part: int) -> list[int]:
        """Each four elements of three channels span two pixels, of which each piece has one."""
        elements = range(part * self.lanes, (part + 1) * self.lanes)
        return [e % self.lanes + self.lanes * (e // 3 - e // 4 * 4 // 3) for e in elements]

    def halved(self, element: int, side: int) -> int:
        """The left or the right one of the elements that halving mixes into `element`."""
        return (element // self.channels * 2 + side) * self.channels + element % self.channels

    def halved_bytes(self, elements: int) -> list[int]:
        """A shuffle of 16 bytes that puts both of those side by side."""
        size = self.dtype.itemsize
        pairs = [self.halved(element, side) for element in range(elements) for side in range(2)]
        picks = [each * size + byte for each in pairs for byte in range(size)]
        return picks + [0] * (16 - len(picks))

    def halved_floats(self, side: int) -> tuple[Shuffle, ...]:
        """One side's registers, from twice as many that are called `mixed{k}`."""
        elements = range(self.lanes * (3 if self.channels == 3 else 1))
        places = (divmod(self.halved(element, side), self.lanes) for element in elements)
        origins = ((f"mixed{k}", 4 * lane + byte) for k, lane in places for byte in range(4))
        return shuffles(origins, self.lanes)


def _area_taps(rule: AxisRule) -> int:
    """The most source pixels that one output's area touches."""
    return ceil_div(rule.inputs + rule.outputs - math.gcd(rule.inputs, rule.outputs), rule.outputs)


def _shortfall(rule: AxisRule) -> int:
    """How far OpenCV's rounded ratio is below `inputs / outputs`, as a share of 2^-54."""
    top, bottom = rule.placement.times.as_integer_ratio()
    whole = bottom * rule.inputs
    return max(0, (whole - top * rule.outputs << 54 + _Resampler.shortfall_bits) // whole)


def _reach(rule: AxisRule, pixels: int) -> int:
    """How far apart the first taps of two outputs may be that are `pixels` apart."""
    falls_short = rule.filter.name in ("nearest", "enlarged_area") and _shortfall(rule) > 0
    return ceil_div(pixels * rule.inputs, rule.outputs) + (falls_short and pixels > 0)


def _within(rule: AxisRule, source_pixels: int) -> int:
    """A number of neighbouring outputs whose first taps lie within so many source pixels."""
    return (source_pixels - 3) * rule.outputs // rule.inputs + 1 if source_pixels > 2 else 0


def _declare(kernel: KernelBuilder, axis: str, rule: AxisRule) -> None:
    """Output pixel `i` lies at `(i * step + start) / divisor` in the source."""
    step, start, divisor = rule.inputs, 0, rule.outputs
    if rule.placement.centre:  # and a pixel is added, so that no place is negative
        step, start, divisor = 2 * step, step + divisor, 2 * divisor
    sizes = {"step": step, "start": start, "divisor": divisor}
    sizes["whole_step"], sizes["rest_step"] = divmod(step, divisor)
    if not rule.filter.taps:
        sizes["taps"] = _area_taps(rule)
    elif not start:
        sizes["shortfall"] = _shortfall(rule)
    kernel.sizes(**{f"{axis}_{name}": value for name, value in sizes.items()})


class ImageResize:
    """The rules are OpenCV's, with one filter. The images are (H, W, C)."""

    def __init__(
        self, plan: Plan, down: AxisRule, across: AxisRule, source: View, result: View
    ) -> None:
        self.plan, self.source, self.result = plan, source, result
        self.down, self.across = down, across
        lanes = plan.target.vector_width
        self.sampler = _Resampler(down.filter.name, source.dtype, source.shape[2], lanes)
        self.in_bytes = plan.target.schedule == "cpu" and source.dtype == dtypes.uint8
        self.is_nearest = self.sampler.taps == 1
        self.is_sparse = 0 < _SPARSE * result.size * self.sampler.taps**2 <= source.size

    def _kernel(self) -> KernelBuilder:
        kernel, down, across = self.plan.kernel(), self.down, self.across
        _declare(kernel, "x", across)
        _declare(kernel, "y", down)
        kernel.sizes(rows=down.inputs, height=down.outputs)
        kernel.sizes(columns=across.inputs, width=across.outputs)
        return kernel

    def emit_points(self) -> None:
        kernel, source, result, sampler = self._kernel(), self.source, self.result, self.sampler
        keeps_dtype = self.is_nearest or (self.in_bytes and not sampler.is_area)
        dtype = None if keeps_dtype else dtypes.float32
        group = pixel_group(self.plan, sampler)
        body = kernel.render(
            "geometry/resize_points.cl.j2",
            src=kernel.input("src", source, dtype, fixed=dense_axes(source), fuses=self.is_sparse),
            dst=kernel.output("dst", result, fixed=dense_axes(result)),
            sampler=sampler,
            in_bytes=self.in_bytes,
            group=group,
            most=_POINTS_TILE,
        )
        if kernel.target.schedule == "gpu":
            launch_pixels(kernel, body, result.shape[0], result.shape[1], group)
        elif sampler.is_area:
            kernel.launch_items(body, self.down.outputs)
        else:
            self._launch_tiles(kernel, body, _POINTS_TILE)

    def emit_tiles(self) -> None:
        with writing_rows(self.plan, self.result, dense=True) as result:
            source = joined(dense_rows(self.plan, self.source))
            assert source is not None
            self._emit_rows(source, result)

    def _emit_rows(self, source: View, result: View) -> None:
        kernel, sampler = self._kernel(), self.sampler
        src = kernel.input("src", source, None if self.is_nearest else dtypes.float32, fixed=[1])
        dst = kernel.output("dst", result, fixed=[1])

        def render(arithmetic: str, room: SimpleNamespace | None = None) -> str:
            template = f"geometry/resize_{arithmetic}_cpu.cl.j2"
            return kernel.render(template, sampler=sampler, src=src, dst=dst, room=room)

        if self.is_nearest:
            size = sampler.channels * source.dtype.itemsize
            is_small = size <= _LARGEST_SHUFFLED_PIXEL
            kernel.size("windows", self._windows(size) if is_small else 0)
            most = _NEAREST.tile // (size if is_small else 1)
            room = SimpleNamespace(**vars(_NEAREST), pixels=most, shuffles=is_small)
            body = render("nearest", room)
        elif not self.in_bytes:
            streams = result.layout.nbytes >= kernel.target.streamed_bytes
            kernel.sizes(enlarges=self._enlarges(), streams=streams, skips=self._skips())
            most, body = self.float_tile(), render("floats", _FLOATS)
        else:
            most, body = self._byte_tile(kernel), render("bytes", _BYTES)
            if sampler.is_area:  # both in one kernel, so that no size has to compile
                is_small = max(_area_taps(self.across), _area_taps(self.down)) <= _BYTES.area_taps
                most = most if is_small else self.float_tile()
                test = kernel.size("has_few_taps", is_small)
                body = f"if ({test}) {{\n{body}\n}} else {{\n{render('floats', _FLOATS)}\n}}"
        can_halve = sampler.interpolation in ("linear", "area") and source.dtype in HALVED_DTYPES
        if can_halve and dst.is_plain:
            halves = all(axis.inputs == 2 * axis.outputs for axis in (self.across, self.down))
            most, halving = MAX_EXTENT if halves else most, render("halves")
            body = f"if ({kernel.size('halves', halves)}) {{\n{halving}\ncontinue;\n}}\n{body}"
        self._launch_tiles(kernel, body, max(most, 1))

    def _enlarges(self) -> bool:
        return self.down.outputs > self.down.inputs and self.across.outputs >= self.across.inputs

    def _skips(self) -> bool:
        """Whether loading each pair of taps is quicker than loading all that lies between."""
        least = 4 if self.sampler.channels < 3 else 3
        return self.sampler.taps == 2 and self.across.inputs > least * self.across.outputs

    def float_tile(self) -> int:
        """The most pixels that a tile may have, which is 0 if one area is too wide for it."""
        channels, lanes = self.sampler.channels, self.sampler.lanes
        taps = self.sampler.taps or _area_taps(self.across)
        by_weights: int = min(_FLOATS.tile, _FLOATS.weights // taps // lanes * lanes) // channels
        if self._skips():
            return by_weights
        if self._enlarges():  # its ring has to stay in the first cache too
            by_weights = min(by_weights, _ENLARGED_WEIGHTS // min(taps, 4) // channels)
        usual, most = (
            _within(self.across, floats // channels - taps)
            for floats in (_USUAL_LINE_BYTES // 4, _FLOATS.line)
        )
        return min(by_weights, most, max(usual, 4 * lanes))

    def _byte_tile(self, kernel: KernelBuilder) -> int:
        channels, taps = self.sampler.channels, self.sampler.taps or _BYTES.area_taps
        # A block reads from its first pixel to the last channel of the second tap of its last.
        further = {1: 3, 4: 0}.get(channels, 1)
        are_spaced = (_reach(self.across, further) + 2) * channels > 16
        kernel.size("are_spaced", are_spaced)
        by_line = _within(self.across, _BYTES.line // channels - taps)
        return min(_BYTES.tile // (4 if are_spaced else channels), by_line)

    def _windows(self, pixel_bytes: int) -> int:
        further = max((start % pixel_bytes + 15) // pixel_bytes for start in (0, 16, 32))
        windows = ceil_div((_reach(self.across, further) + 1) * pixel_bytes, 16)
        return windows if windows <= _NEAREST.windows else 0

    def _launch_tiles(self, kernel: KernelBuilder, body: str, most: int) -> None:
        height, width, cores = self.down.outputs, self.across.outputs, kernel.target.compute_units
        unit = 4 * self.sampler.lanes  # pixels that fill whole registers
        most = most // unit * unit or most
        tile = min(most, round_up(ceil_div(width, ceil_div(width, most)), unit))
        tiles = ceil_div(width, tile)
        # Each core takes whole bands, and so reads and writes whole rows.
        rounds = min(ceil_div(_ITEMS_PER_CORE, tiles), max(1, height // (_MIN_BAND * cores)))
        rounds = self.plan.choose_count(f"resize bands {self.sampler.interpolation}", rounds)
        band = ceil_div(height, rounds * cores)
        kernel.sizes(tile=tile, tiles=tiles, band=band)
        kernel.launch_items(body, tiles * ceil_div(height, band))
