"""The vector form of a float32 expression, for those ops that have one.

Other expressions reach vectors as a loop over the lanes, for the compiler to vectorise again. That
is as exact, but it builds slowly, and is slow for a vector that is only partly filled.
"""

from __future__ import annotations

import re
from dataclasses import replace

from xlk.compiler.codegen import expression as ex
from xlk.compiler.codegen.ctype import CType, compute_type
from xlk.compiler.codegen.ops import OPS
from xlk.core import dtypes

# The C of these means the same for a vector as for each of its lanes.
_ARITHMETIC = """
    add subtract multiply divide reciprocal square negative identity abs maximum minimum clip
    relu leaky_relu hardsigmoid hardswish sigmoid silu gelu gelu_tanh
""".split()
_COMPARISONS = "equal not_equal less less_equal greater greater_equal".split()
_LONG = 20  # instructions, of an op that takes an exponential


def _codes(names: list[str]) -> set[str]:
    return {str(OPS[name].floats).replace("{T}", "float") for name in names}


_VALUES, _MASKS, _CHOICES = _codes(_ARITHMETIC), _codes(_COMPARISONS), _codes(["where"])


def _plain(code: str) -> str:
    """Without a cast that does nothing to a float."""
    return re.sub(r"^\(float\)\((.*)\)$", r"\1", code)


def _is_float(x: ex.Expression) -> bool:
    return x.dtype == dtypes.float32 and not isinstance(x, ex.Table)


def _has_form(x: ex.Expression) -> bool:
    if isinstance(x, ex.Arg):
        return _is_float(x)
    if x.code in _CHOICES:
        mask, *values = x.args
        return (
            isinstance(mask, ex.Operation) and mask.code in _MASKS and all(map(_is_float, values))
        )
    is_known = _plain(x.code) in _VALUES if _is_float(x) else x.code in _MASKS
    return is_known and all(map(_is_float, x.args))


def unrounded(expression: ex.Expression) -> ex.Expression:
    """Without a last cast of a float32 to 16 bits, which the store does anyway."""
    is_cast = isinstance(expression, ex.Operation) and expression.code == "{0}"
    if is_cast and expression.dtype in (dtypes.float16, dtypes.bfloat16):
        (value,) = expression.args  # type: ignore[union-attr]
        return value if _is_float(value) else expression
    return expression


def has_vector_form(expression: ex.Expression) -> bool:
    return _is_float(expression) and all(map(_has_form, ex.in_order(expression)))


def has_float_ends(expression: ex.Expression) -> bool:
    """Whether it takes and gives only what is computed in float32, whatever it does between."""
    ends = [expression, *ex.arguments(expression)]
    is_float = (dtypes.compute_dtype(x.dtype) == dtypes.float32 for x in ends)
    return all(is_float) and not any(isinstance(x, ex.Table) for x in ends)


def lane_by_lane(name: str, scalar: str, count: int, vector: CType) -> str:
    """A function of `count` vectors that calls `scalar` for each lane. On a GPU that costs nothing,
    and lets the vectors be loaded and stored whole."""
    parameters = ", ".join(f"{vector} a{n}" for n in range(count))
    lanes = (", ".join(f"a{n}.s{lane}" for n in range(count)) for lane in range(vector.width))
    results = ", ".join(f"{scalar}({arguments})" for arguments in lanes)
    return f"XLK_INLINE {vector} {name}({parameters}) {{\nreturn ({vector})({results});\n}}"


def operations(expression: ex.Expression) -> int:
    """About how many instructions it takes."""
    codes = [x.code for x in ex.in_order(expression) if isinstance(x, ex.Operation)]
    return sum(_LONG if re.search("sigmoid_|silu|gelu", code) else 1 for code in codes)


def render_function(name: str, expression: ex.Expression, width: int) -> str:
    """As `ex.render_function`, with a vector for each leaf."""
    vector = compute_type(dtypes.float32, width)
    leaves = ex.arguments(expression)
    # A comparison of vectors gives signed lanes of the same size.
    converted: dict[int, ex.Expression] = {}
    for x in ex.in_order(expression):
        if isinstance(x, ex.Operation):
            converted[id(x)] = replace(
                x,
                code=_plain(x.code).replace("_float(", f"_{vector}("),
                args=tuple(converted.get(id(arg), arg) for arg in x.args),
                dtype=x.dtype if _is_float(x) else dtypes.int32,
            )
    result = converted.get(id(expression), leaves[0])
    return ex.render_function(name, result, width=width)
