"""Keeps replays off the state that another thread's trace is working in.

A trace stores into the program's own objects, and takes every change back afterwards. So it claims
each object that it watches. A replay waits if it would store into one, or has read something that
the trace may store. All other replays go on. An object is known by its id.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

# The function that is being traced may itself be waiting for the thread that waits here.
_PATIENCE_SECONDS = 30

MayStore = Callable[[Any], bool]  # at this key

_changed = threading.Condition()
_claims: dict[int, dict[int, list[MayStore]]] = {}  # by thread, then by object
_being_stored: Counter[int] = Counter()
traces_ended = 0


@contextmanager
def tracing() -> Iterator[None]:
    """The calling thread's claims last until the end of the block."""
    global traces_ended
    if (thread := threading.get_ident()) in _claims:
        yield
        return
    _claims[thread] = {}
    try:
        yield
    finally:
        with _changed:
            traces_ended += 1
            del _claims[thread]
            _changed.notify_all()


def claim(target: int) -> list[MayStore]:
    """Waits for the replays that store there. The caller adds to the list what it may store."""
    with _changed:
        found = _claims[threading.get_ident()].setdefault(target, [])
        _changed.wait_for(lambda: not _being_stored[target], _PATIENCE_SECONDS)
    return found


def at_any_key(key: Any) -> bool:
    return True


def taken_back() -> None:
    """An attempt has ended. What it might have stored refers to its stand-ins, which have to go."""
    global traces_ended
    with _changed:
        traces_ended += 1
        for stores in _claims[threading.get_ident()].values():
            stores[:] = [may_store for may_store in stores if may_store is at_any_key]
        _changed.notify_all()


def _of_others() -> list[dict[int, list[MayStore]]]:
    own = threading.get_ident()
    return [claims for thread, claims in _claims.copy().items() if thread != own]


def are_any() -> bool:
    return bool(_claims)


def begin_storing(targets: Collection[int]) -> None:
    def are_free() -> bool:
        return not any(target in claims for claims in _of_others() for target in targets)

    with _changed:
        if _claims:
            _changed.wait_for(are_free, _PATIENCE_SECONDS)
        for target in targets:
            _being_stored[target] += 1


def end_storing(targets: Collection[int]) -> None:
    with _changed:
        for target in targets:
            _being_stored[target] -= 1
            if not _being_stored[target]:
                del _being_stored[target]
        if _claims:
            _changed.notify_all()


def may_be_stored(places: Collection[tuple[int, Any]]) -> bool:
    """Whether another thread's trace may have stored at one of these objects and keys."""
    try:
        return any(
            may_store(key)
            for claims in _of_others()
            for target, key in places
            for may_store in claims.get(target, ())
        )
    except RuntimeError:  # the trace has just learnt a name
        return True


def wait_for_a_trace(ended: int) -> bool:
    """Until more than `ended` traces have. Says whether they have."""
    with _changed:
        return _changed.wait_for(lambda: traces_ended > ended, _PATIENCE_SECONDS)
