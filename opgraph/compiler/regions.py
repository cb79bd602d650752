"""Grouping chosen nodes into regions that can each run as one step, somewhere else."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from opgraph import ops
from opgraph.compiler.rewrite import Wiring
from opgraph.ir.graph import Graph, Node


class Region(NamedTuple):
    """`inputs` leaves out the constants, which the region takes with it."""

    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


def find_regions(graph: Graph, chosen: Collection[Node]) -> list[Region]:
    """Nodes share a region if the most crossings on any path to them are equal.

    A path that leaves a region and comes back has crossed twice more, so there is no cycle.
    """
    wiring = Wiring(graph)
    inside = _with_views_between(wiring, chosen)
    crossings: dict[Node, int] = {}
    groups: dict[int, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        writers = [wiring.writers[name] for name in node.inputs if name in wiring.writers]
        counts = [crossings[other] + ((other in inside) != (node in inside)) for other in writers]
        crossings[node] = max([int(node in inside), *counts])
        if node in inside:
            groups[crossings[node]].append(node)
    return [_region(wiring, nodes) for nodes in groups.values()]


def _with_views_between(wiring: Wiring, chosen: Collection[Node]) -> set[Node]:
    """A view from one chosen node to others is not worth two copies."""
    inside, views = set(chosen), []
    for node in wiring.graph.nodes:
        if isinstance(node.operation, ops.View) and wiring.writers.get(node.inputs[0]) in inside:
            inside.add(node)
            views.append(node)
    for node in reversed(views):
        if any(wiring.escapes(name, inside) for name in node.outputs):
            inside.remove(node)
    return inside


def _region(wiring: Wiring, nodes: list[Node]) -> Region:
    members, constants = set(nodes), wiring.graph.constants
    read = dict.fromkeys(name for node in nodes for name in node.inputs if name not in constants)
    inputs = [name for name in read if wiring.writers.get(name) not in members]
    written = [name for node in nodes for name in node.outputs]
    outputs = [name for name in written if wiring.escapes(name, members) or name not in read]
    return Region(tuple(nodes), tuple(inputs), tuple(outputs))
