"""Runs the workers and prints the report. A driver may kill them, so it is never opened here."""

from __future__ import annotations

import platform
import textwrap
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from typing import NamedTuple

import xlk
from xlk.runtime.process import isolated
from xlk.tools.checking import worker
from xlk.tools.checking.worker import FAMILIES

_PATIENCE_SECONDS = 300  # for one family
_MOST_PROCESSES = 4


class Outcome(NamedTuple):
    """How a family went."""

    family: str
    headline: str
    faults: list[tuple[str, str]]  # where, and what


def run_worker(*arguments: str, **variables: str) -> isolated.Run:
    return isolated.run(isolated.python(worker.__name__, *arguments), _PATIENCE_SECONDS, variables)


def _outcome(family: str, device: int) -> Outcome:
    run = run_worker(family, XLK_DEVICE=str(device))
    faults = [(x["name"], x["fault"]) for x in run.messages if x.get("fault")]
    if run.death:
        last = run.messages[-1] if run.messages else {"name": "at its start"}
        faults.append((f"{'after ' * ('fault' in last)}{last['name']}", run.death))
    verdict, count = "FAILED" if faults else "ok", len({x["name"] for x in run.messages})
    return Outcome(
        family, f"{family:12} {verdict:6} {count} checks in {run.seconds:4.1f} s", faults
    )


def outcomes(families: Sequence[str], device: int, cores: int) -> Iterator[Outcome]:
    """On the device with this index. A GPU counts as one core, and takes one family at a time,
    since a kernel that resets it would fail the others too."""
    with ThreadPoolExecutor(min(cores, _MOST_PROCESSES)) as pool:
        yield from pool.map(lambda family: _outcome(family, device), families)


def quoted(fault: str) -> str:
    return textwrap.indent("\n".join(fault.splitlines()[: isolated.QUOTED_LINES + 1]), "    ")


def versions() -> str:
    packages = ", ".join(f"{name} {metadata.version(name)}" for name in ("pyopencl", "numpy"))
    return f"xlk {xlk.__version__}, {packages}, Python {platform.python_version()}"


def report(families: Sequence[str]) -> int:
    """Checks these families, or else all. Gives the command's exit status."""
    for name in set(families) - set(FAMILIES):
        raise ValueError(f"there is no family {name!r}; the families are {', '.join(FAMILIES)}")
    print(f"{versions()}\nsystem  {platform.platform()}", flush=True)
    opening = run_worker()
    if "device" not in (found := opening.facts):
        print(f"\nThe device could not be opened: {found.get('fault') or opening.death}")
        return 1
    print(found["device"], end="\n\n", flush=True)

    chosen, failed = list(dict.fromkeys(families or FAMILIES)), []
    for family, headline, faults in outcomes(chosen, found["index"], found["cores"]):
        print(
            headline, *(quoted(f"{where}: {what}") for where, what in faults), sep="\n", flush=True
        )
        failed += [family] * bool(faults)
    if failed:
        print(f"\nFailed: {', '.join(failed)}. Please attach all of this to a bug report.")
    else:
        print("\nEvery check agrees with NumPy.")
    return 1 if failed else 0
