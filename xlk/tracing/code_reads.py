"""What a piece of Python code may read and write, found from the names in its bytecode.

The answer errs towards too much. A name that is watched for nothing costs a check at each call,
but one that is missed would freeze a value.
"""

from __future__ import annotations

import dis
import functools
import re
import types
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# A use of a container is one of these two, or else the string of the one item that is taken.
ANY_USE, APPEND = object(), object()
UNKNOWN = "?"  # in place of a name, where the operand is no simple chain of them

_REFLECTING = frozenset(("getattr", "hasattr", "setattr", "delattr", "vars", "dir"))
_LOOKAHEAD = 6  # tokens
_NAME = re.compile(r"[^\W\d]\w*")


class _Token(NamedTuple):
    """An instruction, in terms that are the same for each version of Python."""

    kind: str
    value: Any = None


@dataclass
class CodeReads:
    globals: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    stored: set[str] = field(default_factory=set)  # globals, attributes and keys that it assigns
    uses: defaultdict[str, set[object]] = field(default_factory=lambda: defaultdict(set))
    imports: set[tuple[str, int]] = field(default_factory=set)  # (name, leading dots)
    # The objects whose attributes it takes by computed names, and those that it gives to `type`.
    reflected: set[str] = field(default_factory=set)
    typed: set[str] = field(default_factory=set)
    taken_whole: set[str] = field(default_factory=set)  # compared, or turned into text
    parameters: set[str] = field(default_factory=set)  # those that are never rebound
    compares_identity: bool = False

    def update(self, other: CodeReads) -> None:
        self.attributes |= other.attributes
        self.stored |= other.stored
        self.reflected |= other.reflected
        self.taken_whole |= other.taken_whole
        for name, uses in other.uses.items():
            self.uses[name] |= uses


@functools.lru_cache(maxsize=4096)
def reads_of(code: types.CodeType) -> CodeReads:
    """For the code alone: a function inside it is looked at when it is called."""
    tokens = [*_tokens(code), *[_Token("other")] * _LOOKAHEAD]
    found = CodeReads()
    count = code.co_argcount + code.co_kwonlyargcount
    found.parameters = set(code.co_varnames[:count])
    # A cached property is stored under the name of its function.
    found.attributes.add(code.co_name)
    found.stored.add(code.co_name)
    for at, (kind, value) in enumerate(tokens[:-_LOOKAHEAD]):
        if kind in ("global", "store global"):
            found.globals.add(value)
        elif kind in ("attribute", "store attribute"):
            found.attributes.add(value)
        elif kind == "import":
            found.imports.add((value, tokens[at - 2].value))
        elif kind == "store local":
            found.parameters.discard(value)
        elif kind == "is":
            found.compares_identity |= not _is_constant(tokens[at - 1])
        elif kind in ("compare", "format"):
            found.taken_whole.update(_last_operands(tokens, at, 2 if kind == "compare" else 1))
        elif kind == "constant":
            _note_strings(value, tokens[at + 1].kind, found)
        if kind in ("store global", "store attribute") or (
            kind == "store local" and value in code.co_freevars
        ):
            found.stored.add(value)
        if kind in ("global", "attribute", "local") or tokens[at + 1].kind == "item":
            _note_use(tokens, at, found)
    if found.reflected & {*code.co_varnames, *code.co_cellvars} - found.parameters:
        found.reflected.add(UNKNOWN)
    return found


def _note_strings(constant: Any, following: str, found: CodeReads) -> None:
    """A string may name an attribute: for `getattr`, in a `match`, or as in "{0.gain}"."""
    if isinstance(constant, tuple | frozenset):
        for item in constant:
            _note_strings(item, "other", found)
    elif isinstance(constant, str) and following == "store item":
        found.stored.add(constant)
    elif isinstance(constant, str) and following != "item":
        is_prose = " " in constant and "{" not in constant
        for name in () if is_prose else _NAME.findall(constant):
            found.attributes.add(name)
            found.uses[name].add(ANY_USE)


