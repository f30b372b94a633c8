"""Decides which launches run as chains, and finds or builds the programs for those.

A replay's kernels are built as one program, which is then the *home* of each. A later replay that
is nearly at home in one is not built again: a new kernel or two cost it a few more launches.
"""

from __future__ import annotations

import itertools
import platform
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from xlk.codegen import chain as source
from xlk.codegen.kernel import Launch
from xlk.errors import CompileError
from xlk.runtime import pocl, programs
from xlk.runtime.chain import Chain, fits_alone, fitting_runs
from xlk.runtime.device import Device
from xlk.runtime.programs import Home

_MIN_STEPS = 4  # fewer do not repay a program of their own
_STEPS_PER_CUT = 8  # a replay may take a further launch for this many steps, to save a build


def is_possible(device: Device) -> bool:
    """Workers wait for one another and keep addresses, which OpenCL itself does not promise."""
    is_known = sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")
    return is_known and device._target.inline_math and pocl.is_pocl(device._cl_device)


def chained(
    device: Device, launches: Sequence[Launch], constants: Mapping[int, Any] | None
) -> list[Launch | Chain]:
    """`constants` are a replay's. An eager call is chained only where that spares it a
    CompileError: its kernels may have been built for a replay."""
    if not is_possible(device) or (constants is None and programs.may_compile()):
        return list(launches)
    constants = _keepable(launches, constants or {})
    homes = _homes(device, launches)
    result: list[Launch | Chain] = []
    for program, group in itertools.groupby(launches, lambda x: _program(homes, x)):
        if program is None:
            result += group
            continue
        for run in fitting_runs(list(group), constants):
            steps = [(homes[launch.source].kind, launch) for launch in run]
            result.append(Chain(device, programs.entry_point(program, "chain"), steps, constants))
    return result


def _program(homes: Mapping[str, Home], launch: Launch) -> Any:
    return homes[launch.source].program if launch.source in homes else None


def _keepable(launches: Sequence[Launch], constants: Mapping[int, Any]) -> dict[int, Any]:
    """The driver has to see a buffer that is written, and one that another library may move."""
    written = {slot for launch in launches for slot in launch.binding.written}
    return {
        slot: value
        for slot, value in constants.items()
        if not hasattr(value, "_storage") or (slot not in written and value._storage.pool)
    }


def _homes(device: Device, launches: Sequence[Launch]) -> dict[str, Home]:
    """By source, for the kernels that are to run as steps."""
    is_step = [source.can_be_step(launch) and fits_alone(launch) for launch in launches]
    sources = sorted({launch.source for launch in itertools.compress(launches, is_step)})
    cuts = sum(now and not before for before, now in itertools.pairwise([False, *is_step]))
    if sum(is_step) < _MIN_STEPS * max(cuts, 1):
        spared = (x for x in sources if not (programs.may_compile() or programs.has(device, x)))
        return programs.known_homes(device, list(spared))
    whole = source.chain(sources)
    if own := programs.homes(device, whole, sources, builds=False):
        return own
    known = programs.known_homes(device, sources)
    homes = [_program(known, launch) for launch in launches]
    count = 1 + sum(now is None or now is not before for before, now in itertools.pairwise(homes))
    spare = sum(is_step) // _STEPS_PER_CUT
    if not programs.may_compile() or count <= is_step.count(False) + cuts + spare:
        return known
    try:
        return programs.homes(device, whole, sources, builds=True)
    except CompileError:
        return {}  # one by one, the kernel at fault is named
