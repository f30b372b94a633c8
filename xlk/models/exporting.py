"""Turns what is in memory, an `onnx.ModelProto` or a PyTorch module, into an ONNX file's bytes.

Whoever has such an object has imported its package, so nothing is imported here.
"""

from __future__ import annotations

import inspect
import io
import sys
import warnings
from typing import Any

import numpy as np

from xlk.errors import ModelError
from xlk.tensor import Tensor

_OPSET = 20  # the newest that the TorchScript exporter writes


def exported(source: Any, example: Any) -> Any:
    """The bytes of a model in memory. Any other source is given back."""
    torch, onnx = sys.modules.get("torch"), sys.modules.get("onnx")
    if torch is not None and isinstance(source, torch.nn.Module):
        if example is None:
            raise TypeError("load_model: a PyTorch module needs example=(inputs,) to be exported")
        return _from_torch(torch, source, example if isinstance(example, tuple) else (example,))
    if example is not None:
        raise TypeError(f"load_model: example is for a PyTorch module, not {type(source).__name__}")
    is_proto = onnx is not None and isinstance(source, onnx.ModelProto)
    return source.SerializeToString() if is_proto else source


def _from_torch(torch: Any, module: Any, example: tuple[Any, ...]) -> bytes:
    """By the TorchScript exporter, which needs no further package and keeps scripted loops."""

    def for_torch(x: Any) -> Any:
        return torch.from_numpy(np.array(x)) if isinstance(x, np.ndarray | Tensor) else x

    inputs, file = tuple(map(for_torch, example)), io.BytesIO()
    are_tensors = all(isinstance(x, torch.Tensor) for x in inputs)
    names = _parameter_names(torch, module)[: len(inputs)] if are_tensors else None
    # The exporter sets every part back to the mode of the whole.
    modes = [(part, part.training) for part in module.modules() if hasattr(part, "training")]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            torch.onnx.export(
                _with_its_defaults(torch, module),
                inputs,
                file,
                input_names=names,
                opset_version=_OPSET,
                dynamo=False,
            )
    except Exception as error:
        raise ModelError(f"PyTorch cannot export this {type(module).__name__}: {error}") from error
    finally:
        for part, was_training in modes:
            part.training = was_training
    return file.getvalue()


def _with_its_defaults(torch: Any, module: Any) -> Any:
    """The exporter makes an input of each parameter that it sees, even of one that is left out."""
    if isinstance(module, torch.jit.ScriptModule):
        return module
    outer = torch.nn.Module()
    outer.inner, outer.forward = module, lambda *inputs: module(*inputs)
    return outer


def _parameter_names(torch: Any, module: Any) -> list[str]:
    if isinstance(module, torch.jit.ScriptModule):
        return [x.name for x in module.forward.schema.arguments[1:]]
    parameters = inspect.signature(module.forward).parameters.values()
    return [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]
