"""Scaled dot-product attention, tiled with a running softmax so that scores are never stored.

kernels/attention/common.cl.j2 explains rows, members, tasks and splits.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeAlias

from xlk.compiler.codegen.ctype import compute_type
from xlk.compiler.codegen.hooks import Index, Operand
from xlk.compiler.codegen.kernel import KernelBuilder
from xlk.compiler.codegen.view import View
from xlk.compiler.plans.bands import HABITS
from xlk.compiler.plans.maps.elementwise import emit_constant, warm_constant
from xlk.compiler.plans.plan import Plan
from xlk.core import dtypes
from xlk.core.dtypes import DType
from xlk.core.layout import Shape, broadcast_shapes, ceil_div, merge_axes
from xlk.core.target import Target

# A split shorter than this does not repay the launch that merges it.
_MIN_SPLIT_KEYS = 512
_FEW_GPU_ROWS = 512
# Any stride but 0 and 1 stays out of the source, so an axis of extent 1 needs no kernel of its own.
_IDLE_STRIDE = 2
_GENERAL_SHAPE = 32, 64  # a general plan takes the schedule for these rows and columns


@dataclass(frozen=True)
class CpuTiles:
    """`vectors` x `unroll` accumulators, `vectors` operands and a broadcast fit the registers."""

    template: ClassVar[str] = "attention/tiles_cpu.cl.j2"
    lanes: int
    vectors: int
    unroll: int  # divides `strip`
    keys: int = 64  # a multiple of `lanes` and `unroll`
    strip: int = 16  # columns of v copied at a time: a vector width, and at least `lanes`
    depth: int = 256  # this and `columns` bound the private arrays; multiples of `strip`
    columns: int = 256

    @property
    def rows(self) -> int:
        return self.lanes * self.vectors

    @property
    def ahead(self) -> int:
        """The keys by which prefetches lead."""
        return 2 * self.unroll


@dataclass(frozen=True)
class CpuDecode:
    template: ClassVar[str] = "attention/decode_cpu.cl.j2"
    lanes: int
    rows: int  # divides `lanes`
    vectors: int  # of columns; `rows` x `vectors` accumulators fit the registers
    keys: int = 64  # a multiple of `lanes`
    columns: int = 1024
    ahead: int = 32  # keys by which prefetches lead

    @property
    def step(self) -> int:
        """The keys of a tile, which has a dot product for each lane."""
        return self.lanes // self.rows

    def lanes_of_row(self, row: int) -> str:
        """The digits of the swizzle that takes a row's scores from a tile's."""
        return "".join(f"{row * self.step + key:x}" for key in range(self.step))


@dataclass(frozen=True)
class GpuTiles:
    template: ClassVar[str] = "attention/tiles_gpu.cl.j2"
    across: int  # items that share a row: a multiple of 4
    down: int  # divides `rows`
    rows: int
    columns: int  # a multiple of 4 * `across`
    depth: int  # of the q and k tiles: a multiple of 4
    slab: int  # keys in the v tile: a multiple of 4 that divides `keys`

    @property
    def keys(self) -> int:
        return 4 * self.across

    @property
    def group(self) -> int:
        return self.across * self.down

    @property
    def owned(self) -> int:
        """The rows of each item."""
        return self.rows // self.down

    @property
    def runs(self) -> int:
        """The four-vectors of a row's result that each item has."""
        return self.columns // (4 * self.across)

    @property
    def pitches(self) -> tuple[int, int, int]:
        """Four-vectors between rows: of the q and k tiles, of the weights, and of the peaks."""
        return self.depth // 4 + 1, self.keys // 4 + 1, self.across // 4 + 1

    @property
    def shared(self) -> int:
        """Four-vectors that hold the q and k tiles, and then the weights."""
        pitch, weight_pitch, _ = self.pitches
        return max((self.rows + self.keys) * pitch, self.rows * weight_pitch)

    def local_bytes(self, dtype: DType) -> int:
        elements = 4 * self.shared + self.slab * self.columns + self.rows * (self.across + 4)
        return elements * dtype.itemsize + 16 * self.rows


@dataclass(frozen=True)
class GpuDecode:
    template: ClassVar[str] = "attention/decode_gpu.cl.j2"
    group: int  # a multiple of 4
    rows: int
    columns: int  # a multiple of 4 that divides 4 * `group`

    @property
    def keys(self) -> int:
        return self.group

    @property
    def across(self) -> int:
        """The items that share a key's values."""
        return self.columns // 4

    def local_bytes(self, dtype: DType) -> int:
        return self.rows * (5 * self.group + 4) * dtype.itemsize


Schedule: TypeAlias = CpuTiles | CpuDecode | GpuTiles | GpuDecode


