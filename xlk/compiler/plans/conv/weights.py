"""A convolution's weights: which method they take, and the order in which that reads them."""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from xlk.compiler.codegen.view import View
from xlk.compiler.plans.gemm.cpu import panel_width
from xlk.compiler.plans.maps.elementwise import emit_copy
from xlk.compiler.plans.plan import Plan
from xlk.compiler.plans.window import Window
from xlk.core import dtypes
from xlk.core.layout import Shape, ceil_div
from xlk.core.target import Target

HostArray: TypeAlias = np.ndarray[Any, Any]
Method: TypeAlias = Literal["product", "winograd", "depthwise", "narrow", "pairs"]
Pairs: TypeAlias = Literal["pixels", "planes", None]

# With more outputs for each input channel than this, a product's tile is full enough.
_MAX_MULTIPLIER = 7
# Groups of these sizes would leave most of a panel empty, but lie evenly in a vector.
_NARROW_GROUPS = (2, 4, 8)
# With fewer channels Winograd's transforms cost what they save; more do not fit an item's memory.
_MIN_WINOGRAD_CHANNELS = 16
_MIN_WINOGRAD_OUTPUTS = 7  # where channels are last, and so any method has vectors of outputs
MAX_WINOGRAD_CHANNELS = 2048
_MAX_WINOGRAD_GAP = 4  # with a larger dilation, a small map would leave most of each tile empty
_GPU_PANEL = 32  # a line of the cache


class Filters(NamedTuple):
    """All that is known of a convolution before its input is. It alone decides the method, so
    a layer keeps one copy of its weights, and a pixel's rounding does not depend on the batch."""

    shape: Shape  # of the weight: out, in / groups, height, width
    groups: int
    window: Window
    layout: str
    pairs: Pairs = None  # if a CPU is to round the input and the weight to bfloat16: see pairs.py

    @property
    def grouped(self) -> Shape:
        """The weight's shape as (group, output, input, row, column)."""
        return self.groups, self.shape[0] // self.groups, *self.shape[1:]

    def method(self, target: Target) -> Method:
        if self.pairs:
            return "pairs"
        _, outputs, inputs, *_ = self.grouped
        narrow = self.groups > 1 and outputs in _NARROW_GROUPS and inputs in (1, outputs)
        if narrow and self.layout == "NHWC" and target.schedule == "cpu":
            return "narrow"
        if inputs == 1 and outputs <= _MAX_MULTIPLIER:
            return "depthwise"
        fewest, gap = _MIN_WINOGRAD_CHANNELS, 1
        if self.layout == "NHWC":
            fewest, gap = _MIN_WINOGRAD_OUTPUTS, min(self.window.dilation[0], _MAX_WINOGRAD_GAP)
        plain = self.window[:3] == ((3, 3), (1, 1), (gap, gap))
        deep = outputs >= fewest and _MIN_WINOGRAD_CHANNELS <= inputs <= MAX_WINOGRAD_CHANNELS
        return "winograd" if plain and deep and target.schedule == "cpu" else "product"


class Packing(NamedTuple):
    """The axes of `Filters.grouped` in the order in which they lie in memory. With a `width`, the
    outputs are cut into panels, whose columns are a further, last axis and are padded with 0."""

    order: Shape
    width: int = 0

    @staticmethod
    def choose(filters: Filters, target: Target) -> Packing:
        method, last = filters.method(target), filters.layout == "NHWC"
        if method == "depthwise":
            return Packing((1, 2, 3, 4, 0) if last else (0, 1, 2, 3, 4))
        if method == "narrow":
            return Packing((2, 3, 4, 0, 1))
        order = (0, 1, 3, 4, 2) if last and method != "winograd" else (0, 1, 2, 3, 4)
        if last and target.schedule == "gpu":
            outputs = filters.grouped[1]
            return Packing(order, max(outputs, 1) if outputs <= 2 else _GPU_PANEL)
        panels = method == "winograd" or last
        return Packing(order, panel_width(target, dtypes.float32) if panels else 0)

    def shape(self, filters: Filters) -> Shape:
        first, second, *rest = (filters.grouped[axis] for axis in self.order)
        if self.width:
            return first, ceil_div(second, self.width), *rest, self.width
        return first, second, *rest

    def arranged(self, filters: Filters, weight: View) -> View:
        """A view of the plain weight with its axes in this order."""
        return split_axis(weight, 0, filters.groups).permute(self.order)

    def by_panels(self, packed: View) -> View:
        """A packed weight as (group, panel, output in the panel, input, row, column)."""
        places = [self.order.index(axis) for axis in range(5)]
        if self.width:
            return packed.permute([*places[:2], 5, *places[2:]])
        return packed.permute(places)[:, None]

    def on_host(self, filters: Filters, weight: HostArray) -> HostArray:
        """What `emit` makes of a weight that is yet to be uploaded. It also makes pairs."""
        plain = weight.reshape(filters.grouped).transpose(self.order)
        if not self.width:
            return plain
        groups, panels, *rest, width = self.shape(filters)
        padded = np.zeros((groups, panels * width, *rest), weight.dtype)
        padded[:, : plain.shape[1]] = plain
        if filters.pairs:
            padded = _in_pairs(padded, filters.pairs)
        return np.moveaxis(padded.reshape(groups, panels, width, *padded.shape[2:]), 2, -1)

    def emit(
        self, plan: Plan, filters: Filters, weight: View, packed: View, *, unpacks: bool = False
    ) -> None:
        """One launch that fills `packed` from `weight`, or the other way round."""
        plain, packed = self.arranged(filters, weight).as_bits(), packed.as_bits()
        if not self.width:
            emit_copy(plan, *((packed, plain) if unpacks else (plain, packed)), name="pack")
        elif plain.size:
            kernel = plan.kernel("pack")
            body = kernel.render(
                "conv/panels.cl.j2",
                plain=(kernel.output if unpacks else kernel.input)("plain", plain),
                panels=(kernel.input if unpacks else kernel.output)("panels", packed),
                unpacks=unpacks,
            )
            axes = 2 if plan.target.schedule == "cpu" else 5  # a CPU's item takes a whole panel
            kernel.launch_range(body, math.prod(packed.shape[:axes]))


def _in_pairs(weight: HostArray, pairs: Pairs) -> HostArray:
    """From (..., row, column, input) to (..., row, run, pair), as the bits of float32."""
    runs = (
        weight.swapaxes(-1, -2) if pairs == "planes" else weight.reshape(*weight.shape[:-2], 1, -1)
    )
    if runs.shape[-1] % 2:
        runs = np.insert(runs, -1, 0, axis=-1)
    return np.ascontiguousarray(runs, dtypes.bfloat16).view(dtypes.float32)


def split_axis(view: View, axis: int, parts: int) -> View:
    """`view` with one axis as two: which of the `parts`, and where in it."""
    size, step = view.shape[axis] // parts, view.strides[axis]
    shape = (*view.shape[:axis], parts, size, *view.shape[axis + 1 :])
    return view.restride(shape, (*view.strides[:axis], size * step, *view.strides[axis:]))


def plan_pack(plan: Plan, filters: Filters) -> None:
    weight, packing = plan.tensor(0), Packing.choose(filters, plan.target)
    packing.emit(plan, filters, weight, plan.output(packing.shape(filters), weight.dtype))


def plan_unpack(plan: Plan, filters: Filters) -> None:
    packed, packing = plan.tensor(0), Packing.choose(filters, plan.target)
    weight = plan.output(filters.shape, packed.dtype)
    packing.emit(plan, filters, weight, packed, unpacks=True)
