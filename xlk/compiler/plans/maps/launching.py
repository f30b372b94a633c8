"""The launch for a `Map`: one loop nest that loads, evaluates and stores."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from xlk.compiler.codegen import expression as ex
from xlk.compiler.codegen.ctype import compute_type
from xlk.compiler.codegen.hooks import Index, Operand, Source
from xlk.compiler.codegen.kernel import KernelBuilder
from xlk.compiler.codegen.view import NO_SLOT, View
from xlk.compiler.plans.maps.general import GeneralMap, Staged
from xlk.compiler.plans.maps.moves import launch_move
from xlk.compiler.plans.maps.nest import Nest, Statement
from xlk.compiler.plans.maps.packets import Packet
from xlk.compiler.plans.plan import Map, Plan
from xlk.core import dtypes
from xlk.core.layout import Layout, ceil_div

__all__ = ["MAX_CHANNELS", "Map", "argument_words", "as_bits", "emit", "launch", "statement_of"]

MAX_CHANNELS = 16
_PIXELS_AT_ONCE = 32
_MAX_WIDENED = 128  # nodes; more would take too long to compile in several vectors each
_MAX_DEEP = 32
_POLYNOMIALS = re.compile(
    r"\b(?:xlk_)?(?:exp|log|pow|tanh|erf|sigmoid|silu|gelu|softplus|mish)\w*\s*\("
)


def emit(
    plan: Plan,
    work: Map,
    alone: Callable[[], None] | None = None,
    *,
    in_place: Mapping[int, int] | None = None,
    rigid: bool = False,
    apart: bool = False,
) -> None:
    """Adds `work` to the plan. `alone` launches a faster kernel for it, if nothing is fused.

    `in_place` is from `plan.work_in_place`. `rigid` is as for a `Nest`. `apart` forbids fusion.
    """
    if not (math.prod(work.shape) or plan.target.warming):
        return
    if in_place and not plan.target.general:  # a general map allows for that in any case
        slots = {slot: plan.outs[number].slot for slot, number in in_place.items()}
        loads = (replace(view, slot=slots.get(view.slot, view.slot)) for view in work.loads)
        work = replace(work, loads=tuple(loads))
    if plan.target.general:  # all copies then share their kernels
        alone = partial(_launch_general, plan.kernel("map"), work)
    alone = alone or (lambda: launch(plan.kernel(work.name), work, rigid=rigid))
    if apart:
        alone()
    else:
        plan.map(work, alone)


def launch(kernel: KernelBuilder, work: Map, *, rigid: bool = False) -> None:
    if not rigid and launch_move(kernel, work):
        return
    work = as_bits(work)
    targets = [view for view, _ in work.stores]
    values = [ex.cast(value, view.dtype) for view, value in work.stores]
    leaves = ex.arguments(*values)
    loaded = [work.loads[leaf.index] for leaf in leaves if not isinstance(leaf, ex.Table)]
    places = _bundle([*targets, *loaded])
    channels = any(index for _, index in places.values())
    nest = Nest(kernel, [whole for whole, _ in places.values()], channels=channels, rigid=rigid)
    written = dict.fromkeys(places[view][0] for view in targets)
    outputs = {whole: nest.output(f"out{i or ''}", whole) for i, whole in enumerate(written)}
    hooks = {whole: nest.packet(operand) for whole, operand in outputs.items()}
    names = {whole: f"in{i}" for i, whole in enumerate({places[x][0]: 0 for x in loaded})}

    @cache
    def hook(whole: View, dtype: dtypes.DType, number: int) -> Source:
        if whole in outputs:
            return kernel.fuse(ex.cast(whole.arg(0), dtype), lambda _: hooks[whole])
        found = nest.source(names[whole] + f"_{number}" * bool(number), whole, dtype)
        return nest.packet(found) if isinstance(found, Operand) else found

    readings: dict[View, list[dtypes.DType]] = {}  # a host scalar may be read as several dtypes

    def source(leaf: ex.Arg) -> Source:
        if isinstance(leaf, ex.Table):
            return kernel.table(f"table{leaf.index}", work.tables[leaf.index])
        whole, index = places[work.loads[leaf.index]]
        if leaf.dtype not in (known := readings.setdefault(whole, [])):
            known.append(leaf.dtype)
        return _Channel(hook(whole, leaf.dtype, known.index(leaf.dtype)), index)

    def storing(expressions: Sequence[ex.Expression]) -> Statement:
        stores = [(hooks[places[view][0]], places[view][1]) for view in targets]
        return statement_of(kernel, stores, expressions, source)

    instead = {}
    first = work.stores[0][1]
    if len(values) == 1 and isinstance(first, ex.Operation) and kernel.target.schedule == "cpu":
        for case in first.cases:
            chosen = [ex.cast(case.value, targets[0].dtype)]
            if case.test is None:
                values = chosen
            else:
                instead[kernel.fuse(case.test, source).load()] = storing(chosen)
    statement = storing(values)
    sizes = [dtypes.compute_dtype(x.dtype).itemsize for x in ex.in_order(*values)]
    element_bytes = max(sizes)
    if nest.has_interleaved_bytes() and len(sizes) <= _MAX_WIDENED and not kernel.unbounded:
        # Bytes are pulled apart fastest 32 pixels at a time, whatever is then done with them.
        vector_bytes = 4 * kernel.target.vector_width
        element_bytes = max(1, vector_bytes // _PIXELS_AT_ONCE)
    moves_bits = len(values) == 1 and type(values[0]) is ex.Arg and not channels
    is_copy = moves_bits and targets[0].dtype in dtypes.UNSIGNED
    original = None
    if is_copy and loaded[0].dtype == targets[0].dtype:
        original = hook(loaded[0], loaded[0].dtype, 0)
    nest.launch(
        statement,
        instead=instead,
        in_words=len(sizes) <= _MAX_WIDENED and _is_in_words(values, nest),
        is_deep=_is_deep(values) and not kernel.unbounded,
        element_bytes=element_bytes,
        copy=outputs[targets[0]] if is_copy else None,
        original=original.operand if isinstance(original, Packet) else None,
    )


def _is_in_words(values: Sequence[ex.Expression], nest: Nest) -> bool:
    """Not if much of the work is on bytes, of which a register holds four times as many."""
    nodes = [x for x in ex.in_order(*values) if isinstance(x, ex.Operation) and x.args]
    sizes = [dtypes.compute_dtype(x.dtype).itemsize for x in nodes]
    is_on_bytes = nest.has_interleaved_bytes() and 2 * sizes.count(4) < len(sizes)
    return bool(sizes) and max(sizes) <= 4 and not is_on_bytes


def _is_deep(values: Sequence[ex.Expression]) -> bool:
    """Whether it has a polynomial or two. More would take too long to compile so widely."""
    nodes = [x for x in ex.in_order(*values) if isinstance(x, ex.Operation)]
    codes = [x.helper.text.block if x.helper else x.code for x in nodes]
    return len(codes) <= _MAX_DEEP and 0 < len(_POLYNOMIALS.findall(" ".join(codes))) <= 2


def _launch_general(kernel: KernelBuilder, work: Map) -> None:
    work = as_bits(work)
    values = [ex.cast(value, view.dtype) for view, value in work.stores]
    general = GeneralMap(kernel, work)
    statement = statement_of(kernel, [(x, ()) for x in general.outputs], values, general.source)
    general.launch(
        statement, max(dtypes.compute_dtype(x.dtype).itemsize for x in ex.in_order(*values))
    )


def statement_of(
    kernel: KernelBuilder,
    stores: Sequence[tuple[Operand | Packet | Staged, tuple[int, ...]]],
    values: Sequence[ex.Expression],
    source: Callable[[ex.Arg], Source],
) -> Statement:
    if len(values) == 1:
        ((out, channel),), fused = stores, kernel.fuse(values[0], source, round_result=False)
        return lambda index: out.store(*index, *channel, value=fused.load(*index)) + ";"
    function = kernel.function(*values, round_result=False)
    sources = [source(leaf) for leaf in ex.arguments(*values)]
    results = [f"r{number}" for number in range(len(values))]

    def statement(index: list[Index]) -> str:
        arguments = [*(each.load(*index) for each in sources), *(f"&{r}" for r in results)]
        lines = [f"{compute_type(x.dtype)} {r};" for x, r in zip(values, results, strict=True)]
        lines.append(f"{function}({', '.join(arguments)});")
        for (out, channel), result in zip(stores, results, strict=True):
            lines.append(out.store(*index, *channel, value=result) + ";")
        return "\n".join(["{", *lines, "}"])

    return statement


class _Channel(Source):
    def __init__(self, whole: Source, index: tuple[int, ...]) -> None:
        self._whole, self._index, self.value_dtype = whole, index, whole.value_dtype

    def load(self, *index: Index) -> str:
        return self._whole.load(*index, *self._index)


def as_bits(work: Map) -> Map:
    """A map that only moves values does so as unsigned integers: one kernel for each size."""
    stores = []
    for view, value in work.stores:
        if type(value) is not ex.Arg:
            return work
        source = work.loads[value.index]
        if not source.is_memory or not view.dtype == value.dtype == source.dtype:
            return work
        stores.append((view.as_bits(), ex.Arg(value.index, dtypes.bits_dtype(value.dtype))))
    return replace(work, loads=tuple(x.as_bits() for x in work.loads), stores=tuple(stores))


def _bundle(views: Sequence[View]) -> dict[View, tuple[View, tuple[int, ...]]]:
    """Each view as an index along the extra last axis of a view that holds its sister channels.

    Through one pointer, the compiler sees how they interleave. If no view has a sister, there is
    no extra axis.
    """
    sisters: dict[tuple[int, Layout], list[int]] = {}
    for view in dict.fromkeys(views):
        if view.slot != NO_SLOT:
            sisters.setdefault((view.slot, view.layout), []).append(view.offset)
    runs: dict[tuple[int, Layout, int], range] = {}
    for key, offsets in sisters.items():
        for run in _runs(sorted(offsets)):
            runs |= {(*key, offset): run for offset in run}
    if all(len(run) == 1 for run in runs.values()):
        return {view: (view, ()) for view in views}
    places: dict[View, tuple[View, tuple[int, ...]]] = {}
    for view in views:
        run = runs.get((view.slot, view.layout, view.offset), range(view.offset, view.offset + 1))
        whole = view.restride((*view.shape, len(run)), (*view.strides, run.step))
        places[view] = replace(whole, offset=run.start), (run.index(view.offset),)
    return places


def argument_words(views: Sequence[View], *, apart: bool = False) -> int:
    """The 8-byte words of arguments that these take: as a map's, or each through its own hook."""
    wholes = set(views) if apart else {whole for whole, _ in _bundle(views).values()}
    sizes = (max(4, x.dtype.itemsize) if x.scalar else 16 * (x.slot != NO_SLOT) for x in wholes)
    return ceil_div(sum(sizes), 8)


def _runs(offsets: list[int]) -> list[range]:
    """Short, evenly spaced ranges that cover the offsets."""
    step = math.gcd(*(offset - offsets[0] for offset in offsets)) or 1
    if len(whole := range(offsets[0], offsets[-1] + 1, step)) <= MAX_CHANNELS:
        return [whole]
    runs: list[range] = []
    for offset in offsets:
        near = runs and offset - runs[-1].start < MAX_CHANNELS
        runs.append(range(runs.pop().start if near else offset, offset + 1))
    return runs
