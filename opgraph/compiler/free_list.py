"""Free address ranges, with splitting and merging. The planner and the pool both use it."""

from __future__ import annotations

import bisect


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class FreeList:
    def __init__(self) -> None:
        self._by_size: list[tuple[int, int]] = []
        self._end_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}

    @property
    def largest(self) -> int:
        return self._by_size[-1][0] if self._by_size else 0

    def take(self, size: int) -> int | None:
        """The start of `size` bytes cut from the smallest range that has them."""
        index = bisect.bisect_left(self._by_size, (size, 0))
        if index == len(self._by_size):
            return None
        found, start = self._by_size.pop(index)
        del self._start_of[self._end_of.pop(start)]
        if found > size:
            self._add(start + size, start + found)
        return start

    def take_range_before(self, end: int) -> int:
        """Take the free range that ends at `end`, if any. Returns its start, or else `end`."""
        start = self._start_of.get(end, end)
        if start != end:
            self._remove(start)
        return start

    def give(self, start: int, size: int) -> None:
        end = start + size
        start = self.take_range_before(start)
        if end in self._end_of:
            end = self._remove(end)
        self._add(start, end)

    def _add(self, start: int, end: int) -> None:
        self._end_of[start], self._start_of[end] = end, start
        bisect.insort(self._by_size, (end - start, start))

    def _remove(self, start: int) -> int:
        end = self._end_of.pop(start)
        del self._start_of[end]
        del self._by_size[bisect.bisect_left(self._by_size, (end - start, start))]
        return end
