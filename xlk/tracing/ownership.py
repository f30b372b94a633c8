"""Whose code and objects these are. Watching stops at libraries that hold no user's settings."""

from __future__ import annotations

import argparse
import collections
import enum
import functools
import gc
import sys
import sysconfig
import types
from typing import Any

_LIBRARIES = frozenset(("xlk", "numpy", "jinja2", "markupsafe", "pyopencl", "ml_dtypes", "torch"))
# The parts of the standard library whose Python code reads settings on a program's behalf.
_CONTAINERS = (
    "collections",
    "concurrent.futures._base",
    "configparser",
    "multiprocessing.sharedctypes",
    "weakref",
    "_weakrefset",
)
_RECORDS = (types.SimpleNamespace, argparse.Namespace)
_TRANSPARENT = frozenset(
    (object, dict, list, set, collections.deque, collections.OrderedDict, collections.defaultdict)
)
_HEAP_TYPE = 1 << 9


@functools.cache
def is_users_module(name: str) -> bool:
    top = name.partition(".")[0]
    if top in _LIBRARIES:
        return False
    if top not in sys.stdlib_module_names or name.startswith(_CONTAINERS):
        return True
    file = getattr(sys.modules.get(name), "__file__", None)  # a user's module may have such a name
    return bool(file) and not str(file).startswith((sysconfig.get_path("stdlib"), sys.base_prefix))


def is_users_namespace(namespace: dict[str, Any]) -> bool:
    # While a template is first loaded, only its file's name tells what it is.
    is_template = "__jinja_template__" in namespace or str(namespace.get("__file__"))[-3:] == ".j2"
    return not is_template and is_users_module(str(namespace.get("__name__", "__main__")))


def is_used_by_a_library(frame: types.FrameType) -> bool:
    """Whether this is the code of a standard container that xlk or NumPy has called for itself."""
    caller: types.FrameType | None = frame
    while caller and str(caller.f_globals.get("__name__")).startswith(_CONTAINERS):
        caller = caller.f_back
    return caller is not frame and caller is not None and not is_users_namespace(caller.f_globals)


def is_users_class(kind: type) -> bool:
    module = str(kind.__module__)
    # A class that `exec` made in a bare namespace says that it is of "builtins".
    return bool(kind.__flags__ & _HEAP_TYPE) and (module == "builtins" or is_users_module(module))


def holds_users_data(kind: type) -> bool:
    """Whether the attributes of its instances are read by the user's own code."""
    return not issubclass(kind, enum.Enum) and (kind in _RECORDS or is_users_class(kind))


def is_plain_class(kind: type) -> bool:
    """Whether an instance is nothing but its attributes and items, so that another will do."""
    return all(
        base in _TRANSPARENT
        or base in _RECORDS
        or base.__module__ in ("abc", "typing", "argparse")
        or (is_users_class(base) and not _is_written_in_c(base))
        for base in kind.__mro__
    )


def cache_contents(cache: Any) -> list[Any]:
    """The results in a `functools.lru_cache`, among a few things that it always refers to."""
    held = [x for x in gc.get_referents(cache) if x is not vars(cache)]
    if cache.cache_parameters()["maxsize"] is None:
        return [result for x in held if type(x) is dict for result in x.values()]
    return [x for x in held if not _is_table(x)]


def cached_objects(cache: Any) -> list[Any]:
    """Those results that may hold settings, as a singleton does."""
    return [x for x in cache_contents(cache) if type(x) is not object and is_plain_class(type(x))]


def _is_table(held: Any) -> bool:
    """A bounded cache also refers to its own keys, and to the dict of them."""
    return type(held).__module__ == "functools" or (
        type(held) is dict and any(type(x).__module__ == "functools" for x in held.values())
    )


def _is_written_in_c(kind: type) -> bool:
    return any(
        isinstance(x, types.BuiltinFunctionType | types.WrapperDescriptorType)
        for x in (vars(kind).get("__new__"), vars(kind).get("__init__"))
    )
