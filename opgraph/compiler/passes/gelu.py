"""Recognise GELU spelled out as 0.5 * x times 1 + erf(...), erfc(...) or 1 + tanh(...)."""

from __future__ import annotations

import math
from collections.abc import Iterator

from opgraph import ops
from opgraph.compiler.algebra import Pattern
from opgraph.compiler.rewrite import Match, Wiring, replace_matches
from opgraph.compiler.target import Target
from opgraph.ir.graph import Graph, Node
from opgraph.ops.activations import GELU_TANH_CUBIC, GELU_TANH_SCALE

_CUBIC = {1: GELU_TANH_SCALE, 3: GELU_TANH_SCALE * GELU_TANH_CUBIC}
# The curve, its argument as a polynomial in x, and the degrees of the gate as one in the curve.
_FORMS = [
    (ops.Erf, {1: math.sqrt(0.5)}, (0, 1), ops.Gelu("none")),
    (ops.Erfc, {1: -math.sqrt(0.5)}, (1,), ops.Gelu("none")),
    (ops.Tanh, _CUBIC, (0, 1), ops.Gelu("tanh")),
]
_CURVES = tuple(form[0] for form in _FORMS)


def recognize_gelu(graph: Graph, target: Target) -> Graph:
    if not any(isinstance(node.operation, _CURVES) for node in graph.nodes):
        return graph
    return replace_matches(graph, _matches)


def _matches(wiring: Wiring, node: Node) -> Iterator[Match]:
    for outer, scale, product in _scalings(Pattern(wiring), node.outputs[0]):
        for sides, left, gate in outer.sides(product, ops.Multiply):
            for inner, x_scale, x in _scalings(sides, left):
                yield from _gated(inner, x, gate, scale * x_scale)


def _scalings(pattern: Pattern, tensor: str) -> Iterator[tuple[Pattern, float, str]]:
    """`tensor` as a scalar times another tensor; first as 1 times itself."""
    yield pattern, 1.0, tensor
    for scaled, other, constant in pattern.sides(tensor, ops.Multiply):
        if factor := scaled.scalar(constant):
            yield scaled, factor, other
    divided = pattern.branch()
    if (node := divided.take(tensor, ops.Divide)) and (divisor := divided.scalar(node.inputs[1])):
        yield divided, 1 / divisor, node.inputs[0]


def _gated(start: Pattern, x: str, gate: str, scale: float) -> Iterator[Match]:
    """Matches where scale * gate is the normal distribution function of x, in a known form."""
    for curve in _nearby(start.wiring, gate, depth=3):
        for kind, argument, degrees, operation in _FORMS:
            pattern = start.branch()
            if (
                (node := pattern.take(curve, kind))
                and pattern.equals(pattern.polynomial(node.inputs[0], x), argument, curve)
                and pattern.equals(
                    pattern.polynomial(gate, curve), dict.fromkeys(degrees, 0.5 / scale), curve
                )
            ):
                yield pattern.members, operation, [x]


def _nearby(wiring: Wiring, tensor: str, depth: int) -> Iterator[str]:
    node = wiring.writers.get(tensor)
    if node and isinstance(node.operation, _CURVES):
        yield tensor
    elif node and depth and isinstance(node.operation, ops.Add | ops.Multiply | ops.Divide):
        for name in node.inputs:
            yield from _nearby(wiring, name, depth - 1)
