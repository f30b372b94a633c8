"""What the earlier traces of a function teach the next one."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Any

from xlk.tracing.host_program import same


class Care(enum.Flag):
    """A function is first traced in the way that replays fastest. These are the slower ways."""

    NONE = 0
    PLAIN_NUMBERS = enum.auto()  # its code needs real numbers, so each new value is a new trace
    PLAIN_ARRAYS = enum.auto()  # likewise for arrays, as when it writes to one with NumPy
    UPLOADED_ARRAYS = enum.auto()  # it writes tensors into arrays of its state
    COPIED_ARGUMENTS = enum.auto()  # it writes to an array argument or to a tensor made from one
    SHARED_UPLOADS = enum.auto()  # it writes to array arguments that overlap
    DENSE_UPLOADS = enum.auto()  # it writes to an array with a padded pitch, or Python reads one
    IDENTITY = enum.auto()  # it asks whether two objects are one
    SINGLE_USE = enum.auto()  # it consumes an iterator or a queue, so it must run just once a call


class TraceAgain(BaseException):
    """Ends an attempt that needs more care. It is no `Exception`, lest the function catch it."""

    def __init__(self, care: Care = Care.NONE) -> None:
        self.care = care


@dataclass
class History:
    """A place is known by its label, which is the way to it, such as `self.settings.gain`."""

    care: Care = Care.NONE
    is_warmed: bool = False  # it has run inside `xlk.warming()`, so its settings are to change
    rewritten: set[str] = field(default_factory=set)  # places that the function itself assigns
    written_arrays: set[str] = field(default_factory=set)
    int_arguments: set[str] = field(default_factory=set)  # those that have been given an int
    padded_arrays: set[str] = field(default_factory=set)  # that a trace has read with their pitch
    _first: dict[str, Any] = field(default_factory=dict)
    _changed: set[str] = field(default_factory=set)

    def has_changed(self, label: str, fingerprint: Any) -> bool:
        """Notes what is in a place now, and says whether it has ever held anything else."""
        if not same(self._first.setdefault(label, fingerprint), fingerprint):
            self._changed.add(label)
        return label in self._changed
