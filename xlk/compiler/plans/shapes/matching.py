"""Template matching. Every method follows from the windows' means and energies, and from their
products with the template less its mean.

The products come from Fourier transforms of overlapping tiles, two at a time as the real and the
imaginary part. The sums over windows are kept in integers, in which a running sum is exact.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any

from xlk.compiler.codegen.kernel import KernelBuilder
from xlk.compiler.codegen.view import View
from xlk.compiler.plans.color.pixels import interleaved
from xlk.compiler.plans.geometry.sampler import check_extents
from xlk.compiler.plans.images import image
from xlk.compiler.plans.plan import Plan
from xlk.core.dtypes import float32, int64, is_float, uint8
from xlk.core.layout import Shape, ceil_div

# In `product`, `energy` and `own_energy` the means are taken off; `squares` and `own_squares` have
# them in. `both` and `apart` are what the means add to the products and the squared differences.
_DIFFERENCE = "xlk_fmax_float(energy + own_energy - 2 * product, 0) + apart"
_SCORES = {
    "ccoeff": "product",
    "ccoeff_normed": "!own_energy ? 1 : energy <= noise ? 0 : normed(product, energy, own_energy)",
    "ccorr": "product + both",
    "ccorr_normed": "is_dark ? 0 : normed(product + both, squares, own_squares)",
    "sqdiff": _DIFFERENCE,
    "sqdiff_normed": f"is_dark ? 1 : normed({_DIFFERENCE}, squares, own_squares)",
}
_MAX_AREA = 2**26  # of a template, whose sums of squares of 16 bits then fit a long
_LEAST_TILE = 32
_BANDS_PER_CORE, _GPU_RUN = 4, 16


def plan_match(plan: Plan, method: str) -> None:
    img, template = image(plan.tensor(0)), image(plan.tensor(1), "the template")
    shapes = f"{plan.tensor(1).shape} and {plan.tensor(0).shape}"
    if img.shape[2] != template.shape[2]:
        raise ValueError(f"the template and the image must have the same channels, not {shapes}")
    if img.dtype != template.dtype:
        raise TypeError(f"the template is {template.dtype}, but the image is {img.dtype}")
    (height, width, channels), (tall, wide, _) = img.shape, template.shape
    if tall > height or wide > width:
        raise ValueError(f"the template is larger than the image: their shapes are {shapes}")
    if not 0 < tall * wide <= _MAX_AREA:
        raise ValueError(f"the template must have 1 to {_MAX_AREA:,} pixels, not {tall * wide:,}")
    check_extents(img.shape, 0, 0)
    out = plan.output((height - tall + 1, width - wide + 1), float32)
    tile = _tile(out.shape, template.shape)
    facts, turns = plan.scratch((3 + 2 * channels,), float32), plan.scratch((max(tile), 2), float32)
    _prepare(plan, img, template, facts, turns)
    products = plan.scratch((out.shape[0], out.shape[1] + 1), float32)[:, :-1]
    _Tiles(plan, tile, template.shape, facts, turns).correlate(img, template, products)
    _score(plan, img, template.shape, method, facts=facts, products=products, out=out)


def _tile(places: Shape, window: Shape) -> Shape:
    """The powers of two with which the transforms take the fewest steps."""

    def extents(count: int, least: int) -> list[int]:
        lowest, highest = (
            max(x - 1, _LEAST_TILE - 1).bit_length() for x in (least, least + count - 1)
        )
        return [2**power for power in range(lowest, highest + 1)]

    def cost(tile: Shape) -> float:
        tiles = math.prod(
            ceil_div(n, t - w + 1) for n, t, w in zip(places, tile, window, strict=False)
        )
        area = math.prod(tile)
        return (ceil_div(tiles, 2) + 0.5) * area * (math.log2(area) + 8)

    return min(itertools.product(*map(extents, places, window)), key=cost)


def _pixels(kernel: KernelBuilder, name: str, view: View, *, as_floats: bool = True) -> Any:
    fixed = interleaved(kernel.target, view)
    return kernel.input(name, view, float32 if as_floats else None, fixed=fixed)


def _prepare(plan: Plan, img: View, template: View, facts: View, turns: View) -> None:
    on_cpu, peaks = plan.target.schedule == "cpu", None
    if img.dtype != uint8:
        lines = img if on_cpu else img.permute((1, 0, 2))
        kernel, peaks = plan.kernel("peaks"), plan.scratch(lines.shape[:1], float32)
        hooks = {"img": _pixels(kernel, "img", lines), "peaks": kernel.output("peaks", peaks)}
        body = kernel.render("shapes/match_peaks.cl.j2", channels=img.shape[2], **hooks)
        kernel.launch_range(body, peaks.size, chunk=16)
    kernel, group = plan.kernel("facts"), 1 if on_cpu else plan.target.max_group
    room = (62 - template.size.bit_length()) // 2 - 1
    body = kernel.render(
        "shapes/match_facts.cl.j2",
        pattern=_pixels(kernel, "pattern", template),
        peaks=peaks and kernel.input("peaks", peaks),
        facts=kernel.output("facts", facts),
        turns=kernel.output("turns", turns),
        bits=is_float(img.dtype) and kernel.size("bits", min(room, 24)),
        channels=img.shape[2],
        group=group,
    )
    if on_cpu:
        kernel.launch_items(body, 1)
    else:
        kernel.launch_groups(body, (1,), (group,))


@dataclass
class _Tiles:
    """The launches of kernels/shapes/match_transforms.cl.j2."""

    plan: Plan
    tile: Shape
    window: Shape
    facts: View
    turns: View

    def __post_init__(self) -> None:
        target = self.plan.target
        self.lanes = target.vector_width if target.schedule == "cpu" else min(16, target.max_group)
        self.steps = [extent - w + 1 for extent, w in zip(self.tile, self.window, strict=False)]

    def correlate(self, img: View, template: View, products: View) -> None:
        down, across = map(ceil_div, products.shape, self.steps)
        pairs, channels = ceil_div(down * across, 2), img.shape[2]
        rows, strips = (extent // self.lanes for extent in self.tile)
        # The further block keeps a row's blocks out of each other's places in the cache.
        shape = 1 + pairs, channels, strips, (rows + 1) * self.lanes, 2, self.lanes
        spectra = self.plan.scratch(shape, float32)
        for source, first, count, tiles in ((template, 0, 1, 1), (img, 1, pairs, down * across)):
            sizes = {"first": first, "tiles": tiles, "across": across}
            self._launch("down", count * strips, sizes, spectra, source=source)
            self._launch("across", count * rows, sizes, spectra)
        self._launch("up", pairs * strips, sizes, spectra, products=products)

    def _launch(
        self, stage: str, count: int, sizes: dict[str, int], spectra: View, **image: View
    ) -> None:
        kernel, target = self.plan.kernel(f"transform_{stage}"), self.plan.target
        kernel.sizes(
            tall=self.tile[0], wide=self.tile[1], step_y=self.steps[0], step_x=self.steps[1]
        )
        kernel.sizes(**sizes)
        on_cpu = target.schedule == "cpu"
        team = 1 if on_cpu else target.max_group // self.lanes
        source, products = image.get("source"), image.get("products")
        body = kernel.render(
            "shapes/match_transforms.cl.j2",
            stage=stage,
            spectra=kernel.output("spectra", spectra, fixed=[3, 4, 5]),
            turns=kernel.input("turns", self.turns, fixed=[0, 1]),
            facts=kernel.input("facts", self.facts),
            source=source and _pixels(kernel, "source", source),
            products=products and kernel.output("products", products, fixed=[1]),
            channels=spectra.shape[1],
            lanes=self.lanes,
            team=team,
        )
        if on_cpu:
            kernel.launch_items(body, count)
        else:
            kernel.launch_groups(body, (count,), (team * self.lanes,))


def _score(plan: Plan, img: View, window: Shape, method: str, **views: View) -> None:
    (rows, columns), (_, width, channels) = views["out"].shape, img.shape
    on_cpu = plan.target.schedule == "cpu"
    fields = channels + 1 + is_float(img.dtype)
    band = max(ceil_div(rows, _BANDS_PER_CORE * plan.target.compute_units), min(window[0], 128))
    band = band if on_cpu else _GPU_RUN
    bands = ceil_div(rows, band)
    sums = plan.scratch(
        (bands, 2 * fields, width + 1) if on_cpu else (rows, fields, width + 1), int64
    )
    counts = (
        {"both": bands}
        if on_cpu
        else {"down": bands * width, "across": rows * ceil_div(columns, band)}
    )
    for stage, count in counts.items():
        kernel = plan.kernel()
        kernel.sizes(
            tall=window[0], wide=window[1], rows=rows, columns=columns, width=width, band=band
        )
        body = kernel.render(
            "shapes/match_scores.cl.j2",
            stage=stage,
            img=_pixels(kernel, "img", img, as_floats=False),
            sums=kernel.output("sums", sums, fixed=[2]),
            facts=kernel.input("facts", views["facts"]),
            products=kernel.input("products", views["products"], fixed=[1]),
            out=kernel.output("out", views["out"]),
            score=_SCORES[method],
            channels=channels,
        )
        kernel.launch_range(body, count)
