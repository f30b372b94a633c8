"""A GPU's convolution from registers, with channels last: dense, 1x1, first and transposed."""

from __future__ import annotations

import math

from xlk.compiler.codegen.ctype import compute_type
from xlk.compiler.codegen.view import View
from xlk.compiler.plans.bands import HABITS, groups_to_fill
from xlk.compiler.plans.conv import blocks
from xlk.compiler.plans.conv.problem import Convolution
from xlk.compiler.plans.gemm.product import with_operands
from xlk.compiler.plans.plan import Plan
from xlk.core.layout import ceil_div, round_up

# A product through local memory repays its barriers from so many multiplications on, if it fills
# its tiles.
_MIN_TILED_WORK, _TILE, _FULL = 2**26, 128, 0.9


def suits(plan: Plan, problem: Convolution) -> bool:
    """Otherwise the tiled product does it."""
    if plan.target.schedule != "gpu" or not problem.channels_last:
        return False
    *image, groups, outputs = problem.out.shape
    pixels = math.prod(image)
    if problem.out.size * problem.taps * problem.x.shape[4] < _MIN_TILED_WORK:
        return True
    tiles = groups * ceil_div(pixels, _TILE) * ceil_div(outputs, _TILE)
    is_full = pixels * outputs >= _FULL * round_up(pixels, _TILE) * round_up(outputs, _TILE)
    # The tiled kernel works out each window's place at every load, which only 1x1 is spared.
    tiled_wins = problem.is_pointwise and is_full and tiles >= groups_to_fill(plan.target)
    return plan.choose("convolution from registers", (not tiled_wins, tiled_wins))


def _by_pixels(view: View) -> View | None:
    return view.reshape((math.prod(view.shape[:3]), *view.shape[3:]))


def _is_near(view: View) -> bool:
    """Whether every element lies less than 2 GiB after the first, and none before it."""
    low, high = view.layout.span
    return not low and high * view.dtype.itemsize < 2**31


def emit(plan: Plan, problem: Convolution, weight: View, *, is_packed: bool = True) -> None:
    """`weight` is (group, panel, row, column, input, output in the panel)."""
    target, kernel, dtype = plan.target, plan.kernel(), problem.dtype
    kernel.work_in_bands()
    *image, groups, outputs = problem.out.shape
    lanes = math.gcd(weight.shape[5], 16 // dtype.itemsize)
    # Where the pixels are evenly spaced, a kernel need not work out their rows and columns.
    x = (problem.is_pointwise and _by_pixels(problem.x)) or problem.x
    sizes = math.prod(image), groups, weight.shape[4], outputs, problem.taps
    layer = blocks.Layer(*sizes, lanes, has_windows=x.ndim == 5, has_planes=x.strides[-1] > 1)
    block = plan.choose(f"convolution block {layer}", blocks.candidates(layer, target))
    out, epilogue = problem.out, problem.epilogue
    if all(map(_by_pixels, (out, *(epilogue.operands if epilogue else ())))):
        out = _by_pixels(out) or out
        epilogue = with_operands(epilogue, lambda view: _by_pixels(view) or view)
    if 5 in (x.ndim, out.ndim):
        problem.declare(kernel)
    slices = block.slices(layer)
    kernel.sizes(groups=groups, inputs=layer.inputs, outputs=outputs, pixels=layer.pixels)
    kernel.sizes(band=block.band, across=block.across, columns=block.columns(layer))
    kernel.sizes(slices=slices, parts=block.parts)
    body = kernel.render(
        "conv/direct_gpu.cl.j2",
        x=kernel.input("x", x, dtype),
        w=kernel.input("w", weight, dtype, fixed=[4]),
        out=kernel.output("out", out, dtype, epilogue=epilogue),
        v=compute_type(dtype, lanes),
        height=block.pixels,
        vectors=block.vectors,
        step=block.step,
        is_split=block.parts > 1,
        is_sliced=slices > 1,
        is_grouped=groups > 1,
        is_ragged=outputs % lanes != 0,
        by_offsets=HABITS[target.vendor].has_slow_pointers and _is_near(x) and _is_near(weight),
    )
    kernel.launch_bands(
        body,
        block.work_groups(layer),
        layer.pixels * (slices == 1),
        block.band,
        anywhere=["w"] if problem.is_pointwise else ["w", "x"],
        aligned=["w"] * is_packed,
        room=block.room * target.max_group,
    )
