"""An image that is scaled to fit a frame, between two bars of one colour."""

from __future__ import annotations

from xlk.compiler.plans.filters.stencil import finisher
from xlk.compiler.plans.geometry.resize import emit_resize
from xlk.compiler.plans.geometry.sampler import check_extents
from xlk.compiler.plans.images import border_values, image, output_like
from xlk.compiler.plans.plan import Plan
from xlk.core.dtypes import float32
from xlk.core.layout import ceil_div

_CHUNK = 2**16  # pixels


def plan_letterbox(
    plan: Plan, height: int, width: int, interpolation: str, antialias: bool
) -> None:
    """The operands after the image are the bars' colour."""
    source = image(plan.tensor(0))
    check_extents(source.shape, height, width)
    colour = border_values(plan.inputs_from(1), source, "color")
    boxed, matrix = output_like(plan, plan.tensor(0), height, width), plan.output((2, 3), float32)
    scale = min(height / source.shape[0], width / source.shape[1])
    tall, wide = (max(round(extent * scale), 1) for extent in source.shape[:2])
    top, left = (height - tall) // 2, (width - wide) // 2

    kernel, on_cpu, elements = plan.kernel("bars"), plan.target.schedule == "cpu", boxed[0].size
    rows, span = boxed.restride((height, elements), (elements, 1)), width if on_cpu else 1
    kernel.sizes(top=top, left=left, tall=tall, wide=wide, width=width, span=span)
    kernel.sizes(rows=source.shape[0], columns=source.shape[1])
    finish = finisher(float32, source.dtype)
    body = kernel.render(
        "geometry/bars.cl.j2",
        boxed=kernel.output("boxed", rows, fixed=[1]),
        lanes=plan.target.lanes(source.dtype) if on_cpu else 1,
        matrix=kernel.output("matrix", matrix),
        colour=[finish(kernel.source(f"c{i}", x, float32).load()) for i, x in enumerate(colour)],
    )
    kernel.launch_range(body, height * width // span, chunk=ceil_div(_CHUNK, span))
    emit_resize(plan, source, boxed[top : top + tall, left : left + wide], interpolation, antialias)
