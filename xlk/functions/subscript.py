"""`tensor[key]` and `tensor[key] = value`."""

from __future__ import annotations

from typing import Any

from xlk import dispatch
from xlk.tensor import Tensor


def get_item(x: Tensor, key: Any) -> Tensor:
    return x._view(*x._layout.index(key))


def set_item(x: Tensor, key: Any, value: Any) -> None:
    dispatch.assign(get_item(x, key), value)
