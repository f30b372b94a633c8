"""Rewrites ONNX's three kinds of loop as the graph's one.

The reader has given the node a `body`, and has put what that reads from outside at the end of both
the node's operands and the body's inputs. `own` counts the operands before those.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xlk.calls.transfers import HostArray
from xlk.errors import ModelError
from xlk.models.graph import Graph, Node, describe, inner_port
from xlk.models.onnx_building import Nodes

_TURN, _GOES_ON = inner_port("(turn)"), inner_port("(goes on)")


def _misfit(node: Node) -> ModelError:
    return ModelError(f"{describe(node)}: it and its body differ in their operands or results")


def _loop(node: Node, own: int, constants: dict[str, HostArray]) -> list[Node]:
    body, carried = node.attributes["body"], own - 2
    fits = carried <= len(node.outputs) == len(body.outputs) - 1
    if not fits or len(body.inputs) != len(node.inputs):
        raise _misfit(node)
    return [replace(node, attributes={"body": body, "carried": carried})]


def _counting(body: Graph, inputs: Sequence[Any], first: Nodes) -> Graph:
    """A body that takes the turn and the condition before `inputs`, and begins with `first`."""
    return Graph(
        (_TURN, _GOES_ON, *inputs),
        (_GOES_ON, *body.outputs),
        (*first.nodes, *body.nodes),
        {**body.constants, **first.constants},
    )


def _scan(node: Node, own: int, constants: dict[str, HostArray]) -> list[Node]:
    """Each turn picks its slices from the whole operands."""
    options, body = dict(node.attributes), node.attributes["body"]
    scanned = options.get("num_scan_inputs", 0)
    if not 0 < scanned <= own or len(body.inputs) != len(node.inputs):
        raise _misfit(node)
    carried, zeros = own - scanned, (0,) * scanned
    if not carried <= len(body.outputs) == len(node.outputs):
        raise _misfit(node)
    axes = options.get("scan_input_axes", zeros)
    directions = options.get("scan_input_directions", zeros)
    outside, inside, ports = Nodes(node, constants), Nodes(node, {}, "turn"), list(body.inputs)
    extents = []
    for i, axis, is_backwards in zip(range(carried, own), axes, directions, strict=True):
        extents.append(outside.Gather(outside.Shape(node.inputs[i]), np.int64(axis)))
        place = inside.Sub(np.int64(-1), _TURN.name) if is_backwards else _TURN.name
        ports[i] = inner_port(f"all of {ports[i].name}")
        inside.Gather(ports[i].name, place, axis=axis, outputs=[body.inputs[i].name])
    attributes = {
        "body": _counting(body, ports, inside),
        "carried": carried,
        "axes": options.get("scan_output_axes", ()),
        "backwards": options.get("scan_output_directions", ()),
    }
    # An operand that is shorter than another is then an error.
    outside.Loop(outside.Max(*extents), "", *node.inputs, outputs=node.outputs, **attributes)
    return outside.nodes


def _batched_scan(node: Node, own: int, constants: dict[str, HostArray]) -> list[Node]:
    """In opset 8 every operand and result has a batch axis, which is a scan around the scan."""
    if node.inputs[0]:
        raise ModelError(f"{describe(node)}: sequence_lens is not supported")
    options = dict(node.attributes)
    if "directions" in options:
        options["scan_input_directions"] = options.pop("directions")
    names, held = tuple(f"operand {i}" for i in range(1, len(node.inputs))), dict[str, Any]()
    inner = _scan(replace(node, inputs=names, attributes=options), own - 1, held)
    inputs, outputs = (tuple(map(inner_port, each)) for each in (names, node.outputs))
    options = {"body": Graph(inputs, outputs, tuple(inner), held), "num_scan_inputs": own - 1}
    return _scan(replace(node, inputs=node.inputs[1:], attributes=options), own - 1, constants)


def _sequence_map(node: Node, own: int, constants: dict[str, HostArray]) -> list[Node]:
    """Its results are sequences that the loop carries, and adds an item to at each turn."""
    body = node.attributes["body"]
    if not own or (len(body.inputs), len(body.outputs)) != (len(node.inputs), len(node.outputs)):
        raise _misfit(node)
    outside, first, last = Nodes(node, constants), Nodes(node, {}, "turn"), Nodes(node, {}, "end")
    wholes = [inner_port(f"all of {port.name}") for port in body.inputs[:own]]
    for whole, port in zip(wholes, body.inputs, strict=False):
        first.ItemOrAll(whole.name, _TURN.name, outputs=[port.name])
    lists = [inner_port(f"(list {i})") for i in range(len(body.outputs))]
    longer = [last.SequenceInsert(a.name, b.name) for a, b in zip(lists, body.outputs, strict=True)]
    body = replace(body, nodes=(*body.nodes, *last.nodes), outputs=tuple(map(inner_port, longer)))
    body = _counting(body, [*lists, *wholes, *body.inputs[own:]], first)
    count, empty = outside.SequenceLength(node.inputs[0]), outside.SequenceEmpty()
    operands = count, "", *[empty] * len(lists), *node.inputs
    outside.Loop(*operands, outputs=node.outputs, body=body, carried=len(lists))
    return outside.nodes


_Rewrite = Callable[[Node, int, dict[str, HostArray]], list[Node]]
LOOPS: dict[str, _Rewrite] = {"Loop": _loop, "Scan": _scan, "SequenceMap": _sequence_map}


def as_loop(node: Node, own: int, opset: int, constants: dict[str, HostArray]) -> list[Node]:
    """Adds the constants that the new nodes read to `constants`."""
    rewrite = _batched_scan if node.op == "Scan" and opset < 9 else LOOPS[node.op]
    try:
        return rewrite(node, own, constants)
    except ModelError:
        raise
    except (ValueError, TypeError, LookupError, OverflowError):
        raise ModelError(f"{describe(node)}: its attributes do not fit its operands") from None