def _note_use(tokens: list[_Token], at: int, found: CodeReads) -> None:
    """For a value that is loaded by name, or as an item with a constant key."""
    kind, name = tokens[at]
    if not isinstance(name, str):
        return
    after = at + 2 if kind == "constant" else at + 1
    found.uses[name].add(_use(tokens[after : after + 4]))
    if kind == "global" and name == "type":
        found.typed.add(_operand(tokens, after)[0])
    elif kind == "global" and name in ("str", "repr"):
        found.taken_whole.add(_operand(tokens, after)[0])
    elif kind == "global" and name == "id":
        found.compares_identity = True
    elif kind == "global" and name in _REFLECTING:
        operand, end = _operand(tokens, after)
        is_named = tokens[end].kind == "constant" and tokens[end + 1].kind in ("call", "constant")
        if not (is_named and name in ("getattr", "hasattr")):
            found.reflected.add(operand)
    elif kind == "global" and name in ("globals", "eval"):
        found.reflected.add(name)
    elif kind == "attribute" and name in ("__dict__", "__getattribute__", "__match_args__"):
        before = tokens[at - 1]
        found.reflected.add(before.value if before.kind in _LOADS else UNKNOWN)


_LOADS = ("global", "local", "attribute")


def _use(following: list[_Token]) -> object:
    kinds = [token.kind for token in following]
    first, second = following[0].value, following[1].value
    if kinds[0] == "constant" and kinds[1] in ("item", "store item") and isinstance(first, str):
        return first
    if kinds[0] == "attribute" and first == "append":
        return APPEND
    if kinds[:2] == ["attribute", "constant"] and first == "get" and isinstance(second, str):
        return second if kinds[2] == "call" or kinds[2:] == ["constant", "call"] else ANY_USE
    return ANY_USE


def _operand(tokens: list[_Token], at: int) -> tuple[str, int]:
    """The last name of a call's first operand, such as `self.settings`, and where that ends."""
    if tokens[at].kind not in ("global", "local"):
        return UNKNOWN, at
    while tokens[at + 1].kind == "attribute":
        at += 1
    following = tokens[at + 1]
    is_whole = following.kind in ("call", "global", "local", "constant")
    is_whole &= tokens[at + 2].kind != "item"
    return tokens[at].value if is_whole else UNKNOWN, at + 1


def _last_operands(tokens: list[_Token], at: int, count: int) -> Iterator[str]:
    """The last names of an instruction's operands, as far back as those are chains of names."""
    for _ in range(count):
        if tokens[at - 1].kind not in _LOADS:
            return
        yield tokens[at := at - 1].value
        while tokens[at].kind == "attribute":
            at -= 1


def _is_constant(token: _Token) -> bool:
    """None, or what is written in capitals, such as a member of an enum."""
    if token.kind == "constant":
        return token.value is None
    return token.kind in _LOADS and token.value.isupper()


_KINDS = {
    "LOAD_GLOBAL": "global", "LOAD_NAME": "global", "STORE_GLOBAL": "store global",
    "DELETE_GLOBAL": "store global", "LOAD_ATTR": "attribute", "LOAD_METHOD": "attribute",
    "LOAD_SUPER_ATTR": "attribute", "IMPORT_FROM": "attribute", "STORE_ATTR": "store attribute",
    "DELETE_ATTR": "store attribute", "LOAD_DEREF": "local", "STORE_DEREF": "store local",
    "DELETE_DEREF": "store local", "STORE_FAST": "store local", "LOAD_CONST": "constant",
    "LOAD_SMALL_INT": "constant", "BINARY_SUBSCR": "item", "STORE_SUBSCR": "store item",
    "IS_OP": "is", "IMPORT_NAME": "import", "CALL": "call", "CALL_FUNCTION": "call",
    "CALL_METHOD": "call", "COMPARE_OP": "compare", "FORMAT_VALUE": "format",
    "FORMAT_SIMPLE": "format", "CONVERT_VALUE": "format",
}  # fmt: skip
_IGNORED = frozenset(("EXTENDED_ARG", "PUSH_NULL", "PRECALL", "NOP", "NOT_TAKEN"))


def _tokens(code: types.CodeType) -> list[_Token]:
    tokens = []
    for step in dis.get_instructions(code):
        name, value = step.opname, step.argval
        if "_FAST" in name:  # one instruction may do two things, as in STORE_FAST_LOAD_FAST
            verbs = re.findall("LOAD|STORE|DELETE", name)
            for verb, local in zip(verbs, value if len(verbs) > 1 else [value], strict=True):
                tokens.append(_Token("local" if verb == "LOAD" else "store local", local))
        elif name == "BINARY_OP" and step.argrepr == "[]":
            tokens.append(_Token("item"))
        elif name == "MATCH_CLASS" and value:  # its positional patterns name no attribute
            tokens += [_Token("other"), _Token("attribute", "__match_args__")]
        elif name not in _IGNORED:
            tokens.append(_Token(_KINDS.get(name, "other"), value))
    return tokens
