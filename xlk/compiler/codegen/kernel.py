"""Builds one kernel: hands out hooks, renders a body with them, and writes the rest around it."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

from xlk.compiler.codegen import expression as ex
from xlk.compiler.codegen import reuse, usertext, vectors
from xlk.compiler.codegen.arguments import Arguments, Binding, Value
from xlk.compiler.codegen.ctype import compute_type, storage_type
from xlk.compiler.codegen.environment import environment
from xlk.compiler.codegen.frame import Frame, Parameter, source_of
from xlk.compiler.codegen.hooks import (
    Counter,
    Finish,
    Fused,
    HostScalar,
    Operand,
    Source,
    TableAddress,
)
from xlk.compiler.codegen.overloads import Overload, overloads
from xlk.compiler.codegen.usertext import UserText
from xlk.compiler.codegen.view import View
from xlk.core.dtypes import DType, compute_dtype, float64
from xlk.core.layout import Layout, Shape, ceil_div
from xlk.core.target import Target

T = TypeVar("T")

# PoCL hands work-groups to its threads in runs of up to 32 per thread, and gives the first thread
# more than half of a short list. With this many groups the runs are short enough to balance.
_GROUPS_PER_CORE = 256
# Those take some microseconds to get through, which tells in a launch of up to this cost.
_SMALL_COST, _FEW_GROUPS = 2**21, 16
# PoCL compiles a kernel again, unseen, when a grid reaches this size.
SMALL_GRID = 65535
MAX_GPU_GROUPS = 2**16  # of a kernel whose work-items loop
# Room for a 32-bit index to run past the end of a tensor by a tile or a grid.
_MAX_INT_INDEX = 2**31 - 2**26


@dataclass(frozen=True)
class Bands:
    """What lets a GPU kernel share its launch with others: see `joint.py`.

    If `pixels` is not 0, each work-group has a run of `size` of them to itself. They are the
    leading axes of every pointer's layout, but for the pointers that it may use `anywhere`.
    """

    frame: Frame
    layouts: tuple[Layout, ...]
    anywhere: frozenset[str]
    pixels: int
    size: int


@dataclass(frozen=True)
class Launch:
    name: str
    source: str
    grid: Shape
    local: Shape
    binding: Binding
    cost: float  # roughly the elements touched; infinite where the user's code may loop
    explain: Callable[[str], str] | None = None  # turns a build log into a message
    items: int = 0  # of a kernel that shares them out between its work-groups, however many
    bands: Bands | None = None


@dataclass(frozen=True)
class Epilogue:
    """What to do with a value before it is stored.

    In `expression`, `Arg(0)` is the value and `Arg(i)` is `operands[i - 1]`, which is read at the
    index of the store and so has the output's shape, unless it is a host scalar.
    """

    expression: ex.Expression
    operands: tuple[View, ...] = ()


class KernelBuilder:
    """A template is the body of a kernel. It may use `xlk_index`, a signed type that holds any
    offset, `target`, the functions of `kernels/lib/`, and `{% call preamble() %}` for helpers."""

    def __init__(self, name: str, target: Target, launches: list[Launch]) -> None:
        self.name, self.target = name, target
        self._launches = launches
        self._arguments = Arguments(target.general, is_for_gpu=target.schedule == "gpu")
        self._preamble: list[str] = []
        self._views: list[View] = []
        self._texts: list[UserText] = []
        self._overloads: set[Overload] = set()
        self._tables: set[str] = set()

    @property
    def unbounded(self) -> bool:
        """Whether the user's code in the kernel may loop."""
        return any(text.may_loop for text in self._texts)

    @property
    def inputs(self) -> list[str]:
        """The names of the hooks that the templates so far have only read."""
        return [name for name, x in self._arguments.pointers.items() if not x.writable]

    @property
    def _cost(self) -> float:
        return math.inf if self.unbounded else sum(view.size for view in self._views)

    def input(
        self,
        name: str,
        view: View,
        dtype: DType | None = None,
        *,
        fixed: Collection[int] = (),
        fuses: bool = False,
    ) -> Operand:
        """A tensor to load, as `dtype` if given. The strides of `fixed` axes enter the source.

        `fuses` lets `jit` compute each element where it is loaded, which pays if that is once.
        """
        self._views.append(view)
        return Operand(self._arguments, name, view, fixed, view.dtype if dtype is None else dtype)

    def scalar(self, name: str, view: View, dtype: DType) -> HostScalar:
        """A host scalar, as a C constant called `name`."""
        return HostScalar(self._arguments, Value(name, view.slot, dtype))

    def source(
        self,
        name: str,
        view: View,
        dtype: DType | None = None,
        *,
        fixed: Collection[int] = (),
        fuses: bool = False,
    ) -> Source:
        """An operand that may be a tensor or a host scalar."""
        if view.scalar:
            return self.scalar(f"xlk_v_{name}", view, view.dtype if dtype is None else dtype)
        return self.input(name, view, dtype, fixed=fixed, fuses=fuses)

    def table(self, name: str, view: View) -> TableAddress:
        """The source for an `ex.Table`."""
        self._tables.add(name)
        return TableAddress(self.input(name, view))

    def counter(self, name: str, view: View, *, fixed: Collection[int] = ()) -> Counter:
        self._views.append(view)
        return Counter(self._arguments, name, view, fixed)

    def fuse(
        self,
        expression: ex.Expression,
        source: Callable[[ex.Arg], Source],
        *,
        round_result: bool = True,
    ) -> Source:
        """A source that evaluates `expression`; `source` gives the hook for each leaf."""
        if isinstance(expression, ex.Arg):
            return source(expression)
        function = self.function(expression, round_result=round_result)
        return Fused(function, [source(x) for x in ex.arguments(expression)], expression.dtype)

    def output(
        self,
        name: str,
        view: View,
        dtype: DType | None = None,
        *,
        epilogue: Epilogue | None = None,
        fixed: Collection[int] = (),
    ) -> Operand:
        """A tensor to store values of `dtype` to. It can be loaded too.

        An epilogue's `Arg(0)` has that dtype; if it is a narrow float, the value is rounded first.
        """
        self._views.append(view)
        dtype = view.dtype if dtype is None else dtype
        finish = self._finish(name, view, dtype, epilogue) if epilogue else None
        return Operand(self._arguments, name, view, fixed, dtype, writable=True, finish=finish)

    def reaches(self, view: View) -> None:
        """Widens `xlk_index` for a view that is addressed without a hook of its own."""
        self._views.append(view)

    def allow_overlap(self) -> None:
        """Declares no pointer `restrict`."""
        self._arguments.may_overlap = True

    def work_in_bands(self) -> None:
        """Call it before making any hook, if a kernel for `launch_bands` has vectors of four. Each
        must start at a multiple of four, and can then be known to be aligned."""
        self._arguments.in_bands = True

    def size(self, name: str, value: int) -> str:
        """A run-time integer, as a C constant called `name`."""
        self._arguments.requests.append((None, "", ()))  # a text that asks for this is not reused
        return self._arguments.size(name, value)

    def sizes(self, **values: int) -> None:
        """`size` for several."""
        for name, value in values.items():
            self.size(name, value)

    def define(self, code: str) -> None:
        """Adds C at file scope."""
        self._preamble.append(code)

    def function(self, *results: ex.Expression, round_result: bool = True) -> str:
        """Defines the C function of `ex.render_function`, and gives its name."""
        for x in ex.in_order(*results):
            if isinstance(x, ex.Operation) and x.helper and x.helper.code not in self._preamble:
                self.admit(x.helper.text)
                self.define(x.helper.code)
        name = f"xlk_function{len(self._preamble)}"
        self.define(ex.render_function(name, *results, round_result=round_result))
        return name

    def admit(self, text: UserText) -> None:
        """Prepares for a user's text: inline maths for it, and errors that point into it."""
        self._texts.append(text)
        wanted = overloads(text.words, self.target, doubles=text.doubles)
        if new := [each for each in wanted if each not in self._overloads]:
            self._overloads.update(new)
            self.define(self.render("program/overloads.cl.j2", overloads=new))

    def render(self, template: str, /, **parameters: Any) -> str:
        def preamble(caller: Callable[[], str]) -> str:
            self.define(caller())
            return ""

        def render() -> str:
            given = {"target": self.target, "preamble": preamble, **parameters}
            return environment.get_template(template).render(given)

        inputs = template, self.target, self._arguments.in_bands, parameters
        return reuse.rendered(render, inputs, self._arguments, self._preamble)

    def choose(self, topic: str, about: object, candidates: Iterable[T]) -> T:
        """`Plan.choose` for a kernel that `jit` may have fused, and so is known by its text."""
        return self.target.choose(topic, (self._preamble, about), candidates)

    def template_state(self) -> object:
        """All that it shows a template, its target and preamble, is in every key of `reuse`."""
        return None

    def launch_items(self, body: str, items: int) -> None:
        """The CPU way: runs `body` once for each `item` below `items`, spread over the cores.

        The body may `continue`. The local size is always 1 and the grid always small, so the
        driver has nothing to specialise for.
        """
        if items:
            each = _GROUPS_PER_CORE if self._cost > _SMALL_COST else _FEW_GROUPS
            groups = min(each * self.target.compute_units, SMALL_GRID - 1)
            self.size("xlk_items", items)
            self.launch(
                self.render("program/items.cl.j2", body=body), (groups if items > 1 else 1,), (1,)
            )

    def launch_groups(self, body: str, groups: Shape, local: Shape) -> None:
        """The GPU way: runs `body` in `groups` work-groups of size `local`."""
        self.launch(body, tuple(g * n for g, n in zip(groups, local, strict=True)), local)

    def launch_each(self, body: str, items: int) -> None:
        """For a template that serves both schedules. On a GPU it skips the items past the last."""
        if self.target.schedule == "cpu":
            self.launch_items(body, items)
        else:
            group = self.target.max_group
            self.launch_groups(body, (ceil_div(items, group),), (group,))

    def launch_range(self, body: str, count: int, *, chunk: int = 1) -> None:
        """Runs `body`, which may `continue`, for each `n` below `count`, under either schedule.
        `chunk` is how many of those repay handing them to a CPU's core."""
        self.size("xlk_count", count)
        body = self.render("program/range.cl.j2", body=body)
        if self.target.schedule == "cpu":
            self.size("xlk_chunk", chunk)
            self.launch_items(body, ceil_div(count, chunk))
        else:
            group = self.target.max_group
            most = (SMALL_GRID - 1) // group if self.target.is_cpu else MAX_GPU_GROUPS
            self.launch_groups(body, (min(ceil_div(count, group), most),), (group,))

    def launch_bands(
        self,
        body: str,
        groups: int,
        pixels: int = 0,
        size: int = 0,
        *,
        anywhere: Iterable[str] = (),
        aligned: Collection[str] = (),
        room: int = 0,
    ) -> None:
        """Runs `body` in work-groups of the largest size. It knows its own by `xlk_band`, and has
        `room` float4s of local memory in `xlk_room`. The other arguments are as in `Bands`, and
        name the hooks whose memory is surely `aligned` for vectors of four."""
        grid, local = (groups * self.target.max_group,), (self.target.max_group,)
        frame = self._frame(body, grid, local)
        pointers = tuple(x._replace(is_aligned=x.name in aligned) for x in frame.pointers)
        frame = frame._replace(pointers=pointers, room=room)
        layouts = tuple(x.view.layout for x in self._arguments.pointers.values())
        bands = Bands(frame, layouts, frozenset((*anywhere, *self._tables)), pixels, size)
        self._launch(frame, grid, local, bands)

    def launch(self, body: str, grid: Shape, local: Shape) -> None:
        if 0 not in grid:
            self._launch(self._frame(body, grid, local), grid, local)

    def _launch(self, frame: Frame, grid: Shape, local: Shape, bands: Bands | None = None) -> None:
        source, binding = source_of(frame, self.target), self._arguments.binding()
        self._arguments.requests.clear()  # they are a cycle with the hooks
        explain = partial(usertext.explain, self._texts, source) if self._texts else None
        items = self._arguments.sizes.get("xlk_items", 0)
        self._launches.append(
            Launch(self.name, source, grid, local, binding, self._cost, explain, items, bands)
        )

    def _finish(self, name: str, view: View, dtype: DType, epilogue: Epilogue) -> Finish:
        expression = ex.cast(epilogue.expression, view.dtype)
        sources = [
            self.source(f"{name}{number}", epilogue.operands[x.index - 1], x.dtype)
            if x.index
            else None
            for number, x in enumerate(ex.arguments(expression))
        ]
        rounding = ex.cast(ex.Arg(0, compute_dtype(dtype)), dtype)
        rounder = self.function(rounding) if isinstance(rounding, ex.Operation) else ""
        return self.finish(expression, sources, rounder)

    def finish(
        self, expression: ex.Expression, sources: Sequence[Source | None], rounder: str = ""
    ) -> Finish:
        """`sources` are for the expression's leaves, and None is for the value that is stored."""

        expression = vectors.unrounded(expression)
        scalar = self.function(expression, round_result=False)
        leaves = ex.arguments(expression)
        by_lanes = self._arguments.in_bands and vectors.has_float_ends(expression)

        @cache
        def vector(width: int) -> str:
            name = f"xlk_function{len(self._preamble)}"
            if by_lanes:
                result = compute_type(expression.dtype, width)
                self.define(vectors.lane_by_lane(name, scalar, len(leaves), result))
            else:
                self.define(vectors.render_function(name, expression, width))
            return name

        has_vectors = by_lanes or (self.target.inline_math and vectors.has_vector_form(expression))
        operations = vectors.operations(expression)
        return Finish(scalar, vector if has_vectors else None, sources, operations, rounder)

    def _frame(self, body: str, grid: Shape, local: Shape) -> Frame:
        reach = [max(view.size, *map(abs, view.layout.span)) for view in self._views]
        largest = max(*reach, *grid, *map(abs, self._arguments.sizes.values()), 0)
        arguments, target = self._arguments, self.target
        pointers = tuple(
            Parameter(name, storage_type(x.view.dtype), x.writable, arguments.is_unique(x))
            for name, x in arguments.pointers.items()
        )
        used = [x.view.dtype for x in arguments.pointers.values()]
        if has_doubles := float64 in used + [x.dtype for x in arguments.values.values()]:
            target.check_dtype(float64)
        return Frame(
            name=self.name,
            pointers=pointers,
            fields=tuple(Value(x.name, 0, x.dtype) for x in arguments.fields),
            sizes=tuple(arguments.sizes),
            spills=arguments.spills,
            local=(*local, 1, 1)[:3],
            wide=target.schedule == "cpu" or target.general or largest > _MAX_INT_INDEX,
            has_doubles=has_doubles,
            preamble=tuple(self._preamble),
            body=body,
        )
