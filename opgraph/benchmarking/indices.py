"""Which inputs end up as indices, and into how many entries."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from opgraph import ops
from opgraph.ir import dtypes
from opgraph.ir.dims import Dim
from opgraph.ir.dtypes import DType
from opgraph.ir.graph import Graph, Node
from opgraph.ops.caching import InRange
from opgraph.ops.indexing import FromStart, Indexed


def index_limits(graph: Graph) -> dict[str, set[Dim]]:
    """For each input that a gather or scatter reads as indices, the sizes to stay below."""
    limits: defaultdict[str, set[Dim]] = defaultdict(set)
    for node in reversed(graph.nodes):
        if isinstance(node.operation, Indexed):
            data, indices = node.inputs[:2]
            size = graph.descs[data].shape[node.operation.axis]
            limits[indices] |= {size, _whole_numbers(graph.descs[indices].dtype)}
        if isinstance(node.operation, InRange):
            (numbers,) = node.inputs
            limits[numbers] |= {node.operation.size, _whole_numbers(graph.descs[numbers].dtype)}
        if inherited := {size for name in node.outputs for size in limits.get(name, ())}:
            for name in _carried(node):
                limits[name] |= {*inherited, _whole_numbers(graph.descs[name].dtype)}
    return {name: limits[name] for name in graph.inputs if name in limits}


def _carried(node: Node) -> Sequence[str]:
    """The inputs whose values reach the outputs unchanged."""
    if isinstance(node.operation, ops.View | ops.Cast | ops.Copy | ops.Gather | FromStart):
        return node.inputs[:1]
    if isinstance(node.operation, ops.Where):
        return node.inputs[1:]
    return node.inputs if isinstance(node.operation, ops.Concat) else ()


def _whole_numbers(dtype: DType) -> int:
    """How many a dtype holds exactly, counting from 0."""
    if dtypes.is_float(dtype):
        return 2 << int(dtypes.float_limits(dtype).nmant)
    return 2 if dtype == dtypes.BOOL else int(np.iinfo(dtype).max) + 1
