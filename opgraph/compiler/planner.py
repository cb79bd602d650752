"""Packing buffers into one arena, so that those alive at different times share addresses."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from opgraph.compiler.free_list import FreeList

_GOOD_ENOUGH = 1.02
_MOST_SEARCHED = 3000  # the search by priority is quadratic


class Lifetime(NamedTuple):
    """`size` bytes, needed from step `first` through step `last`. The planner aligns nothing."""

    size: int
    first: int
    last: int


class Arena(NamedTuple):
    offsets: list[int]
    size: int


def plan_arena(lifetimes: Sequence[Lifetime]) -> Arena:
    """Try a fast method, then slower ones while the arena is well above its lower bound."""
    best = _in_time_order(lifetimes)
    loads = _bytes_alive(lifetimes)

    def busiest_step_first(index: int) -> tuple[int, int]:
        size, first, last = lifetimes[index]
        return -max(loads[first : last + 1]), -size

    def largest_area_first(index: int) -> tuple[int, int]:
        size, first, last = lifetimes[index]
        return -size * (last - first + 1), first

    for priority in (busiest_step_first, largest_area_first):
        if best.size > max(loads) * _GOOD_ENOUGH and len(lifetimes) <= _MOST_SEARCHED:
            order = sorted(range(len(lifetimes)), key=priority)
            best = min(best, _lowest_fit(lifetimes, order), key=lambda arena: arena.size)
    return best


def _bytes_alive(lifetimes: Sequence[Lifetime]) -> list[int]:
    changes = [0] * (max((lifetime.last for lifetime in lifetimes), default=0) + 2)
    for size, first, last in lifetimes:
        changes[first] += size
        changes[last + 1] -= size
    return list(itertools.accumulate(changes))


def _events(lifetimes: Sequence[Lifetime]) -> list[tuple[int, bool, int, int]]:
    """(step, is it a release, minus the size, index), in order."""
    events: list[tuple[int, bool, int, int]] = []
    for index, (size, first, last) in enumerate(lifetimes):
        if size:
            events += (first, False, -size, index), (last, True, -size, index)
    return sorted(events)


def _in_time_order(lifetimes: Sequence[Lifetime]) -> Arena:
    free, top = FreeList(), 0
    offsets = [0] * len(lifetimes)
    for _, releases, minus_size, index in _events(lifetimes):
        size = -minus_size
        if releases:
            free.give(offsets[index], size)
            continue
        start = free.take(size)
        if start is None:
            start = free.take_range_before(top)
            top = start + size
        offsets[index] = start
    return Arena(offsets, top)


def _lowest_fit(lifetimes: Sequence[Lifetime], order: Sequence[int]) -> Arena:
    offsets = [0] * len(lifetimes)
    placed: list[tuple[int, int, int, int]] = []
    for index in order:
        size, first, last = lifetimes[index]
        offset = 0
        for start, end, born, dies in placed:
            if born <= last and first <= dies and end > offset:
                if start - offset >= size:
                    break
                offset = end
        offsets[index] = offset
        bisect.insort(placed, (offset, offset + size, first, last))
    return Arena(offsets, max(end for _, end, _, _ in placed))
