"""A CPU's convolution in bfloat16, whose instruction adds two products to each float32 sum.

Two neighbours in the input's memory make a word, so these are the float kernels over half as
many terms. They are paired along a *run*: a row of the window, with its channels if the input lies
by "pixels", or in one channel if it lies by "planes". The last pair of an odd run overlaps the one
before it, and has a weight of 0 there.
"""

from __future__ import annotations

from xlk.compiler.codegen.view import View
from xlk.compiler.plans.conv import dense, patches
from xlk.compiler.plans.conv.problem import Convolution
from xlk.compiler.plans.conv.weights import Pairs
from xlk.compiler.plans.gemm import in_place
from xlk.compiler.plans.gemm.loaders import Panels
from xlk.compiler.plans.gemm.product import Product, swap_last, with_operands
from xlk.compiler.plans.maps.elementwise import emit_copy
from xlk.compiler.plans.plan import Plan
from xlk.core import dtypes


def emit(plan: Plan, problem: Convolution, weight: View, pairs: Pairs) -> None:
    """`weight` is words of (group, panel, row, run, pair, output in the panel). A 1x1 layer has
    an even number of inputs, and no other is dilated."""
    x = problem.x
    if not problem.is_pointwise:
        patches.emit(plan, problem, weight, pairs)
        return
    if x.dtype != dtypes.bfloat16 or x.strides[4] != 1 or not dense.matrices(x, True):
        emit_copy(plan, x, x := plan.scratch(x.shape, dtypes.bfloat16))

    def by_pixels(view: View) -> View:
        found = dense.matrices(view, True)
        assert found is not None
        return found

    words, panels = swap_last(by_pixels(x)[:, :, ::2]), Panels(weight[:, :, 0, 0])
    epilogue = with_operands(problem.epilogue, by_pixels)
    in_place.emit(plan, Product(words, panels, by_pixels(problem.out), problem.dtype, epilogue))
