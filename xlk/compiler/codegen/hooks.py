"""The load and store hooks through which every template reads and writes.

A hook turns one index expression per axis into C. It carries the strides, the dtype conversion and
any fused expression, so a template is written once for all of them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

from xlk.compiler.codegen import ctype
from xlk.compiler.codegen.arguments import Arguments, Pointer, Value
from xlk.compiler.codegen.ctype import CType, parenthesize
from xlk.compiler.codegen.view import View
from xlk.core import dtypes
from xlk.core.dtypes import DType
from xlk.core.layout import Shape

Index: TypeAlias = str | int
_MAX_LITERAL = 16
_FEW_OPERATIONS = 8


class Source(ABC):
    """Something that a template can load. Loads have the compute type of `value_dtype`."""

    value_dtype: DType

    @property
    def type(self) -> CType:
        return ctype.compute_type(self.value_dtype)

    @abstractmethod
    def load(self, *index: Index) -> str:
        """An expression for one element."""

    def vload(self, width: int, *index: Index, axis: int = -1, count: Index | None = None) -> str:
        """An expression for `width` neighbours along `axis`.

        With `count` (at least 1) only that many are read, and the other lanes repeat the last.
        """
        if width == 1:
            return self.load(*index)
        lanes = []
        for lane in range(width):
            step = f"min({lane}, (int)({count}) - 1)" if lane and count is not None else lane
            lanes.append(self.load(*_advance(index, axis, step)))
        return f"({self.type.vector(width)})({', '.join(lanes)})"

    def vload_some(
        self, width: int, *index: Index, axis: int = -1, count: Index | None = None
    ) -> str:
        """As `vload`, but the lanes past `count` may hold anything, which can be much faster."""
        return self.vload(width, *index, axis=axis, count=count)


class Finish:
    """What becomes of a value that a template stores: a function of it and of other sources, which
    are read at the same index. In `sources`, None stands for the value.

    `scalar` is the function's name. `vector` defines it for a width, if it has such a form.
    """

    def __init__(
        self,
        scalar: str,
        vector: Callable[[int], str] | None,
        sources: Sequence[Source | None],
        operations: int,
        rounder: str = "",
    ) -> None:
        self._scalar, self._vector, self._sources, self._rounder = scalar, vector, sources, rounder
        self.has_vectors = vector is not None and not rounder
        self.operations = operations  # roughly, in instructions

    def template_state(self) -> object:
        """The kernel's preamble has the scalar function, and the vector ones follow from that."""
        return self._scalar, self.has_vectors, self._sources, self._rounder, self.operations

    def __call__(self, value: str, index: Sequence[Index]) -> str:
        values = (x.load(*index) if x else f"{self._rounder}({value})" for x in self._sources)
        return f"{self._scalar}({', '.join(values)})"

    def of_vector(
        self, width: int, value: str, index: Sequence[Index], axis: int, count: Index | None
    ) -> str:
        assert self._vector is not None
        values = (
            x.vload_some(width, *index, axis=axis, count=count) if x else value
            for x in self._sources
        )
        return f"{self._vector(width)}({', '.join(values)})"


class HostScalar(Source):
    """A kernel argument, the same at every index. It prints as the name of its C variable."""

    def __init__(self, arguments: Arguments, value: Value) -> None:
        self._arguments, self._value = arguments, value
        self.value_dtype = value.dtype

    def __str__(self) -> str:
        return self.load()

    def template_state(self) -> object:
        return self._value.name, self.value_dtype

    def load(self, *index: Index) -> str:
        self._arguments.requests.append((self, "load", ()))
        self._arguments.values[self._value.name] = self._value
        return self._value.name

    def vload(self, width: int, *index: Index, axis: int = -1, count: Index | None = None) -> str:
        return f"({self.type.vector(width)})({self.load()})"


class Fused(Source):
    """A scalar expression of other sources, evaluated where it is loaded."""

    def __init__(self, function: str, sources: Sequence[Source], dtype: DType) -> None:
        self._function, self._sources, self.value_dtype = function, sources, dtype

    def template_state(self) -> object:
        return vars(self)

    def load(self, *index: Index) -> str:
        return f"{self._function}({', '.join(source.load(*index) for source in self._sources)})"


