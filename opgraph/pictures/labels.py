"""What pictures and reports call an operation."""

from __future__ import annotations

from opgraph import ops


def short_name(operation: ops.Operation) -> str:
    return "matmul+fused" if isinstance(operation, ops.FusedMatmul) else operation.name


def members(operation: ops.Operation) -> list[str]:
    """The operations of a fused program, in order. Any other operation has none."""
    if isinstance(operation, ops.FusedMatmul):
        return [operation.matmul.name, *members(operation.epilogue)]
    if isinstance(operation, ops.Fused):
        return [step.operation.name for step in operation.instructions]
    return []
