"""Dense optical flow, after Kroeger and others' dense inverse search. From the coarsest level:

    search     patches of 8 x 8, at every fourth pixel, try their neighbours' flows and descend
    spread     each pixel averages the four patches over it, by how well they fit there
    refine     warp, weigh and sweep: the field is smoothed where the pictures say little

A patch sees only what its neighbours had found before the launch. So all are independent, and a
CPU and a GPU take the same steps.
"""

from __future__ import annotations

from typing import Any

from xlk.compiler.codegen.ctype import CType
from xlk.compiler.codegen.kernel import KernelBuilder
from xlk.compiler.codegen.view import View
from xlk.compiler.plans.filters.stencil import float_bits
from xlk.compiler.plans.geometry.pyramid import emit_enlarged
from xlk.compiler.plans.images import full_scale
from xlk.compiler.plans.maps.elementwise import emit_copy
from xlk.compiler.plans.motion.frames import float_vector, grey, two_frames
from xlk.compiler.plans.plan import Plan
from xlk.core.dtypes import float32
from xlk.core.layout import ceil_div, round_up

_EFFORTS = {"fastest": (2, 0), "fast": (2, 2), "fine": (1, 2)}  # halvings, and refinements a level
_REACHES = 3, 1  # for each search, how many patches away it looks for flows to try
_SWEEPS, _SLOWEST_DECAY = 10, 0.99  # the share of an error that a plain sweep is taken to leave
_TAPS = {1: (1,), 2: (1, 3, 3, 1), 4: (1, 2, 3, 3, 3, 3, 2, 1)}  # for each factor of shrinking
_LEAST_FINEST, _LEAST_COARSEST = 48, 16  # of a level's longer side
# A patch may lie wholly outside an image. The left margin also keeps the rows aligned.
_MARGIN, _LEFT = 10, 16
_PIXELS_PER_ITEM = 2**11


