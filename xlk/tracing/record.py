"""Traces a function, with as many attempts as it takes to find the care that it needs."""

from __future__ import annotations

import gc
import threading
import traceback
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from xlk import trees
from xlk.tracing import claims, holders
from xlk.tracing.attempt import Attempt, Recording, other_threads_exist
from xlk.tracing.code_reads import APPEND
from xlk.tracing.history import Care, History, TraceAgain
from xlk.tracing.holders import MISSING
from xlk.tracing.host_program import is_literal, same
from xlk.tracing.run_time_values import ArrayWritten
from xlk.tracing.signatures import Invocation
from xlk.tracing.watched import ALL

_lock = threading.RLock()
_LOCK_SECONDS = 5

# Stand-ins cannot do all that their values can. After an error, these are tried in turn.
_FALLBACKS = (
    Care.PLAIN_ARRAYS,
    Care.UPLOADED_ARRAYS,
    Care.PLAIN_NUMBERS,
    Care.PLAIN_NUMBERS | Care.PLAIN_ARRAYS,
)
_WITHOUT_RETRIES = (
    Care.PLAIN_NUMBERS
    | Care.PLAIN_ARRAYS
    | Care.COPIED_ARGUMENTS
    | Care.SHARED_UPLOADS
    | Care.DENSE_UPLOADS
    | Care.IDENTITY
)


@dataclass(frozen=True)
class _Store:
    """A change of plain data that was taken back. Another thread may have made it."""

    holder: holders.Holder
    target: Any
    key: Any
    old: Any
    new: Any


@contextmanager
def alone() -> Iterator[None]:
    """Stand-ins are put into shared objects, so threads take turns to trace. The wait has an end,
    since the function that is being traced may itself be waiting for this thread."""
    is_held = _lock.acquire(timeout=_LOCK_SECONDS)
    try:
        with claims.tracing():
            yield
    finally:
        if is_held:
            _lock.release()


class _Tracing:
    def __init__(self, invocation: Invocation, history: History) -> None:
        self._invocation, self._history = invocation, history
        self._stores: list[dict[str, _Store | None]] = []  # of each attempt, by label
        self._appended: list[tuple[Any, list[Any]]] = []  # by the last attempt
        self._speculated = Care.NONE
        self.caches: dict[Any, int] = {}  # the lru_caches in reach, with their misses before
        self._storages: weakref.WeakSet[Any] = weakref.WeakSet()  # of the last attempt

    def run(self) -> Recording:
        recording, care = self._first_that_works()
        self._history.care = care
        if self._stores[-1] and other_threads_exist() and Care.SINGLE_USE not in care:
            del recording  # a change is the function's own only if it makes it twice running
            recording, _ = self._settled(care)
            if not _alike(*self._stores[-2:]):
                cause = "what it stores differs from one run to the next"
                recording.single_use = recording.single_use or cause
        self._restore_others_stores()
        return recording

    def _first_that_works(self) -> tuple[Recording, Care]:
        usual = self._history.care
        fallbacks = iter(_FALLBACKS)
        care = usual
        while True:
            try:
                return self._settled(care)
            except Exception as error:
                useful = self._speculated
                if self._history.written_arrays:
                    useful |= Care.UPLOADED_ARRAYS
                fallback = next((x for x in fallbacks if x in useful), None)
                if fallback is None:
                    for target, items in self._appended:  # a log keeps what it was told
                        target.extend(items)
                    self._forget_cached_tensors()
                    raise
                traceback.clear_frames(error.__traceback__)
                care = usual | fallback
                if fallback is Care.UPLOADED_ARRAYS:
                    care &= ~Care.PLAIN_ARRAYS

    def _settled(self, care: Care) -> tuple[Recording, Care]:
        """Each new attempt has learnt something, so there is an end to them."""
        while True:
            try:
                return self._attempt(care), care
            except TraceAgain as again:
                care |= again.care
                if Care.SINGLE_USE in care:
                    care |= _WITHOUT_RETRIES
            except ArrayWritten as error:
                is_news = not error.labels <= self._history.written_arrays
                self._history.written_arrays |= error.labels
                if not (is_news and Care.UPLOADED_ARRAYS in care):
                    raise

    def _attempt(self, care: Care) -> Recording:
        self._appended = []
        self._forget_cached_tensors()
        attempt = Attempt(self._invocation, self._history, care)
        try:
            return attempt.run()
        finally:
            watcher = attempt.watcher
            self._storages = watcher.recorder.storages
            self._speculated = (
                Care.NONE if watcher.consumed else self._speculated | watcher.speculates
            )
            self.caches = {x: before.misses for x, before in watcher.caches} | self.caches
            self._stores.append(stores := {})
            for change in attempt.changes:
                watched, key = change.watched, change.key
                if key is APPEND:
                    self._appended.append((watched.target, change.new))
                is_plain = all(is_literal(x) or x is MISSING for x in trees.leaves(change.new))
                old = watched.before.get(key, MISSING)
                store = _Store(watched.holder, watched.target, key, old, change.new)
                stores[change.label] = store if is_plain else None

    def _forget_cached_tensors(self) -> None:
        if self._storages:
            forget(self.caches)

    def _restore_others_stores(self) -> None:
        for earlier in self._stores[:-1]:
            for label, x in earlier.items():
                if x is None or label in self._stores[-1]:
                    continue
                if x.key is APPEND:
                    x.target.extend(x.new)
                elif x.key is ALL:
                    x.holder.refill(x.target, x.new)
                else:
                    holders.store(x.holder, x.target, x.key, x.old, x.new, [])


def _alike(first: dict[str, _Store | None], second: dict[str, _Store | None]) -> bool:
    def values(stores: dict[str, _Store | None]) -> list[Any]:
        return [x and trees.leaves(x.new) for x in stores.values()]

    return list(first) == list(second) and same(values(first), values(second))


def forget(caches: dict[Any, int]) -> None:
    """Empties the caches that a trace has added to, since its tensors will never have data."""
    for cache, misses in caches.items():
        if cache.cache_info().misses != misses:
            cache.cache_clear()


def record(invocation: Invocation, history: History) -> Recording:
    """The caller is `alone`."""
    tracing = _Tracing(invocation, history)
    recording = tracing.run()
    recording.caches = tracing.caches
    del tracing
    if recording.storages:
        gc.collect()
    # Tensors that the function left where a replay cannot put new ones.
    recording.strays = list(recording.storages)
    if recording.strays:
        cause = "it keeps a tensor in a library's object; use an attribute, a list or a dict"
        recording.single_use = recording.single_use or cause
    return recording
