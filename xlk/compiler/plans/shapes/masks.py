"""The holes and the outlines of a mask, which are found in rows of bits.

Both are serial work. For holes a GPU has connected components instead.
"""

from __future__ import annotations

from xlk.compiler.codegen import expression as ex
from xlk.compiler.codegen.view import View
from xlk.compiler.plans.detection.components import emit_hysteresis
from xlk.compiler.plans.images import DTYPES, full_scale, plane
from xlk.compiler.plans.maps.elementwise import emit_map
from xlk.compiler.plans.plan import Plan
from xlk.core.dtypes import bool_, float32, int32, uint8, uint64
from xlk.core.layout import ceil_div

_MAX_PIXELS = 2**29  # an outline may pass each twice, and all is counted in ints
_CHUNK = 2**16  # pixels


def _packed(plan: Plan, mask: View, *, background: bool) -> View:
    """(plane, row, word) for kernels/shapes/pack.cl.j2."""
    if mask.size > _MAX_PIXELS:
        raise ValueError(f"the mask {mask.shape} has more than {_MAX_PIXELS:,} pixels")
    height, width = mask.shape
    bits = plan.scratch((2 + background, height + 2, ceil_div(width, 64) + 2), uint64)
    kernel, span = plan.kernel("pack"), bits.shape[2] if plan.target.schedule == "cpu" else 1
    kernel.sizes(height=height, width=width, span=span)
    body = kernel.render(
        "shapes/pack.cl.j2",
        mask=kernel.input("mask", mask, fuses=True),
        bits=kernel.output("bits", bits, fixed=[2]),
        background=background,
    )
    kernel.launch_range(body, bits[0].size // span, chunk=ceil_div(_CHUNK, 64 * span))
    return bits


def plan_fill_holes(plan: Plan) -> None:
    mask = plane(given := plan.tensor(0))
    out = plane(plan.output(given.shape, given.dtype))
    if not out.size:
        return
    white = int(full_scale(mask.dtype)) if mask.dtype in DTYPES else 1
    (height, width), kernel = mask.shape, plan.kernel()
    if plan.target.schedule == "gpu":
        marks, outside = (plan.scratch(mask.shape, uint8) for _ in range(2))
        kernel.sizes(height=height, width=width)
        hooks = {"mask": kernel.input("mask", mask), "marks": kernel.output("marks", marks)}
        kernel.launch_range(kernel.render("shapes/rim_gpu.cl.j2", **hooks), mask.size)
        emit_hysteresis(plan, marks, outside, connectivity=4)
        filled = ex.Operation(f"{{0}} ? 0 : {white}", (outside.arg(0),), int32)
        emit_map(plan, filled, [outside], out)
        return
    bits = _packed(plan, mask, background=True)
    kernel.sizes(height=height, width=width)
    body = kernel.render(
        "shapes/flood_cpu.cl.j2",
        bits=kernel.output("bits", bits, fixed=[2]),
        queue=kernel.output("queue", plan.scratch((bits[0].size,), int32), fixed=[0]),
    )
    kernel.launch_items(body, 1)
    kernel = plan.kernel("paint")
    kernel.size("width", width)
    body = kernel.render(
        "shapes/paint_cpu.cl.j2",
        wet=kernel.input("wet", bits[2, 1:, 1:], fixed=[1]),
        out=kernel.output("out", out.as_bits() if out.dtype == bool_ else out),
        each=[2**lane for lane in range(plan.target.lanes(out.dtype))],
        white=white,
    )
    kernel.launch_range(body, height, chunk=ceil_div(_CHUNK, width))


def plan_outlines(plan: Plan) -> None:
    """The results are those of kernels/shapes/trace.cl.j2. The operand after the mask is whether
    to count only the corners."""
    mask = plane(plan.tensor(0))
    most = ceil_div(mask.shape[0], 2) * ceil_div(mask.shape[1], 2)
    offsets, starts = plan.output((most + 2,), int32), plan.output((3, most + 2), int32)
    steps = plan.output((2 * mask.size + 8,), uint8)
    bits, kernel = _packed(plan, mask, background=False), plan.kernel()
    body = kernel.render(
        "shapes/trace.cl.j2",
        bits=kernel.output("bits", bits, fixed=[2]),
        offsets=kernel.output("offsets", offsets),
        starts=kernel.output("starts", starts, fixed=[1]),
        steps=kernel.output("steps", steps, fixed=[0]),
        simplify=kernel.source("simplify", plan.inputs[1], int32).load(),
    )
    kernel.launch_range(body, 1)


def plan_outline_points(plan: Plan, outlines: int, room: int) -> None:
    """The operands are the results of `plan_outlines`. There are at most so many outlines and
    points."""
    offsets, starts, steps = map(plan.tensor, range(3))
    kernel = plan.kernel()
    body = kernel.render(
        "shapes/walk.cl.j2",
        offsets=kernel.input("offsets", offsets),
        starts=kernel.input("starts", starts, fixed=[1]),
        steps=kernel.input("steps", steps, fixed=[0]),
        points=kernel.output("points", plan.output((room, 2), float32), fixed=[0, 1]),
    )
    kernel.launch_range(body, outlines)
