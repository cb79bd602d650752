"""What the compiler asks of a backend."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from opgraph import ops
from opgraph.ir.desc import TensorDesc
from opgraph.ir.graph import Node
from opgraph.ir.layout import Layout


class Target:
    """The questions are about one node: its operation and the descriptors of its inputs."""

    max_fused_instructions = 48
    max_fused_inputs = 24
    max_copied_parts = 1
    """How many narrow parts of a concat one `ops.CopyRows` may copy. With 1, none is made."""

    checks_indices = True
    """Whether its gathers and scatters wrap negative indices and report those out of range.
    A scatter must then write nothing. If not, the compiler adds nodes that do all that, and the
    kernels see int64 indices in [0, size)."""

    def declines(self, operation: ops.Operation, inputs: Sequence[TensorDesc]) -> str | None:
        """Why there is no kernel for this node, or None if there is one."""
        raise NotImplementedError

    def fuses(self, operation: ops.Operation, inputs: Sequence[TensorDesc]) -> bool:
        """Whether this node can be part of an `ops.Fused`, or the product of a FusedMatmul."""
        return False

    def expand(
        self, operation: ops.Operation, inputs: Sequence[ops.Value]
    ) -> ops.Value | Sequence[ops.Value] | None:
        """A declined node's results from other operations, which may be the backend's own.

        None leaves it to the operation's decomposition.
        """
        return None

    def takes_layout(self, operation: ops.Operation, position: int, layout: Layout) -> bool:
        """Whether the kernel can use a view as this operand, counting inputs and then outputs.

        If not, it gets a dense, aligned copy. `ops.Copy` makes those, so it must take any layout.
        """
        return True


def refusal(target: Target, descs: Mapping[str, TensorDesc], node: Node) -> str | None:
    """`target.declines`, but for the nodes that the scheduler handles without a kernel."""
    if isinstance(node.operation, (ops.View, ops.Concat, ops.PlanConstant)):
        return None
    return target.declines(node.operation, [descs[name] for name in node.inputs])