class Strided:
    """Index arithmetic. The strides of the `fixed` axes are in the source. So are strides of 0 and
    1, unless the kernel is general."""

    def __init__(self, arguments: Arguments, name: str, view: View, fixed: Collection[int]) -> None:
        self._arguments, self.name, self.view = arguments, name, view
        self._fixed = {axis % view.ndim for axis in fixed}

    @property
    def ndim(self) -> int:
        return self.view.ndim

    @property
    def shape(self) -> Shape:
        """The extents as numbers. A template that prints one is compiled for each value."""
        self._arguments.requests.append((self, "shape", ()))
        return self.view.shape

    def dim(self, axis: int) -> str:
        """The name of a run-time extent."""
        extent = self.view.shape[axis]
        self._arguments.requests.append((self, "dim", (axis,)))
        return self._arguments.size(f"xlk_n{axis % self.ndim}_{self.name}", extent)

    def stride(self, axis: int) -> str:
        stride, axis = self.view.strides[axis], axis % self.ndim
        if self._is_known(axis):
            return parenthesize(stride)
        self._arguments.requests.append((self, "stride", (axis,)))
        return self._arguments.size(f"xlk_stride{axis}_{self.name}", stride)

    def _is_known(self, axis: int) -> bool:
        is_plain = self.view.strides[axis] in (0, 1) and not self._arguments.general
        return is_plain or axis % self.ndim in self._fixed

    def is_unit(self, axis: int) -> bool:
        """Whether neighbours along `axis` are known to be neighbours in memory."""
        return self.view.strides[axis] == 1 and self._is_known(axis)

    def offset(self, *index: Index) -> str:
        if len(index) != self.ndim:
            raise ValueError(f"{self.name} has shape {self.shape} but got {len(index)} indices")
        terms = []
        for axis, at in enumerate(index):
            if str(at) != "0" and (stride := self.stride(axis)) != "0":
                # The cast keeps an unsigned or 32-bit index from wrapping.
                term = str(at) if isinstance(at, int) else f"(xlk_index){parenthesize(at)}"
                terms.append(term if stride == "1" else f"{term} * {stride}")
        return " + ".join(terms) or "0"


class Counter(Strided, Source):
    """A source without memory, whose element is its own offset: a coordinate or a flat index."""

    def __init__(self, arguments: Arguments, name: str, view: View, fixed: Collection[int]) -> None:
        super().__init__(arguments, name, view, fixed)
        self.value_dtype = view.dtype

    def load(self, *index: Index) -> str:
        start: Index = self.view.offset
        if self.view.offset not in range(_MAX_LITERAL) or self._arguments.general:
            self._arguments.requests.append((None, "", ()))
            start = self._arguments.size(f"xlk_o_{self.name}", self.view.offset)
        return self.type.cast(f"{start} + " * bool(start) + self.offset(*index))


