"""Who answers for a node on a device: its backend, a one-op plugin, or numpy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opgraph import ops
from opgraph.compiler.target import Target
from opgraph.ir.desc import TensorDesc
from opgraph.ir.layout import Layout
from opgraph.ops.identity import is_built_in
from opgraph.runtime.backend import KernelCall, Operand
from opgraph.runtime.device import Device
from opgraph.runtime.fallback import Moved
from opgraph.runtime.native_operation import NativeOperation, kernel_library


class Dispatch(Target):
    """The target of one compilation."""

    def __init__(self, device: Device) -> None:
        self._backend, self._backend_name = device.backend, device.backend_name
        self.max_fused_instructions = self._backend.max_fused_instructions
        self.max_fused_inputs = self._backend.max_fused_inputs
        self.max_copied_parts = self._backend.max_copied_parts
        self.checks_indices = self._backend.checks_indices
        self._backends_own: set[type] = set()

    def declines(self, operation: ops.Operation, inputs: Sequence[TensorDesc]) -> str | None:
        if isinstance(operation, Moved) or operation.has_effects:
            return "it is placed on the host"
        if not isinstance(operation, NativeOperation):
            return self._backend.declines(operation, inputs)
        if self._backend_name not in operation.libraries:
            return f"it has a kernel only for {', '.join(operation.libraries) or 'no backend'}"
        return operation.declines(inputs)

    def fuses(self, operation: ops.Operation, inputs: Sequence[TensorDesc]) -> bool:
        is_foreign = isinstance(operation, NativeOperation) or operation.has_effects
        return not is_foreign and self._backend.fuses(operation, inputs)

    def expand(
        self, operation: ops.Operation, inputs: Sequence[ops.Value]
    ) -> ops.Value | Sequence[ops.Value] | None:
        if isinstance(operation, NativeOperation) or operation.has_effects or not inputs:
            return None
        nodes = inputs[0].builder.nodes
        mark = len(nodes)
        results = self._backend.expand(operation, inputs)
        self._backends_own.update(type(node.operation) for node in nodes[mark:])
        return results

    def takes_layout(self, operation: ops.Operation, position: int, layout: Layout) -> bool:
        if isinstance(operation, NativeOperation):
            return operation.takes_layout(position, layout)
        return self._backend.takes_layout(operation, position, layout)

    def lower(
        self, operation: ops.Operation, inputs: Sequence[Operand], outputs: Sequence[Operand]
    ) -> tuple[KernelCall, Any]:
        """The call, and the `og_kernel_library` that takes it if the backend does not."""
        if isinstance(operation, NativeOperation):
            return operation.lower(inputs, outputs), kernel_library(operation, self._backend_name)
        return self._backend.lower(operation, inputs, outputs), None

    def is_written_in_numpy(self, operation: ops.Operation) -> bool:
        """Whether its author meant it to run on the host: a user's op, or an exchange."""
        if operation.has_effects:
            return True
        return operation.reference is not None and not (
            is_built_in(operation)
            or isinstance(operation, NativeOperation)
            or type(operation) in self._backends_own
        )
