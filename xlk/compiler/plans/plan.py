"""A plan: the outputs, scratch and launches of one call. It holds no buffers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from xlk.compiler.codegen.expression import Expression
from xlk.compiler.codegen.kernel import KernelBuilder, Launch
from xlk.compiler.codegen.view import View
from xlk.core import dtypes
from xlk.core.choices import SCALES
from xlk.core.dtypes import DType, Scalar
from xlk.core.layout import Layout, Shape
from xlk.core.target import Target

T = TypeVar("T")
OperandForm: TypeAlias = Layout | Scalar | None
# Called as `planner(plan, *parameters)`. The parameters are hashable: they are in the cache key.
Planner: TypeAlias = Callable[..., None]
Parameters: TypeAlias = tuple[Hashable, ...]
F = TypeVar("F", bound=Planner)

_adjustable: set[Planner] = set()
is_adjustable = _adjustable.__contains__


def adjustable(planner: F) -> F:
    """Marks the planner of a filter, whose parameters a slider may change. Under `jit` another
    sigma or window is then the same call."""
    _adjustable.add(planner)
    return planner


@dataclass(frozen=True)
class Map:
    """Elementwise work as data. At each index of `shape`, all loads come before the stores.

    Every load and store is a view of `shape`; the channels of a pixel are separate views. In a
    stored expression, `Arg(i)` is `loads[i]` and `Table(i)` points to `tables[i]`.
    """

    name: str
    shape: Shape
    loads: tuple[View, ...]
    stores: tuple[tuple[View, Expression], ...]
    tables: tuple[View, ...] = ()

    @property
    def reads(self) -> list[View]:
        """The operands that lie in memory."""
        return [*(view for view in self.loads if view.is_memory), *self.tables]

    @property
    def results(self) -> list[View]:
        return [view for view, _ in self.stores]


@dataclass(frozen=True)
class Signature:
    """All that a plan depends on, but for the device. `arguments` are `Plan`'s last three."""

    name: str
    planner: Planner
    parameters: tuple[Hashable, ...]
    arguments: tuple[tuple[OperandForm, ...], tuple[Layout, ...], tuple[tuple[int, int], ...]]

    def plan(self, target: Target) -> Plan:
        self.fill(plan := Plan(self.name, target, *self.arguments))
        return plan

    def fill(self, plan: Plan) -> None:
        self.planner(plan, *self.parameters)
        if len(plan.outs) not in (0, len(plan.results)):
            raise ValueError(f"out has {len(plan.outs)} tensors for {len(plan.results)} results")


class Plan:
    """A planner reads `inputs`, asks for outputs and scratch, and launches kernels.

    Slots number the inputs first, then the caller's `out` tensors, then what the plan allocates.
    The ValueError, TypeError or IndexError of a planner reaches the user under `name`.
    """

    keeps_maps = False  # as a trace does, so that an op which can be maps should be
    # The operands whose pixels may lie further apart, at no cost and with the same bits.
    ignores_gaps_in: tuple[int, ...] = ()

    def __init__(
        self,
        name: str,
        target: Target,
        operands: Sequence[OperandForm],
        outs: Sequence[Layout] = (),
        identical: Sequence[tuple[int, int]] = (),
    ) -> None:
        self.name, self.target = name, target
        self._operands = operands
        self.outs = [View(len(operands) + i, layout) for i, layout in enumerate(outs)]
        self.allocations: list[Layout] = []
        self.results: list[View] = []
        self.launches: list[Launch] = []
        self.in_place = False
        self._identical = dict(identical)

    @property
    def inputs(self) -> list[View]:
        """All the operands, for an op that has no optional ones."""
        return self.inputs_from(0)

    def inputs_from(self, first: int) -> list[View]:
        views = [self.optional(slot) for slot in range(first, len(self._operands))]
        if None in views:
            raise TypeError("None is not an operand")
        return [view for view in views if view is not None]

    def optional(self, slot: int) -> View | None:
        operand = self._operands[slot]
        if isinstance(operand, Scalar):
            return View(slot, Layout((), operand.dtype), scalar=operand)
        return None if operand is None else View(slot, operand)

    def tensor(self, slot: int) -> View:
        """An operand that has to be in device memory."""
        view = self.optional(slot)
        if view is None or view.scalar:
            raise TypeError(f"expected a tensor, not {'None' if view is None else 'a scalar'}")
        return view

    def output(
        self, shape: Shape, dtype: DType, *, contiguous: bool = False, casts: bool = False
    ) -> View:
        """The next result: the caller's `out`, with any strides, or else a new tensor.

        An `out` of another dtype is filled afterwards by a copy, unless the planner `casts` for
        itself; so is a strided one, if the planner needs it `contiguous`.
        """
        view = None
        if len(self.results) < len(self.outs):
            view = self.outs[len(self.results)]
            if view.shape != shape:
                raise ValueError(f"out has shape {view.shape}, but the result has shape {shape}")
            dtypes.check_same_kind(dtype, view.dtype)
            if (view.dtype != dtype and not casts) or (
                contiguous and not view.layout.is_contiguous
            ):
                view = None
        self.results.append(view or self.scratch(shape, dtype))
        return self.results[-1]

    def scratch(self, shape: Shape, dtype: DType) -> View:
        """Contiguous, uninitialised memory that lasts for the call."""
        layout = Layout(shape, dtype)
        self.target.check_allocation(layout)
        self.allocations.append(layout)
        return View(len(self._operands) + len(self.outs) + len(self.allocations) - 1, layout)

    def scratch_in_order(self, shape: Shape, dtype: DType, order: Sequence[int]) -> View:
        """Scratch of that shape, whose axes lie in memory in `order`, from the outermost."""
        stored = self.scratch(tuple(shape[axis] for axis in order), dtype)
        return stored.permute(map(order.index, range(len(shape))))

    def work_in_place(self) -> dict[int, int]:
        """For each input that is exactly an `out` tensor: that output's number, by input slot.

        A planner that asks promises to read those inputs through the output's hook, each element
        before it writes it. For any other planner, an input that overlaps `out` is copied first.
        """
        self.in_place = True
        return self._identical

    def choose(self, key: str, candidates: Iterable[T]) -> T:
        """The first candidate, which is the rule's, unless tuning found another to be faster.

        They are plain data, and each must be right for this call. A choice holds for calls of this
        name with these operands and results, so `key` says what else it depends on.
        """
        about = self.name, tuple(self._operands), [view.shape for view in self.results]
        return self.target.choose(key, about, candidates)

    def choose_count(self, key: str, estimate: int) -> int:
        """`choose` among counts from a quarter of the estimate to four times it."""
        return max(1, int(estimate * self.choose(key, SCALES)))

    def is_fused(self, view: View) -> bool:
        """Whether `jit` is trying to do without this operand or result in memory. A planner may
        then choose a kernel that is slower alone, but which allows that and gives the same bits."""
        return False

    def map(self, work: Map, launch: Callable[[], None]) -> None:
        """Calls `launch`, which does `work`. A trace keeps `work` instead, to fuse it."""
        launch()

    def kernel(self, name: str | None = None) -> KernelBuilder:
        return KernelBuilder(name or self.name, self.target, self.launches)
