"""What every image op checks: the form of an image, and the names of modes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import get_args

from xlk.compiler.codegen.view import View
from xlk.compiler.plans.plan import Plan
from xlk.core import dtypes
from xlk.core.dtypes import DType
from xlk.core.options import Border

DTYPES = (dtypes.uint8, dtypes.uint16, dtypes.float16, dtypes.float32)
# `xlk_border_<name>_<type>(i, n)` in kernels/lib/border.cl.j2 is the rule for each.
BORDERS = get_args(Border)
MAX_CHANNELS = 4


def image(view: View, what: str = "the image") -> View:
    """A checked image, as `(H, W, C)`."""
    shape = view.shape
    if view.ndim not in (2, 3):
        raise ValueError(f"{what} must be (H, W) or (H, W, C), not {shape}")
    if view.ndim == 3 and not 1 <= shape[2] <= MAX_CHANNELS:
        hint = ": for channels-first data pass x.transpose(1, 2, 0)" * (shape[0] <= MAX_CHANNELS)
        raise ValueError(f"{what} must end in 1 to {MAX_CHANNELS} channels, not {shape}{hint}")
    check_dtype(view, what)
    return view if view.ndim == 3 else view[..., None]


def plane(mask: View) -> View:
    """A checked mask, as `(H, W)`."""
    if mask.ndim != 2 and mask.shape[2:] != (1,):
        raise ValueError(f"the mask must be (H, W) or (H, W, 1), not {mask.shape}")
    return mask.permute((0, 1))


def check_dtype(view: View, what: str = "the image") -> None:
    if view.dtype not in DTYPES:
        raise TypeError(f"{what} must be uint8, uint16, float16 or float32, not {view.dtype}")


def output_like(plan: Plan, source: View, height: int, width: int) -> View:
    """The result, with the channels and dtype of the operand `source`, as `(H, W, C)`."""
    return image(plan.output((height, width, *source.shape[2:]), source.dtype))


def border_values(values: Sequence[View], source: View, what: str = "value") -> tuple[View, ...]:
    """A constant border's value for each channel: from one scalar or tensor, or a scalar each."""
    channels = source.shape[2]
    if len(values) == 1 and values[0].ndim == 1:
        values = [values[0][channel] for channel in range(values[0].size)]
    shapes = [value.shape for value in values if value.ndim]
    if shapes or len(values) not in (1, channels):
        given = f"an array of shape {shapes[0]}" if shapes else f"{len(values)} numbers"
        raise ValueError(
            f"{what} must be one number, or one for each of {channels} channels, not {given}"
        )
    return tuple(values) * (channels // len(values))


def full_scale(dtype: DType) -> float:
    """The value of white."""
    return 1.0 if dtypes.is_float(dtype) else float(dtypes.finite_range(dtype)[1])
