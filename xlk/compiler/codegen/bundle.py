"""Several kernels as one program, because much of the cost of a build is fixed."""

from __future__ import annotations

import re
from collections.abc import Sequence

from xlk.compiler.codegen.environment import environment

# Generated source is indented, so a declaration at file scope starts its line.
_DECLARED = re.compile(
    r"^(?:XLK_INLINE|static|void|__constant)\b.*?(\w+) ?(?:\((?!\()|\[|=)"
    r"|^(?:typedef\b.*|\}) (\w+)(?: __attribute__.*)?;",
    re.MULTILINE,
)
_MACRO = re.compile(r"^\s*#\s*define\s+(?!v(?:load|store)\d|convert_)(\w+)", re.MULTILINE)


def suffix(number: int) -> str:
    """What the names of a bundle's kernel end in."""
    return f"__{number}"


def _names(source: str) -> tuple[list[str], list[str]]:
    """Those that it declares at file scope, and those of its macros."""
    macros = set(_MACRO.findall(source))
    return sorted({a or b for a, b in _DECLARED.findall(source)} - macros), sorted(macros)


def renamed(source: str, number: int) -> str:
    """With a suffix written into its names, so that it can be part of a kernel of a bundle."""
    names, macros = _names(source)
    text = re.sub(rf"\b(?:{'|'.join(names)})\b", rf"\g<0>{suffix(number)}", source)
    return "\n".join([text, *(f"#undef {name}" for name in macros)])


def bundle(sources: Sequence[str]) -> str:
    """The preprocessor keeps each source's file-scope names apart."""
    parts = [(source, suffix(number), *_names(source)) for number, source in enumerate(sources)]
    return environment.get_template("program/bundle.cl.j2").render(parts=parts)
