"""The only code that uses pyopencl's private names. Each has a public way to fall back on.

A helper process loads this file too, so it imports nothing of xlk.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any


class BuildFailure(Exception):
    """Its message is the driver's log."""


def program(cl: Any, context: Any, device: Any, code: str | bytes, options: bytes) -> Any:
    """A built program, from source or from the bytes of a binary."""
    arguments = (context, code) if isinstance(code, str) else (context, [device], [code])
    try:
        # The public class adds a cache of its own, and warnings that hold the whole build log.
        built = cl._cl._Program(*arguments)
        build = built._build
    except (AttributeError, TypeError):
        return _public_program(cl, cl.Program(*arguments), device, options)
    try:
        build(options, [device])
    except TypeError:
        return _public_program(cl, cl.Program(*arguments), device, options)
    except cl.Error as error:
        log = built.get_build_info(device, cl.program_build_info.LOG)
        raise BuildFailure(log or str(error)) from None
    return built


def _public_program(cl: Any, unbuilt: Any, device: Any, options: bytes) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            return unbuilt.build(options.decode().split(), [device], cache_dir=False)
    except cl.Error as error:
        raise BuildFailure(str(error)) from None


def bytes_setter(kernel: Any) -> Callable[[int, bytes], None]:
    """Sets an argument to bytes. `set_arg` finds out that they are by raising, which takes 30
    µs."""
    setter: Callable[[int, bytes], None] = getattr(kernel, "_set_arg_buf", kernel.set_arg)
    return setter


def set_null(kernel: Any, position: int) -> None:
    """Gives an argument no buffer. The `set_arg` of pyopencl 2025.1 refuses None."""
    if hasattr(kernel, "_set_arg_null"):
        kernel._set_arg_null(position)
    else:
        kernel.set_arg(position, None)
