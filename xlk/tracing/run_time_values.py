"""Stand-ins for the numbers and NumPy arrays that may differ from call to call.

Arithmetic on one is recorded, to be done again at each replay. Where Python needs the value itself
(`if`, `range`, `float`), the stand-in is fixed: the trace then holds only for that value. Outside
its trace, as in another thread, a stand-in simply acts as its value.

Neither class derives from `float` or `ndarray`, on purpose: C code would read the value without a
word, and it would be frozen.
"""

from __future__ import annotations

import copy
import math
import operator
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

import xlk
from xlk import interception, trees
from xlk.dtypes import Deferred, Scalar, describe_scalar
from xlk.tensor import Tensor
from xlk.tracing.host_program import Variable

_RECORDS = "xlk_records"  # the attribute of a `recording` function that has the real one


@dataclass(frozen=True)
class Origin:
    """What a run-time value was computed from."""

    labels: frozenset[str] = frozenset()  # of the arguments and state, for messages
    has_changed: bool = False  # one of them has been seen with two values
    strict: frozenset[str] = frozenset()  # arguments that Python may not read

    def __or__(self, other: Origin) -> Origin:
        changed = self.has_changed or other.has_changed
        return Origin(self.labels | other.labels, changed, self.strict | other.strict)

    def __str__(self) -> str:
        return " or ".join(sorted(self.labels)) or "a number"


def _computed(function: Callable[..., Any]) -> Any:
    return lambda self, *others: self._compute(function, self, *others)


def _read(function: Callable[..., Any]) -> Any:
    """A method whose result Python needs at once."""
    return lambda self, *others: interception.fixed(self._compute(function, self, *others))


def _arithmetic(function: Callable[[Any, Any], Any], name: str) -> tuple[Any, Any]:
    """The forward and reflected forms. `name` is the xlk function that does the same."""

    def combine(self: RunTimeValue, a: Any, b: Any) -> Any:
        if issubclass(type(a), Tensor) or issubclass(type(b), Tensor):
            return NotImplemented
        if self._is_for_the_device(a, b):
            return getattr(xlk, name)(a, b)
        return self._compute(function, a, b)

    return lambda self, x: combine(self, self, x), lambda self, x: combine(self, x, self)


