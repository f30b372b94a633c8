"""Inline overloads of the built-in functions, so that a loop around users' scalar C vectorises."""

from __future__ import annotations

from collections.abc import Collection

from xlk.codegen import library
from xlk.codegen.kernel import Kernel

_ARITY = {
    **dict.fromkeys(
        "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp10 exp2 expm1 fabs "
        "floor log log10 log1p log2 rint round rsqrt sign sin sinh sqrt tan tanh trunc".split(),
        1,
    ),
    **dict.fromkeys("atan2 copysign fmax fmin fmod hypot max min pow powr step".split(), 2),
    **dict.fromkeys("clamp mad mix smoothstep".split(), 3),
}


def define_overloads(kernel: Kernel, words: Collection[str]) -> None:
    """Overloads, for float, each built-in among `words` that the library has inline."""
    used = sorted(_ARITY.keys() & set(words))
    functions = {name: _ARITY[name] for name in used if library.is_inlined(name, kernel.target)}
    if functions:
        kernel.define(kernel.render("overloads.cl.j2", functions=functions))