def _schedules(target: Target, dtype: DType, rows: int, columns: int) -> Sequence[Schedule]:
    """The candidates for `rows` query rows that share their keys, computed in `dtype`."""
    if target.general:
        rows, columns = _GENERAL_SHAPE
    if target.schedule == "gpu" and (schedules := _gpu_schedules(target, dtype, rows, columns)):
        return schedules
    lanes, many_registers = target.lanes(dtype), target.registers == 32
    if rows == 1:
        usual = CpuDecode(lanes, rows=1, vectors=64 // max(lanes, 8))
        return [usual, replace(usual, ahead=8)]
    if rows <= lanes // 2 or rows <= 4:
        return [CpuDecode(lanes, rows=min(4, lanes), vectors=4 if many_registers else 2)]
    if rows <= lanes:
        return [CpuTiles(lanes, vectors=1, unroll=8)]
    shapes = [(4, 4), (3, 8), (2, 8)] if many_registers else [(3, 4), (2, 4)]
    tiles = [CpuTiles(lanes, vectors, unroll) for vectors, unroll in shapes]
    return [*tiles, replace(tiles[0], keys=32)]


def _gpu_schedules(target: Target, dtype: DType, rows: int, columns: int) -> Sequence[Schedule]:
    """Those that the device holds, the likeliest first. There are none if its groups are too small
    to share any work."""
    runs = 1 if columns <= 64 else 2
    tiles = [
        GpuTiles(16, 8, rows=64, columns=64 * runs, depth=32, slab=32 // runs),
        GpuTiles(16, 4, rows=32, columns=64 * runs, depth=16, slab=16 // runs),
        GpuTiles(8, 4, rows=16, columns=64, depth=16, slab=8),
        GpuTiles(16, 16, rows=64, columns=64 * runs, depth=32, slab=32 // runs),
        GpuTiles(16, 8, rows=32, columns=64 * runs, depth=32, slab=32 // runs),
        GpuTiles(8, 16, rows=64, columns=64 * runs, depth=32, slab=32 // runs),
        GpuTiles(8, 32, rows=128, columns=64, depth=16, slab=16),
        GpuTiles(16, 16, rows=32, columns=64 * runs, depth=32, slab=32 // runs),
    ]
    # Few rows need small tiles, to make enough work-groups.
    most = HABITS[target.vendor].queries if rows > _FEW_GPU_ROWS else 2
    tiles.sort(key=lambda x: x.owned > most)
    decodes = [
        GpuDecode(group, rows=1 if rows == 1 else 4, columns=min(64 * runs, 4 * group))
        for group in (128, 32, 4)
    ]

    def is_held(x: GpuTiles | GpuDecode) -> bool:
        return x.group <= target.max_group and x.local_bytes(dtype) <= target.local_memory

    if rows > 16 and (held := list(filter(is_held, tiles))):
        return held
    return list(filter(is_held, decodes))[:2]


@dataclass(frozen=True)
class _Head:
    """An operand whose leading indices are fixed to those of the task."""

    operand: Operand
    leading: list[str]

    def load(self, *index: Index) -> str:
        return self.operand.load(*self.leading, *index)

    def vload(self, width: int, *index: Index, count: Index | None = None) -> str:
        return self.operand.vload(width, *self.leading, *index, count=count)

    def prefetch(self, *index: Index) -> str:
        """A statement. The index may be out of range."""
        if not self.operand.is_unit(-1):
            return ""
        address = self.operand.pointer(*self.leading, *index)
        return f"xlk_prefetch_{self.operand.storage}({address});"

    def store(self, *index: Index, value: str) -> str:
        return self.operand.store(*self.leading, *index, value=value)

    def vstore(self, width: int, *index: Index, value: str, count: Index) -> str:
        return self.operand.vstore(width, *self.leading, *index, value=value, count=count)


def plan_attention(plan: Plan, enable_gqa: bool) -> None:
    """The operands are q, k, v, the mask or None, the scale and the causal offset."""
    views = {name: plan.tensor(slot) for slot, name in enumerate("qkv")}
    q, k, v = views.values()
    dtype = _result_dtype(q, k, v)
    batch = _batch_shape(q, k, v, enable_gqa)
    if plan.optional(3):
        views["mask"] = _broadcast_mask(plan.tensor(3), (*batch, q.shape[-2], k.shape[-2]))
    scale = _number(plan.optional(4), "scale", "iuf", "a real number")
    offset = _number(plan.optional(5), "causal_offset", "iu", "an integer")
    out = views["out"] = plan.output((*batch, q.shape[-2], v.shape[-1]), dtype)
    if not out.size or not k.shape[-2]:
        emit_constant(plan, 0, out)
        return
    warm_constant(plan, 0, out)
    views = _spread_heads(views, batch) if enable_gqa else _spread(views, batch)
    _emit(plan, _fold_batch(plan.target, views), scale, offset, dtypes.compute_dtype(dtype))


def _result_dtype(q: View, k: View, v: View) -> DType:
    if not all(dtypes.is_float(x.dtype) for x in (q, k, v)):
        raise TypeError(f"q, k and v must be floats, not {q.dtype}, {k.dtype} and {v.dtype}")
    return dtypes.promote(q.dtype, k.dtype, v.dtype)


def _batch_shape(q: View, k: View, v: View, enable_gqa: bool) -> Shape:
    """The result's shape but for its last two axes."""
    shapes = f"q {q.shape}, k {k.shape} and v {v.shape}"
    least = 3 if enable_gqa else 2
    if min(q.ndim, k.ndim, v.ndim) < least:
        reason = " with enable_gqa" if enable_gqa else ""
        raise ValueError(f"{shapes} need at least {least} dimensions each{reason}")
    if q.shape[-1] != k.shape[-1]:
        raise ValueError(f"{shapes}: q and k differ in head size (the last axis)")
    if k.shape[-2] != v.shape[-2]:
        raise ValueError(f"{shapes}: k and v differ in length (axis -2)")
    if enable_gqa:
        fewer, more = sorted((k.shape[-3], v.shape[-3]))
        if any(n and (not by or n % by) for n, by in ((q.shape[-3], more), (more, fewer))):
            raise ValueError(f"{shapes}: the heads of k and v must divide q's, and one the other's")
    try:
        batch = broadcast_shapes(*(x.shape[:-least] for x in (q, k, v)))
    except ValueError:
        grouped = not enable_gqa and min(q.ndim, k.ndim) > 2 and q.shape[-3] > k.shape[-3] > 1
        hint = "; grouped heads need enable_gqa=True" if grouped else ""
        raise ValueError(f"the batch dimensions of {shapes} do not broadcast{hint}") from None
    return (*batch, *q.shape[-least:-2])


def _broadcast_mask(mask: View, shape: Shape) -> View:
    if dtypes.is_integer(mask.dtype):
        raise TypeError(f"attn_mask must be bool or a float, not {mask.dtype}")
    try:
        return mask.broadcast_to(shape)
    except ValueError:
        raise ValueError(
            f"attn_mask {mask.shape} does not broadcast to the scores' shape {shape}"
        ) from None


def _number(view: View | None, name: str, kinds: str, wanted: str) -> View:
    if view is None:
        raise TypeError(f"{name} must be {wanted}, not None")
    if view.ndim:
        raise TypeError(f"{name} must be {wanted}, not an array of shape {view.shape}")
    if (view.scalar.kind if view.scalar else dtypes.kind(view.dtype)) not in kinds:
        raise TypeError(f"{name} must be {wanted}, not a {view.dtype}")
    return view


def _spread(views: dict[str, View], batch: Shape) -> dict[str, View]:
    return {name: x.broadcast_to((*batch, *x.shape[-2:])) for name, x in views.items()}


def _spread_heads(views: dict[str, View], batch: Shape) -> dict[str, View]:
    """Splits the head axis in three, so that repeating a head of k or v is a stride of 0."""
    fewer, more = sorted((views["k"].shape[-3], views["v"].shape[-3]))
    heads = (fewer, more // fewer, batch[-1] // more)
    spread = {}
    for name, view in views.items():
        x = view.broadcast_to((*batch[:-1], *view.shape[-3:]))
        steps = [x.shape[-3] // count * x.strides[-3] for count in (fewer, more, batch[-1])]
        strides = (*x.strides[:-3], *steps, *x.strides[-2:])
        spread[name] = x.restride((*batch[:-1], *heads, *x.shape[-2:]), strides)
    return spread


def _fold_batch(target: Target, views: dict[str, View]) -> dict[str, View]:
    """The views as [*batch, member, position, :], with two or more batch axes, all merged.

    The members are the longest axis along which k and v stay the same; they have no such axis.
    """
    extents, merged = merge_axes(views["out"].shape[:-2], [x.strides[:-2] for x in views.values()])
    strides = dict(zip(views, merged, strict=True))
    axes = range(len(extents))
    shared = [axis for axis in axes if strides["k"][axis] == strides["v"][axis] == 0]
    member = max(shared, key=extents.__getitem__, default=None)
    batch: list[int | None] = [axis for axis in axes if axis != member]
    rank = max(2, views["out"].ndim - 2) if target.general else 2
    batch = [None] * (rank - len(batch)) + batch
    folded = {}
    for name, x in views.items():
        order = batch if name in ("k", "v") else [*batch, member]
        shape = [1 if axis is None else extents[axis] for axis in order]
        steps = [_IDLE_STRIDE if axis is None else strides[name][axis] for axis in order]
        steps += [x.strides[-2] if x.shape[-2] > 1 else _IDLE_STRIDE]
        steps += [x.strides[-1] if x.shape[-1] > 1 else 1]
        folded[name] = x.restride((*shape, *x.shape[-2:]), tuple(steps))
    return folded


def _count_splits(target: Target, tasks: int, keys: int) -> int:
    """Into how many runs to cut the keys, so that few tasks still occupy the device."""
    wanted = 4 * target.compute_units
    if target.general or (target.schedule == "cpu" and tasks % target.compute_units == 0):
        return 1
    return max(1, min(ceil_div(wanted, tasks), keys // _MIN_SPLIT_KEYS))


def _emit(plan: Plan, views: dict[str, View], scale: View, offset: View, dtype: DType) -> None:
    out, mask = views.pop("out"), views.get("mask")
    *batch, members, queries, columns = out.shape
    keys, depth = views["k"].shape[-2:]
    rows, general = members * queries, plan.target.general
    schedule = plan.choose("attention", _schedules(plan.target, dtype, rows, columns))
    blocks, pieces = ceil_div(rows, schedule.rows), ceil_div(columns, schedule.columns)
    tasks = math.prod(batch) * blocks * pieces
    splits = _count_splits(plan.target, tasks, keys)
    if splits > 1:
        splits = plan.choose_count("attention splits", splits)

    kernel = plan.kernel()
    sizes = {"rows": rows, "keys": keys, "depth": depth, "blocks": blocks, "pieces": pieces}
    shared = _declare(kernel, out, dtype, splits=splits, **sizes)
    leading = shared["batch"]
    hooks: dict[str, _Head | None] = {"mask": None, "statistics": None}
    hooks |= {name: _Head(kernel.input(name, x, dtype), leading) for name, x in views.items()}
    if splits == 1:
        hooks["out"] = _Head(kernel.output("out", out, dtype), leading)
    else:
        parts = plan.scratch((splits, *out.shape), dtype)
        statistics = plan.scratch((splits, *out.shape[:-1], 2), dtype)
        for name, view in (("out", parts), ("statistics", statistics)):
            hooks[name] = _Head(kernel.output(name, view), ["split", *leading])
    body = kernel.render(
        schedule.template,
        s=schedule,
        scale=kernel.source("scale", scale, dtype),
        offset=kernel.source("offset", offset, dtypes.int64),
        shared_mask=mask and not general and mask.layout.permute((-3, -2)).span == (0, 0),
        convert_keys=views["k"].dtype != dtype,
        ragged_depth=general or depth % getattr(schedule, "lanes", 4) != 0,
        **hooks,
        **shared,
    )
    if isinstance(schedule, GpuTiles | GpuDecode):
        kernel.launch_groups(body, (tasks * splits,), (schedule.group,))
    else:
        kernel.launch_items(body, tasks * splits)
    if splits > 1:
        _emit_merge(plan, parts, statistics, out)


def _emit_merge(plan: Plan, parts: View, statistics: View, out: View) -> None:
    kernel, on_gpu = plan.kernel("attention_merge"), plan.target.schedule == "gpu"
    width = 1 if on_gpu else plan.target.lanes(parts.dtype)
    vectors = ceil_div(out.shape[-1], width)
    items = math.prod(out.shape[:-1]) * vectors
    sizes = {"splits": parts.shape[0], "queries": out.shape[-2], "vectors": vectors, "items": items}
    shared = _declare(kernel, out, parts.dtype, **sizes)
    leading = shared["batch"]
    body = kernel.render(
        "attention/merge.cl.j2",
        width=width,
        parts=_Head(kernel.input("parts", parts), ["split", *leading]),
        statistics=_Head(kernel.input("statistics", statistics), ["split", *leading]),
        out=_Head(kernel.output("out", out, parts.dtype), leading),
        **shared,
    )
    if on_gpu:
        group = min(64, plan.target.max_group)
        kernel.launch_groups(body, (ceil_div(items, group),), (group,))
    else:
        kernel.launch_items(body, items)


def _declare(kernel: KernelBuilder, out: View, dtype: DType, **sizes: int) -> dict[str, Any]:
    """Declares `sizes` and those of `out`, and returns the parameters that every template takes."""
    *batch, members, _, columns = out.shape
    kernel.sizes(members=members, columns=columns, **sizes)
    return {
        "t": compute_type(dtype),
        "batch": [f"batch{axis}" for axis in range(len(batch))],
        "extents": [kernel.size(f"extent{axis}", n) for axis, n in enumerate(batch)],
    }
