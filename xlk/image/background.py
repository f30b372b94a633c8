"""A model of the still parts of a scene."""

from __future__ import annotations

import math

import numpy as np

from xlk.calls.dispatch import apply_many
from xlk.calls.transfers import TensorLike, common_device, host_array
from xlk.compiler.plans.shapes.background import plan_background, state_shape
from xlk.core import dtypes
from xlk.errors import naming
from xlk.functions.creation import empty, zeros
from xlk.image.operands import above_zero, whole_number
from xlk.image.stateful import Stateful
from xlk.tensor import Tensor

__all__ = ["BackgroundSubtractor"]


class BackgroundSubtractor(Stateful):
    """Learns each pixel's usual colours as a mixture of Gaussians, from about the last `history`
    frames. A colour is foreground if its squared distance from each is above `threshold` times
    that one's variance. Both may be changed between calls."""

    def __init__(self, *, history: int = 500, threshold: float = 16.0) -> None:
        self.history, self.threshold = history, threshold
        self._settings()
        self.reset()

    def reset(self) -> None:
        """Forgets the scene."""
        self._state: Tensor | None = None
        self._shape: tuple[int, ...] = ()
        self._frames = 0

    @naming("BackgroundSubtractor")
    def __call__(self, img: TensorLike) -> Tensor:
        """Learns from the image, and gives its `(H, W)` uint8 mask: 255 for the foreground, and 0
        for the background. The first image is all foreground."""
        img = img if isinstance(img, Tensor | np.ndarray) else host_array(img)
        (history, threshold), state = self._settings(), self._state
        if state is None:
            state = zeros(state_shape(img.shape, img.dtype), device=common_device(img))
        elif img.shape != self._shape:
            raise ValueError(
                f"the image has shape {img.shape}, and those before it had {self._shape}: "
                "call reset() to start again"
            )
        operands = img, 1 / min(2 * (self._frames + 1), history), threshold
        mask = empty(img.shape[:2], dtypes.uint8, device=state.device)
        apply_many("BackgroundSubtractor", plan_background, operands, (), (mask, state), None, True)
        self._state, self._shape, self._frames = state, img.shape, self._frames + 1
        return mask

    @naming("BackgroundSubtractor")
    def _settings(self) -> tuple[int, float]:
        history = whole_number("history", self.history, 1, math.inf)
        return history, above_zero("threshold", self.threshold)
