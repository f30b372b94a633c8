"""Work that a driver may crash or hang in, run in a process of its own, which says how it goes."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from xlk.runtime.pocl import traits, workers

QUOTED_LINES = 12  # of a driver's message
STOPPED = "the process was stopped"
_MARK = "xlk says: "  # a driver may print lines too
_DYING_SECONDS = 2  # a process that is stuck inside a GPU's driver may never end


class Run(NamedTuple):
    messages: list[dict[str, Any]]
    status: int | None  # None if the process was stopped for taking too long
    death: str | None  # how it ended, if not well; its last words follow on further lines
    seconds: float

    @property
    def facts(self) -> dict[str, Any]:
        """The last value of each."""
        return {name: value for message in self.messages for name, value in message.items()}


def say(**facts: object) -> None:
    """In the worker. It has its output's descriptor even where a windowed app has no `stdout`."""
    os.write(1, f"\n{_MARK}{json.dumps(facts)}\n".encode())


def python(module: str, *arguments: str) -> list[str]:
    """The command for `python -m`, with the same places to import from as this process."""
    places = [str(folder) for folder in sys.path]
    start = f"import sys; sys.path[:] = {places!a}; import runpy; "
    start += f"runpy.run_module({module!a}, run_name='__main__')"
    return [sys.executable, "-c", start, *arguments]


def with_our_settings(**variables: str) -> dict[str, str]:
    """Only one process pins PoCL's threads. While this one waits, its worker takes that place."""
    return workers.settings() | traits.folder_settings() | variables


def run(
    command: Sequence[str],
    patience: float,
    variables: Mapping[str, str] | None = None,
    *,
    hears_ctrl_c: bool = True,
) -> Run:
    """Waits for the process, for at most `patience` seconds."""
    start, status = time.monotonic(), None
    process = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**os.environ, **(variables or {})},
        start_new_session=not hears_ctrl_c,
        creationflags=0 if hears_ctrl_c else getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    try:
        with suppress(subprocess.TimeoutExpired):
            output, errors = process.communicate(timeout=patience)
            status = process.returncode
    finally:
        if status is None:
            output, errors = _stop(process)
    lines = output.decode(errors="replace").split("\n")[:-1]  # the last may be cut short
    messages = [json.loads(line.removeprefix(_MARK)) for line in lines if line.startswith(_MARK)]
    death = f"{STOPPED} after {patience} s" if status is None else _death(status)
    last_words = errors.decode(errors="replace").strip().splitlines()[-QUOTED_LINES:]
    death = death and "\n".join([death, *last_words])
    return Run(messages, status, death, time.monotonic() - start)


def _stop(process: subprocess.Popen[bytes]) -> tuple[bytes, bytes]:
    process.kill()
    try:
        return process.communicate(timeout=_DYING_SECONDS)
    except subprocess.TimeoutExpired as late:
        return late.stdout or b"", late.stderr or b""


def _death(status: int) -> str | None:
    if status < 0:
        return f"the process crashed ({signal.strsignal(-status)})"
    return f"the process ended with status {status}" if status else None
