"""Replace spelled-out attention by the op, where the backend takes it.

The result is `Attention(literal=...)`, so that a mask means what the graph made it mean. Only
float32 is matched: in 16 bits, how the scores are rounded decides what a large mask does.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from opgraph import ops
from opgraph.compiler.attention_pattern import AttentionPattern
from opgraph.compiler.passes.dead import remove_dead_nodes
from opgraph.compiler.rewrite import Wiring, origins_of, rewrite
from opgraph.compiler.target import Target
from opgraph.ir.desc import product
from opgraph.ir.graph import Graph, Node
from opgraph.ops import Value
from opgraph.ops.builder import GraphBuilder


def recognize_attention(graph: Graph, target: Target) -> Graph:
    if not any(type(node.operation) is ops.Softmax for node in graph.nodes):
        return graph
    wiring = Wiring(graph)
    replaced: dict[str, str] = {}

    def rule(node: Node, builder: GraphBuilder) -> Sequence[str] | None:
        if type(node.operation) is not ops.Matmul:
            return None
        (output,) = node.outputs
        pattern = AttentionPattern(wiring, wiring.writers[output])
        if not pattern.is_attention():
            return None
        mark = len(builder.nodes)
        with builder.standing_for(origins_of(reversed(pattern.members))):
            operation, operands = _node(pattern, lambda n: Value(builder, replaced.get(n, n)))
            if target.declines(operation, [operand.desc for operand in operands]):
                del builder.nodes[mark:]
                return None
            replaced[output] = operation(*operands).reshape(graph.descs[output].shape).name
        return [replaced[output]]

    recognized = rewrite(graph, rule)
    return graph if recognized is graph else remove_dead_nodes(recognized, target)


def _node(
    pattern: AttentionPattern, value: Callable[[str], Value]
) -> tuple[ops.Attention, list[Value]]:
    first, last = pattern.members[-1], pattern.members[0]
    left, right = (
        _by_head(pattern, pattern.unscaled(name), first, value, is_swapped=bool(side))
        for side, name in enumerate(first.inputs)
    )
    queries, keys = (right, left) if pattern.is_transposed else (left, right)
    values = _by_head(pattern, last.inputs[1], last, value, is_swapped=False)
    form = -1 if keys[-1].shape[1] == values[-1].shape[1] else 0
    extras = {role: value(name) for role, name in pattern.extras.items()}
    for role in sorted(pattern.inverted):
        extras[role] = ~extras[role] if role == "mask" else -extras[role]
    operation = ops.Attention(
        scale=pattern.scale, extras=(*extras,), literal=pattern.literal, fill=pattern.fill
    )
    return operation, [queries[0], keys[form], values[form], *extras.values()]


def _by_head(
    pattern: AttentionPattern,
    tensor: str,
    user: Node,
    value: Callable[[str], Value],
    is_swapped: bool,
) -> list[Value]:
    """An operand as [batch, heads, rows, size], and then without repeats, if its heads have any.

    It is read from before the views that led to the product, since those might need a copy.
    """
    batch, heads = (1, 1, *pattern.scores_shape[:-2])[-2:]
    leading, shape = pattern.descs[user.outputs[0]].shape[:-2], pattern.descs[tensor].shape
    views = AttentionPattern(pattern.wiring, user)
    if product(shape[:-2]) != product(leading):
        x, repeat = ops.broadcast_to(value(tensor), [*leading, *shape[-2:]]), None
    else:
        if swap := views.swap(views.regrouped(tensor)):
            tensor, is_swapped = swap.inputs[0], not is_swapped
        x, repeat = value(tensor), views.peek(views.regrouped(tensor), ops.BroadcastTo)
    forms = [x.reshape([batch, heads, *x.shape[-2:]])]
    if repeat:
        before, after = (pattern.descs[n].shape for n in (*repeat.inputs, *repeat.outputs))
        if len(after) == 5 and before == (batch, after[1], 1, *after[3:]) and after[0] == batch:
            forms.append(value(repeat.inputs[0]).reshape([*before[:2], *before[3:]]))
    return [ops.swapaxes(form, 2, 3) if is_swapped else form for form in forms]
