"""Run the element-wise work that follows a matrix product on each tile while it is in cache."""

from __future__ import annotations

from collections.abc import Iterator

from opgraph import ops
from opgraph.compiler.rewrite import Match, Wiring, replace_matches
from opgraph.compiler.target import Target
from opgraph.ir.graph import Graph, Node
from opgraph.ops.fused import Product


def fuse_epilogues(graph: Graph, target: Target) -> Graph:
    def matches(wiring: Wiring, node: Node) -> Iterator[Match]:
        program = node.operation
        if isinstance(program, ops.Elementwise):
            if not target.fuses(program, graph.descs_of(node.inputs)):
                return
            inputs = list(dict.fromkeys(node.inputs))
            step = ops.Instruction(program, tuple(map(inputs.index, node.inputs)))
            program = ops.Fused((step,), (len(inputs),))
        elif isinstance(program, ops.Fused) and not program.reduces:
            inputs = list(node.inputs)
        else:
            return
        shapes = {desc.shape for desc in graph.descs_of(node.outputs)}
        # The latest product first: the earlier ones are then finished when it starts.
        writers = [wiring.writers[name] for name in inputs if name in wiring.writers]
        for product in sorted(writers, key=wiring.position.__getitem__, reverse=True):
            matmul, result = product.operation, product.outputs[0]
            if (
                isinstance(matmul, Product)
                and shapes == {graph.descs[result].shape}
                and target.fuses(matmul, graph.descs_of(product.inputs))
            ):
                fused = ops.FusedMatmul(matmul, program, inputs.index(result))
                others = [name for name in inputs if name != result]
                operands = [*product.inputs, *others]
                if target.declines(fused, graph.descs_of(operands)) is None:
                    yield [product, node], fused, operands

    return replace_matches(graph, matches)
