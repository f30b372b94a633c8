"""A convolution as a matrix product for each group, one of whose operands is the input's windows.

| Layout | Product | The sum runs over |
|---|---|---|
| NHWC | (pixels of all images, k) @ (k, outputs) | row, column, channel |
| NCHW | (outputs, k) @ (k, pixels) for each image | channel, row, column |

Either way the product's vectors lie along the result's memory.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from xlk.compiler.codegen.hooks import Index
from xlk.compiler.codegen.kernel import KernelBuilder
from xlk.compiler.codegen.view import View
from xlk.compiler.plans.conv.problem import Convolution
from xlk.compiler.plans.gemm.emit import schedule
from xlk.compiler.plans.gemm.loaders import Loader, MakeLoader, Panels
from xlk.compiler.plans.gemm.product import Product, swap_last, with_operands
from xlk.compiler.plans.plan import Plan
from xlk.core.dtypes import DType

# With fewer channels than this, a row of a window is copied in one piece, not tap by tap.
_FEW_CHANNELS = 16


class WindowLoader(Loader):
    """Element `(k, j)` is tap k of the window of output pixel j, or 0 in the padding. The matrix
    never exists: a kernel gathers the block of it that it is about to multiply."""

    def __init__(self, problem: Convolution, kernel: KernelBuilder, dtype: DType) -> None:
        problem.declare(kernel)
        self._kernel, self._problem = kernel, problem
        self._x = kernel.input("x", problem.x, dtype)
        self.type, self.along_k = self._x.type, problem.channels_last
        self._has_macros = False

    def vload(
        self, width: int, batch: Sequence[Index], k: Index, j: Index, count: Index | None = None
    ) -> str:
        in_one_tap = self.along_k and self._problem.x.shape[4] % width == 0
        if not self._has_macros:
            self._has_macros = True
            self._kernel.define(self._render("window", batch, width=width if in_one_tap else 1))
        if in_one_tap:
            return f"WINDOW({k}, {j})"
        steps = (i if count is None else f"min({i}, (int)({count}) - 1)" for i in range(width))
        lanes = (f"{k} + {i}, {j}" if self.along_k else f"{k}, {j} + {i}" for i in steps)
        return f"({self.type.vector(width)})({', '.join(f'WINDOW({at})' for at in lanes)})"

    def fill_panel(self, kernel: KernelBuilder, batch: Sequence[Index], width: int) -> str:
        return self._render("window_panel", batch, width=width, stride=self._problem.columns.stride)

    def fill_block(self, kernel: KernelBuilder, batch: Sequence[Index], pitch: int) -> str:
        x, columns = self._problem.x, self._problem.columns
        adjacent = columns.dilation == 1 and x.strides[2] == x.shape[4] * x.strides[4]
        joined = adjacent and x.shape[4] < _FEW_CHANNELS
        return self._render("window_block", batch, pitch=pitch, joined=joined)

    def _render(self, template: str, batch: Sequence[Index], **parameters: object) -> str:
        lanes = self._kernel.target.lanes(self.type.dtype)
        shared = {"x": self._x, "problem": self._problem, "batch": batch, "lanes": lanes}
        return self._kernel.render(f"conv/{template}.cl.j2", **shared, **parameters)


def matrices(view: View, channels_last: bool) -> View | None:
    """(group, pixel, channel), or else (image, group, channel, pixel), if the strides allow."""
    images, height, width, groups, channels = view.shape
    if channels_last:
        return view.permute((3, 0, 1, 2, 4)).reshape((groups, images * height * width, channels))
    return view.permute((0, 3, 4, 1, 2)).reshape((images, groups, channels, height * width))


def can_store(out: View, layout: str) -> bool:
    return matrices(out, layout == "NHWC") is not None


def emit(plan: Plan, problem: Convolution, weight: View) -> None:
    """`weight` is (group, output, three axes of the sum), or panels of that."""
    last, depth = problem.channels_last, math.prod(weight.shape[2:5])

    def as_result(view: View) -> View:
        found = matrices(view, last)
        assert found is not None
        return found

    out, epilogue = as_result(problem.out), with_operands(problem.epilogue, as_result)
    pixels: View | MakeLoader = partial(WindowLoader, problem)
    if problem.is_pointwise and (plain := matrices(problem.x, last)):
        pixels = swap_last(plain) if last else plain

    flat = weight.reshape((*weight.shape[:2], depth, *weight.shape[5:]))
    assert flat is not None
    filters: View | MakeLoader = Panels(flat)
    if flat.ndim == 3:
        filters = swap_last(flat.broadcast_to(out.shape[:-2] + flat.shape[1:]))

    a, b = (pixels, filters) if last else (filters, pixels)
    weights = "b" if flat.ndim > 3 else "" if last else "a"
    product = Product(a, b, out, problem.dtype, epilogue, depth=depth, weights=weights)
    schedule(plan, product if product.has_loader else product.simplified())
