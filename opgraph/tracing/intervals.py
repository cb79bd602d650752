"""The latest value given to each address."""

from __future__ import annotations

from bisect import bisect_left, bisect_right


class IntervalMap[Value]:
    """`_values[i]` holds from `_edges[i - 1]` up to `_edges[i]`."""

    def __init__(self) -> None:
        self._edges: list[int] = []
        self._values: list[Value | None] = [None]

    def assign(self, start: int, stop: int, value: Value) -> None:
        first, last = bisect_left(self._edges, start), bisect_right(self._edges, stop)
        self._edges[first:last] = start, stop
        self._values[first + 1 : last + 1] = value, self._values[last]

    def within(self, start: int, stop: int) -> list[Value | None]:
        """None stands for addresses that were given nothing."""
        return self._values[bisect_right(self._edges, start) : bisect_left(self._edges, stop) + 1]
