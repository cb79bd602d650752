"""Check every position, length, slot and block table before anything is written in place."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from opgraph import ops
from opgraph.compiler.rewrite import rewrite
from opgraph.ir.graph import Graph, Node, order_nodes
from opgraph.ops.builder import GraphBuilder
from opgraph.ops.caching import InRange


def check_ranges_first(graph: Graph) -> Graph:
    """Move each InRange to the front, as a gather. No scatter writes after a gather fails.

    One that needs a write, as that of a layer's experts does, would take the write along. It stays.
    """
    if not any(isinstance(node.operation, InRange) for node in graph.nodes):
        return graph
    late = nodes_after_writes(graph)
    checks_first = sorted(
        graph.nodes, key=lambda node: node in late or not isinstance(node.operation, InRange)
    )
    return rewrite(attrs.evolve(graph, nodes=order_nodes(checks_first, graph.given)), _expand)


def nodes_after_writes(graph: Graph) -> set[Node]:
    """The nodes that may write a state in place, and all that depend on those."""
    held, written, nodes = set(graph.updates), set[str](), set()
    for node in graph.nodes:
        target = node.operation.overwrites
        if isinstance(node.operation, ops.View) and node.inputs[0] in held:
            held.update(node.outputs)
        if written.intersection(node.inputs) or (
            target is not None and node.inputs[target] in held
        ):
            written.update(node.outputs)
            nodes.add(node)
    return nodes


def _expand(node: Node, builder: GraphBuilder) -> Sequence[str] | None:
    if not isinstance(node.operation, InRange):
        return None
    with builder.standing_for(node.origins):
        return [node.operation.decompose(ops.Value(builder, node.inputs[0])).name]
