"""The `xlk` command."""

from __future__ import annotations

import argparse
import ast
import re
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, get_args

import xlk
from xlk.models import Precision
from xlk.runtime import tuning
from xlk.runtime.build import disk_cache
from xlk.tools.info import info
from xlk.tools.tuner.session import Tuner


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


def bench(file: str, shapes: dict[str, tuple[int, ...]], precision: Precision) -> int:
    """Prints a model's inputs and outputs, its times and its costliest layers."""
    from xlk.tools.timing import report  # it imports every op

    for line in report(file, shapes, precision):
        print(line, flush=True)
    return 0


def _make_common_calls() -> None:
    """Nothing reads the results, so the operands are left as they are allocated."""
    from xlk.tools.samples import calls_for

    for call in calls_for("common").values():
        call(lambda operand, seed: xlk.empty(operand.shape, operand.dtype))


def tune(file: str | None, shapes: dict[str, tuple[int, ...]], precision: Precision) -> int:
    """Tunes a model's layers, or else common calls, and prints a line for each."""
    from xlk.tools.timing import made_up_inputs  # it imports every op

    if disk_cache.folder() is None:
        raise ValueError("the disk cache is off, so what tuning finds could not be kept")
    if shapes and file is None:
        raise ValueError("--shape is for a model's input, and no model is given")
    if precision != "float32" and file is None:
        raise ValueError("--precision is for a model, and none is given")
    device, work = xlk.get_device(), _make_common_calls
    if file is not None:
        model = xlk.load_model(file, precision=precision)
        work = partial(model.warmup, **made_up_inputs(model.inputs, shapes))
    print(f"tuning {file or 'common calls'} on {device.name}", flush=True)
    known, start = len(device._target.choices.picks), time.monotonic()
    with tuning.tuned_by(Tuner(partial(print, flush=True))):
        work()
    if count := len(device._target.choices.picks) - known:
        print(f"done in {time.monotonic() - start:.0f} s; choices kept: {count}")
    else:
        print("nothing was left to tune; `xlk cache --clear` forgets earlier choices")
    return 0


def check(families: Sequence[str]) -> int:
    """Compares kernels of each family with NumPy, and fails if any is wrong."""
    from xlk.tools.checking.report import report

    return report(families)


def bug_report(chosen: argparse.Namespace) -> int:
    """Checks and times every device, and writes a file to attach to a bug report."""
    from xlk.tools.reporting.report import write

    return write(chosen.output, chosen.models, dict(chosen.shape), chosen.device)


def run(chosen: argparse.Namespace) -> int:
    """Takes a source through an effect's file, to every target."""
    if not (chosen.output or chosen.show or chosen.camera):
        raise ValueError("say where the frames go: --show, --camera or -o TARGET")
    if chosen.camera_device and not chosen.camera:
        raise ValueError("--camera-device needs --camera")
    if chosen.format and not chosen.output:
        raise ValueError("--format is for the targets of -o, and there is none")
    from xlk.tools import running  # it needs the video extra

    return running.run(chosen)


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, listed = text.rpartition("=")
    extents = [extent.strip() for extent in listed.split(",")] if listed else []
    if not all(extent.isdecimal() for extent in extents):
        raise argparse.ArgumentTypeError(f"expected one like NAME=1,3,320,320, not {text!r}")
    return name, tuple(map(int, extents))


