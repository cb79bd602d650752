"""Keep a convolutional network's tensors with their channels last.

The transpose that ends a convolution or pool moves past element-wise nodes and concats, until it
cancels against the one that starts the next.
"""

from __future__ import annotations

from collections.abc import Sequence

from opgraph import ops
from opgraph.compiler.rewrite import rewrite
from opgraph.compiler.target import Target
from opgraph.ir.graph import Graph, Node
from opgraph.ops.builder import GraphBuilder
from opgraph.ops.windows import channels_first, channels_first_order, channels_last


def cancel_transposes(graph: Graph, target: Target) -> Graph:
    stored_as: dict[str, str] = {}  # a channels-first view, and the channels-last tensor under it

    def rule(node: Node, builder: GraphBuilder) -> Sequence[str] | None:
        operation, rank = node.operation, builder.descs[node.outputs[0]].rank
        if isinstance(operation, ops.Transpose) and rank > 2:
            order = operation.order(rank)
            if node.inputs[0] in stored_as and order == (0, *range(2, rank), 1):
                return [stored_as[node.inputs[0]]]
            if order == channels_first_order(rank):
                stored_as[node.outputs[0]] = node.inputs[0]
        if isinstance(operation, ops.Concat) and stored_as.keys() >= set(node.inputs):
            operation = ops.Concat(channels_first_order(rank)[operation.axis])
        elif not isinstance(operation, ops.Elementwise) or not _can_follow(
            node, builder, stored_as
        ):
            return None
        with builder.standing_for(node.origins):
            result = operation(*(_turned(name, rank, builder, stored_as) for name in node.inputs))
            view = channels_first(result)
        stored_as[view.name] = result.name
        return [view.name]

    return rewrite(graph, rule)


def _can_follow(node: Node, builder: GraphBuilder, stored_as: dict[str, str]) -> bool:
    """Whether an operand has its channels last, and the others have no spatial layout to lose."""
    rank = builder.descs[node.outputs[0]].rank
    turned = [
        name for name in node.inputs if name in stored_as and builder.descs[name].rank == rank
    ]
    others = [builder.descs[name].shape for name in node.inputs if name not in turned]
    return bool(turned) and all(set(shape[2 - rank :]) <= {1} for shape in others)


def _turned(name: str, rank: int, builder: GraphBuilder, stored_as: dict[str, str]) -> ops.Value:
    x = ops.Value(builder, name)
    if name in stored_as and x.ndim == rank:
        return ops.Value(builder, stored_as[name])
    return channels_last(x.reshape([*[1] * (rank - x.ndim), *x.shape])) if x.ndim else x
