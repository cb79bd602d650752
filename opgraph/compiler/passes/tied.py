"""Let a lookup read the weight of the product that shares its table, so that it is stored once."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from opgraph import ops
from opgraph.compiler.rewrite import Wiring, rewrite
from opgraph.compiler.stored import Stored, find_stored
from opgraph.compiler.target import Target
from opgraph.ir.graph import Graph, Node
from opgraph.ir.lazy import view_key
from opgraph.ops.builder import GraphBuilder


def share_tied_weights(graph: Graph, target: Target) -> Graph:
    if not any(type(node.operation) is ops.Gather for node in graph.nodes):
        return graph
    wiring = Wiring(graph)
    products: dict[Hashable, tuple[Node, Stored]] = {}
    for node in graph.nodes:
        weight = find_stored(wiring, node, 1) if isinstance(node.operation, ops.Matmul) else None
        if weight and not weight.is_transposed:
            products.setdefault(view_key(weight.values), (node, weight))

    def rule(node: Node, builder: GraphBuilder) -> Sequence[str] | None:
        if type(node.operation) is not ops.Gather or node.operation.axis not in (0, -2):
            return None
        table = find_stored(wiring, wiring.writers[node.outputs[0]], 0)
        if table is None or table.values.ndim != 2 or not table.values.size:
            return None
        if (tied := products.get(view_key(table.values.T))) is None:
            return None
        product, weight = tied
        lookup = ops.GatherColumns(graph.descs[product.inputs[0]].dtype)
        indices, columns = (ops.Value(builder, n) for n in (node.inputs[1], weight.name))
        with builder.standing_for(node.origins):
            rows: ops.Value = lookup(indices, columns)
            return [rows.astype(graph.descs[node.outputs[0]].dtype).name]

    return rewrite(graph, rule)