def _named_text(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, value


def _setting(text: str) -> tuple[str, object]:
    """A value that is not one of Python's literals is a string."""
    name, value = _named_text(text)
    try:
        return name, ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
    except (SyntaxError, TypeError, ValueError):
        return name, value


def _size(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d+)x(\d+)", text)):
        raise argparse.ArgumentTypeError(f"expected one like 1280x720, not {text!r}")
    return int(found[1]), int(found[2])


def _describe_run(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    many: dict[str, Any] = {"action": "append", "default": []}
    add("effect", metavar="EFFECT.py[:NAME]", help="a file with a function `step(img)`, or NAME")
    add("source", metavar="SOURCE", help="a camera's number, a file or a URL")
    add("--set", type=_setting, metavar="NAME=VALUE", help="a keyword argument of the step", **many)
    add("--frames", type=int, metavar="N", help="stop after this many")
    add("--quiet", action="store_true", help="print no status line")

    add = command.add_argument_group("targets").add_argument
    add("-o", "--output", metavar="TARGET", help="a file, a URL or pipe:1", **many)
    add("--show", action="store_true", help="show a window; closing it ends the run")
    add("--camera", action="store_true", help="be a camera for other programs")
    add("--camera-device", metavar="NAME", help="which virtual camera, if there are several")
    add("--format", help="FFmpeg's name for the container of every -o")

    add = command.add_argument_group("the source").add_argument
    add("--size", type=_size, metavar="1280x720", help="ask a camera for this size")
    add("--rate", type=float, help="ask a camera for this many frames a second")
    add("--live", action=argparse.BooleanOptionalAction, help="drop the frames that come too fast")
    add("--timeout", type=float, default=10.0, metavar="SECONDS", help="to wait for a frame (10)")
    add("--reconnect", action="store_true", help="open it again when it ends or goes quiet")
    add("--hardware", action="store_true", help="decode on the GPU, where that is possible")
    add("--dtype", choices=("uint8", "uint16", "float32"), help="of the images that the step gets")
    add("--source-format", metavar="FORMAT", help="FFmpeg's name for it")
    add("--source-option", type=_named_text, metavar="NAME=VALUE", help="for FFmpeg", **many)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="xlk", description="OpenCL tensors for Python.")
    parser.add_argument("--version", action="version", version=f"xlk {xlk.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    _describe_run(commands.add_parser("run", help="take a camera or a video through an effect"))
    listing = commands.add_parser("info", help="list the devices and run a kernel on each")
    listing.add_argument("--measure", action="store_true", help="probe them, and choose, afresh")
    checking = commands.add_parser("check", help="compare the device's results with NumPy's")
    checking.add_argument("families", nargs="*", metavar="FAMILY", help="only these of the report")
    kept = commands.add_parser("cache", help="print the disk cache's place and size")
    kept.add_argument("--clear", action="store_true", help="empty it, and forget what was tuned")
    timing = commands.add_parser("bench", help="time an ONNX or TFLite model on made-up inputs")
    timing.add_argument("file", help="the model")
    search = commands.add_parser("tune", help="find the device's fastest schedules, and keep them")
    search.add_argument("file", nargs="?", help="a model; without one, common calls are tuned")
    whole = commands.add_parser("report", help="check and time every device, for a bug report")
    whole.add_argument("models", nargs="*", metavar="MODEL", help="to time beside the samples")
    whole.add_argument("--device", metavar="SPEC", help="only those that match, such as gpu")
    whole.add_argument(
        "-o", "--output", type=Path, default="xlk-report.txt", metavar="FILE", help="(%(default)s)"
    )
    for command in (timing, search):
        command.add_argument(
            "--precision", choices=get_args(Precision), default="float32", help="as in load_model"
        )
    for command in (timing, search, whole):
        command.add_argument(
            "--shape",
            type=_named_shape,
            action="append",
            default=[],
            metavar="NAME=1,3,320,320",
            help="the shape of an input with dynamic extents; a model's only input needs no NAME=",
        )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    chosen = parser.parse_args(arguments)
    try:
        if chosen.command == "run":
            return run(chosen)
        if chosen.command == "cache":
            return cache(clears=chosen.clear)
        if chosen.command == "check":
            return check(chosen.families)
        if chosen.command == "report":
            return bug_report(chosen)
        if chosen.command == "info":
            return info(measures=chosen.measure)
        command = tune if chosen.command == "tune" else bench
        return command(chosen.file, dict(chosen.shape), chosen.precision)
    except (xlk.Error, OSError, MemoryError, ModuleNotFoundError) as error:
        print(f"xlk: {error}", file=sys.stderr)
        return 1
    except ValueError as error:  # a bad XLK_SCHEDULE, or a shape that does not fit
        parser.exit(1, f"xlk: {error}\n")
