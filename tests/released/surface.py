"""The public names of whichever xlk is imported, with their parameters.

At a release, `python -m tests.released.surface` adds the new ones to surface.txt.
"""

import inspect
import re
from pathlib import Path

import xlk

FILE = Path(__file__).with_name("surface.txt")


def parameters(item):
    """As Python source, with the defaults as strings. None for what is not a Python function."""
    if inspect.isclass(item):
        item = item.__init__
    if not inspect.isfunction(item):
        return None
    bare = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else repr(p.default))
        for p in inspect.signature(item).parameters.values()
    ]
    return re.sub(r" at 0x[0-9a-f]+", "", str(inspect.Signature(bare)))


def surface():
    found = {}

    def add(name, item):
        found[name] = parameters(item)
        if inspect.isclass(item) and item.__module__.startswith("xlk"):
            for base in (x for x in item.__mro__ if x.__module__.startswith("xlk")):
                for key in {*vars(base), *getattr(base, "__dataclass_fields__", ())}:
                    member = getattr(item, key, None)
                    is_operator = key.startswith("__") and inspect.isfunction(member)
                    if not key.startswith("_") or (is_operator and key != "__init__"):
                        found[f"{name}.{key}"] = parameters(member)

    for module in (xlk, xlk.nn, xlk.image, xlk.linalg, xlk.random):
        for name in module.__all__:
            add(f"{module.__name__}.{name}", getattr(module, name))
    jitted, kernel = xlk.jit(len), xlk.kernel("", outputs=["y"])
    for name, made in (("xlk.jit()", jitted), ("xlk.kernel()", kernel)):
        for key in (x for x in dir(made) if not x.startswith("_") or x == "__call__"):
            found[f"{name}.{key}"] = parameters(getattr(type(made), key))
    return found


def released():
    lines = FILE.read_text(encoding="utf-8").splitlines()
    return {name: text or None for name, _, text in (line.partition(" ") for line in lines)}


if __name__ == "__main__":
    lines = (f"{name} {text or ''}".strip() + "\n" for name, text in sorted(surface().items()))
    FILE.write_text("".join(lines), encoding="utf-8")
