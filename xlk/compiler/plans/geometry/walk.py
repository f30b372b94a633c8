"""How a kernel walks a result whose channels share the work of finding their pixel's taps.

| The result's channels | A CPU's loop takes | A GPU's work-item takes |
|---|---|---|
| More than 4, side by side | A vector of channels | One element, within a band |
| Few, or each in a plane | Up to 4 channels, one by one | Up to 4 channels |

A general kernel takes one channel at a time. Vectors along a row would need gathers, which measured
slower than scalar loads.
"""

from __future__ import annotations

import math

from xlk.compiler.codegen.kernel import KernelBuilder
from xlk.compiler.codegen.view import View
from xlk.compiler.plans.bands import usual_band
from xlk.compiler.plans.gemm.product import power_below
from xlk.core.dtypes import DType
from xlk.core.layout import ceil_div

FEW_CHANNELS = 4
_MIN_ITEM = 8192  # fewer elements than this do not repay waking another core
_ITEMS_PER_CORE = 32
_MAX_BANDED_CHANNELS = 1024  # more could leave a small map with too few work-groups


class Walk:
    """`out` is (outer axes..., column, channel), with at least one outer axis, and is not empty.
    Its values are computed in `dtype`. The macro of `geometry/walk.cl.j2` writes the loops."""

    def __init__(self, kernel: KernelBuilder, out: View, dtype: DType) -> None:
        self._kernel, self._out = kernel, out
        *outer, columns, channels = out.shape
        on_cpu = kernel.target.schedule == "cpu"
        side_by_side = columns == 1 or abs(out.strides[-1]) < abs(out.strides[-2])
        general, lanes = kernel.target.general, kernel.target.lanes(dtype)
        self.across_channels = general or (side_by_side and channels > FEW_CHANNELS)
        has_vectors = self.across_channels and on_cpu and not general
        self.width = power_below(channels, lanes) if has_vectors else 1
        self.unrolled = 1 if self.across_channels else min(channels, FEW_CHANNELS)
        self.has_blocks = not self.across_channels and channels > FEW_CHANNELS
        self.outer = [f"outer{axis}" for axis in range(len(outer))]
        kernel.size("columns", columns)
        kernel.size("channels", channels)

        # A step is a row of the result, or of one block of its channels.
        self.coordinates, extents = [*self.outer], outer
        if self.has_blocks:
            self.coordinates.insert(-1, "block")
            extents.insert(-1, ceil_div(channels, FEW_CHANNELS))
        self.extents = list(map(kernel.size, (f"n_{x}" for x in self.coordinates), extents))
        self._rows = math.prod(extents)
        is_plain = self.across_channels and not (on_cpu or general)
        self.in_bands = is_plain and channels <= _MAX_BANDED_CHANNELS

    def launch(self, body: str) -> None:
        kernel, (columns, channels) = self._kernel, self._out.shape[-2:]
        if self.in_bands:
            band = usual_band(pixels := self._rows * columns, kernel.target)
            kernel.sizes(threads=pixels * channels, band=band)
            kernel.launch_bands(body, ceil_div(pixels, band), pixels, band, anywhere=kernel.inputs)
            return
        if kernel.target.schedule == "gpu":
            threads = self._rows * columns * (channels if self.across_channels else 1)
            kernel.size("threads", threads)
            group = kernel.target.max_group
            kernel.launch_groups(body, (ceil_div(threads, group),), (group,))
            return
        most = _ITEMS_PER_CORE * kernel.target.compute_units
        items = max(1, min(most, self._out.size // _MIN_ITEM))
        stretch = ceil_div(columns, ceil_div(items, self._rows))
        kernel.size("stretch", stretch)
        kernel.size("stretches", stretches := ceil_div(columns, stretch))
        kernel.size("steps", steps := self._rows * stretches)
        kernel.size("run", run := ceil_div(steps, items))
        kernel.launch_items(body, ceil_div(steps, run))
