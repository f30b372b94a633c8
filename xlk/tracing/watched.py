"""One holder of state that a traced function can reach: which of its keys matter, what the function
changes there, and how to take that back."""

from __future__ import annotations

import collections
import enum
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from xlk.tracing import holders
from xlk.tracing.code_reads import ANY_USE, APPEND, CodeReads
from xlk.tracing.holders import MISSING, Fields, Holder
from xlk.tracing.host_program import HostProgram, Variable

# Where a jitted method keeps its traces, in the instance.
TRACES_ATTRIBUTE = "_xlk_jit"


class Keys(enum.Enum):
    ATTRIBUTES = enum.auto()
    GLOBALS = enum.auto()
    ITEMS = enum.auto()
    PARTS = enum.auto()  # of a function or a cell, which all matter


@dataclass(frozen=True)
class Way:
    """How a value was reached."""

    label: str
    name: str | None = None  # by which the code loads it; None if it may be used in any way
    is_settable: bool = False  # a stand-in can take its place
    is_setting: bool = False  # a float here is likely to be a slider's
    varies: bool = False  # it, or what holds it, is new at each call


@dataclass(frozen=True)
class Change:
    """`key` is `ALL` for new contents, and `APPEND` for a list of added items."""

    watched: Watched
    key: Any
    new: Any

    @property
    def label(self) -> str:
        whole = self.key is ALL or self.key is APPEND
        return self.watched.way.label if whole else self.watched.label_of(self.key)


ALL = object()


@dataclass(frozen=True)
class StateArray:
    array: Any
    variable: Variable
    label: str
    before: Any = None  # a copy, if the function is able to write to it


