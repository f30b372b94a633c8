"""Random numbers, made on the device.

The generator is counter-based (Threefry-2x32): an element depends only on the seed and on its flat
index, so a seed gives the same stream on every device. `seed=None` draws a new seed at each call.
"""

from __future__ import annotations

import operator
import secrets
import warnings
from typing import Any

import numpy as np

from xlk import dtypes, interception, transfers
from xlk.dispatch import apply
from xlk.dtypes import DTypeLike, as_dtype
from xlk.errors import naming
from xlk.layout import ShapeLike, as_shape
from xlk.plans.creation import plan_random
from xlk.runtime.selection import DeviceLike, get_device
from xlk.tensor import Tensor
from xlk.transfers import Out, TensorLike

__all__ = ["normal", "uniform"]


def _key(seed: int) -> np.uint64:
    return np.uint64(operator.index(seed) % 2**64)


def _new_key() -> np.uint64:
    return np.uint64(secrets.randbits(64))


def _draw(
    name: str,
    shape: ShapeLike,
    operands: tuple[Any, Any],
    dtype: DTypeLike,
    seed: int | None,
    device: DeviceLike,
    out: Out,
) -> Tensor:
    with naming(name):
        key = interception.compute(_new_key) if seed is None else interception.compute(_key, seed)
        parameters = (as_shape(shape), as_dtype(dtypes.float32 if dtype is None else dtype))
        if type(shape) is int and not shape and isinstance(operands[1], int | tuple):
            _warn_of_the_order(name, *operands)
        asked = None if device is None else get_device(device)
        where = transfers.common_device(*operands, out, device=asked)
        return apply(
            name, plan_random, (key, *operands), (*parameters, name == "normal"), out, where
        )


def _warn_of_the_order(name: str, second: Any, size: Any) -> None:
    warnings.warn(
        f"xlk.random.{name}(0, {second}, {size}) is empty, because the shape comes first. For "
        f"NumPy's meaning write {name}({size}, 0, {second})",
        stacklevel=4,
    )


def uniform(
    shape: ShapeLike,
    low: TensorLike = 0.0,
    high: TensorLike = 1.0,
    *,
    dtype: DTypeLike = None,
    seed: int | None = None,
    device: DeviceLike = None,
    out: Out = None,
) -> Tensor:
    """Numbers spread evenly from `low` up to `high`, without it. float32 by default."""
    return _draw("uniform", shape, (low, high), dtype, seed, device, out)


def normal(
    shape: ShapeLike,
    loc: TensorLike = 0.0,
    scale: TensorLike = 1.0,
    *,
    dtype: DTypeLike = None,
    seed: int | None = None,
    device: DeviceLike = None,
    out: Out = None,
) -> Tensor:
    """Normal numbers of mean `loc` and standard deviation `scale`. float32 by default."""
    return _draw("normal", shape, (loc, scale), dtype, seed, device, out)
