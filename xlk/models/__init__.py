"""ONNX and TFLite models: read into a graph, simplified by passes, and run as xlk calls."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

from xlk.runtime.process import other_threads
from xlk.runtime.selection import DeviceLike, get_device

if TYPE_CHECKING:
    from xlk.models.model import Model

Precision: TypeAlias = Literal["float32", "fast"]


def load_model(
    source: str | os.PathLike[str] | bytes | Any,
    *,
    device: DeviceLike = None,
    precision: Precision = "float32",
    example: Any = None,
) -> Model:
    """The ONNX or TFLite model in a file, in bytes or in an `onnx.ModelProto`; or a PyTorch module,
    exported for inputs like the tuple `example`. `precision="fast"` keeps weights and activations
    in 16 bits in the layers where the device gains from it. It needs the `models` extra."""
    if precision not in get_args(Precision):
        raise ValueError(f"load_model: precision must be 'float32' or 'fast', not {precision!r}")
    with other_threads.giving_way():
        from xlk.models.exporting import exported
        from xlk.models.loading import ModelFile
        from xlk.models.model import Model

        return Model(ModelFile(exported(source, example)), get_device(device), precision)
