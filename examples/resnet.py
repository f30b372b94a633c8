"""ResNet-18 (He et al., 2015) for inference, from weights under timm's and torchvision's names."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

import xlk
from xlk import nn

Weights = Mapping[str, np.ndarray]

NORM_PARTS = ("weight", "bias", "running_mean", "running_var")
NORM_EPSILON = 1e-5


class Unit(NamedTuple):
    """A convolution and the batch norm that follows it."""

    name: str
    norm: str
    outputs: int
    inputs: int
    size: int
    stride: int

    def folded(self, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
        """The weight and the bias of one convolution that does the work of both."""
        gain, shift, mean, variance = (
            weights[f"{self.norm}.{part}"].astype(np.float32) for part in NORM_PARTS
        )
        scale = gain / np.sqrt(variance + NORM_EPSILON)
        return weights[f"{self.name}.weight"] * scale[:, None, None, None], shift - mean * scale


STEM = Unit("conv1", "bn1", 64, 3, 7, 2)


def blocks() -> Iterator[tuple[Unit, Unit, Unit | None]]:
    """Each residual block's two units, and the one on its shortcut where the shape changes."""
    inputs = STEM.outputs
    for stage, width in enumerate((64, 128, 256, 512), start=1):
        for name in (f"layer{stage}.0", f"layer{stage}.1"):
            stride = 1 if width == inputs else 2
            shortcut = Unit(f"{name}.downsample.0", f"{name}.downsample.1", width, inputs, 1, 2)
            yield (
                Unit(f"{name}.conv1", f"{name}.bn1", width, inputs, 3, stride),
                Unit(f"{name}.conv2", f"{name}.bn2", width, width, 3, 1),
                shortcut if stride == 2 else None,
            )
            inputs = width


def shapes(classes: int) -> dict[str, tuple[int, ...]]:
    """The shape of every tensor that the network takes."""
    found = {"fc.weight": (classes, 512), "fc.bias": (classes,)}
    for unit in (STEM, *(unit for block in blocks() for unit in block if unit)):
        found[f"{unit.name}.weight"] = (unit.outputs, unit.inputs, unit.size, unit.size)
        found |= {f"{unit.norm}.{part}": (unit.outputs,) for part in NORM_PARTS}
    return found


def check(weights: Weights) -> None:
    """A deeper ResNet has all of these tensors too, so spare ones are refused as well."""
    given = {name: w.shape for name, w in weights.items() if "num_batches_tracked" not in name}
    wanted = shapes(np.size(weights.get("fc.bias", 0)))
    for name in (*wanted, *given):
        if (has := given.get(name, "absent")) != (needs := wanted.get(name, "absent")):
            raise ValueError(f"{name} is {has}, but in a ResNet-18 it is {needs}")


class ResNet18:
    """From a batch of normalised RGB images to their logits, `[batch, classes]`."""

    def __init__(self, weights: Weights, layout: str = "NHWC") -> None:
        def layer(unit: Unit, activation: str | None = None) -> nn.Conv2d:
            geometry = {"stride": unit.stride, "padding": unit.size // 2, "layout": layout}
            return nn.Conv2d(*unit.folded(weights), activation=activation, **geometry)

        check(weights)
        self.layout = layout
        self.stem = layer(STEM, "relu")
        self.blocks = [
            (layer(first, "relu"), layer(second), shortcut and layer(shortcut))
            for first, second, shortcut in blocks()
        ]
        self.head = nn.Linear(weights["fc.weight"], weights["fc.bias"])

    def __call__(self, images: xlk.Tensor) -> xlk.Tensor:
        x = nn.max_pool2d(self.stem(images), 3, 2, 1, layout=self.layout)
        for first, second, shortcut in self.blocks:
            residual = shortcut(x) if shortcut else x
            x = nn.relu(second(first(x)) + residual)  # under jit, part of `second`'s kernel
        features = nn.adaptive_avg_pool2d(x, 1, layout=self.layout)
        return self.head(features.reshape(len(features), -1))
