"""Undo "flatten, work on each row, restore the shape", as in an expanded tensordot.

The work then has the shape of what follows it, so that the two can fuse.
"""

from __future__ import annotations

from collections.abc import Sequence

from opgraph import ops
from opgraph.compiler.rewrite import Wiring, rewrite
from opgraph.compiler.target import Target
from opgraph.ir.desc import product
from opgraph.ir.graph import Graph, Node
from opgraph.ops.builder import GraphBuilder
from opgraph.ops.normalization import Norm


def unflatten_rows(graph: Graph, target: Target) -> Graph:
    wiring = Wiring(graph)
    current: dict[str, Node] = {}  # each node, with the inputs that earlier rewrites left it

    def rule(node: Node, builder: GraphBuilder) -> Sequence[str] | None:
        current[node.outputs[0]] = node
        if not isinstance(node.operation, ops.Reshape):
            return None
        chain = _row_wise_chain(wiring, wiring.writers[node.outputs[0]])
        if not chain:
            return None
        flatten, *work = (current[each.outputs[0]] for each in chain)
        flat, leading = flatten.outputs[0], graph.descs[node.outputs[0]].shape[:-1]
        with builder.standing_for(flatten.origins):
            rows, shape = (
                ops.Value(builder, flatten.inputs[0]),
                (*leading, graph.descs[flat].shape[-1]),
            )
            rows = rows if rows.shape == shape else rows.reshape(shape)
        for step in work:
            operands = [rows if name == flat else ops.Value(builder, name) for name in step.inputs]
            with builder.standing_for(step.origins):
                rows, flat = step.operation(*operands), step.outputs[0]
        return [rows.name]

    return rewrite(graph, rule)


def _row_wise_chain(wiring: Wiring, restore: Node) -> list[Node]:
    """A reshape, then the row-wise nodes that lead from it to `restore` and nowhere else."""
    flat, restored = wiring.graph.descs_of([*restore.inputs, *restore.outputs])
    if flat.rank != 2 or restored.rank <= 2 or flat.shape[-1] != restored.shape[-1]:
        return []
    if flat.shape[0] != product(restored.shape[:-1]):
        return []
    chain: list[Node] = []
    reader, tensor = restore, restore.inputs[0]
    while node := wiring.writers.get(tensor):
        if isinstance(node.operation, ops.Reshape):
            return [node, *reversed(chain)] if chain else []
        source = _rows_read_by(node, wiring.graph)
        if source is None or wiring.escapes(tensor, [reader]):
            break
        chain.append(node)
        reader, tensor = node, source
    return []


def _rows_read_by(node: Node, graph: Graph) -> str | None:
    """The one matrix whose rows each give a row of the result, whatever their leading axes."""
    operation, (first, *others) = node.operation, node.inputs or ("",)
    if isinstance(operation, ops.Matmul):
        is_plain = first not in others and all(d.rank == 2 for d in graph.descs_of(node.inputs))
        return first if is_plain else None
    is_norm = isinstance(operation, Norm | ops.Softmax) and operation.axis == -1
    if not (is_norm or isinstance(operation, ops.Elementwise)):
        return None
    varying = {name for name in node.inputs if graph.descs[name].shape[:-1] not in ((), (1,))}
    if len(varying) != 1 or (is_norm and first not in varying):
        return None
    return varying.pop()
