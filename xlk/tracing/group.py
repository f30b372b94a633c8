"""Maps that run in one loop nest, where a value passes from one to the next in a register."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from xlk.compiler.codegen import expression as ex
from xlk.compiler.codegen.view import View
from xlk.compiler.plans.maps.launching import MAX_CHANNELS, Map, argument_words
from xlk.core import dtypes
from xlk.core.layout import MAX_DIMENSIONS, Shape, along
from xlk.tracing import regions
from xlk.tracing.trace import Call

# Compile time grows faster than a kernel's length, and arguments have 1,024 bytes.
MAX_NODES, MAX_WORDS = 384, 96
# A value may be computed this many times over, as the channels of a pixel do. Beyond that, a group
# takes only so much work that is repeated, where a library function counts as 4.
_FREE_REPEATS, _MAX_REPEATED = 4, 16


@dataclass(frozen=True)
class Piece:
    """A map. Only its `real` stores reach memory; the others are just values for later pieces."""

    work: Map
    real: tuple[bool, ...]
    nodes: int
    cost: int

    @staticmethod
    def of(work: Map, real: Sequence[bool]) -> Piece:
        nodes = [
            x for x in ex.in_order(*(v for _, v in work.stores)) if isinstance(x, ex.Operation)
        ]
        cost = sum(4 if "xlk_" in node.code else 1 for node in nodes)
        return Piece(work, tuple(real), len(nodes), cost)

    @property
    def targets(self) -> list[View]:
        return self.work.results

    @property
    def stored(self) -> list[View]:
        return [view for view, real in zip(self.targets, self.real, strict=True) if real]

    def with_views(self, views: Sequence[View]) -> Piece:
        """`views` take the places of the targets and then the loads."""
        count = len(self.real)
        stores = tuple(zip(views[:count], (value for _, value in self.work.stores), strict=True))
        work = replace(self.work, shape=views[0].shape, loads=tuple(views[count:]), stores=stores)
        return replace(self, work=work)

    def changed(self, change: Callable[[View], View]) -> Piece:
        return self.with_views([change(view) for view in (*self.targets, *self.work.loads)])

    def route(self, store: int) -> regions.Route:
        return regions.Route([self.targets[store], *self.targets, *self.work.loads])


Change = Callable[[View], View]


def unrollings(shape: Shape) -> Iterator[list[Change]]:
    """For each short axis, innermost first: the functions that fix it at each of its indices."""

    def fixing(axis: int, index: int) -> Change:
        return lambda view: view[along(axis, index)]

    for axis in reversed(range(len(shape))):
        if shape[axis] <= MAX_CHANNELS:
            yield [fixing(axis, index) for index in range(shape[axis])]


@dataclass(eq=False)
class Group:
    """`batches` are in reverse order of the program. A batch's pieces all load before any stores.

    `loads` and `tables` are what is read from memory, and whether its writer is yet to be met.
    """

    shape: Shape
    batches: list[list[Piece]] = field(default_factory=list)
    loads: dict[View, bool] = field(default_factory=dict)
    tables: dict[View, bool] = field(default_factory=dict)
    stores: dict[View, None] = field(default_factory=dict)
    nodes: int = 0
    repeated: int = 0
    origin: Call | None = None  # if the group is just that call

    def changed(self, changes: Sequence[Change]) -> Group:
        """The group under another shape, with each piece once for each of `changes`."""
        batches = [[x.changed(change) for change in changes for x in b] for b in self.batches]
        return replace(
            self,
            shape=batches[0][0].work.shape,
            batches=batches,
            loads={change(x): open for x, open in self.loads.items() for change in changes},
            tables=dict(self.tables),
            stores={change(x): None for x in self.stores for change in changes},
            nodes=self.nodes * len(changes),
        )

    def variants(self, piece: Piece, readers: Sequence[View]) -> Iterator[Group]:
        """This group, and then forms of it in which `readers` may be able to follow `piece`."""
        yield self
        for reader in readers[:1]:
            factors = piece.route(0).factors(reader)
            if len(factors) < sum(map(len, factors)) < MAX_DIMENSIONS:
                yield self.changed([lambda view: regions.split(view, factors)])  # noqa: B023
        for changes in unrollings(self.shape):
            if self.nodes * len(changes) <= MAX_NODES:
                yield self.changed(changes)

    def instances(self, batch: Sequence[Piece], readers: Iterable[View]) -> list[Piece] | None:
        """The pieces, indexed so that they define each of `readers`."""
        routes = [(piece, piece.route(k)) for piece in batch for k in range(len(piece.real))]
        found: dict[View, Piece] = {}
        for reader in readers:
            for piece, route in routes:
                if (views := route.follow(reader)) is not None:
                    found.setdefault(views[1], piece.with_views(views[1:]))
                    break
            else:
                return None
        return list(found.values())

    def fits(self, batch: Sequence[Piece], readers: Sequence[View], size: int) -> bool:
        """Whether there is room for `batch`, which stands for a map of `size` elements."""
        if self.nodes + sum(piece.nodes for piece in batch) > MAX_NODES:
            return False
        if self.repeated + self._repeats(batch, size) > _MAX_REPEATED:
            return False
        views = [view for view in self.loads if view not in readers]
        views += [*self.stores, *(x for piece in batch for x in (*piece.work.loads, *piece.stored))]
        tables = len(self.tables) + sum(len(piece.work.tables) for piece in batch)
        room = MAX_WORDS - 2 * tables
        return 2 * len(views) <= room or argument_words(views) <= room

    def _repeats(self, batch: Sequence[Piece], size: int) -> int:
        much = size > 1 and len(batch) * math.prod(self.shape) > _FREE_REPEATS * size
        return much * sum(piece.cost for piece in batch)

    def add(self, batch: list[Piece], readers: Sequence[View], size: int) -> None:
        """Puts `batch` ahead of all that is here. It defines `readers`."""
        for reader in readers:
            del self.loads[reader]
        self.repeated += self._repeats(batch, size)
        self.batches.append(batch)
        self.origin = None
        for piece in batch:
            self.loads |= {view: view.is_memory for view in piece.work.loads}
            self.tables |= dict.fromkeys(piece.work.tables, True)
            self.stores |= dict.fromkeys(piece.stored)
            self.nodes += piece.nodes

    @property
    def names(self) -> list[str]:
        return [batch[0].work.name for batch in reversed(self.batches)]

    def merged(self) -> Map:
        loads: dict[View, int] = {}
        tables: dict[View, int] = {}
        values: dict[View, ex.Expression] = {}
        stores: dict[View, ex.Expression] = {}
        shared: dict[object, ex.Operation] = {}

        def evaluate(work: Map) -> list[ex.Expression]:
            def leaf(x: ex.Arg) -> ex.Expression:
                if isinstance(x, ex.Table):
                    return ex.Table(tables.setdefault(work.tables[x.index], len(tables)), x.dtype)
                view = work.loads[x.index]
                if view in values:
                    return ex.cast(values[view], x.dtype)
                return ex.Arg(loads.setdefault(view, len(loads)), x.dtype)

            return ex.substitute([as_stored(v, x.dtype) for x, v in work.stores], leaf, shared)

        for batch in reversed(self.batches):
            for piece, results in [(piece, evaluate(piece.work)) for piece in batch]:
                values.update(zip(piece.targets, results, strict=True))
                stores |= {view: values[view] for view in piece.stored}
        name = "_".join(["fused", *list(dict.fromkeys(self.names))[-3:]])
        work = Map(name, self.shape, tuple(loads), tuple(stores.items()), tuple(tables))
        return pruned(work)


def as_stored(value: ex.Expression, dtype: dtypes.DType) -> ex.Expression:
    """The value that a load would find after a store of `value`."""
    value = ex.cast(value, dtype)
    if isinstance(value, ex.Operation) and dtype in dtypes.NARROW_FLOATS:
        return replace(value, exact=False)
    return value


def pruned(work: Map) -> Map:
    """Without the loads and tables that no store uses."""
    values = [value for _, value in work.stores]
    leaves = ex.arguments(*values)
    tables = list(dict.fromkeys(x.index for x in leaves if isinstance(x, ex.Table)))
    loads = list(dict.fromkeys(x.index for x in leaves if not isinstance(x, ex.Table)))
    if (len(loads), len(tables)) == (len(work.loads), len(work.tables)):
        return work

    def renumbered(x: ex.Arg) -> ex.Arg:
        return replace(x, index=(tables if isinstance(x, ex.Table) else loads).index(x.index))

    stores = zip((x for x, _ in work.stores), ex.substitute(values, renumbered, {}), strict=True)
    kept = tuple(work.loads[i] for i in loads), tuple(stores), tuple(work.tables[i] for i in tables)
    return Map(work.name, work.shape, *kept)