@dataclass(eq=False)
class Watched:
    holder: Holder
    keys: Keys
    target: Any
    variable: Any  # a Variable, or the target itself where that is a constant
    way: Way
    is_users: bool = True
    is_namespace: bool = False  # whose `==` and `repr` are C code that reads every attribute
    is_open: bool = False  # every key matters, whatever names the code has
    names: set[str | None] = field(default_factory=set)  # of all the ways to it
    global_names: set[str] = field(default_factory=set)
    variables: dict[Any, Variable] = field(default_factory=dict)  # of the keys that are watched
    stand_ins: dict[Any, Any] = field(default_factory=dict)
    is_guarded_whole: bool = False
    lacks_a_stand_in: bool = False  # the guards then allow values that the trace does not

    def __post_init__(self) -> None:
        self.before = self.holder.contents(self.target)

    def label_of(self, key: Any) -> str:
        if self.keys is Keys.ITEMS:
            return f"{self.way.label}[{key!r:.40}]"
        if self.keys is Keys.ATTRIBUTES:
            return f"{self.way.label}.{key}"
        return key if self.keys is Keys.GLOBALS else self.way.label

    def uses(self, reads: CodeReads) -> set[object]:
        """Of a container. Only a plain dict is watched key by key, and only a list blindly."""
        uses = {ANY_USE} if self.is_open or None in self.names else set()
        uses = uses.union(*(reads.uses.get(name, ()) for name in self.names if name))
        if type(self.target) is dict and APPEND not in uses:
            return uses
        limit = self.target.maxlen if isinstance(self.target, collections.deque) else None
        has_room = self.holder is holders.SEQUENCE and (not limit or len(self.before) + 8 < limit)
        return uses if not uses or (uses == {APPEND} and has_room) else {ANY_USE}

    def named(self, reads: CodeReads) -> set[str]:
        """The attributes or globals that the code may ask for, present or not."""
        is_module = self.keys is Keys.ATTRIBUTES or self.names
        return self.global_names | reads.attributes if is_module else self.global_names

    def wanted(self, reads: CodeReads) -> list[Any]:
        """The keys that matter."""
        if self.keys is Keys.PARTS:
            return list(self.before)
        if self.keys is Keys.ITEMS:
            uses = self.uses(reads)
            return list(self.before) if ANY_USE in uses else sorted(uses - {APPEND}, key=str)
        named = self.named(reads)
        return [
            key
            for key in self.before
            if key in named or (self.is_open and not str(key).startswith(("__", TRACES_ATTRIBUTE)))
        ]

    def read(self, program: HostProgram, key: Any) -> Variable:
        """Makes the program fetch what is at a key, which is then one of the watched ones."""
        value = self.before.get(key, MISSING)
        # A subscript is the quickest. Its KeyError ends the program, as a failed guard would.
        code = (
            "{0}[{1}]" if type(self.target) is dict and value is not MISSING else self.holder.read
        )
        variable = program.assign(value, code, self.variable, key, MISSING, self.holder.get)
        self.variables[key] = variable
        return variable

    def guard_absent(self, program: HostProgram, reads: CodeReads) -> None:
        """Guards that the names which the code may ask for, and which are not there, stay away."""
        cause = f"{self.way.label or 'its module'} keeps gaining attributes"
        absent = frozenset(self.named(reads) - self.before.keys())
        if isinstance(self.holder, Fields):
            if absent.intersection(self.holder.names):
                operands = self.holder.contents, self.variable, set(self.before)
                program.require(cause, "{}({}).keys() == {}", *operands)
        elif self.holder is holders.CLASS:
            program.require(cause, "{}.isdisjoint({}.__dict__)", absent, self.variable)
        elif self.is_open:
            program.require(cause, "len({}) == {}", self.variable, len(self.before))
        elif absent:
            # The keys that have been read are there. If there are no others, that settles it.
            count = sum(key in self.before for key in self.variables)
            code = "len({0}) == {1} or {0}.keys().isdisjoint({2})"
            program.require(cause, code, self.variable, count, absent)

    def show(self, key: Any, stand_in: Any) -> None:
        """Puts a stand-in in a value's place, unless that has changed since it was reached."""
        if self.holder.get(self.target, key) is self.before[key]:
            self.stand_ins[key] = stand_in
            self.holder.put(self.target, key, stand_in)
        elif key not in self.stand_ins:
            self.lacks_a_stand_in = True

    def changes(self, reads: CodeReads) -> Iterator[Change]:
        """What differs now from what the function was shown, among the keys that matter."""
        now, shown = self.holder.contents(self.target), self.before | self.stand_ins
        keys = [*shown, *(key for key in now if key not in shown)]
        differing = [key for key in keys if now.get(key, MISSING) is not shown.get(key, MISSING)]
        if self.keys is Keys.ITEMS:
            uses = self.uses(reads)
            if uses == {APPEND} and differing and differing[0] not in shown:
                yield Change(self, APPEND, [now[key] for key in differing])
                return
            is_dict = self.holder is holders.DICT
            if ANY_USE in uses and (list(now) != keys or (differing and not is_dict)):
                yield Change(self, ALL, now)
                return
            matter: set[Any] = uses if ANY_USE not in uses else set(keys)
        elif self.is_open or self.keys is Keys.PARTS:
            matter = set(keys) - {TRACES_ATTRIBUTE, "__slotnames__"}
        else:
            matter = set(self.named(reads))
        yield from (Change(self, key, now.get(key, MISSING)) for key in differing if key in matter)

    def may_be_stored(self, key: Any, reads: CodeReads) -> bool:
        """Whether the code could have made a change there. If not, another thread did."""
        if self.keys is Keys.ITEMS:
            return key is APPEND or key in reads.stored or ANY_USE in self.uses(reads)
        name = self.way.name if self.keys is Keys.PARTS else key
        return self.is_open or name in reads.stored or "__setattr__" in reads.attributes

    def take_back(self, change: Change) -> None:
        if change.key is ALL:
            self.holder.refill(self.target, self.before)
        elif change.key is APPEND:
            for _ in change.new:
                self.target.pop()
        else:
            self.holder.put(self.target, change.key, self.before.get(change.key, MISSING))

    def remove_stand_ins(self) -> None:
        for key, stand_in in self.stand_ins.items():
            if self.holder.get(self.target, key) is stand_in:
                self.holder.put(self.target, key, self.before[key])
