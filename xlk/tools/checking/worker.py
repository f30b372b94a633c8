"""The process that touches the driver: `python -m xlk.tools.checking.worker [FAMILY]`.

Without a family it describes the device. With one it prints each check's name before it starts, and
then how it went, so that the last line of a process that dies says where it was.
"""

from __future__ import annotations

import os
import sys

import xlk
from xlk.runtime.process.isolated import say
from xlk.tools.samples import calls_for

CHECKS = calls_for("check").values()
FAMILIES = list(dict.fromkeys(call.family for call in CHECKS))


def description(device: xlk.Device) -> str:
    hardware, target = device._cl_device, device._target
    lines = [
        f"device  {device.name} ({device.kind}), {hardware.version.strip()}",
        f"driver  {device.platform} {hardware.driver_version}",
        f"traits  {target.schedule} schedules, {target.compute_units} compute units, "
        f"vectors of {target.vector_width}, groups of {target.max_group}, "
        f"{len(target.choices.picks)} tuned choices",
    ]
    return "\n".join(lines)


def cores(device: xlk.Device) -> int:
    """Of the host's, that it uses. rusticl reports more than there are."""
    return min(device._target.compute_units, os.cpu_count() or 1) if device.kind == "cpu" else 1


def describe() -> None:
    try:
        device = xlk.get_device()
    except (xlk.Error, ValueError) as error:
        say(fault=str(error))
        return
    say(device=description(device), cores=cores(device), index=xlk.devices().index(device))


def check(family: str) -> None:
    for call in (x for x in CHECKS if x.family == family):
        say(name=call.name)
        try:
            fault = call.fault(call())
        except Exception as error:
            fault = f"{type(error).__name__}: {error}"
        say(name=call.name, fault=fault)


if __name__ == "__main__":
    check(sys.argv[1]) if sys.argv[1:] else describe()
