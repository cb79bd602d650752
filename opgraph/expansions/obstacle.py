"""Why a node is not one library call, and how a remedy asks for the bare call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import attrs

from opgraph.ir.desc import TensorDesc
from opgraph.ops import Operation, Value

Remedy = Callable[..., Value]
"""Takes the operation and its inputs. The nodes that it makes may meet obstacles of their own."""


class Obstacle(NamedTuple):
    """Without a remedy the operation's decomposition is tried, and then the user sees `reason`."""

    reason: str
    remedy: Remedy | None = None


class Expanding:
    """A backend's `declines` and `expand` from one answer. List it before `og.Backend`."""

    def find_obstacle(self, operation: Operation, inputs: Sequence[TensorDesc]) -> Obstacle | None:
        """It is not asked about a `Direct` node, so offer a remedy with one only if that runs."""
        raise NotImplementedError

    def declines(self, operation: Operation, inputs: Sequence[TensorDesc]) -> str | None:
        obstacle = None if isinstance(operation, Direct) else self.find_obstacle(operation, inputs)
        return obstacle.reason if obstacle else None

    def expand(self, operation: Operation, inputs: Sequence[Value]) -> Value | None:
        obstacle = self.find_obstacle(operation, [x.desc for x in inputs])
        return obstacle.remedy(operation, *inputs) if obstacle and obstacle.remedy else None


@attrs.frozen
class Direct(Operation):
    """`operation` as the library's bare call. The nodes around it keep to opgraph's meaning."""

    operation: Operation

    def output_descs(self, *descs: TensorDesc) -> list[TensorDesc]:
        return self.operation.output_descs(*descs)

    def decompose(self, *inputs: Value) -> Any:
        return self.operation(*inputs)

    def __str__(self) -> str:
        return f"direct<{self.operation}>"


class _DirectInPlace(Direct):
    overwrites = 0


@functools.lru_cache(maxsize=256)
def _shared(operation: Operation) -> Direct:
    """Nodes share a kernel only if they share the instance."""
    return Direct(operation) if operation.overwrites is None else _DirectInPlace(operation)


def direct(operation: Operation, *inputs: Value) -> Value:
    """Apply `operation` as a `Direct` node."""
    result: Value = _shared(operation)(*inputs)
    return result


def unwrapped(operation: Operation) -> Operation:
    """The operation that a node's call computes."""
    return operation.operation if isinstance(operation, Direct) else operation