class RunTimeValue(Deferred):
    __slots__ = ("origin", "token", "variable")

    def __init__(self, example: Any, variable: Variable, origin: Origin, token: object) -> None:
        self.example, self.variable, self.origin = example, variable, origin
        self.token = token  # names its trace, without keeping that alive

    @property
    def _steps(self) -> Any:
        """The `HostSteps` of its trace, if that is being recorded in this thread."""
        steps = getattr(interception.tracer(), "host", None)
        return steps if steps is not None and steps.token is self.token else None

    def _compute(self, function: Callable[..., Any], /, *values: Any, **keywords: Any) -> Any:
        steps = getattr(interception.tracer(), "host", None)
        if steps is None:
            return function(*examples(values), **examples(keywords))
        return steps.compute(function, values, keywords, is_users=True)

    def _fixed(self) -> Any:
        return self.example if self._steps is None else self._steps.fixed(self)

    def _is_for_the_device(self, *operands: Any) -> bool:
        """A bare float argument with a plain array gives a tensor, as an array argument would."""
        is_argument = self.origin.strict and type(self) is RunTimeNumber and self._steps
        return bool(is_argument) and any(np.ndim(examples(x)) for x in operands)

    def described(self) -> Scalar | None:
        if self._steps is not None:
            self._steps.decide(describe_scalar, [self])
        return describe_scalar(self.example)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`. xlk's own code asks `described` where an int and a float differ."""
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if self._steps is not None and not caller.startswith("xlk."):
            self._steps.decide(type, [self])
        return type(self.example)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # such as NumPy's protocols, which would bypass the stand-in
            raise AttributeError(name)
        found = getattr(self.example, name)
        if callable(found):
            return lambda *args, **more: self._compute(_call_method, self, name, *args, **more)
        return self._compute(getattr, self, name)

    __add__, __radd__ = _arithmetic(operator.add, "add")
    __sub__, __rsub__ = _arithmetic(operator.sub, "subtract")
    __mul__, __rmul__ = _arithmetic(operator.mul, "multiply")
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv, "divide")
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, "floor_divide")
    __mod__, __rmod__ = _arithmetic(operator.mod, "remainder")
    __pow__, __rpow__ = _arithmetic(operator.pow, "pow")
    __matmul__, __rmatmul__ = _arithmetic(operator.matmul, "matmul")
    __and__, __rand__ = _arithmetic(operator.and_, "bitwise_and")
    __or__, __ror__ = _arithmetic(operator.or_, "bitwise_or")
    __xor__, __rxor__ = _arithmetic(operator.xor, "bitwise_xor")
    __lshift__, __rlshift__ = _arithmetic(operator.lshift, "bitwise_left_shift")
    __rshift__, __rrshift__ = _arithmetic(operator.rshift, "bitwise_right_shift")
    __lt__, _ = _arithmetic(operator.lt, "less")
    __le__, _ = _arithmetic(operator.le, "less_equal")
    __gt__, _ = _arithmetic(operator.gt, "greater")
    __ge__, _ = _arithmetic(operator.ge, "greater_equal")
    __eq__, _ = _arithmetic(operator.eq, "equal")
    __ne__, _ = _arithmetic(operator.ne, "not_equal")
    __neg__, __pos__ = _computed(operator.neg), _computed(operator.pos)
    __abs__, __invert__ = _computed(abs), _computed(operator.invert)
    __round__, __divmod__ = _computed(round), _computed(divmod)
    __floor__, __ceil__ = _computed(math.floor), _computed(math.ceil)
    __trunc__ = _computed(math.trunc)
    __bool__, __int__, __index__ = _read(bool), _read(int), _read(operator.index)
    __float__, __complex__ = _read(float), _read(complex)
    __str__, __format__ = _read(str), _read(format)

    def __rdivmod__(self, other: Any) -> Any:
        return self._compute(divmod, other, self)

    def __repr__(self) -> str:
        if self._steps is None:
            return repr(self.example)
        text: str = self._steps.decide(repr, [self])
        return text

    def __hash__(self) -> int:
        return hash(self._fixed())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return copy.copy, (self._fixed(),)

    def __copy__(self) -> Any:
        return self._compute(copy.copy, self)

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._fixed(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(issubclass(type(x), Tensor) for x in inputs):
            return NotImplemented
        if method == "__call__" and not options:
            if hasattr(xlk, ufunc.__name__) and self._is_for_the_device(*inputs):
                return getattr(xlk, ufunc.__name__)(*inputs)
            return self._compute(ufunc, *inputs)
        return self._compute(getattr(ufunc, method), *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        if function in (np.shape, np.ndim):
            return function(self.example)
        return self._compute(function, *args, **keywords)


class RunTimeNumber(RunTimeValue):
    __slots__ = ()


class ArrayWritten(Exception):
    """A stand-in cannot be written to, so the function is traced again without one."""

    def __init__(self, labels: frozenset[str]) -> None:
        self.labels = labels


def _write(name: str) -> Any:
    def method(self: RunTimeArray, *operands: Any) -> Any:
        if self._steps is not None:
            raise ArrayWritten(self.origin.labels)
        return getattr(self.example, name)(*examples(operands))

    return method


class RunTimeArray(RunTimeValue):
    """Its shape and dtype are the same at each replay."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    shape, dtype, ndim, size, itemsize, nbytes = (
        property(operator.attrgetter(f"example.{name}"))
        for name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes")
    )
    __getitem__, __contains__ = _computed(operator.getitem), _read(operator.contains)
    __setitem__, __iadd__, __isub__ = _write("__setitem__"), _write("__iadd__"), _write("__isub__")
    __imul__, __itruediv__, __imod__ = (_write(f"__i{x}__") for x in ("mul", "truediv", "mod"))
    __ifloordiv__, __ipow__, __iand__ = (_write(f"__i{x}__") for x in ("floordiv", "pow", "and"))
    __ior__, __ixor__, __imatmul__ = (_write(f"__i{x}__") for x in ("or", "xor", "matmul"))
    __ilshift__, __irshift__ = _write("__ilshift__"), _write("__irshift__")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def __len__(self) -> int:
        return len(self.example)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("example", *RunTimeValue.__slots__):
            object.__setattr__(self, name, value)
        else:
            _write("__setattr__")(self, name, value)


def _call_method(value: Any, name: str, /, *args: Any, **keywords: Any) -> Any:
    return getattr(value, name)(*args, **keywords)


def is_run_time(value: Any) -> bool:
    return issubclass(type(value), RunTimeValue)


def replaced(function: Callable[[RunTimeValue], Any], tree: Any) -> Any:
    """`tree` with `function` of each stand-in in it, also in slices."""

    def leaf(x: Any) -> Any:
        if type(x) is slice:
            return slice(*map(leaf, (x.start, x.stop, x.step)))
        return function(x) if is_run_time(x) else x

    return trees.mapped(leaf, tree)


def examples(tree: Any) -> Any:
    return replaced(lambda x: x.example, tree)


def as_outside_a_trace(value: Any) -> Any:
    """What a stand-in for a number, an array or a part of `math` has taken the place of."""
    if type(value) is RecordingMath:
        return math
    if type(value) is types.FunctionType:
        return vars(value).get(_RECORDS, value)
    return value.example if is_run_time(value) else value


def refuse_reading(origin: Origin) -> NoReturn:
    names = tuple(sorted(origin.strict))
    raise TypeError(
        f"{' and '.join(names)} changes at each call of a jitted function, so it can be an "
        "operand, in arithmetic or in a NumPy ufunc, but Python cannot branch on it or read it. "
        "Use xlk.where, write a matrix as plain lists such as [[1, 0, dx], [0, 1, dy]], or name "
        f"it in jit(static={names})"
    )


def recording(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of the `math` module, which would otherwise fix its operands."""

    def recorded(*values: Any, **keywords: Any) -> Any:
        found = [x for x in values if is_run_time(x) and not x.origin.strict]
        if not found:
            return function(*values, **keywords)
        return found[0]._compute(function, *values, **keywords)

    vars(recorded)[_RECORDS] = function
    return recorded


class RecordingMath:
    """Takes the place of the `math` module while a function is traced."""

    def __getattr__(self, name: str) -> Any:
        found = getattr(math, name)
        return recording(found) if callable(found) else found
