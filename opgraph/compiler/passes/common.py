"""Merge nodes that apply equal operations to the same tensors."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from opgraph.compiler.rewrite import rewrite
from opgraph.compiler.target import Target
from opgraph.ir.graph import Graph, Node
from opgraph.ops.builder import GraphBuilder
from opgraph.ops.identity import key_of

_LARGEST_COMPARED_BYTES = 64


def merge_common_nodes(graph: Graph, target: Target) -> Graph:
    # Comparing bytes keeps 0.0 and -0.0 apart.
    small: dict[str, Hashable] = {
        name: (graph.descs[name], np.asarray(array).tobytes())
        for name, array in graph.constants.items()
        if array.nbytes <= _LARGEST_COMPARED_BYTES
    }
    seen: dict[Hashable, Node] = {}

    def rule(node: Node, builder: GraphBuilder) -> Sequence[str] | None:
        key = (key_of(node.operation), *[small.get(name, name) for name in node.inputs])
        first = seen.setdefault(key, node)
        return None if first is node else first.outputs

    return rewrite(graph, rule)
