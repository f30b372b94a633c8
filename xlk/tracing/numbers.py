"""Host numbers whose values change from call to call, and the arithmetic on them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

import xlk
from xlk import interception
from xlk.dtypes import Deferred, describe_scalar


def _arithmetic(function: Callable[[Any, Any], Any], name: str) -> tuple[Any, Any]:
    """The forward and reflected forms. With a host array, the work is the device's."""

    def combine(a: Any, b: Any) -> Any:
        if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
            return getattr(xlk, name)(a, b)
        if describe_scalar(a) and describe_scalar(b):
            return interception.compute(function, a, b)
        return NotImplemented

    return lambda self, other: combine(self, other), lambda self, other: combine(other, self)


def _unary(function: Callable[..., Any]) -> Any:
    return lambda self, *arguments: interception.compute(function, self, *arguments)


def _comparison(function: Callable[[Any, Any], Any], name: str) -> Any:
    return _arithmetic(function, name)[0]


class Number(Deferred):
    """A float or NumPy scalar argument while it is traced. It is no `float`, on purpose: `math.sin`
    would take the value of one without a word, and that value would be frozen."""

    __slots__ = ("names", "owner", "slot")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, example: Any, slot: int, owner: object, names: frozenset[str]) -> None:
        self.example, self.slot, self.owner = example, slot, owner
        self.names = names  # of the arguments that it depends on

    __add__, __radd__ = _arithmetic(operator.add, "add")
    __sub__, __rsub__ = _arithmetic(operator.sub, "subtract")
    __mul__, __rmul__ = _arithmetic(operator.mul, "multiply")
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv, "divide")
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, "floor_divide")
    __mod__, __rmod__ = _arithmetic(operator.mod, "remainder")
    __pow__, __rpow__ = _arithmetic(operator.pow, "pow")
    __and__, __rand__ = _arithmetic(operator.and_, "bitwise_and")
    __or__, __ror__ = _arithmetic(operator.or_, "bitwise_or")
    __xor__, __rxor__ = _arithmetic(operator.xor, "bitwise_xor")
    __lshift__, __rlshift__ = _arithmetic(operator.lshift, "bitwise_left_shift")
    __rshift__, __rrshift__ = _arithmetic(operator.rshift, "bitwise_right_shift")
    __lt__, __le__ = _comparison(operator.lt, "less"), _comparison(operator.le, "less_equal")
    __gt__, __ge__ = _comparison(operator.gt, "greater"), _comparison(operator.ge, "greater_equal")
    __eq__, __ne__ = _comparison(operator.eq, "equal"), _comparison(operator.ne, "not_equal")
    __neg__, __pos__ = _unary(operator.neg), _unary(operator.pos)
    __abs__, __round__ = _unary(abs), _unary(round)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """`np.cos(angle)` and `np.float32(2) * gain` stay run-time values too."""
        if method != "__call__" or options or ufunc.nout != 1:
            self._refuse()
        inputs = tuple(x[()] if isinstance(x, np.ndarray) and not x.ndim else x for x in inputs)
        if all(map(describe_scalar, inputs)):
            return interception.compute(ufunc, *inputs)
        return getattr(xlk, ufunc.__name__, self._refuse)(*inputs)

    def _refuse(self, *arguments: object, **keywords: object) -> NoReturn:
        names = tuple(sorted(self.names))
        advice = f"name it in jit(static={names})" if names else "compute it outside the function"
        raise TypeError(
            f"{' and '.join(names) or 'this number'} changes at each call of a jitted function, so "
            "it can be an operand, in arithmetic or in a NumPy ufunc, but Python cannot branch on "
            f"it or read it. Use xlk.where, or {advice}"
        )

    __bool__ = __float__ = __int__ = __index__ = __complex__ = __array__ = _refuse
    __format__ = __str__ = __floor__ = __ceil__ = __trunc__ = _refuse

    def __repr__(self) -> str:
        return f"<run-time {type(self.example).__name__}>"
