"""Resizing as Pillow and PyTorch do: the filter widens as the image shrinks, and ends at its edges.

A first launch for each axis tabulates the taps, so a new size needs no upload.
"""

from __future__ import annotations

from xlk.compiler.codegen.view import View
from xlk.compiler.plans.filters.stencil import writing_rows
from xlk.compiler.plans.geometry.axis_rules import FILTERS
from xlk.compiler.plans.geometry.pyramid import SUMS, even_pixels
from xlk.compiler.plans.geometry.resize_images import HALVED_DTYPES
from xlk.compiler.plans.geometry.resize_tables import Table, emit_passes, warm_passes
from xlk.compiler.plans.geometry.sampler import Sampler, dense_rows, joined
from xlk.compiler.plans.plan import Plan
from xlk.core.dtypes import float32, int32
from xlk.core.layout import ceil_div

# The weight at a distance `d` within the filter's reach. The cubic's slope at 1 is -1/2.
WEIGHTS = {
    "linear": "1 - d",
    "cubic": "d < 1 ? (1.5f * d - 2.5f) * d * d + 1 : -0.5f * (d - 1) * (d - 2) * (d - 2)",
    "lanczos4": "d > 0 ? sinpi(d) * sinpi(d / 4) / (d * d) : M_PI_F * M_PI_F / 4",
}
_TILE, _LINE = 384, 384  # elements of the result and of the source that a CPU's item holds at once
_TABLE_CHUNK = 4096  # taps


def emit_antialiased(plan: Plan, source: View, result: View, interpolation: str) -> None:
    """The images are (H, W, C)."""
    tables = [_table(plan, axis, source, result, interpolation) for axis in (0, 1)]
    if plan.target.schedule == "gpu":
        if plan.target.warming:
            warm_passes(plan, source)
        emit_passes(plan, source, result, tables)
        return
    (height, width, channels), lanes = result.shape, plan.target.vector_width
    rows = joined(dense_rows(plan, source))
    assert rows is not None
    with writing_rows(plan, result, dense=True) as written:
        kernel, tiles = plan.kernel(), ceil_div(width * channels, _TILE)
        kernel.sizes(height=height, width=width, tiles=tiles)
        down, across = (
            {
                part: kernel.input(f"{part}{t.axis}", getattr(t, part))
                for part in ("indices", "weights")
            }
            for t in tables
        )
        dst = kernel.output("dst", written, fixed=[1])
        sampler = Sampler(interpolation, source.dtype, channels, lanes)
        body = kernel.render(
            "geometry/antialias_cpu.cl.j2",
            src=kernel.input("src", rows, float32, fixed=[1]),
            dst=dst,
            down=down,
            across=across,
            sampler=sampler,
            tile=_TILE // channels,
            piece=_LINE // channels,
        )
        items = tiles * ceil_div(height, lanes)
        if interpolation == "linear" and source.dtype in HALVED_DTYPES and dst.is_plain:
            # Both ways are in one kernel, so that no size has to compile.
            halves = source.shape[:2] == (2 * height, 2 * width)
            sums = SUMS.get(source.dtype, float32)
            halving = kernel.render(
                "geometry/antialias_halves_cpu.cl.j2",
                src=kernel.input("summed", rows, sums, fixed=[1]),
                dst=dst,
                lanes=plan.target.lanes(sums),
                picks=even_pixels(plan.target.lanes(sums), channels),
                sampler=sampler,
            )
            body = f"if ({kernel.size('halves', halves)}) {{\n{halving}\ncontinue;\n}}\n{body}"
            items = height if halves else items
        kernel.launch_items(body, items)


def _table(plan: Plan, axis: int, source: View, result: View, interpolation: str) -> Table:
    inputs, outputs, taps = source.shape[axis], result.shape[axis], FILTERS[interpolation].taps
    longer, order = max(inputs, outputs), (1, 0) if plan.target.schedule == "cpu" else (0, 1)
    shape = max(min(ceil_div(taps * longer, outputs), inputs), 2), max(outputs, 2)
    indices, weights = (
        plan.scratch_in_order(shape, dtype, order)[:, :outputs] for dtype in (int32, float32)
    )
    kernel = plan.kernel("taps")
    kernel.sizes(inputs=inputs, outputs=outputs, longer=longer, reach=taps * longer)
    body = kernel.render(
        "geometry/antialias_taps.cl.j2",
        indices=kernel.output("indices", indices),
        weights=kernel.output("weights", weights),
        weight=WEIGHTS[interpolation],
    )
    kernel.launch_range(body, outputs, chunk=ceil_div(_TABLE_CHUNK, shape[0]))
    return Table(axis, indices, weights, is_ragged=True)
