"""The numbered state in which layers and quantized weights are pickled."""

from __future__ import annotations

from typing import Any

_FORMAT = 1


def state_of(**arguments: Any) -> dict[str, Any]:
    """The state of an object that its constructor rebuilds from `arguments`, on any device."""
    return {"format": _FORMAT, **arguments}


def arguments_of(owner: object, state: dict[str, Any]) -> dict[str, Any]:
    """The arguments in `owner`'s stored state. The earliest pickles have no number."""
    arguments = dict(state)
    if (number := arguments.pop("format", 1)) != _FORMAT:
        name = type(owner).__name__
        raise ValueError(f"this {name} was pickled in format {number}, by a newer xlk")
    return arguments
