"""Expand the operations that the backend declines into simpler ones."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from opgraph import ops
from opgraph.compiler.rewrite import rewrite
from opgraph.compiler.target import Target, refusal
from opgraph.errors import GraphError
from opgraph.ir import dtypes
from opgraph.ir.desc import require_shape
from opgraph.ir.graph import Graph, Node
from opgraph.ops.builder import MAX_NESTING, GraphBuilder
from opgraph.ops.identity import is_built_in, key_of
from opgraph.ops.views import expect_shape

type _Example = tuple[Node, Sequence[Node], Sequence[str]]
"""A node, those that it became, and the tensors that stand for its outputs."""


def decompose(graph: Graph, target: Target, keep_coarse: bool = False) -> Graph:
    expanded: list[Node] = []
    examples: dict[Hashable, _Example] = {}

    def rule(node: Node, builder: GraphBuilder) -> Sequence[str] | None:
        operation = node.operation
        is_kept = operation.decompose is None or (operation.coarse and is_built_in(operation))
        if (keep_coarse and is_kept) or refusal(target, builder.descs, node) is None:
            return None
        outputs = _expand(node, builder, lambda *inputs: target.expand(operation, inputs))
        if outputs is None and operation.decompose is not None:
            outputs = _decompose_like_others(node, builder, examples)
        if outputs is not None:
            expanded.append(node)
        return outputs

    for _ in range(MAX_NESTING):
        expanded.clear()
        graph = rewrite(graph, rule)
        if not expanded:
            return graph
    raise GraphError(
        f"{expanded[0]}: expected its decomposition to end within {MAX_NESTING} levels"
    )


def decompose_chosen(graph: Graph, is_chosen: Callable[[Node, GraphBuilder], bool]) -> Graph:
    """Expand the chosen nodes once, whatever the backend takes."""

    def rule(node: Node, builder: GraphBuilder) -> Sequence[str] | None:
        is_expanded = is_chosen(node, builder)
        return _expand(node, builder, node.operation.decompose) if is_expanded else None

    return rewrite(graph, rule)


def _decompose_like_others(
    node: Node, builder: GraphBuilder, examples: dict[Hashable, _Example]
) -> list[str] | None:
    """A built-in decomposition depends only on descriptors, and layers repeat."""
    if not is_built_in(node.operation):
        return _expand(node, builder, node.operation.decompose)
    operands = [(node.inputs.index(name), builder.descs[name]) for name in node.inputs]
    if (key := (key_of(node.operation), *operands)) in examples:
        return _repeat(examples[key], node, builder)
    mark = len(builder.nodes)
    if outputs := _expand(node, builder, node.operation.decompose):
        examples[key] = node, builder.nodes[mark:], outputs
    return outputs


def _repeat(example: _Example, node: Node, builder: GraphBuilder) -> list[str]:
    """The example's constants are shared."""
    original, parts, results = example
    names = dict(zip(original.inputs, node.inputs, strict=True))
    for part in parts:
        inputs = [names.get(name, name) for name in part.inputs]
        outputs = [builder.fresh_name(part.operation.name) for _ in part.outputs]
        for old, new in zip(part.outputs, outputs, strict=True):
            names[old], builder.descs[new] = new, builder.descs[old]
        builder.nodes.append(Node(part.operation, inputs, outputs, origins=node.origins))
    return [names.get(name, name) for name in results]


def _expand(node: Node, builder: GraphBuilder, function: Callable[..., object]) -> list[str] | None:
    mark = len(builder.nodes)
    inputs = [ops.Value(builder, name) for name in node.inputs]
    with builder.standing_for(node.origins):
        returned = function(*inputs)
        if returned is None and function != node.operation.decompose:
            return None
        results = builder.own_all(returned)
        if len(results) != len(node.outputs):
            raise GraphError(f"expected {len(node.outputs)} result(s), found {len(results)}")
        promised = [builder.descs[name] for name in node.outputs]
        for result, desc in zip(results, promised, strict=True):
            require_shape("a result", result.shape, desc.shape)
            dtypes.require_same(result.dtype, desc.dtype)
        if not is_built_in(node.operation):
            results = tuple(map(expect_shape, results, (desc.shape for desc in promised)))
    # A primitive decomposes into itself; then there is nothing simpler to offer.
    for added in builder.nodes[mark:]:
        if added.inputs == node.inputs and key_of(added.operation) == key_of(node.operation):
            del builder.nodes[mark:]
            return None
    return [result.name for result in results]
