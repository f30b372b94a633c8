"""The base of the objects that carry something from one frame to the next."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Stateful:
    def with_state(self, copied: Callable[[Any], Any]) -> Stateful:
        """The twin that a warm-up of `jit` changes in this object's place."""
        twin = object.__new__(type(self))
        twin.__dict__ = copied(vars(self))
        return twin
