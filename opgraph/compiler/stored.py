"""Finding the constant behind a product's operand."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from opgraph import ops
from opgraph.compiler.rewrite import Wiring
from opgraph.ir.desc import TensorDesc
from opgraph.ir.graph import Node
from opgraph.ir.lazy import Constant
from opgraph.ops.linalg import is_narrower_float

REVERSALS = (ops.Transpose(), ops.Transpose((1, 0)))


@attrs.frozen
class Stored:
    """A tensor that is the constant `name`, perhaps widened or transposed."""

    name: str
    is_transposed: bool
    values: Constant = attrs.field(eq=False)
    """In the tensor's shape and the constant's dtype."""
    is_shared: bool = attrs.field(eq=False)
    """Whether another node needs it too."""


def find_stored(wiring: Wiring, reader: Node, position: int) -> Stored | None:
    graph, tensor = wiring.graph, reader.inputs[position]
    is_transposed = is_shared = False
    while True:
        is_shared |= wiring.escapes(tensor, [reader])
        if (values := graph.constants.get(tensor)) is not None:
            return Stored(tensor, is_transposed, values.T if is_transposed else values, is_shared)
        writer = wiring.writers.get(tensor)
        if writer is None or not (writer.operation in REVERSALS or widens(graph.descs, writer)):
            return None
        is_transposed ^= writer.operation in REVERSALS
        reader, tensor = writer, writer.inputs[0]


def widens(descs: Mapping[str, TensorDesc], node: Node) -> bool:
    return isinstance(node.operation, ops.Cast) and is_narrower_float(
        descs[node.inputs[0]].dtype, node.operation.dtype
    )
