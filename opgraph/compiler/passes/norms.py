"""Recognise LayerNorm and RMSNorm spelled out in primitives over the trailing axes."""

from __future__ import annotations

from collections.abc import Iterator

from opgraph import ops
from opgraph.compiler.algebra import Pattern
from opgraph.compiler.rewrite import Match, Wiring, replace_matches
from opgraph.compiler.target import Target
from opgraph.ir.graph import Graph, Node


def recognize_norms(graph: Graph, target: Target) -> Graph:
    if not any(isinstance(node.operation, ops.Mean) for node in graph.nodes):
        return graph
    return replace_matches(graph, _matches)


def _matches(wiring: Wiring, node: Node) -> Iterator[Match]:
    start, result = Pattern(wiring), node.outputs[0]
    for shifted, weighted, bias in start.sides(result, ops.Add):
        for pattern, normalized, weight in shifted.sides(weighted, ops.Multiply):
            yield from _norms(pattern, normalized, [weight, bias])
        yield from _multiplied_out(shifted, weighted, bias)
    for pattern, normalized, weight in start.sides(result, ops.Multiply):
        yield from _norms(pattern, normalized, [weight])
    yield from _norms(start, result, [])


def _multiplied_out(start: Pattern, scaled: str, shift: str) -> Iterator[Match]:
    """x * factor + (bias - mean * factor), with factor = rsqrt(...) * weight, as Keras has it."""
    start = start.branch()
    if not (difference := start.take(shift, ops.Subtract)):
        return
    bias, scaled_mean = difference.inputs
    for outer, x, factor in start.sides(scaled, ops.Multiply):
        for inner, mean, other in outer.sides(scaled_mean, ops.Multiply):
            centered = [
                node.outputs[0]
                for node in (start.wiring.readers[mean] if other == factor else ())
                if isinstance(node.operation, ops.Subtract) and node.inputs == (x, mean)
            ]
            for pattern, weight, radicand in _quotients_by_root(inner, factor):
                if centered:
                    yield from _by_variance(pattern, centered[0], radicand, [weight, bias])


def _norms(start: Pattern, normalized: str, affine: list[str]) -> Iterator[Match]:
    for rooted, numerator, radicand in _quotients_by_root(start, normalized):
        yield from _by_variance(rooted, numerator, radicand, affine)


def _by_variance(
    rooted: Pattern, numerator: str, radicand: str, affine: list[str]
) -> Iterator[Match]:
    descs = rooted.wiring.graph.descs
    for pattern, variance, eps in _plus_epsilon(rooted, radicand):
        mean = _trailing_mean(pattern, variance)
        if mean is None or not eps >= 0:
            continue
        squares, axis = mean
        shape = descs[numerator].shape
        if pattern.polynomial(squares, numerator) != {2: 1} or descs[squares].shape != shape:
            continue
        # A weight or bias that varies between rows is no part of a norm.
        if any(descs[name].shape != shape[axis:] for name in affine):
            continue
        centered = pattern.branch()
        if difference := centered.take(numerator, ops.Subtract):
            x, center = difference.inputs
            if _trailing_mean(centered, center) == (x, axis):
                yield centered.members, ops.LayerNorm(eps, axis), [x, *affine]
        if len(affine) < 2:
            yield pattern.members, ops.RmsNorm(eps, axis), [numerator, *affine]


def _quotients_by_root(start: Pattern, tensor: str) -> Iterator[tuple[Pattern, str, str]]:
    """`tensor` as numerator / sqrt(radicand)."""
    pattern = start.branch()
    if quotient := _divided_by_root(pattern, tensor):
        yield pattern, *quotient
    for pattern, numerator, factor in start.sides(tensor, ops.Multiply):
        if root := pattern.take(factor, ops.Rsqrt):
            yield pattern, numerator, root.inputs[0]
        elif (inverse := _divided_by_root(pattern, factor)) and pattern.scalar(inverse[0]) == 1:
            yield pattern, numerator, inverse[1]


def _divided_by_root(pattern: Pattern, tensor: str) -> tuple[str, str] | None:
    division = pattern.take(tensor, ops.Divide)
    root = division and pattern.take(division.inputs[1], ops.Sqrt)
    return (division.inputs[0], root.inputs[0]) if division and root else None


def _plus_epsilon(start: Pattern, tensor: str) -> Iterator[tuple[Pattern, str, float]]:
    yield start.branch(), tensor, 0.0
    for pattern, other, constant in start.sides(tensor, ops.Add):
        if (epsilon := pattern.scalar(constant)) is not None:
            yield pattern, other, epsilon


def _trailing_mean(pattern: Pattern, tensor: str) -> tuple[str, int] | None:
    """The input and first axis of a mean that keeps its axes and includes all later ones."""
    source, axes = pattern.reduction(tensor, ops.Mean) or ("", [])
    return (source, axes[0]) if axes and axes[0] == -len(axes) else None
