"""Einsum, as matrix products of its operands from left to right."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import xlk
from xlk.errors import ModelError
from xlk.layout import Layout
from xlk.models.constants import Constant, as_tensor, upload
from xlk.models.ops.table import op
from xlk.tensor import Tensor

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


class _Term(NamedTuple):
    """An operand with a label for each axis. Axes of extent 1 are left out, as they broadcast."""

    value: Tensor | Constant
    labels: list[str]


def _labels(term: str, rank: int) -> list[str]:
    """The axes that an ellipsis stands for are labelled by their distance from its end."""
    if (match := _TERM.fullmatch(term)) is None:
        raise ModelError(f"{term!r} is not a term of an equation")
    before, ellipsis, after = match.groups()
    hidden = rank - len(before + after)
    if hidden < 0 or (hidden and not ellipsis):
        raise ModelError(f"the term {term!r} does not fit {rank} axes")
    return [*before, *map(str, range(hidden, 0, -1)), *after]


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(terms := left.split(",")) != len(ranks):
        raise ModelError(f"the equation {equation!r} does not fit {len(ranks)} operands")
    inputs = list(map(_labels, terms, ranks))
    counts = Counter(label for labels in inputs for label in labels)
    if not arrow:
        right = "..." + "".join(sorted(x for x in counts if x.isalpha() and counts[x] == 1))
    hidden = sum(map(str.isdigit, counts)) if "..." in right else 0
    output = _labels(right, len(right.replace("...", "")) + hidden)
    if len(set(output)) != len(output) or not set(output) <= counts.keys():
        raise ModelError(f"the result of {equation!r} repeats a label, or has one of its own")
    return inputs, output


def _arranged(term: _Term, wanted: Sequence[str], sizes: Mapping[str, int]) -> Tensor:
    """The term with just the axes `wanted`: on the diagonal of a repeated label, and summed over
    the others."""
    value, labels = term
    shape = [sizes[label] for label in labels]
    if isinstance(value, Constant) and sorted(labels) == sorted(wanted):
        order, device = tuple(map(labels.index, wanted)), value.device
        return value.packed(
            ("Einsum", order),
            lambda array: upload(array.reshape(shape).transpose(order), device),
            lambda packed: packed.numpy().transpose([order.index(a) for a in range(len(order))]),
        )
    x = as_tensor(value).reshape(shape)
    strides = dict.fromkeys([*wanted, *labels], 0)
    for label, stride in zip(labels, x._layout.strides, strict=True):
        strides[label] += stride
    x = x._view(Layout(tuple(map(sizes.__getitem__, strides)), x.dtype, tuple(strides.values())), 0)
    summed = tuple(range(len(wanted), x.ndim))
    return xlk.sum(x, axis=summed, dtype=x.dtype) if summed else x


def _product(a: _Term, b: _Term, kept: set[str], sizes: Mapping[str, int]) -> _Term:
    """Sums over each label that is not `kept`."""
    ours, theirs = dict.fromkeys(a.labels), dict.fromkeys(b.labels)
    batch = [x for x in ours if x in theirs and x in kept]
    summed = [x for x in ours if x in theirs and x not in kept]
    rows = [x for x in ours if x not in theirs and x in kept]
    columns = [x for x in theirs if x not in ours and x in kept]

    def matrices(term: _Term, down: list[str], across: list[str]) -> Tensor:
        flat = (math.prod(sizes[x] for x in each) for each in (down, across))
        arranged = _arranged(term, batch + down + across, sizes)
        return arranged.reshape((*arranged.shape[: len(batch)], *flat))

    left, right = matrices(a, rows, summed), matrices(b, summed, columns)
    return _Term(left @ right if summed else left * right, batch + rows + columns)


@op("Einsum", packs=["operands"])
def einsum(*operands: Tensor | Constant, equation: str) -> Tensor:
    inputs, output = _parse(equation, [x.ndim for x in operands])
    sizes: dict[str, int] = {}
    terms = []
    for x, labels in zip(operands, inputs, strict=True):
        long = [(label, n) for label, n in zip(labels, x.shape, strict=True) if n != 1]
        for label, extent in long:
            if sizes.setdefault(label, extent) != extent:
                raise ModelError(f"the label {label!r} has extents {sizes[label]} and {extent}")
        terms.append(_Term(x, [label for label, _ in long]))
    result = terms.pop(0)
    while terms:
        kept = set(output).union(*(term.labels for term in terms[1:]))
        result = _product(result, terms.pop(0), kept, sizes)
    y = _arranged(result, [label for label in output if label in sizes], sizes)
    return y.reshape([sizes.get(label, 1) for label in output])
