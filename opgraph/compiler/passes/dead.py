"""Drop the nodes and constants that no result depends on."""

from __future__ import annotations

import attrs

from opgraph.compiler.target import Target
from opgraph.ir.graph import Graph


def remove_dead_nodes(graph: Graph, target: Target) -> Graph:
    needed = {*graph.results, *graph.inputs, *graph.states}
    nodes = []
    for node in reversed(graph.nodes):
        if node.operation.has_effects or not needed.isdisjoint(node.outputs):
            needed.update(node.inputs, node.outputs)
            nodes.append(node)
    is_whole = (len(nodes), len(needed)) == (len(graph.nodes), len(graph.descs))
    if is_whole and needed.issuperset(graph.aliases.values()):
        return graph
    return attrs.evolve(
        graph,
        nodes=tuple(reversed(nodes)),
        constants={name: array for name, array in graph.constants.items() if name in needed},
        # A later pass may give a dropped tensor's name to another.
        aliases={name: tensor for name, tensor in graph.aliases.items() if tensor in needed},
        descs={name: desc for name, desc in graph.descs.items() if name in needed},
    )
