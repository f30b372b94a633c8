"""Takes what is personal out of the messages of drivers and libraries."""

from __future__ import annotations

import getpass
import os
import platform
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

HIDDEN = "<hidden>"
_SHORTEST_VALUE = 4  # of a variable; "1" and "off" say nothing about anyone
# A path may hold spaces, so this runs from a line's first word with a slash in it to its last.
_WORD_OF_A_PATH = r"\S*(?:[/\\]\S|\S[/\\])\S*"
_PATHS = re.compile(rf"(?<!\S){_WORD_OF_A_PATH}(?:.*\s{_WORD_OF_A_PATH})?")


class Censor:
    """Hides paths, the user's and the host's names, the environment's values, and these files."""

    def __init__(self, files: Iterable[str] = ()) -> None:
        host = platform.node()
        words = {host, *host.split(".")[:1]}
        words |= {value for value in os.environ.values() if len(value) >= _SHORTEST_VALUE}
        for path in map(Path, files):
            words |= {path.name, path.stem}
        with suppress(Exception):  # a container's user may have no name and no home
            words |= {getpass.getuser()}
        with suppress(Exception):
            words |= {Path.home().name}
        longest_first = sorted(filter(str.strip, words), key=len, reverse=True)
        # A short name is hidden only as a word of its own, or little of a message would be left.
        self._words = [
            re.escape(x) if len(x) >= _SHORTEST_VALUE else rf"(?<![^\W_]){re.escape(x)}(?![^\W_])"
            for x in longest_first
        ]

    def __call__(self, message: str) -> str:
        # The mark stands for a path until the end, since a hidden word may have been part of one.
        marked = re.sub("|".join(self._words) or "(?!)", self._mark, message, flags=re.IGNORECASE)
        return _PATHS.sub(HIDDEN, marked)

    @staticmethod
    def _mark(found: re.Match[str]) -> str:
        return f"/{HIDDEN}" if re.search(r"[/\\]", found[0]) else HIDDEN
