"""Reading arithmetic out of a graph, however its products are ordered and bracketed."""

from __future__ import annotations

import math
from collections.abc import Iterator

from opgraph import ops
from opgraph.compiler.rewrite import Wiring
from opgraph.ir import dtypes
from opgraph.ir.graph import Node

_MAX_MEMBERS = 24  # more than any pattern has; it keeps a match's cost constant
_CONSTANT_TOLERANCE = {"float64": 1e-15, "float32": 2e-7, "float16": 1e-3, "bfloat16": 8e-3}

Polynomial = dict[int, float]
"""Coefficients by degree."""


class Pattern:
    """A match in progress. Each node that it looks through becomes one of its members."""

    def __init__(self, wiring: Wiring, members: list[Node] | None = None) -> None:
        self.wiring = wiring
        self.members = list(members or [])

    def branch(self) -> Pattern:
        """A copy, for trying one of several readings."""
        return Pattern(self.wiring, self.members)

    def take(self, tensor: str, *kinds: type[ops.Operation]) -> Node | None:
        """The writer of `tensor`, if its operation is one of `kinds`."""
        node = self.wiring.writers.get(tensor)
        if node is None or type(node.operation) not in kinds or len(self.members) > _MAX_MEMBERS:
            return None
        self.members.append(node)
        return node

    def sides(self, tensor: str, kind: type[ops.Operation]) -> Iterator[tuple[Pattern, str, str]]:
        """The operands of a commutative operation, in both orders."""
        pattern = self.branch()
        if node := pattern.take(tensor, kind):
            yield pattern.branch(), node.inputs[0], node.inputs[1]
            yield pattern, node.inputs[1], node.inputs[0]

    def reduction(self, tensor: str, kind: type[ops.Reduction]) -> tuple[str, list[int]] | None:
        """The input and the axes, counted from the end, of a reduction that keeps its axes."""
        node = self.take(tensor, kind)
        if node is None or not isinstance(node.operation, kind) or not node.operation.keepdims:
            return None
        rank = self.wiring.graph.descs[tensor].rank
        return node.inputs[0], [axis - rank for axis in node.operation.reduced_axes(rank)]

    def scalar(self, tensor: str) -> float | None:
        array = self.wiring.graph.constants.get(tensor)
        return float(array.reshape(())[()]) if array is not None and array.size == 1 else None

    def polynomial(self, tensor: str, variable: str) -> Polynomial | None:
        """`tensor` as a polynomial in `variable` with scalar coefficients."""
        if tensor == variable:
            return {1: 1.0}
        if (value := self.scalar(tensor)) is not None:
            return {0: value}
        if node := self.take(tensor, ops.Negative):
            negated = self.polynomial(node.inputs[0], variable)
            return negated and _multiply(negated, {0: -1})
        node = self.take(tensor, ops.Add, ops.Multiply, ops.Divide, ops.Power)
        left = self.polynomial(node.inputs[0], variable) if node else None
        right = self.polynomial(node.inputs[1], variable) if node and left else None
        if not (node and left and right):
            return None
        match node.operation:
            case ops.Add():
                return {n: left.get(n, 0) + right.get(n, 0) for n in {*left, *right}}
            case ops.Multiply():
                return _multiply(left, right)
            case ops.Divide() if set(right) == {0} and right[0]:
                return _multiply(left, {0: 1 / right[0]})
            case ops.Power() if right in ({0: 2}, {0: 3}):
                return _multiply(left, left if right[0] == 2 else _multiply(left, left))
        return None

    def equals(self, found: Polynomial | None, expected: Polynomial, tensor: str) -> bool:
        """Whether they agree as closely as constants of `tensor`'s dtype can."""
        tolerance = _CONSTANT_TOLERANCE[dtypes.name_of(self.wiring.graph.descs[tensor].dtype)]
        return (
            found is not None
            and found.keys() == expected.keys()
            and all(math.isclose(found[n], expected[n], rel_tol=tolerance) for n in expected)
        )


def _multiply(left: Polynomial, right: Polynomial) -> Polynomial:
    product: Polynomial = {}
    for i, a in left.items():
        for j, b in right.items():
            product[i + j] = product.get(i + j, 0) + a * b
    return product
