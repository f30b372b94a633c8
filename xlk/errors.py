"""The library's exceptions, and the helper that puts a function's name into NumPy's."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from numpy.exceptions import AxisError


class Error(Exception):
    """The base of every exception that xlk defines."""


class CompileError(Error):
    """A kernel could not be built, or would have been built under `no_compile`."""


class DeviceError(Error):
    """There is no usable device, or the driver failed."""


class ModelError(Error, ValueError):
    """A model's file is damaged, or holds something that xlk does not support."""


class OutOfMemoryError(Error, MemoryError):
    """The device cannot hold an allocation."""


_ARGUMENT_ERRORS = (ValueError, TypeError, IndexError, OverflowError, AxisError, OutOfMemoryError)


def named(name: str, error: Exception) -> Exception:
    """An argument error with `name` at the head of its message; any other error unchanged.

    Where one public function calls another, the name that stays is the one that the user called.
    """
    if type(error) not in _ARGUMENT_ERRORS:
        return error
    reason = vars(error).get("_reason") or str(error).removeprefix(f"{name}: ")
    renamed = type(error)(f"{name}: {reason}").with_traceback(error.__traceback__)
    vars(renamed)["_reason"] = reason
    return renamed


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Names the public function in each argument error that the block raises."""
    try:
        yield
    except _ARGUMENT_ERRORS as error:
        raise named(name, error) from None
