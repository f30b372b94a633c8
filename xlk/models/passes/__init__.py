"""Rewrites of a graph that hold for every shape of input. None needs a device."""

from __future__ import annotations

from xlk.models.graph import Graph


def simplified(graph: Graph) -> Graph:
    return graph
