"""Compute at compile time the nodes whose inputs are all constants or named sizes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from opgraph import ops
from opgraph.compiler.rewrite import rewrite
from opgraph.compiler.stored import REVERSALS
from opgraph.compiler.target import Target
from opgraph.ir.dims import Bindings
from opgraph.ir.dtypes import Array
from opgraph.ir.graph import Graph, Node
from opgraph.ir.lazy import Constant, LazyArray, derive
from opgraph.ir.origin import Blame
from opgraph.ops.builder import GraphBuilder
from opgraph.ops.identity import is_built_in, key_of
from opgraph.ops.reference import evaluate_operation
from opgraph.ops.symbolic import evaluate_sizes, is_symbolic

_ALWAYS_FOLDED_BYTES = 1024


def fold_constants(graph: Graph, target: Target) -> Graph:
    sizes: dict[str, Array] = {}
    folded: dict[Hashable, Sequence[str] | None] = {}

    def rule(node: Node, builder: GraphBuilder) -> Sequence[str] | None:
        for name in node.inputs:
            if name not in builder.constants and name not in sizes:
                return None
        if not node.operation.folds:
            return None
        if sizes.keys().isdisjoint(node.inputs) and not node.operation.is_symbolic:
            key = key_of(node.operation), node.inputs  # or a shared weight would be stored twice
            if key not in folded:
                folded[key] = _fold(node, builder)
            return folded[key]
        return _fold_sizes(node, builder, sizes)

    return rewrite(graph, rule)


def _fold_sizes(node: Node, builder: GraphBuilder, sizes: dict[str, Array]) -> Sequence[str] | None:
    arrays = [sizes[name] if name in sizes else builder.values_of(name) for name in node.inputs]
    descs = [builder.descs[name] for name in node.outputs]
    with Blame(*node.origins):
        results = evaluate_sizes(node.operation, arrays, descs)
    if results is None or any(desc.rank > 1 for desc in descs):
        return None
    for name, result, desc in zip(node.outputs, results, descs, strict=True):
        if is_symbolic(result):
            sizes[name] = result
            operation = ops.Sizes(result.tolist(), desc.dtype)
            builder.nodes.append(Node(operation, (), [name], origins=node.origins))
        else:
            builder.adopt(name, result)
    return node.outputs


def _fold(node: Node, builder: GraphBuilder) -> Sequence[str] | None:
    arrays = [builder.constants[name] for name in node.inputs]
    # A result that outgrows its inputs (a widened weight, a broadcast) is cheaper to recompute.
    allowed = max(_ALWAYS_FOLDED_BYTES, sum(array.nbytes for array in arrays))
    sizes = [builder.descs[name].nbytes for name in node.outputs]
    if sum(map(Bindings({}).number, sizes)) > allowed:
        return None

    def evaluate(*values: Array) -> list[Array]:
        with Blame(*node.origins):
            found = evaluate_operation(node.operation, values)
        return [each.view() if is_built_in(node.operation) else each.copy() for each in found]

    results: Sequence[Constant]
    if not any(isinstance(array, LazyArray) for array in arrays):
        results = evaluate(*map(builder.values_of, node.inputs))
    elif node.operation in REVERSALS:
        results = [arrays[0].T]
    else:
        results = derive(arrays, [builder.descs[name] for name in node.outputs], evaluate)
    for name, result in zip(node.outputs, results, strict=True):
        builder.adopt(name, result)
    return node.outputs
