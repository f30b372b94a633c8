"""Runs the workers and writes the report. A driver may kill them, so none is opened here.

Every message of a driver's or a library's goes through the censor. The rest is chosen here.
"""

from __future__ import annotations

import os
import pickle
import platform
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from xlk.calls.transfers import HostArray
from xlk.runtime import measuring
from xlk.runtime.process import isolated
from xlk.tools.checking import report as checking
from xlk.tools.checking.worker import FAMILIES
from xlk.tools.reporting import peers, subjects, worker
from xlk.tools.reporting.privacy import Censor
from xlk.tools.reporting.subjects import Subject
from xlk.tools.timing import Shape, movement

_PATIENCE_SECONDS = 300  # for one subject on one device or peer
_FAST_TOLERANCE = 0.05  # for the samples in 16 bits


class _Row(NamedTuple):
    name: str
    seconds: float = 0
    outputs: Sequence[HostArray] = ()
    fault: str | None = None


def write(
    output: Path, files: Sequence[str], shapes: Mapping[str, Shape], device: str | None
) -> int:
    """Prints each line too, as soon as it is known. Gives the command's exit status."""
    if output.exists() and any(Path(x).exists() and output.samefile(x) for x in files):
        raise ValueError(f"the report cannot be written to {output}, which is one of the models")
    given = subjects.given(files, shapes)
    listing = _run("devices", device or "")
    found = [x for x in listing.messages if "index" in x]
    if device and not (found or listing.death):
        raise ValueError(f"no device matches {device!r}; `xlk info` lists them")
    with (
        output.open("w", encoding="utf-8", errors="replace") as file,
        tempfile.TemporaryDirectory() as folder,
    ):
        report = _Report(Path(folder), Censor(files))
        for line in report.lines(listing, given):
            print(line, file=file, flush=True)
            print(line.encode("ascii", "backslashreplace").decode(), flush=True)
    print(f"\nWrote {output}. Please attach it to your bug report.")
    return 1 if report.failures else 0


def _run(*arguments: str, **variables: str) -> isolated.Run:
    return isolated.run(isolated.python(worker.__name__, *arguments), _PATIENCE_SECONDS, variables)


def _system() -> str:
    """A kernel that was built at home may have its builder's name after the number."""
    release = re.sub(r"[^\d.].*", "", platform.mac_ver()[0] or platform.release())
    return f"{platform.system()} {release}, {platform.machine()}, {os.cpu_count()} CPUs"


class _Report:
    def __init__(self, folder: Path, censor: Censor) -> None:
        self._folder, self._censor = folder, censor
        self._devices: list[int] = []  # those that are worth timing
        self._peers = peers.installed()
        self.failures = 0  # of xlk's; a peer's do not count

    def lines(self, listing: isolated.Run, given: Sequence[Subject]) -> Iterator[str]:
        yield checking.versions()
        yield f"system  {_system()}"
        yield f"peers   {', '.join(self._peers) or 'none is installed'}"
        if "default" in (facts := listing.facts):
            how = ", which XLK_DEVICE names" * bool(os.environ.get("XLK_DEVICE"))
            yield f"default device {facts['default']}{how}"
        else:
            yield f"default none\n{self._failure(facts.get('fault') or listing.death or '')}"
        for device in listing.messages:
            if "index" in device:
                yield from self._checks(device["index"], device["text"], device["cores"])

        if self._devices:
            yield "\nEach row has the median time from NumPy to NumPy, and then the largest"
            yield "difference from a reference, as a share of its largest value."
            for subject in [*subjects.samples(self._folder), *subjects.examples(), *given]:
                yield from self._race(subject)
        yield f"\nFailures of xlk's: {self.failures}"

    def _quoted(self, message: str) -> str:
        return checking.quoted(self._censor(message))

    def _failure(self, message: str) -> str:
        self.failures += 1
        return self._quoted(message)

    def _checks(self, index: int, text: str, cores: int) -> Iterator[str]:
        yield f"\n== Device {index} ==\n{text}"
        verdict = measuring.probe(index) or measuring.Verdict(fault="it could not be started")
        if verdict.fault is None:
            yield f"probe   {verdict}"
        else:
            yield f"probe   FAILED\n{self._failure(verdict.fault)}"
            # The checks can place a crash or a wrong value. After an error or a hang they would
            # only repeat it, for minutes.
            if verdict.expires or verdict.fault.startswith(isolated.STOPPED):
                return
        yield ""
        for outcome in checking.outcomes(FAMILIES, index, cores):
            yield outcome.headline
            for where, what in outcome.faults:
                yield f"  {where}:\n{self._failure(what)}"
        self._devices.append(index)

    def _race(self, subject: Subject) -> Iterator[str]:
        """Without an oracle, the first to run stands for one. So the peers come first."""
        yield f"\n== {subject.name} =="
        (self._folder / "subject").write_bytes(pickle.dumps(subject))
        expected, source = subject.expected, "NumPy"
        for row in self._rows(subject):
            is_ours = row.name.startswith("xlk")
            if row.fault is not None:
                quote = self._failure if is_ours else self._quoted
                yield f"{row.name:52} FAILED\n{quote(row.fault)}"
                continue
            if expected is None:
                expected, source, remark = row.outputs, row.name, ""
            else:
                apart = max(map(movement, row.outputs, expected))
                remark = f"  {apart:.1e} from {source}"
                allowed = max(subject.tolerance, _FAST_TOLERANCE * row.name.endswith("fast"))
                if is_ours and subject.expected and apart > allowed:
                    self.failures += 1
                    remark += ": WRONG"
            yield f"{row.name:52} {row.seconds * 1e3:9.3f} ms{remark}"

    def _rows(self, subject: Subject) -> Iterator[_Row]:
        for peer in self._peers if subject.frame is None or "OpenCV" in self._peers else ():
            if peers.PEERS[peer].formats & subject.formats:
                helped = subject.frame is not None and peer != "OpenCV"
                yield from self._rows_of(self._timed(peer), "OpenCV + " * helped + peer)
        for index in list(self._devices):
            run = self._timed("xlk", **isolated.with_our_settings(XLK_DEVICE=str(index)))
            yield from self._rows_of(run, f"xlk, device {index}")
            if run.status is None:  # it would hang in the other subjects too
                self._devices.remove(index)

    def _timed(self, contender: str, **variables: str) -> isolated.Run:
        return _run("time", contender, str(self._folder / "subject"), **variables)

    def _rows_of(self, run: isolated.Run, name: str) -> Iterator[_Row]:
        name = f"{name} {run.facts.get('version', '')}".strip()
        ways: dict[str, dict[str, Any]] = {x["way"]: x for x in run.messages if "way" in x}
        if run.death:  # it belongs to the way that was under way, or else to the process
            last = run.facts.get("way", "")
            ways[last if len(ways.get(last, ())) < 2 else "at its end"] = {"fault": run.death}
        for way, facts in ways.items():
            label = ", ".join(filter(None, (name, way)))
            if "seconds" in facts:
                outputs = pickle.loads((self._folder / facts["outputs"]).read_bytes())
                yield _Row(label, facts["seconds"], outputs)
            else:
                yield _Row(label, fault=facts.get("fault", "the process ended early"))
