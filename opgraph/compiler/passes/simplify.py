"""Replace single nodes by cheaper ones that give the same values."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from opgraph import ops
from opgraph.compiler.passes.views import ViewChains
from opgraph.compiler.rewrite import rewrite
from opgraph.compiler.target import Target
from opgraph.ir.graph import Graph, Node
from opgraph.ops.builder import GraphBuilder
from opgraph.ops.linalg import is_narrower_float

_SIMPLIFIED = (ops.View, ops.Cast, ops.Copy, ops.Multiply, ops.Divide, ops.Power, ops.Matmul)


def simplify(graph: Graph, target: Target) -> Graph:
    widened: dict[str, tuple[str, tuple[ops.Transpose, ...]]] = {}  # from what, and how turned
    views = ViewChains()

    def rule(node: Node, builder: GraphBuilder) -> Sequence[str] | None:
        if not node.inputs:
            return None
        if (shorter := views.bypass(node, builder)) is not None:
            return shorter
        if not isinstance(node.operation, _SIMPLIFIED):
            return None
        x = ops.Value(builder, node.inputs[0])
        is_same = builder.descs[node.outputs[0]] == x.desc
        constant = builder.constants.get(node.inputs[-1])
        is_scalar = constant is not None and constant.size == 1
        scalar = np.asarray(constant).item() if is_scalar else None
        match node.operation:
            case ops.Reshape() | ops.BroadcastTo() | ops.Cast() | ops.Copy() if is_same:
                return [x.name]
            case ops.Cast(dtype) if is_narrower_float(x.dtype, dtype):
                widened[node.outputs[0]] = x.name, ()
            case ops.Transpose() if x.name in widened:
                source, turns = widened[x.name]
                widened[node.outputs[0]] = source, (*turns, node.operation)
            case ops.Multiply() | ops.Divide() | ops.Power() if scalar == 1 and is_same:
                return [x.name]
            case ops.Power() if scalar == 2 and is_same:
                with builder.standing_for(node.origins):
                    return [(x * x).name]
            case ops.Power() if scalar == 3 and is_same and x.dtype.itemsize >= 4:
                with builder.standing_for(node.origins):
                    return [(x * x * x).name]
            case ops.Matmul() if node.inputs[1] in widened:
                source, turns = widened[node.inputs[1]]
                narrow, shape = ops.Value(builder, source), builder.descs[node.inputs[1]].shape
                if target.declines(node.operation, [x.desc, narrow.desc.with_shape(shape)]) is None:
                    with builder.standing_for(node.origins):
                        for turn in turns:
                            narrow = turn(narrow)
                        return [node.operation(x, narrow).name]
        return None

    return rewrite(graph, rule)
