"""Compute at compile time the nodes whose inputs are all constants."""

from __future__ import annotations

from collections.abc import Sequence

from opgraph.compiler.rewrite import rewrite
from opgraph.compiler.target import Target
from opgraph.ir.dims import Bindings
from opgraph.ir.graph import Graph, Node
from opgraph.ir.origin import Blame
from opgraph.ops.builder import GraphBuilder
from opgraph.ops.reference import evaluate_operation

_ALWAYS_FOLDED_BYTES = 1024


def fold_constants(graph: Graph, target: Target) -> Graph:
    return rewrite(graph, _fold)


def _fold(node: Node, builder: GraphBuilder) -> Sequence[str] | None:
    if not all(name in builder.constants for name in node.inputs) or node.operation.is_symbolic:
        return None
    arrays = [builder.constants[name] for name in node.inputs]
    # A result that outgrows its inputs (a widened weight, a broadcast) is cheaper to recompute.
    allowed = max(_ALWAYS_FOLDED_BYTES, sum(array.nbytes for array in arrays))
    sizes = [builder.descs[name].nbytes for name in node.outputs]
    if sum(map(Bindings({}).number, sizes)) > allowed:
        return None
    with Blame(*node.origins):
        results = evaluate_operation(node.operation, arrays)
    for name, result in zip(node.outputs, results, strict=True):
        builder.adopt(name, result.view())
    return node.outputs
