"""Chain the exchanges with other ranks, so that no later pass can change their order."""

from __future__ import annotations

from collections import Counter

import attrs

from opgraph.ir.graph import Graph, Node
from opgraph.ops.builder import GraphBuilder


def chain_exchanges(graph: Graph) -> Graph:
    if not any(node.operation.has_effects for node in graph.nodes):
        return graph
    from opgraph.ops.communicating import TOKEN, Exchange, InTurn  # most programs have none

    builder, turns = GraphBuilder.continuing(graph), Counter[object]()
    token = builder.constant(True).name
    for node in graph.nodes:
        if isinstance(exchange := node.operation, Exchange):
            turns[exchange.group] += exchange.is_collective
            inputs, token = [*node.inputs, token], builder.fresh_name("turn")
            builder.descs[token] = TOKEN
            operation = InTurn(exchange, turns[exchange.group])
            node = Node(operation, inputs, [*node.outputs, token], origins=node.origins)
        builder.nodes.append(node)
    return attrs.evolve(builder.finish(graph.outputs, graph.updates), aliases=graph.aliases)
