"""A kernel's source: its body, and what is written around that."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from xlk.compiler.codegen import library
from xlk.compiler.codegen.arguments import Value
from xlk.compiler.codegen.ctype import CType
from xlk.compiler.codegen.environment import environment, indent
from xlk.compiler.codegen.hooks import is_stride
from xlk.core.layout import Shape
from xlk.core.target import Target

_FORCED_LOOP = re.compile(r"XLK_VECTORIZE\((?!1\))")


class Parameter(NamedTuple):
    name: str
    type: CType
    writable: bool
    is_unique: bool
    is_aligned: bool = False  # for vectors of four


class Frame(NamedTuple):
    """See program/program.cl.j2."""

    name: str
    pointers: tuple[Parameter, ...]
    fields: tuple[Value, ...]
    sizes: tuple[str, ...]
    spills: bool
    local: Shape
    wide: bool
    has_doubles: bool
    preamble: tuple[str, ...]
    body: str
    room: int | None = None
    is_member: bool = False


@lru_cache(maxsize=1024)
def source_of(frame: Frame, target: Target) -> str:
    code = "\n".join([*frame.preamble, frame.body])
    functions = library.definitions(code, target)
    whole = "\n".join([code, *functions])
    names_doubles = "double" in whole and bool(re.search(r"\bdouble\d*\b", whole))
    widths = re.findall(r"v(?<!\wv)(?:load|store)(4|8|16)\(", whole) if target.inline_math else []
    is_narrow = target.inline_math and target.vector_width == 8
    conversions = re.findall(r"convert_([a-z]+(?:8|16))\(", whole) if is_narrow else []
    is_forced = target.inline_math and _FORCED_LOOP.search(whole)
    source = environment.get_template("program/program.cl.j2").render(
        frame._asdict(),
        target=target,
        fp64=target.fp64 and (frame.has_doubles or names_doubles),
        hidden=[x for x in frame.sizes if is_forced and is_stride(x)],
        steers="XLK_KEEP" in code,
        vector_widths=sorted(set(widths)),
        conversions=sorted(set(conversions)),
        functions=[*functions, *frame.preamble],
    )
    return indent(source)
