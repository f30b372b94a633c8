"""The memory of a traced tensor."""

from __future__ import annotations

from typing import Any, NoReturn

from xlk.runtime.pool import Storage

NO_DATA = (
    "this tensor was made while a jitted function was traced, and holds no data; return it from "
    "the function, or keep it in an attribute, a list or a dict"
)


class TracedStorage(Storage):
    """A slot of a trace. `start` is the offset, in elements, at which the slot's tensor begins."""

    __slots__ = ("array", "real", "slot", "start", "token")

    def __init__(self, slot: int, token: object, start: int = 0) -> None:
        self.slot, self.token, self.start = slot, token, start
        self.pool = token  # type: ignore[assignment]  # None would mean a shared OpenCL buffer
        self.array: Any = None  # the run-time array that it is an upload of

    def borrow(self, real: Storage) -> None:
        """Lets other threads, which may find a stand-in in the function's state, use it."""
        self.real, self.buffer, self.nbytes = real, real.buffer, real.nbytes

    def settle(self, real: Storage) -> None:
        """Gives data to tensors that the function left where a replay cannot put new ones."""
        real.disown()
        self.borrow(real)
        self.pool = self.token = self.array = None

    def __getattr__(self, name: str) -> NoReturn:
        raise TypeError(NO_DATA)

    def disown(self) -> None:
        if self.pool is not None:
            raise TypeError("a traced tensor has no buffer to share; do that outside xlk.jit")

    def __del__(self) -> None:
        pass
