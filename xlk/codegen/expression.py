"""Typed scalar graphs, and the C function that evaluates one.

Each node rounds or wraps to its dtype, and no two nodes are contracted into an FMA, so a fused
graph gives the bits that its ops give one by one.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from xlk import dtypes
from xlk.codegen import ctype
from xlk.dtypes import DType, Scalar


@dataclass(frozen=True)
class Arg:
    """Operand number `index`. `weak` marks a host scalar whose dtype is not settled yet."""

    index: int
    dtype: DType
    weak: Scalar | None = None


@dataclass(frozen=True)
class Node:
    """`code` is a C expression in `{0}`, `{1}`, ..., of `dtype`'s compute type."""

    code: str
    args: tuple[Expression, ...]
    dtype: DType
    exact: bool = False  # the value needs no rounding to a narrow float
    # The same value as (test, value) pairs, whose tests read only host scalars; the last has none.
    # A CPU map makes a loop for each, as a vectorised choice would compute every branch.
    cases: tuple[tuple[Node | None, Node], ...] = ()


Expression: TypeAlias = Arg | Node


def promotion_operand(x: Expression) -> DType | Scalar:
    return x.weak if isinstance(x, Arg) and x.weak else x.dtype


def cast(x: Expression, dtype: DType) -> Expression:
    """`astype`. A weak scalar is converted on the host, where an int out of range is an error."""
    if isinstance(x, Arg) and x.weak:
        return Arg(x.index, dtype)
    if x.dtype == dtype:
        return x
    return Node(ctype.convert("{0}", x.dtype, dtype), (x,), dtype)


def saturate(x: Expression, dtype: DType) -> Expression:
    x = cast(x, x.dtype)
    return x if x.dtype == dtype else Node(ctype.saturate("{0}", x.dtype, dtype), (x,), dtype)


def widen(x: Expression, dtype: DType) -> Expression:
    """An operand of arithmetic in `dtype`: an integer skips the rounding to a narrow float."""
    if isinstance(x, Arg) and x.weak:
        return cast(x, dtype)
    return x if x.dtype == dtype else cast(x, dtypes.compute_dtype(dtype))


def arguments(expression: Expression) -> list[Arg]:
    """The distinct leaves, in the order in which `render_function` takes them."""
    return sorted((x for x in _in_order(expression) if isinstance(x, Arg)), key=lambda x: x.index)


def _in_order(expression: Expression) -> list[Expression]:
    """Each node once, after its arguments. Nodes go by identity: hashing one walks its tree."""
    ordered: dict[object, Expression] = {}

    def visit(x: Expression) -> None:
        if _key(x) not in ordered:
            for arg in x.args if isinstance(x, Node) else ():
                visit(arg)
            ordered[_key(x)] = x

    visit(expression)
    return list(ordered.values())


def _key(x: Expression) -> object:
    return x if isinstance(x, Arg) else id(x)


def render_function(name: str, expression: Expression, *, round_result: bool = True) -> str:
    """`round_result` may be off where the value is next stored in its own dtype."""
    leaves = arguments(expression)
    names: dict[object, str] = {leaf: f"a{i}" for i, leaf in enumerate(leaves)}
    parameters = ", ".join(f"{ctype.compute_type(x.dtype)} {names[x]}" for x in leaves)
    lines = [f"XLK_INLINE {ctype.compute_type(expression.dtype)} {name}({parameters or 'void'}) {{"]
    nodes = (x for x in _in_order(expression) if isinstance(x, Node))
    for number, node in enumerate(nodes):
        code = node.code.format(*(names[_key(arg)] for arg in node.args))
        if not node.exact and (round_result or node is not expression):
            code = ctype.rounded(code, node.dtype)
        names[_key(node)] = f"t{number}"
        lines.append(f"const {ctype.compute_type(node.dtype)} t{number} = {code};")
    return "\n".join([*lines, f"return {names[_key(expression)]};", "}"])
