"""`xlk info`: the devices, how each did in a test kernel and in the probe, and the default."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from contextlib import suppress

import xlk
from xlk.runtime import driver, measuring, selection
from xlk.runtime.build import disk_cache
from xlk.runtime.pocl import traits
from xlk.runtime.process import isolated


def info(*, measures: bool = False) -> int:
    """Fails if there is no default device. With `measures`, the devices are probed afresh."""
    print(f"xlk {xlk.__version__}, pyopencl {driver.opencl().VERSION_TEXT}", flush=True)
    if _crashes(()):
        return 1
    verdicts = selection.verdicts(afresh=measures)
    # A device that has failed the probe is left alone, since it may crash or hang.
    tested = [x for x in xlk.devices() if x not in verdicts or verdicts[x].fault is None]
    if _crashes(map(xlk.devices().index, tested)):
        return 1
    try:
        default, problem = xlk.get_device(), ""
    except xlk.DeviceError as error:
        default, problem = None, str(error)
    for index, device in enumerate(xlk.devices()):
        hardware, target = device._cl_device, device._target
        print(f"\n{index}: {device.name} ({device.kind}){'  [default]' * (device is default)}")
        print(f"   {device.platform}, driver {hardware.driver_version}")
        print(
            f"   {target.compute_units} compute units, {hardware.global_mem_size / 2**30:.1f} GiB, "
            f"{'with' if target.fp64 else 'no'} float64, {target.schedule} schedules"
        )
        if device in tested:
            fault = selection.fault(device)
            print(f"   test kernel: {f'FAILED: {fault}' if fault else 'ok'}")
        if device in verdicts:
            print(f"   probe: {verdicts[device]}")
        if device not in tested or selection.fault(device):
            print(f"   To mend it: {remedy(device)}")
    if problem:
        print(f"\n{problem}")
        return 1
    print(f"\ndisk cache: {disk_cache.folder() or 'off'}")
    if _is_named():
        print("XLK_DEVICE names the default.")
    elif verdicts:
        print("The probe chose the default. `xlk info --measure` repeats it.")
    return 0


def _is_named() -> bool:
    return bool(os.environ.get("XLK_DEVICE", "").strip())


def _crashes(indices: Iterable[int]) -> bool:
    """Tries these devices in another process first, because a broken driver may kill its caller."""
    trial = isolated.run(isolated.python(__name__, *map(str, indices)), measuring.PATIENCE_SECONDS)
    if trial.death:
        print(
            f"\nA driver failed in a test kernel: {trial.death}\n\n"
            f"If that was PoCL, its cache may be damaged: delete {traits.folder()}\n"
            "Otherwise update the driver, or remove it."
        )
    return bool(trial.death)


def remedy(device: xlk.Device) -> str:
    if traits.is_pocl(device._cl_device) and not traits.is_wheel(device._cl_device):
        return "see the message above, or reinstall PoCL"
    if device.kind == "cpu" and sys.platform == "linux":
        return "install the distribution's PoCL (on Debian: sudo apt-get install pocl-opencl-icd)"
    return "update this device's driver from its vendor, or choose another with XLK_DEVICE"


if __name__ == "__main__":
    with suppress(Exception):  # the command itself shows these
        found = xlk.devices()
        for number in sys.argv[1:]:
            selection.fault(found[int(number)])
        if _is_named():
            xlk.get_device()
