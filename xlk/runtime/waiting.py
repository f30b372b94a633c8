"""Waiting for an event in a way that Ctrl-C can interrupt.

The driver's own wait is deaf to signals, and polling takes time from a CPU device's workers. So a
helper thread waits in the driver, and the main thread waits for the helper.
"""

from __future__ import annotations

import threading
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import Any


@cache
def _requests() -> SimpleQueue[tuple[Any, threading.Lock]]:
    requests: SimpleQueue[tuple[Any, threading.Lock]] = SimpleQueue()

    def serve() -> None:
        while True:
            event, done = requests.get()
            with suppress(Exception):  # the caller's own wait raises it again
                event.wait()
            done.release()

    threading.Thread(target=serve, name="xlk-wait", daemon=True).start()
    return requests


def wait(event: Any) -> None:
    # Only the main thread gets signals. It counts as dead at exit, when no thread may start.
    main = threading.main_thread()
    if threading.current_thread() is main and main.is_alive():
        done = threading.Lock()
        done.acquire()
        _requests().put((event, done))
        while not done.acquire(timeout=0.1):  # on Windows, signals only arrive between waits
            pass
    event.wait()
