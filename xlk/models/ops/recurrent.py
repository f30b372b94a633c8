"""LSTM, GRU and RNN. One product takes the input of all steps, and each step is then in the plan:
a product with the state, and the gates' arithmetic, which fuses. A causal convolution has a state
too."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

import xlk
from xlk import nn
from xlk.calls.transfers import HostArray
from xlk.core import dtypes
from xlk.errors import ModelError
from xlk.models.constants import Constant, upload
from xlk.models.ops.convolution import convolution, weight_of
from xlk.models.ops.elementwise import converted
from xlk.models.ops.indexing import in_range
from xlk.models.ops.table import op
from xlk.tensor import Tensor

Function: TypeAlias = Callable[[Tensor], Tensor]
Weight: TypeAlias = Tensor | Constant
# From a pass's number, the input's share of the gates and the states, to the new states. The first
# of those is the output.
Step: TypeAlias = Callable[..., Sequence[Tensor]]

# Each activation, and the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (nn.relu, ()),
    "tanh": (xlk.tanh, ()),
    "sigmoid": (nn.sigmoid, ()),
    "softsign": (nn.softsign, ()),
    "softplus": (nn.softplus, ()),
    "leakyrelu": (nn.leaky_relu, (0.01,)),
    "elu": (nn.elu, (1.0,)),
    "thresholdedrelu": (lambda x, alpha: xlk.where(x > alpha, x, 0.0), (1.0,)),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: alpha * xlk.tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: xlk.clip(alpha * x + beta, 0.0, 1.0), (0.2, 0.5)),
}
# Whether each pass over the sequence runs backwards.
_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


def _layers(weight: Weight, cuts: tuple[int, ...] = ()) -> list[list[Function]]:
    """For each pass, the products with its matrix's rows, which are parted at `cuts`."""
    if isinstance(weight, Tensor):
        parts = (xlk.split(matrix, cuts) for matrix in xlk.unstack(weight))
        return [[functools.partial(nn.linear, weight=part) for part in each] for each in parts]

    def pack(array: HostArray) -> list[list[Any]]:
        parts = (np.split(matrix, cuts) for matrix in array)
        return [[nn.Linear(upload(part, weight.device)) for part in each] for each in parts]

    def unpack(layers: list[list[Any]]) -> HostArray:
        return np.vstack([weight_of(x) for each in layers for x in each])

    return weight.packed(("recurrent", cuts), pack, unpack)


class _Recurrence:
    """What the three ops share: their first five operands, and these attributes."""

    def __init__(
        self,
        gates: int,
        x: Tensor,
        w: Weight,
        r: Weight,
        bias: Tensor | None,
        lengths: Tensor | None,
        *,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        activations: Sequence[str] | None = None,
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int | None = None,
        layout: int = 0,
    ) -> None:
        if direction not in _DIRECTIONS:
            raise ModelError(f"the direction {direction!r} is not supported")
        self.runs_backwards = _DIRECTIONS[direction]
        self.passes, self.hidden = len(self.runs_backwards), r.shape[-1]
        if x.ndim != 3 or not x.shape[bool(layout)]:
            raise ModelError(f"an input of shape {x.shape} is not supported")
        self.x = x.transpose(1, 0, 2) if layout else x
        self.gates, self.w, self.bias, self.lengths = gates, w, bias, lengths
        self.layout, self.clip = layout, clip
        self._names, self._numbers = activations, (activation_alpha, activation_beta)
        rows = gates * self.hidden
        self.check("W", w, (self.passes, rows, self.x.shape[2]))
        self.check("R", r, (self.passes, rows, self.hidden))
        self.check("B", bias, (self.passes, 2 * rows))
        self.check("sequence_lens", lengths, self.x.shape[1:2])

    def activations(self, *defaults: str) -> list[list[Function]]:
        """Each pass's functions. They take what they need of the alphas and the betas in turn."""
        count, passes = len(defaults), self.passes
        names = self._names or defaults * passes
        if len(names) < count * passes:
            raise ModelError(f"it needs {count * passes} activations, not {len(names)}")
        given = [iter(each) for each in self._numbers]

        def function(name: str) -> Function:
            if name.lower() not in _ACTIVATIONS:
                raise ModelError(f"the activation {name!r} is not supported")
            activation, usual = _ACTIVATIONS[name.lower()]
            taken = [next(each, default) for each, default in zip(given, usual, strict=False)]
            return lambda x: activation(x, *taken)

        return [list(map(function, names[i * count : (i + 1) * count])) for i in range(passes)]

    def check(self, name: str, operand: Weight | None, shape: tuple[int, ...]) -> None:
        if operand is not None and operand.shape != shape:
            raise ModelError(f"its {name} has shape {operand.shape}, not {shape}")

    def clipped(self, x: Tensor) -> Tensor:
        return x if self.clip is None else xlk.clip(x, -self.clip, self.clip)

    def biased(self, x: Tensor, number: int, first_gate: int) -> Tensor:
        """`x`, which is the state's share of some gates in pass `number`, plus their bias."""
        start = (self.gates + first_gate) * self.hidden
        return x if self.bias is None else x + self.bias[number, start : start + x.shape[-1]]

    def run(self, step: Step, initial: Sequence[Tensor | None]) -> tuple[Tensor, ...]:
        """The outputs of all steps, and then each last state."""
        x, (length, batch, _) = self.x, self.x.shape
        real = dtypes.compute_dtype(x.dtype)  # a narrow state would drift
        zeros = xlk.zeros((self.passes, batch, self.hidden), dtype=real, device=x.device)
        starts = [
            zeros if s is None else s.transpose(1, 0, 2) if self.layout else s for s in initial
        ]
        for start in starts:
            self.check("initial state", start, zeros.shape)
        y = xlk.empty((length, *zeros.shape), dtype=x.dtype, device=x.device)
        lasts = [xlk.empty_like(zeros, dtype=x.dtype) for _ in starts]
        if (lengths := self.lengths) is not None:
            lengths = in_range(lengths, length + 1, least=0)[:, None]

        for number, (project,) in enumerate(_layers(self.w)):
            inputs = project(converted(x, real))
            if self.bias is not None:
                inputs = inputs + self.bias[number, : inputs.shape[2]]
            states: Sequence[Tensor] = [converted(start[number], real) for start in starts]
            for t in range(length)[:: -1 if self.runs_backwards[number] else 1]:
                new = step(number, inputs[t], *states)
                y[t, number] = new[0] if lengths is None else xlk.where(lengths > t, new[0], 0.0)
                if lengths is not None:
                    new = [xlk.where(lengths > t, *pair) for pair in zip(new, states, strict=True)]
                states = new
            for last, state in zip(lasts, states, strict=True):
                last[number] = state if lengths is None else xlk.where(lengths > 0, state, 0.0)
        if self.layout:
            return y.transpose(2, 0, 1, 3), *(last.transpose(1, 0, 2) for last in lasts)
        return y, *lasts


