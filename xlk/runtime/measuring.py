"""Which of several devices is fastest and right. Each is probed once, and the answer is kept.

The probe is `xlk.tools.probe`. It runs in another process, so a driver that crashes or hangs in it
costs only that device.
"""

from __future__ import annotations

import hashlib
import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import NamedTuple

from xlk.runtime.build import disk_cache, notice
from xlk.runtime.device import Device
from xlk.runtime.pocl import helpers
from xlk.runtime.process import isolated

PATIENCE_SECONDS = 60  # for one device, with its compiling
_MARGIN = 1.25  # a smaller gain may be noise, and a GPU leaves the CPU free for the codecs
_RETRY_SECONDS = 24 * 3600
_KILLED = (-9, -15)  # by SIGKILL and SIGTERM, which come from outside


class Verdict(NamedTuple):
    """It has either the time of a frame or a fault."""

    seconds: float | None = None
    fault: str | None = None
    # When to probe again, if the fault may pass: memory was short, or a tool was missing.
    expires: float | None = None

    def __str__(self) -> str:
        if self.seconds is None:
            return f"FAILED: {self.fault}"
        return f"{self.seconds * 1e3:.2f} ms a frame, with the right values"


def best_first(verdicts: dict[Device, Verdict]) -> list[Device]:
    """Those that passed. Of the devices that are about as fast as the best, the first stays so."""
    times = {device: x.seconds for device, x in verdicts.items() if x.seconds is not None}
    as_good = min(times.values(), default=0) * _MARGIN
    return sorted(times, key=lambda device: max(times[device], as_good))


def verdicts(devices: Sequence[Device], *, afresh: bool = False) -> dict[Device, Verdict]:
    """For the first devices of `xlk.devices()`. It is empty if none is kept or can be had."""
    identities = list(map(_identity, devices))
    facts = repr((sys.modules["xlk"].__version__, identities))
    key = "devices-" + hashlib.sha256(facts.encode(errors="replace")).hexdigest()
    found = _load(key)
    if afresh or _due(found, len(devices)):
        with _turn(PATIENCE_SECONDS * (len(devices) + 1)):
            found = _load(key)  # another process may have measured meanwhile
            due = range(len(devices)) if afresh else _due(found, len(devices))
            if due and (renewed := _renewed(found, due, identities)):
                found = renewed
                disk_cache.save(key, json.dumps(found).encode())
    return {devices[index]: verdict for index, verdict in enumerate(found)}


def _identity(device: Device) -> object:
    hardware, target = device._cl_device, device._target
    versions = hardware.platform.version, hardware.version, hardware.driver_version
    return device.platform, device.name, versions, target.compute_units, target.schedule


def _load(key: str) -> list[Verdict]:
    return [Verdict(*fields) for fields in json.loads(disk_cache.load(key) or "[]")]


def _due(kept: Sequence[Verdict], count: int) -> Sequence[int]:
    """Which devices to probe. If none works, something may have been mended since."""
    if all(verdict.fault for verdict in kept):
        return range(count)
    return [i for i, x in enumerate(kept) if x.expires is not None and x.expires < time.time()]


def _renewed(
    kept: Sequence[Verdict], due: Sequence[int], identities: Sequence[object]
) -> list[Verdict] | None:
    """Probes one device at a time. Gives None if that is not possible."""
    if _command() and notice.is_at_a_terminal():
        print("xlk: measuring the devices, to choose one.", file=sys.stderr, flush=True)
    found: list[Verdict] = []
    for index, identity in enumerate(identities):
        twin = identities.index(identity)
        if index not in due:
            found.append(kept[index])
        elif twin < index and found[twin].fault is None:  # a row of equal cards takes one probe
            found.append(found[twin])
        elif verdict := probe(index):
            found.append(verdict)
        else:
            return None
    return found


def _command() -> list[str] | None:
    """A frozen app is started once more, and xlk's hook in it runs the probe in the app's place."""
    if flag := getattr(sys, "xlk_probe_flag", None):
        return [sys.executable, flag]
    return isolated.python("xlk.tools.probe") if helpers.are_possible() else None


def probe(index: int) -> Verdict | None:
    """Of the device with this index. None if the probe itself cannot be started."""
    if (command := _command()) is None:
        return None
    variables = isolated.with_our_settings(XLK_DEVICE=str(index), XLK_CACHE_DIR="off")
    try:
        run = isolated.run(command, PATIENCE_SECONDS, variables, hears_ctrl_c=False)
    except OSError:
        return None
    facts, tomorrow = run.facts, time.time() + _RETRY_SECONDS
    if "started" not in facts:
        return None
    if "seconds" in facts:  # even if the driver then failed to close
        return Verdict(facts["seconds"])
    if "wrong" in facts:
        return Verdict(fault=facts["wrong"])
    if "error" in facts:
        return Verdict(fault=facts["error"], expires=tomorrow)
    fault = run.death or "the process ended early"
    return Verdict(fault=fault, expires=tomorrow if run.status in _KILLED else None)


@contextmanager
def _turn(patience: float) -> Iterator[None]:
    """Of many processes that start at once, one measures while the others are idle.

    SQLite has a lock that works on every system, and that ends with its process.
    """
    import sqlite3

    deadline = time.monotonic() + patience
    with ExitStack() as held:
        if (folder := disk_cache.folder()) is not None:
            with suppress(sqlite3.Error):  # some file systems have no locks
                lock = held.enter_context(closing(sqlite3.connect(folder / "devices.lock", 0.1)))
                while time.monotonic() < deadline:  # in short waits, so that Ctrl-C is heard
                    try:
                        lock.execute("BEGIN EXCLUSIVE")
                        break
                    except sqlite3.OperationalError as error:
                        if "locked" not in str(error):
                            raise
        yield
