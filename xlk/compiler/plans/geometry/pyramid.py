"""The levels of a Gaussian pyramid, each of which is every other pixel of a blur by 1, 4, 6, 4, 1,
and enlarging by a whole factor, which leads back up."""

from __future__ import annotations

import itertools

from xlk.compiler.codegen.view import View
from xlk.compiler.plans.filters.stencil import writing_rows
from xlk.compiler.plans.geometry.sampler import check_extents, dense_rows
from xlk.compiler.plans.images import image, output_like
from xlk.compiler.plans.plan import Plan
from xlk.core.dtypes import float32, uint8, uint16, uint32
from xlk.core.layout import ceil_div

# The weights of a pixel add up to 256, so integers sum exactly in twice their bits.
SUMS = {uint8: uint16, uint16: uint32}
_STRIP = 512  # of the result's pixels, whose columns then stay in a core's first cache
_ELEMENTS_PER_ITEM = 2**14

# For each pixel that one is enlarged to, the weights of the one before, itself and the one after.
Phases = tuple[tuple[float, float, float], ...]


def plan_pyr_down(plan: Plan) -> None:
    x = image(plan.tensor(0))
    check_extents(x.shape, 0, 0)
    y = output_like(plan, plan.tensor(0), ceil_div(x.shape[0], 2), ceil_div(x.shape[1], 2))
    if y.size:
        with writing_rows(plan, y, dense=True) as rows:
            emit_pyr_down(plan, dense_rows(plan, x), rows)


def emit_pyr_down(plan: Plan, x: View, y: View) -> None:
    """From `(H, W, C)` to `(H, W * C)`, both with dense rows."""
    (height, width, channels), on_cpu = x.shape, plan.target.schedule == "cpu"
    sums = SUMS.get(x.dtype, float32)
    lanes, strip = (plan.target.lanes(sums), _STRIP) if on_cpu else (1, 1)
    strips = ceil_div(ceil_div(width, 2), strip)
    kernel, rows = plan.kernel(), x.restride((height, width * channels), (x.strides[0], 1))
    kernel.sizes(height=height, width=width, strips=strips)
    body = kernel.render(
        "geometry/pyr_down.cl.j2",
        x=kernel.input("x", rows, sums, fixed=[1]),
        y=kernel.output("y", y, fixed=[1]),
        channels=channels,
        lanes=lanes,
        strip=strip,
        picks=even_pixels(lanes, channels),
    )
    kernel.launch_range(body, y.shape[0] * strips)


def even_pixels(lanes: int, channels: int) -> list[list[str]]:
    return _picked([2 * i - i % channels for i in range(lanes * channels)], lanes)


def _picked(places: list[int], lanes: int) -> list[list[str]]:
    """Those lanes of the vectors `all0`, `all1`, ..., counted as one, in groups of a vector."""
    names = [f"all{place // lanes}" + f".s{place % lanes:x}" * (lanes > 1) for place in places]
    return [names[start : start + lanes] for start in range(0, len(names), lanes)]


def plan_pyr_up(plan: Plan) -> None:
    x = image(plan.tensor(0))
    check_extents(x.shape, 0, 0)
    y = output_like(plan, plan.tensor(0), 2 * x.shape[0], 2 * x.shape[1])
    if y.size:
        emit_enlarged(plan, x, y, ((1, 6, 1), (0, 4, 4)), 1 / 64, mirrors=True)


def emit_enlarged(
    plan: Plan, x: View, y: View, phases: Phases, gain: float, *, mirrors: bool = False
) -> None:
    """Both are `(H, W, C)`, and `y` may stop short of a whole multiple. The edges repeat, but with
    `mirrors` the second row and column stand before the first."""
    x, sums = dense_rows(plan, x), SUMS.get(x.dtype, float32)
    (height, width, channels), on_cpu = x.shape, plan.target.schedule == "cpu"
    lanes, strip = (plan.target.lanes(sums), _STRIP) if on_cpu else (1, 1)
    pixels = itertools.product(range(lanes), range(len(phases)), range(channels))
    places = [(phase * lanes + pixel) * channels + c for pixel, phase, c in pixels]
    kernel, strips = plan.kernel("enlarge"), ceil_div(width, strip)
    kernel.sizes(height=height, width=width, strips=strips, length=y.shape[1] * channels)
    source = x.restride((height, width * channels), (x.strides[0], 1))
    with writing_rows(plan, y, dense=True) as rows:
        body = kernel.render(
            "geometry/enlarge.cl.j2",
            x=kernel.input("x", source, sums, fixed=[1]),
            y=kernel.output("y", rows, fixed=[1]),
            channels=channels,
            lanes=lanes,
            strip=strip,
            phases=phases,
            gain=gain,
            mirrors=mirrors,
            picks=_picked(places, lanes),
        )
        chunk = ceil_div(_ELEMENTS_PER_ITEM * strips, rows.shape[1])
        kernel.launch_range(body, y.shape[0] * strips, chunk=chunk)
