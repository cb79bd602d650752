"""Replace single nodes by cheaper ones that give the same values."""

from __future__ import annotations

from collections.abc import Sequence

from opgraph import ops
from opgraph.compiler.rewrite import rewrite
from opgraph.compiler.target import Target
from opgraph.ir.graph import Graph, Node
from opgraph.ops.builder import GraphBuilder
from opgraph.ops.linalg import is_narrower_float


def simplify(graph: Graph, target: Target) -> Graph:
    widened: dict[str, str] = {}
    views = _Views()

    def rule(node: Node, builder: GraphBuilder) -> Sequence[str] | None:
        if not node.inputs:
            return None
        if (shorter := views.bypass(node, builder)) is not None:
            return shorter
        x = ops.Value(builder, node.inputs[0])
        is_same = builder.descs[node.outputs[0]] == x.desc
        constant = builder.constants.get(node.inputs[-1])
        scalar = constant.item() if constant is not None and constant.size == 1 else None
        match node.operation:
            case ops.Reshape() | ops.BroadcastTo() | ops.Cast() | ops.Copy() if is_same:
                return [x.name]
            case ops.Cast(dtype) if is_narrower_float(x.dtype, dtype):
                widened[node.outputs[0]] = x.name
            case ops.Multiply() | ops.Divide() | ops.Power() if scalar == 1 and is_same:
                return [x.name]
            case ops.Power() if scalar == 2 and is_same:
                with builder.standing_for(node.origins):
                    return [(x * x).name]
            case ops.Power() if scalar == 3 and is_same and x.dtype.itemsize >= 4:
                with builder.standing_for(node.origins):
                    return [(x * x * x).name]
            case ops.Matmul() if node.inputs[1] in widened:
                narrow = ops.Value(builder, widened[node.inputs[1]])
                if target.declines(node.operation, [x.desc, narrow.desc]) is None:
                    with builder.standing_for(node.origins):
                        return [node.operation(x, narrow).name]
        return None

    return rewrite(graph, rule)


class _Views:
    """Remembers the views so far, so that a later node can read what lies under them."""

    def __init__(self) -> None:
        self._reshaped: dict[str, str] = {}
        self._transposed: dict[str, tuple[str, tuple[int, ...]]] = {}
        self._uniform: dict[str, str] = {}  # views that repeat one number, and that scalar

    def bypass(self, node: Node, builder: GraphBuilder) -> Sequence[str] | None:
        x, result = ops.Value(builder, node.inputs[0]), ops.Value(builder, node.outputs[0])
        operation, scalar = node.operation, self._uniform.get(x.name, None if x.ndim else x.name)
        if scalar and isinstance(operation, ops.BroadcastTo | ops.Reshape):
            self._uniform[result.name] = scalar
        elif isinstance(operation, ops.Reshape):
            source = ops.Value(builder, self._reshaped.get(x.name, x.name))
            if source.name != x.name:
                with builder.standing_for(node.origins):
                    result = source if source.desc == result.desc else source.reshape(result.shape)
            if result is not source:
                self._reshaped[result.name] = source.name
            return None if source.name == x.name else [result.name]
        elif isinstance(operation, ops.Transpose):
            order = operation.order(x.ndim)
            under, earlier = self._transposed.get(x.name, (x.name, range(x.ndim)))
            if all(earlier[axis] == place for place, axis in enumerate(order)):
                return [under]
            self._transposed[result.name] = x.name, order
        elif isinstance(operation, ops.Elementwise) and self._uniform.keys() & set(node.inputs):
            inputs = [ops.Value(builder, self._uniform.get(name, name)) for name in node.inputs]
            if any(each.shape == result.shape for each in inputs):
                with builder.standing_for(node.origins):
                    return [operation(*inputs).name]
        return None
