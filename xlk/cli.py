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


def cache(*, clears: bool) -> int:
    """Prints the disk cache's place and size, after emptying it if asked to."""
    if (folder := disk_cache.folder()) is None:
        print("the disk cache is off")
        return 0
    if clears:
        disk_cache.trim(0)
    sizes = [size for _, size in disk_cache.entries()]
    limit = disk_cache.MAX_BYTES >> 20
    print(f"{folder}\n{len(sizes):,} files, {sum(sizes) / 2**20:.1f} MiB of at most {limit} MiB")
    if clears and sizes:
        print("xlk: some files could not be deleted", file=sys.stderr)
        return 1
    return 0


def bench(file: str, shapes: dict[str, tuple[int, ...]]) -> int:
    """Prints a model's inputs and outputs, its times and its costliest layers."""
    from xlk.models.timing import report  # it imports every op

    try:
        for line in report(file, shapes):
            print(line, flush=True)
    except (xlk.Error, OSError, MemoryError, ModuleNotFoundError) as error:
        print(f"xlk: {error}", file=sys.stderr)
        return 1
    return 0


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, listed = text.rpartition("=")
    extents = [extent.strip() for extent in listed.split(",")] if listed else []
    if not all(extent.isdecimal() for extent in extents):
        raise argparse.ArgumentTypeError(f"expected one like NAME=1,3,320,320, not {text!r}")
    return name, tuple(map(int, extents))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="xlk", description="OpenCL tensors for Python.")
    parser.add_argument("--version", action="version", version=f"xlk {xlk.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="list the devices and run a kernel on each")
    kept = commands.add_parser("cache", help="print the disk cache's place and size")
    kept.add_argument("--clear", action="store_true", help="empty it")
    timing = commands.add_parser("bench", help="time an ONNX or TFLite model on made-up inputs")
    timing.add_argument("file", help="the model")
    timing.add_argument(
        "--shape",
        type=_named_shape,
        action="append",
        default=[],
        metavar="NAME=1,3,320,320",
        help="the shape of an input with dynamic extents; a model's only input needs no NAME=",
    )
    chosen = parser.parse_args(arguments)
    if chosen.command == "cache":
        return cache(clears=chosen.clear)
    try:
        return info() if chosen.command == "info" else bench(chosen.file, dict(chosen.shape))
    except ValueError as error:  # a bad XLK_SCHEDULE, or a shape that does not fit
        parser.exit(1, f"xlk: {error}\n")
