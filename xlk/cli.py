"""The `xlk` command."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

import xlk
from xlk.runtime import disk_cache, driver, selection


def info() -> int:
    """Lists the devices and runs a kernel on each. Fails if there is no default device."""
    print(f"xlk {xlk.__version__}, pyopencl {driver.opencl().VERSION_TEXT}")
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


def _remedy(device: xlk.Device) -> str:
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
