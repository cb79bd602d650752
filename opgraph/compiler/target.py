"""What the compiler asks of a backend."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from opgraph import ops
from opgraph.ir.desc import TensorDesc
from opgraph.ir.graph import Node


class Target:
    """The questions are about one node: its operation and the descriptors of its inputs."""

    max_fused_instructions = 48
    max_fused_inputs = 24

    def declines(self, operation: ops.Operation, inputs: Sequence[TensorDesc]) -> str | None:
        """Why there is no kernel for this node, or None if there is one."""
        raise NotImplementedError

    def fuses(self, operation: ops.Operation, inputs: Sequence[TensorDesc]) -> bool:
        """Whether this node can be part of an `ops.Fused`, or the product of a FusedMatmul."""
        return False


def refusal(target: Target, descs: Mapping[str, TensorDesc], node: Node) -> str | None:
    """`target.declines`, but for the nodes that the scheduler handles without a kernel."""
    if isinstance(node.operation, ops.View | ops.Concat | ops.PlanConstant):
        return None
    return target.declines(node.operation, [descs[name] for name in node.inputs])
