"""The `xlk` command."""

from __future__ import annotations

import argparse
import subprocess
import sys
from collections.abc import Sequence

import xlk
from xlk.runtime import disk_cache, driver, pocl, selection

_TRIAL = """
import contextlib, xlk
with contextlib.suppress(xlk.Error, ValueError):
    for device in xlk.devices():
        xlk.runtime.selection.fault(device)
"""


def info() -> int:
    """Lists the devices and runs a kernel on each. Fails if there is no default device."""
    print(f"xlk {xlk.__version__}, pyopencl {driver.opencl().VERSION_TEXT}")
    if crash := _crash():
        print(f"\n{crash}")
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
        if fault := selection.fault(device):
            print(f"   test kernel: FAILED: {fault}\n   To mend it: {_remedy(device)}")
        else:
            print("   test kernel: ok")
    print(f"\n{problem}" if problem else f"\ndisk cache: {disk_cache.folder() or 'off'}")
    return 1 if problem else 0


def _crash() -> str | None:
    """Tries the drivers in another process first, because a broken one may kill its caller."""
    trial = subprocess.run(
        [sys.executable, "-c", _TRIAL], capture_output=True, text=True, errors="replace"
    )
    if trial.returncode == 0 or "Traceback" in trial.stderr:
        return None
    return (
        f"A driver crashed in a test kernel (status {trial.returncode}):\n{trial.stderr}\n"
        f"If that was PoCL, its cache may be damaged: delete {pocl.folder()}\n"
        "Otherwise update the driver, or remove it."
    )


def _remedy(device: xlk.Device) -> str:
    if pocl.is_pocl(device._cl_device) and not pocl.is_wheel(device._cl_device):
        return "see the message above, or reinstall PoCL"
    if device.kind == "cpu":
        return "install the distribution's PoCL: sudo apt-get install pocl-opencl-icd"
    return "update this device's driver from its vendor, or choose another with XLK_DEVICE"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="xlk", description="OpenCL tensors for Python.")
    parser.add_argument("--version", action="version", version=f"xlk {xlk.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="list the devices and run a kernel on each")
    parser.parse_args(arguments)
    try:
        return info()
    except ValueError as error:  # a bad XLK_SCHEDULE
        parser.exit(1, f"xlk: {error}\n")
