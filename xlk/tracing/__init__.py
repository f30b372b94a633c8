"""`xlk.jit`: record a function's calls, fuse them, plan their memory, and replay them."""

from xlk.tracing.function import jit

__all__ = ["jit"]
