"""Finding shapes whose speed differs sharply from that of a shape next to them."""

from __future__ import annotations

import statistics
from collections.abc import Callable

import attrs

from opgraph.benchmarking.gemm.shapes import Shape

STEEPNESS = 1.2
SMALLEST_PROBED = 101  # below it, one more row is a large step by itself
TILE = 64
ROUNDS, DISSENTING_ROUNDS = 15, 2

Timer = Callable[[], float]


@attrs.frozen
class Cliff:
    neighbour: Shape
    ratio: float
    """The neighbour's time per FLOP over the shape's own."""


def neighbours(shape: Shape) -> list[Shape]:
    """One more and one fewer in each large dimension, and that dimension padded to whole tiles."""
    return [
        shape._replace(**{name: other})
        for name, size in shape._asdict().items()
        if size >= SMALLEST_PROBED
        for other in sorted({size - 1, size + 1, -(-size // TILE) * TILE} - {size})
    ]


def find_cliff(shape: Shape, own: Timer, neighbour: Shape, other: Timer) -> Cliff | None:
    """The two take turns. Nearly all rounds must agree, and so must the two best times.

    A step must be steep both in time and in time per FLOP, so that neither a product bound by
    latency nor one bound by arithmetic is taken for a cliff.
    """
    work = neighbour.flops / shape.flops

    def direction(ours: float, theirs: float) -> int:
        is_dearer = theirs > ours * STEEPNESS * max(work, 1)
        return is_dearer - (theirs * STEEPNESS < ours * min(work, 1))

    rounds: list[tuple[float, float]] = []
    for turn in range(ROUNDS):
        if turn % 2:
            rounds.append((own(), other()))
        else:
            theirs = other()
            rounds.append((own(), theirs))
        votes = [direction(*times) for times in rounds]
        side = max((-1, 1), key=votes.count)
        if len(votes) - votes.count(side) > DISSENTING_ROUNDS:
            return None
    if direction(*map(min, zip(*rounds, strict=True))) != side:
        return None
    return Cliff(neighbour, statistics.median(theirs / ours for ours, theirs in rounds) / work)
