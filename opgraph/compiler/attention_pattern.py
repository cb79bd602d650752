"""Reading attention out of a graph: two products, with masks and a softmax between them."""

from __future__ import annotations

import math
from typing import Literal

from opgraph import ops
from opgraph.compiler.algebra import Pattern
from opgraph.compiler.rewrite import Wiring
from opgraph.ir import dtypes
from opgraph.ir.dims import Shape
from opgraph.ir.graph import Node
from opgraph.ops.attention_operation import Extra

_MODEST_SCALES = (2.0**-20, 2.0**20)  # which can change places without an overflow


class AttentionPattern(Pattern):
    """From the second product back to the first. The axes before the last two may be regrouped."""

    def __init__(self, wiring: Wiring, last: Node) -> None:
        super().__init__(wiring, [last])
        self.descs = wiring.graph.descs
        self.literal: Literal["softmax", "without_nan"] = "softmax"
        self.scale, self.fill = 1.0, -math.inf
        self.extras: dict[Extra, str] = {}
        self.inverted: set[Extra] = set()
        self.masked_shapes: set[Shape] = set()
        self.scores_shape: Shape = ()
        self.is_transposed = False  # whether the first product is k @ q.T

    def is_attention(self) -> bool:
        weights = self._without_nan(self.regrouped(self.members[0].inputs[0]))
        softmax = self.take(weights, ops.Softmax)
        if not softmax or not isinstance(softmax.operation, ops.Softmax):
            return False
        rank = self.descs[weights].rank
        if rank < 2 or softmax.operation.axis % rank != rank - 1:
            return False
        if not self._read_scores(self.regrouped(softmax.inputs[0])):
            return False
        last, *interior = self.members
        operands = [*interior[-1].inputs, last.inputs[1]]
        self.scores_shape = next(iter(self.masked_shapes), self.descs[weights].shape)
        return (
            len(self.masked_shapes) < 2
            and len(self.scores_shape) <= 4
            and self.descs[last.outputs[0]].shape[:-1] == self.descs[last.inputs[0]].shape[:-1]
            and all(self.descs[name].dtype == dtypes.FLOAT32 for name in operands)
            and all(self.descs[name].rank >= 2 for name in operands)
            and self.wiring.graph.constants.keys().isdisjoint(operands[1:])  # weights are packed
            and not any(self.wiring.escapes(node.outputs[0], self.members) for node in interior)
            and not any(
                self.wiring.writers.get(name) in interior
                for name in (*operands, *self.extras.values())
            )
        )

    def peek(self, tensor: str, *kinds: type[ops.Operation]) -> Node | None:
        return self.branch().take(tensor, *kinds)

    def regrouped(self, tensor: str) -> str:
        """The tensor before reshapes that leave the last two axes alone."""
        while node := self.peek(tensor, ops.Reshape):
            if self.descs[node.inputs[0]].shape[-2:] != self.descs[tensor].shape[-2:]:
                break
            self.members.append(node)
            (tensor,) = node.inputs
        return tensor

    def _without_nan(self, weights: str) -> str:
        """PyTorch exports its own attention with where(isnan(weights), 0, weights)."""
        choice = self.peek(weights, ops.Where)
        test = choice and self.peek(choice.inputs[0], ops.NotEqual)
        if not (choice and test) or {*test.inputs} != {choice.inputs[2]}:
            return weights
        if self.scalar(choice.inputs[1]) != 0:
            return weights
        self.members += [choice, test]
        self.literal = "without_nan"
        return choice.inputs[2]

    def _read_scores(self, scores: str) -> bool:
        """At most a bias, after at most a mask, after any scaling of a product."""
        node = self.take(scores, ops.Add, ops.Subtract)
        if node is None:
            return self._read_masked(scores)
        is_difference = type(node.operation) is ops.Subtract
        for rest, bias in (node.inputs, node.inputs[::-1])[: 1 if is_difference else 2]:
            trial = AttentionPattern(self.wiring, self.members[0])
            if self.descs[rest] == self.descs[scores] and trial._read_masked(rest):
                self._note("bias", bias, scores, is_inverted=is_difference)
                return self._read_masked(rest)
        return False

    def _read_masked(self, scores: str) -> bool:
        scores = self.regrouped(scores)
        if node := self.take(scores, ops.Where):
            mask, kept, filler = node.inputs
            is_inverted = self.scalar(filler) is None
            kept, filler = (filler, kept) if is_inverted else (kept, filler)
            if (fill := self.scalar(filler)) is None or self.descs[kept] != self.descs[scores]:
                return False
            self._note("mask", mask, scores, is_inverted)
            self.fill, scores = fill, self.regrouped(kept)
        scores = self.regrouped(self.unscaled(scores))
        if node := self.swap(scores):
            self.members.append(node)
            self.is_transposed, scores = True, node.inputs[0]
        return self.take(scores, ops.Matmul) is not None

    def _note(self, role: Extra, operand: str, scores: str, is_inverted: bool) -> None:
        self.extras[role] = operand
        self.masked_shapes.add(self.descs[scores].shape)
        if is_inverted:
            self.inverted.add(role)

    def unscaled(self, tensor: str) -> str:
        """The tensor before it was multiplied or divided by numbers, which join the scale."""
        while node := self.peek(tensor, ops.Multiply, ops.Divide):
            divides = type(node.operation) is ops.Divide
            x, number = node.inputs
            if not divides and self.scalar(number) is None:
                number, x = x, number
            if not (factor := self.scalar(number)) or self.descs[x] != self.descs[tensor]:
                break
            scale = self.scale / factor if divides else self.scale * factor
            if not _MODEST_SCALES[0] <= abs(scale) <= _MODEST_SCALES[1]:
                break
            self.members.append(node)
            self.scale, tensor = scale, x
        return tensor

    def swap(self, tensor: str) -> Node | None:
        """The writer of `tensor`, if it only exchanges the last two axes."""
        node, rank = self.peek(tensor, ops.Transpose), self.descs[tensor].rank
        if not node or not isinstance(node.operation, ops.Transpose):
            return None
        is_swap = node.operation.order(rank) == (*range(rank - 2), rank - 1, rank - 2)
        return node if is_swap else None
