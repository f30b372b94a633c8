"""A window along one axis, which turns a layer on volumes into one on images.

Tap t of window w is at the place w·stride + t·dilation − before. Unfolding gathers each window's
taps into channels, and folding adds them back to their places.
"""

from __future__ import annotations

from xlk.compiler.codegen.view import View
from xlk.compiler.plans.conv.weights import split_axis
from xlk.compiler.plans.geometry.walk import Walk
from xlk.compiler.plans.plan import Plan
from xlk.compiler.plans.window import Axis
from xlk.core import dtypes


def plan_unfold(plan: Plan, axis: Axis, groups: int) -> None:
    """From (image, place, row, column, channel) to (image and window, row, column, channel), where
    the channels are now those of each group's taps. The padding is zeros."""
    x = split_axis(plan.tensor(0), 4, groups)
    images, _, height, width, _, each = x.shape
    shape = (images * axis.outputs, height, width, groups * axis.kernel * each)
    out = split_axis(split_axis(plan.output(shape, x.dtype), 3, groups), 4, axis.kernel)
    if out.size:
        by_tap = split_axis(out, 0, images).permute((0, 1, 2, 4, 5, 3, 6))
        _emit(plan, "unfold", x.permute((0, 1, 2, 4, 3, 5)), by_tap, axis)


def plan_fold(plan: Plan, axis: Axis) -> None:
    """From (image, window, tap, pixel, channel) to (image, place, pixel, channel)."""
    x = plan.tensor(0)
    out = plan.output((x.shape[0], axis.size, *x.shape[3:]), x.dtype)
    if out.size:
        _emit(plan, "fold", x, out, axis)


def _emit(plan: Plan, name: str, x: View, out: View, axis: Axis) -> None:
    kernel, dtype = plan.kernel(), dtypes.compute_dtype(x.dtype)
    walk = Walk(kernel, out, dtype)
    kernel.sizes(stride=axis.stride, dilation=axis.dilation, before=axis.before)
    hooks = {"x": kernel.input("x", x, dtype), "out": kernel.output("out", out, dtype)}
    walk.launch(kernel.render(f"geometry/{name}.cl.j2", walk=walk, **hooks))
