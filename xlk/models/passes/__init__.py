"""Rewrites of a graph that hold for every shape of input. None needs a device.

What depends on the shapes is left to `evaluation`, which folds it for each plan.
"""

from __future__ import annotations

from xlk.models.graph import Graph, with_branches
from xlk.models.passes.activations import fuse_activations
from xlk.models.passes.constants import fold_constants
from xlk.models.passes.integers import keep_levels, sum_in_integers
from xlk.models.passes.pads import fold_pads
from xlk.models.passes.patterns import recognise_patterns
from xlk.models.passes.phases import convolve_phases
from xlk.models.passes.resizes import convolve_before_enlarging
from xlk.models.passes.scales import fold_scales
from xlk.models.passes.shuffles import fold_shuffles
from xlk.models.passes.transposes import cancel_transposes

# Patterns come before scales, which would take the `x + 3` of a hard-swish for a bias.
# Integer sums come first, while the weights are still quantized.
PASSES = (
    keep_levels,
    sum_in_integers,
    fold_constants,
    cancel_transposes,
    recognise_patterns,
    fold_shuffles,
    fold_pads,
    fold_scales,
    convolve_before_enlarging,
    fuse_activations,
    convolve_phases,
)


def simplified(graph: Graph) -> Graph:
    for rewrite in PASSES:
        graph = rewrite(graph)
    return with_branches(graph, simplified)
