"""Recognise softmax and log-softmax, spelled out with the maximum subtracted first."""

from __future__ import annotations

from collections.abc import Iterator

from opgraph import ops
from opgraph.compiler.algebra import Pattern
from opgraph.compiler.rewrite import Match, Wiring, replace_matches
from opgraph.compiler.target import Target
from opgraph.ir.graph import Graph, Node


def recognize_softmax(graph: Graph, target: Target) -> Graph:
    if not any(isinstance(node.operation, ops.Exp) for node in graph.nodes):
        return graph
    return replace_matches(graph, _matches)


def _matches(wiring: Wiring, node: Node) -> Iterator[Match]:
    pattern = Pattern(wiring)
    if not pattern.take(node.outputs[0], ops.Divide, ops.Subtract):
        return
    is_log = isinstance(node.operation, ops.Subtract)
    left, total = node.inputs
    if is_log:
        if not (logarithm := pattern.take(total, ops.Log)):
            return
        (total,) = logarithm.inputs
    summed = _along_one_axis(pattern, total, ops.Sum)
    exponential = summed and pattern.take(summed[0], ops.Exp)
    difference = exponential and pattern.take(exponential.inputs[0], ops.Subtract)
    if summed and difference and left == (difference.outputs[0] if is_log else summed[0]):
        (x, top), axis = difference.inputs, summed[1]
        if _along_one_axis(pattern, top, ops.Max) == (x, axis):
            yield pattern.members, (ops.LogSoftmax if is_log else ops.Softmax)(axis), [x]


def _along_one_axis(
    pattern: Pattern, tensor: str, kind: type[ops.Reduction]
) -> tuple[str, int] | None:
    found = pattern.reduction(tensor, kind)
    return (found[0], found[1][0]) if found and len(found[1]) == 1 else None
