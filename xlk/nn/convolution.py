"""Convolution, as functions and as a layer that keeps its weights.

Pickles name this module and its class, so neither may move.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from xlk.calls import transfers
from xlk.calls.dispatch import apply
from xlk.calls.transfers import Out, TensorLike, as_tensor
from xlk.compiler.plans.conv.planner import plan_convolution, plan_convolution1d
from xlk.compiler.plans.conv.weights import Filters, Packing, Pairs, plan_pack, plan_unpack
from xlk.compiler.plans.window import (
    DenseLayout,
    PaddingLike,
    PairLike,
    as_size,
    as_window,
    check_dense_layout,
)
from xlk.core.layout import is_one_int
from xlk.errors import naming
from xlk.functions.layer_call import LayerCall, apply_layer
from xlk.functions.pickling import arguments_of, state_of
from xlk.nn.layers import ActivationLike, as_activation, own_bias, storable
from xlk.tensor import Tensor

__all__ = ["Conv2d", "conv1d", "conv2d"]


def checked_filters(
    shape: tuple[int, ...],
    stride: PairLike,
    padding: PaddingLike,
    dilation: PairLike,
    groups: int,
    layout: str,
) -> Filters:
    groups = as_size("groups", groups)
    if len(shape) != 4 or 0 in shape[2:]:
        raise ValueError(
            f"weight must be 4-d, [out, in / groups, height, width], with at least one tap, "
            f"not of shape {shape}"
        )
    if shape[0] % groups:
        raise ValueError(
            f"the weight {shape} has {shape[0]} output channels, "
            f"which do not divide into {groups} groups"
        )
    if stride is None:  # a pooling window would take that to mean its own size
        raise TypeError("stride takes integers, not None")
    window = as_window(shape[2:], stride, padding, dilation)
    return Filters(shape, groups, window, check_dense_layout(layout))


def conv2d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike = None,
    stride: PairLike = 1,
    padding: PaddingLike = 0,
    dilation: PairLike = 1,
    groups: int = 1,
    *,
    layout: DenseLayout = "NCHW",
    out: Out = None,
) -> Tensor:
    """The cross-correlation of `x`, padded with zeros, with `weight`, plus `bias`. `weight` is
    `[out, in / groups, height, width]` in both layouts. For weights that are used again, `Conv2d`
    is faster."""
    with naming("conv2d"):
        if type(weight) is not Tensor:
            x, weight = transfers.as_tensors(x, weight, out=out)
        filters = checked_filters(weight.shape, stride, padding, dilation, groups, layout)
    return apply("conv2d", plan_convolution, (x, bias, None, weight), (None, filters, False), out)


def _along_a_row(name: str, value: Any, most: int = 1) -> tuple[Any, ...]:
    given = (value,) if value is None or is_one_int(value) else tuple(value)
    if not 1 <= len(given) <= most:
        raise ValueError(f"{name} is an int{' or (left, right)' * (most > 1)}, not {value!r}")
    return given


def conv1d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike = None,
    stride: PairLike = 1,
    padding: PaddingLike = 0,
    dilation: PairLike = 1,
    groups: int = 1,
    *,
    layout: DenseLayout = "NCHW",
    out: Out = None,
) -> Tensor:
    """`conv2d` without a height: `x` is `[batch, in, length]`, or `[batch, length, in]` with
    `layout="NHWC"`, and `weight` is `[out, in / groups, width]`."""
    with naming("conv1d"):
        if type(weight) is not Tensor:
            x, weight = transfers.as_tensors(x, weight, out=out)
        if weight.ndim != 3 or not weight.shape[2]:
            raise ValueError(
                f"weight must be 3-d, [out, in / groups, width], with at least one tap, "
                f"not of shape {weight.shape}"
            )
        if not isinstance(padding, str):
            sides = _along_a_row("padding", padding, most=2)
            padding = (0, 0, sides[0], sides[-1])
        stride = (1, *_along_a_row("stride", stride))
        dilation = (1, *_along_a_row("dilation", dilation))
        shape = (*weight.shape[:2], 1, weight.shape[2])
        filters = checked_filters(shape, stride, padding, dilation, groups, layout)
    return apply("conv1d", plan_convolution1d, (x, bias, None, weight), (filters,), out)


class Conv2d:
    """A layer that computes `activation(conv2d(x, weight, bias, ...))`. It copies `weight` to the
    device once, in the order that its kernel reads fastest. `activation` is a name such as "relu"
    or a function of tensors; an elementwise one runs inside the convolution's kernel."""

    _pairs: Pairs = None  # a subclass for models sets it

    def __init__(
        self,
        weight: TensorLike,
        bias: TensorLike = None,
        stride: PairLike = 1,
        padding: PaddingLike = 0,
        dilation: PairLike = 1,
        groups: int = 1,
        *,
        activation: ActivationLike = None,
        layout: DenseLayout = "NCHW",
    ) -> None:
        self._activation = as_activation("Conv2d", activation)
        self._described = storable(activation)
        with naming("Conv2d"):
            device = transfers.common_device(weight, bias)
            # An array is uploaded in its packed order, which takes no kernel.
            is_array = type(weight) is np.ndarray
            weight = transfers.host_array(weight) if is_array else as_tensor(weight, device)
            filters = checked_filters(weight.shape, stride, padding, dilation, groups, layout)
            self._filters = filters._replace(pairs=self._pairs)
            self._bias = own_bias(bias, self.out_channels, device)
            if is_array:
                packing = Packing.choose(self._filters, device._target)
                self._packed = transfers.upload(packing.on_host(self._filters, weight), device)
                return
        self._packed = apply("Conv2d", plan_pack, (weight,), (self._filters,))

    @property
    def in_channels(self) -> int:
        return self._filters.shape[1] * self._filters.groups

    @property
    def out_channels(self) -> int:
        return self._filters.shape[0]

    @property
    def bias(self) -> Tensor | None:
        """The layer's own copy of its bias."""
        return self._bias

    def __call__(self, x: TensorLike, *, out: Out = None) -> Tensor:
        weight = self._packed
        layer = LayerCall(plan_convolution, (weight,), weight.dtype, (self._filters, True))
        return apply_layer("Conv2d", layer, x, self._bias, self._activation, out=out)

    def _settings(self) -> dict[str, Any]:
        _, groups, window, layout, _ = self._filters
        return {
            "stride": window.stride,
            "padding": window.padding or "same",
            "dilation": window.dilation,
            "groups": groups,
            "activation": self._described,
            "layout": layout,
        }

    def __repr__(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, kernel_size={self._filters.shape[2:]}"
        settings = ", ".join(f"{name}={value!r}" for name, value in self._settings().items())
        return f"Conv2d({sizes}, bias={self._bias is not None}, {settings})"

    def __getstate__(self) -> dict[str, Any]:
        """The constructor's arguments, as the packed weights suit only one kind of device."""
        weight = apply("Conv2d", plan_unpack, (self._packed,), (self._filters,))
        return state_of(weight=weight, bias=self._bias, **self._settings())

    def __setstate__(self, state: dict[str, Any]) -> None:
        Conv2d.__init__(self, **arguments_of(self, state))
