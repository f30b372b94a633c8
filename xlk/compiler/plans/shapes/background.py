"""Background subtraction by Zivkovic's adaptive mixture of Gaussians (2004)."""

from __future__ import annotations

from typing import Any

from xlk.compiler.codegen.view import NO_SLOT, View
from xlk.compiler.plans.color.pixels import interleaved
from xlk.compiler.plans.images import full_scale, image
from xlk.compiler.plans.plan import Plan
from xlk.core.dtypes import as_dtype, float32, uint8
from xlk.core.layout import Layout, Shape, ceil_div, round_up

_MODES = 5
_CPU_SPAN = 1024  # pixels
_CHUNK = 2**14  # pixels


def state_shape(shape: Shape, dtype: Any) -> Shape:
    """Of the float32 mixture of such images: see kernels/shapes/background.cl.j2."""
    height, width, channels = image(View(NO_SLOT, Layout(shape, as_dtype(dtype)))).shape
    # The further row keeps the planes out of each other's places in the cache.
    return _MODES, 2 + channels, height + 1, round_up(width + 1, 16)


def plan_background(plan: Plan) -> None:
    """The operands are the image, the rate of learning and the threshold. The second `out` is the
    mixture, which is updated."""
    img, (rate, threshold) = image(given := plan.tensor(0)), plan.inputs_from(1)
    height, width, channels = img.shape
    mask = plan.output((height, width), uint8)
    state = plan.output(state_shape(given.shape, given.dtype), float32)
    kernel, on_cpu = plan.kernel(), plan.target.schedule == "cpu"
    lanes, span = (plan.target.vector_width, _CPU_SPAN) if on_cpu else (1, 1)
    kernel.sizes(width=width, spans=ceil_div(width, span))
    body = kernel.render(
        "shapes/background.cl.j2",
        img=kernel.input("img", img, float32, fixed=interleaved(plan.target, img)),
        state=kernel.output("state", state, fixed=[3]),
        mask=kernel.output("mask", mask),
        rate=kernel.source("rate", rate, float32).load(),
        threshold=kernel.source("threshold", threshold, float32).load(),
        scale=255 / full_scale(img.dtype),
        modes=_MODES,
        channels=channels,
        lanes=lanes,
        span=span,
    )
    chunk = _CHUNK // min(width or 1, span)
    kernel.launch_range(body, height * ceil_div(width, span), chunk=chunk)