@op("RNN", packs=["w", "r"], passes_on=_Recurrence.__init__)
def rnn(
    x: Tensor,
    w: Weight,
    r: Weight,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    net = _Recurrence(1, x, w, r, bias, lengths, **attributes)
    functions = net.activations("Tanh")
    layers = _layers(r)

    def step(number: int, inputs: Tensor, h: Tensor) -> Sequence[Tensor]:
        (f,), (layer,) = functions[number], layers[number]
        return [f(net.clipped(net.biased(layer(h), number, 0) + inputs))]

    return net.run(step, [initial_h])


@op("GRU", packs=["w", "r"], passes_on=_Recurrence.__init__)
def gru(
    x: Tensor,
    w: Weight,
    r: Weight,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    net = _Recurrence(3, x, w, r, bias, lengths, **attributes)
    functions = net.activations("Sigmoid", "Tanh")
    layers = _layers(r, () if linear_before_reset else (2 * net.hidden,))

    def step(number: int, inputs: Tensor, h: Tensor) -> Sequence[Tensor]:
        (f, g), given = functions[number], xlk.split(inputs, 3, axis=1)
        shares = net.biased(layers[number][0](h), number, 0)
        own = xlk.split(shares, shares.shape[1] // net.hidden, axis=1)
        update, reset = (f(net.clipped(given[i] + own[i])) for i in range(2))
        if linear_before_reset:
            recalled = reset * own[2]
        else:
            recalled = net.biased(layers[number][1](reset * h), number, 2)
        return [(1 - update) * g(net.clipped(given[2] + recalled)) + update * h]

    return net.run(step, [initial_h])


@op("LSTM", packs=["w", "r"], passes_on=_Recurrence.__init__)
def lstm(
    x: Tensor,
    w: Weight,
    r: Weight,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    net = _Recurrence(4, x, w, r, bias, lengths, **attributes)
    net.check("P", peepholes, (net.passes, 3 * net.hidden))
    functions = net.activations("Sigmoid", "Tanh", "Tanh")
    layers = _layers(r)

    def step(number: int, inputs: Tensor, h: Tensor, cell: Tensor) -> Sequence[Tensor]:
        f, g, squash = functions[number]
        sums = xlk.split(net.biased(layers[number][0](h), number, 0) + inputs, 4, axis=1)

        def gate(index: int, seen: Tensor) -> Tensor:
            """The gates are input, output and forget, in that order."""
            if peepholes is None:
                return f(net.clipped(sums[index]))
            return f(net.clipped(sums[index] + xlk.split(peepholes[number], 3)[index] * seen))

        admitted = gate(0, cell)
        kept = 1 - admitted if input_forget else gate(2, cell)
        cell = kept * cell + admitted * g(net.clipped(sums[3]))
        return [gate(1, cell) * squash(cell), cell]

    return net.run(step, [initial_h, initial_c])


@op("CausalConvWithState", packs=["weight", "bias"])
def causal_convolution(
    x: Tensor,
    weight: Tensor | Constant,
    bias: Tensor | Constant | None = None,
    past: Tensor | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[Tensor, Tensor]:
    """A depthwise layer over a stream, and the samples that its next call needs."""
    activate = {"none": None, "silu": ("Swish", (), ()), "swish": ("Swish", (), ())}[activation]
    (_, channels, length), kept = x.shape, (weight.shape[2] - 1) * dilation
    if past is not None and past.shape != (len(x), channels, kept):
        raise ModelError(f"the state has shape {past.shape}, not {(len(x), channels, kept)}")
    whole = xlk.pad(x, [(0, 0), (0, 0), (kept, 0)]) if past is None else xlk.concat([past, x], 2)
    options: Any = {"group": channels, "dilations": (dilation,), "activation": activate}
    return convolution(whole, weight, bias, **options) if length else x, whole[..., length:]
