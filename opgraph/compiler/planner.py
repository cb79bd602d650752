"""Packing buffers into one arena, so that those alive at different times share addresses."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from opgraph.compiler.free_list import FreeList

_GOOD_ENOUGH = 1.02
_MOST_SEARCHED = 3000  # the search by size is quadratic


class Lifetime(NamedTuple):
    """`size` bytes, already aligned, needed from step `first` through step `last`."""

    size: int
    first: int
    last: int


class Arena(NamedTuple):
    offsets: list[int]
    size: int


def plan_arena(lifetimes: Sequence[Lifetime]) -> Arena:
    """Try a fast method, then slower ones while the arena is well above its lower bound."""
    best = _in_time_order(lifetimes)
    goal = _peak(lifetimes) * _GOOD_ENOUGH
    for priority in (_largest_first, _longest_first):
        if best.size > goal and len(lifetimes) <= _MOST_SEARCHED:
            order = sorted(range(len(lifetimes)), key=[*map(priority, lifetimes)].__getitem__)
            best = min(best, _lowest_fit(lifetimes, order), key=lambda arena: arena.size)
    return best


def _largest_first(lifetime: Lifetime) -> tuple[int, int]:
    return -lifetime.size, lifetime.first


def _longest_first(lifetime: Lifetime) -> tuple[int, int]:
    return lifetime.first - lifetime.last, -lifetime.size


def _events(lifetimes: Sequence[Lifetime]) -> list[tuple[int, bool, int, int]]:
    """(step, is it a release, minus the size, index), in order."""
    return sorted(
        event
        for index, (size, first, last) in enumerate(lifetimes)
        if size
        for event in ((first, False, -size, index), (last, True, -size, index))
    )


def _peak(lifetimes: Sequence[Lifetime]) -> int:
    changes = (size if releases else -size for _, releases, size, _ in _events(lifetimes))
    return max(itertools.accumulate(changes), default=0)


def _in_time_order(lifetimes: Sequence[Lifetime]) -> Arena:
    free, top = FreeList(), 0
    offsets = [0] * len(lifetimes)
    for _, releases, _, index in _events(lifetimes):
        size = lifetimes[index].size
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