class Operand(Strided, Source):
    """A tensor in device memory. Values are converted between `dtype` and `value_dtype`."""

    def __init__(
        self,
        arguments: Arguments,
        name: str,
        view: View,
        fixed: Collection[int],
        value_dtype: DType,
        writable: bool = False,
        finish: Finish | None = None,
    ) -> None:
        super().__init__(arguments, name, view, fixed)
        self.dtype, self.value_dtype = view.dtype, value_dtype
        self._writable, self._finish = writable, finish

    @property
    def storage(self) -> CType:
        return ctype.storage_type(self.dtype)

    @property
    def is_plain(self) -> bool:
        """Whether nothing is fused into it, so that a template may as well use `pointer`."""
        return self._finish is None

    def template_state(self) -> object:
        strides = self.view.strides
        known = repr([strides[a] if self._is_known(a) else None for a in range(self.ndim)])
        return self.name, known, self.dtype, self.value_dtype, self._writable, self._finish

    @property
    def _base(self) -> str:
        return self.declare()

    def declare(self) -> str:
        """Makes the tensor an argument of the kernel, and gives the pointer's name."""
        self._arguments.requests.append((self, "declare", ()))
        self._arguments.pointers[self.name] = Pointer(self.name, self.view, self._writable)
        return f"xlk_p_{self.name}"

    def pointer(self, *index: Index) -> str:
        """The address of an element, as a `__global` pointer to `storage`."""
        return f"({self._base} + {self.offset(*index)})"

    def prefetch(self, *index: Index, ahead: Index = 0) -> str:
        """A statement, less its semicolon. Unlike `pointer`, it does not stand in fusion's way."""
        return f"xlk_prefetch_{self.storage}({self.pointer(*index)} + {ahead})"

    def load(self, *index: Index) -> str:
        value = ctype.decode(f"{self._base}[{self.offset(*index)}]", self.dtype)
        return ctype.convert(value, self.dtype, self.value_dtype)

    def vload(self, width: int, *index: Index, axis: int = -1, count: Index | None = None) -> str:
        vector = self.type.vector(width)
        if width > 1 and self.view.strides[axis] == 0 and self._is_known(axis):
            return f"({vector})({self.load(*index)})"
        if width == 1 or not _is_plain(self.dtype, self.value_dtype):
            return super().vload(width, *index, axis=axis, count=count)
        if not self.is_unit(axis):
            if not self._arguments.general:
                return super().vload(width, *index, axis=axis, count=count)
            given = f"{self.pointer(*index)}, {self.stride(axis)}, {count or width}"
            raw = f"xlk_load_strided_{self.storage.vector(width)}({given})"
        elif count is None:
            raw = self._whole_vector(width, self.pointer(*index))
        else:
            raw = f"xlk_load_part_{self.storage.vector(width)}({self.pointer(*index)}, {count})"
        return self.decode(raw, width)

    def vload_some(
        self, width: int, *index: Index, axis: int = -1, count: Index | None = None
    ) -> str:
        is_decoded = self.value_dtype in (self.dtype, dtypes.compute_dtype(self.dtype))
        if count is None or width == 1 or not self.is_unit(axis) or not is_decoded:
            return self.vload(width, *index, axis=axis, count=count)
        return self.read_vector(width, self.pointer(*index), count)

    def read_vector(self, width: int, address: str, count: Index | None = None) -> str:
        """As `vload_some`, from an address that a template has worked out from `pointer`."""
        if width == 1:
            return self.decode(f"*({address})", 1)
        raw = self._whole_vector(width, address)
        if count is not None:
            raw = f"xlk_load_some_{self.storage.vector(width)}({address}, {count})"
        return self.decode(raw, width)

    def _whole_vector(self, width: int, address: str, stored: str = "") -> str:
        """A load or a store. In bands, the kernel's frame defines it by the pointer's alignment."""
        if self._arguments.in_bands and width == 4:
            kind, value = ("STORE", f"{stored}, ") if stored else ("LOAD", "")
            return f"XLK_{kind}_{self.name}({value}{address})"
        return f"vstore{width}({stored}, 0, {address})" if stored else f"vload{width}(0, {address})"

    def decode(self, raw: str, width: int) -> str:
        """From a vector as it is stored to one of `type`."""
        value, vector = ctype.decode(raw, self.dtype, width), self.type.vector(width)
        return value if ctype.compute_type(self.dtype, width) == vector else vector.cast(value)

    def store(self, *index: Index, value: str) -> str:
        """A statement, less its semicolon, that writes one element."""
        if not self._writable:
            raise ValueError(f"{self.name} is an input: it cannot be stored to")
        bits = ctype.encode(self._finished(value, index), self.dtype)
        return f"{self._base}[{self.offset(*index)}] = {bits}"

    def _finished(self, value: str, index: Sequence[Index]) -> str:
        if self._finish:
            return self._finish(value, index)
        return ctype.convert(value, self.value_dtype, self.dtype)

    @property
    def _stores_vectors(self) -> bool:
        """Whether a vector is finished and stored as one, given a unit stride."""
        if self._finish:
            return self._finish.has_vectors
        return self.type == ctype.compute_type(self.dtype) and self.dtype != dtypes.bool_

    @property
    def _operations(self) -> int:
        return self._finish.operations if self._finish else 0

    @property
    def stores_cheaply(self) -> bool:
        """Whether `vstore` is so few instructions that a template may repeat it many times."""
        return self._stores_vectors and self._operations <= _FEW_OPERATIONS

    def _finished_vector(
        self, width: int, value: str, index: Sequence[Index], axis: int, count: Index | None
    ) -> str:
        return self._finish.of_vector(width, value, index, axis, count) if self._finish else value

    def vstore(
        self, width: int, *index: Index, value: str, axis: int = -1, count: Index | None = None
    ) -> str:
        """A statement that writes `width` neighbours along `axis`, or the first `count` of them."""
        if width == 1:
            return self.store(*index, value=value)
        if self._writable and self._stores_vectors and self.is_unit(axis):
            value = self._finished_vector(width, value, index, axis, count)
            bits, address = ctype.encode(value, self.dtype, width), self.pointer(*index)
            if count is None:
                return self._whole_vector(width, address, bits)
            return f"xlk_store_part_{self.storage.vector(width)}({bits}, {address}, {count})"
        return self._store_lanes(width, index, value, axis, count)

    def _store_lanes(
        self, width: int, index: Sequence[Index], value: str, axis: int, count: Index | None
    ) -> str:
        """A loop that the compiler vectorises, so that a fused expression can stay scalar C."""
        store = self.store(*_advance(index, axis, "xlk_lane"), value="xlk_lanes[xlk_lane]")
        limit = width if count is None else f"min({width}, (int)({count}))"
        if count is not None and self._arguments.is_for_gpu:  # so that it unrolls into registers
            limit, store = width, f"if (xlk_lane < (int)({count})) {store}"
        return (
            f"do {{\n{self.type} xlk_lanes[{width}];\nvstore{width}({value}, 0, xlk_lanes);\n"
            f"XLK_VECTORIZE({width})\n"
            f"for (int xlk_lane = 0; xlk_lane < {limit}; xlk_lane++) {store};\n}} while (0)"
        )


class TableAddress(Source):
    """The address of a tensor's first element, whatever the index."""

    def __init__(self, operand: Operand) -> None:
        self._operand, self.value_dtype = operand, operand.dtype

    def load(self, *index: Index) -> str:
        return self._operand.pointer(*[0] * self._operand.ndim)


def is_stride(size: str) -> bool:
    """Whether this is the name of a hook's run-time stride."""
    return size.startswith("xlk_stride")


def _advance(index: Sequence[Index], axis: int, step: Index) -> list[Index]:
    moved = list(index)
    if step != 0:
        moved[axis] = f"(xlk_index){parenthesize(moved[axis])} + {step}"
    return moved


def _is_plain(source: DType, target: DType) -> bool:
    """Whether `astype` is C's own conversion, which also exists for vectors."""
    if target == dtypes.bool_:
        return source == target
    return dtypes.is_float(target) or not dtypes.is_float(source)
