"""Fold a batch norm with constant statistics into the convolution before it."""

from __future__ import annotations

from collections.abc import Sequence

from opgraph import ops
from opgraph.compiler.rewrite import Wiring, origins_of, rewrite
from opgraph.compiler.target import Target
from opgraph.ir.graph import Graph, Node
from opgraph.ops.builder import GraphBuilder


def fold_batch_norms(graph: Graph, target: Target) -> Graph:
    if not any(isinstance(node.operation, ops.BatchNorm) for node in graph.nodes):
        return graph
    wiring = Wiring(graph)
    kept: dict[str, Node] = {}

    def rule(node: Node, builder: GraphBuilder) -> Sequence[str] | None:
        if isinstance(node.operation, ops.Conv):
            kept[node.outputs[0]] = node
        conv = kept.get(node.inputs[0]) if isinstance(node.operation, ops.BatchNorm) else None
        if conv is None or wiring.escapes(conv.outputs[0], {wiring.writers[node.outputs[0]]}):
            return None
        x, weight, *own_bias = (ops.Value(builder, name) for name in conv.inputs)
        # A 16-bit weight would be rounded a second time.
        if (
            x.dtype.itemsize < 4
            or not {*conv.inputs[1:], *node.inputs[1:]} <= graph.constants.keys()
        ):
            return None
        assert isinstance(node.operation, ops.BatchNorm)
        with builder.standing_for(origins_of([conv, node])):
            scale, shift, mean, variance = (
                ops.Value(builder, n).astype(x.dtype) for n in node.inputs[1:]
            )
            factor = node.operation.factor(x.dtype, scale, variance)
            # New constants, so that other users of the weight are not affected.
            scaled = weight * factor.reshape([-1, *[1] * (weight.ndim - 1)])
            return [conv.operation(x, scaled, sum(own_bias, -mean) * factor + shift).name]

    return rewrite(graph, rule)