def plan_optical_flow(plan: Plan, quality: str) -> None:
    """The operands are the two frames and any guess."""
    frames, guess = two_frames(plan), plan.optional(2) and plan.tensor(2)
    shape = (*frames[0].shape[:2], 2)
    if guess and guess.shape != shape:
        raise ValueError(f"the guess must have shape {shape}, not {guess.shape}")
    out = plan.output(shape, float32)
    if not out.size:
        return
    greys, (most, refinements) = [grey(plan, frame) for frame in frames], _EFFORTS[quality]
    halvings = min(most, max((max(shape[:2]) // _LEAST_FINEST).bit_length() - 1, 0))
    for finest in plan.target.every(halvings, *range(most + 1)):
        levels = [_Level(plan, greys, 2**finest, 255 / full_scale(frames[0].dtype))]
        while levels[-1].can_be_halved or (plan.target.warming and len(levels) == 1):
            levels.append(levels[-1].halved())
        flow = None
        for number, level in reversed(list(enumerate(levels))):
            flow = level.spread(level.search(flow, guess, 2 ** (finest + number)))
            flow = level.refined(flow, refinements) if refinements else flow
        assert flow is not None
        _enlarge(plan, flow.permute((1, 2, 0)), 2**finest, out)


def _enlarge(plan: Plan, flow: View, factor: int, out: View) -> None:
    if factor == 1:
        emit_copy(plan, flow, out)
        return
    offsets = [(phase + 0.5) / factor - 0.5 for phase in range(factor)]
    phases = tuple((max(-x, 0), 1 - abs(x), max(x, 0)) for x in offsets)
    emit_enlarged(plan, flow, out, phases, factor)


class _Level:
    """Both frames at one scale, in floats up to 255. A flow is `(2, H, W)`, in its pixels."""

    def __init__(self, plan: Plan, sources: list[View], factor: int, gain: float) -> None:
        self._plan, self._type = plan, float_vector(plan.target)
        rows, columns = sources[0].shape
        self._size = height, width = ceil_div(rows, factor), ceil_div(columns, factor)
        self._frames = self._planes(2)
        kernel = self._kernel("shrink", rows=rows, columns=columns)
        taps = _TAPS[factor]
        hooks = [kernel.input(f"source{i}", x, float32, fixed=[1]) for i, x in enumerate(sources)]
        body = kernel.render(
            "motion/flow_shrink.cl.j2",
            sources=hooks,
            frames=kernel.output("frames", self._frames, fixed=[2]),
            factor=factor,
            taps=taps,
            gain=gain / sum(taps) ** 2,
            margin=_MARGIN,
            t=self._type,
        )
        self._launch_rows(kernel, body, height + 2 * _MARGIN, width + 2 * _MARGIN)

    @property
    def can_be_halved(self) -> bool:
        return max(self._size) >= 2 * _LEAST_COARSEST and min(self._size) >= 16

    def halved(self) -> _Level:
        return _Level(self._plan, [self._frames[0], self._frames[1]], 2, 1)

    def search(self, coarser: View | None, guess: View | None, scale: int) -> View:
        """The flows of the patches."""
        shape = 2, *(max(ceil_div(extent, 4) - 1, 1) for extent in self._size)
        prior, spacing = coarser or self._frames, 2 if coarser else 0
        for reach in _REACHES:
            patches = self._plan.scratch((2, shape[1], shape[2] + 1), float32)[..., :-1]
            kernel = self._kernel("search", spacing=spacing, reach=reach, scale=scale)
            body = kernel.render(
                "motion/flow_search.cl.j2",
                guess=guess and kernel.input("guess", guess, float32),
                t=CType(float32, max(self._type.width, 8)),
                **self._hooks(kernel, {"prior": prior}, patches=patches),
            )
            kernel.launch_range(body, shape[1] * shape[2], chunk=16)
            prior, spacing = patches, 1
        return patches

    def spread(self, patches: View) -> View:
        flow, kernel = self._planes(2), self._kernel("spread")
        hooks = self._hooks(kernel, {"patches": patches}, flow=flow)
        cells = ceil_div(self._size[0], 4) * ceil_div(self._size[1], 4)
        kernel.launch_range(kernel.render("motion/flow_spread.cl.j2", **hooks), cells, chunk=64)
        return flow

    def refined(self, flow: View, times: int) -> View:
        terms, spare = self._planes(6), self._planes(2)
        for _ in range(times):
            self._each_pixel("warp", {"flow": flow}, warped=spare)
            self._each_pixel("weigh", {"flow": flow, "warped": spare}, terms=terms)
            pace = 1.0
            for sweep in range(_SWEEPS):
                self._each_pixel("sweep", {"flow": flow, "terms": terms}, pace, other=spare)
                flow, spare = spare, flow
                pace = 1 / (1 - _SLOWEST_DECAY**2 * (pace / 4 if sweep else 0.5))
        return flow

    def _planes(self, count: int) -> View:
        height, width = self._size
        shape = count, height + 2 * _MARGIN, round_up(_LEFT + width + _MARGIN, 16)
        whole = self._plan.scratch(shape, float32)
        return whole[:, _MARGIN : _MARGIN + height, _LEFT : _LEFT + width]

    def _kernel(self, step: str, **sizes: int) -> KernelBuilder:
        kernel = self._plan.kernel(f"flow_{step}")
        kernel.sizes(height=self._size[0], width=self._size[1], **sizes)
        return kernel

    def _hooks(self, kernel: KernelBuilder, read: dict[str, View], **written: View) -> Any:
        read = read | {"frames": self._frames}
        hooks = {name: kernel.input(name, view, fixed=[2]) for name, view in read.items()}
        return hooks | {name: kernel.output(name, x, fixed=[2]) for name, x in written.items()}

    def _each_pixel(
        self, step: str, read: dict[str, View], pace: float = 1, **written: View
    ) -> None:
        kernel = self._kernel(step, pace_bits=float_bits(pace))
        hooks = self._hooks(kernel, read, **written)
        body = kernel.render(f"motion/flow_{step}.cl.j2", t=self._type, **hooks)
        self._launch_rows(kernel, body, *self._size)

    def _launch_rows(self, kernel: KernelBuilder, body: str, rows: int, columns: int) -> None:
        """A CPU's `n` is a row, and a GPU's a pixel."""
        count = rows * columns if self._type.width == 1 else rows
        kernel.launch_range(body, count, chunk=ceil_div(_PIXELS_PER_ITEM, columns))
