"""Loads the OpenCL drivers, on first use, with the settings that they need to be fast and safe."""

from __future__ import annotations

import atexit
import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from xlk.errors import DeviceError

INSTALL_HINT = (
    "Install an OpenCL driver. For a GPU, that is its vendor's driver. For the CPU, it is PoCL:\n"
    "  Debian, Ubuntu:          sudo apt-get install pocl-opencl-icd\n"
    "  x86-64, without root:    pip install 'pyopencl[pocl]'   (xlk's `cpu` extra; needs `ld`)\n"
    "Then run `xlk info`."
)
FORK_MESSAGE = (
    "OpenCL cannot be used in a process that was forked after its parent used it; start workers "
    "with multiprocessing.get_context('spawn')"
)

_owner: int | None = None  # the process that loaded the drivers


def cache_home() -> Path:
    """The user's cache folder, by the rule that PoCL and pyopencl follow too."""
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    return Path(base or os.path.expanduser("~/.cache"))


def is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            return True
    except OSError:
        return False


def is_forked() -> bool:
    return _owner not in (None, os.getpid())


def claim() -> None:
    """Marks the drivers as loaded. A forked child would hang in them, so it is refused."""
    global _owner
    if is_forked():
        raise DeviceError(FORK_MESSAGE)
    _owner = os.getpid()


def _usable_cores() -> int:
    cores = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


@cache
def _is_first_to_pin() -> bool:
    """Takes a lock that one process on the machine can hold, and keeps it for life."""
    import fcntl  # Windows has none

    with suppress(OSError):
        path = Path(tempfile.gettempdir()) / "xlk-pinning.lock"
        with suppress(FileExistsError):
            path.touch(0o644, exist_ok=False)
        # It may be another user's file. Reading is enough to lock it, and must not wait for a pipe.
        handle = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except OSError:
            os.close(handle)
    return False


def thread_settings() -> dict[str, str]:
    """Pinned PoCL workers halve the time of short kernels. But PoCL starts a worker for each CPU
    of the machine and pins worker i to CPU i, so a process confined to fewer caps them instead,
    and of several processes only one pins."""
    limits = ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT")
    if not hasattr(os, "sched_getaffinity") or any(name in os.environ for name in limits):
        return {}
    if (cores := _usable_cores()) != os.cpu_count():
        return dict.fromkeys(limits, str(cores))
    return (
        {"POCL_AFFINITY": "1"} if "POCL_AFFINITY" not in os.environ and _is_first_to_pin() else {}
    )


@cache
def _folder_settings() -> dict[str, str]:
    """Without a folder to write to, PoCL lists no device and pyopencl's own cache raises."""
    if is_writable(cache_home()):
        return {}
    folder = tempfile.mkdtemp(prefix="xlk-pocl-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return {"POCL_CACHE_DIR": folder, "PYOPENCL_NO_CACHE": "1"}


@contextmanager
def settings() -> Iterator[None]:
    """Sets what the user has not, and only for the block: a child process decides for itself."""
    wanted = {**_folder_settings(), **thread_settings()}
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


@cache
def opencl() -> Any:
    """The pyopencl module. Importing it is slow, so `import xlk` does not."""
    with settings():
        import pyopencl
    return pyopencl


def list_devices() -> list[Any]:
    claim()
    cl = opencl()
    found: list[Any] = []
    with settings(), suppress(cl.Error):  # the loader raises when there is no driver
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                found += platform.get_devices()
    return found


def is_pocl(device: Any) -> bool:
    return bool(device.platform.name == "Portable Computing Language")


def is_pocl_wheel(device: Any) -> bool:
    """The PoCL on PyPI, which is older and slower than a distribution's."""
    return is_pocl(device) and "PoCL 3.0" in device.platform.version


def check_linker(device: Any) -> None:
    """PoCL's wheel links each kernel with `ld` and libgcc, and kills the process if it cannot."""
    if not is_pocl_wheel(device):
        return
    libraries = (
        Path("/usr/lib").glob("gcc*/*/*/libgcc.a"),
        Path("/usr/lib64").glob("gcc/*/*/libgcc.a"),
    )
    if not shutil.which("ld") or not any(any(found) for found in libraries):
        raise DeviceError("this PoCL needs `ld` and libgcc: sudo apt-get install binutils gcc")
