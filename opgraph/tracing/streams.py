"""Happens-before between streams: what each has touched, and whose work it follows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opgraph.tracing.events import Event
from opgraph.tracing.intervals import IntervalMap

Span = tuple[int, int]
Access = tuple[int, Event, Sequence[Span], Sequence[Span]]
"""Its tick, its event, and the memory that it reads and writes."""
Clock = dict["Stream", int]
"""The tick up to which each stream's work is known to come first."""

_MOST_UNINDEXED = 4096


class Stream:
    """Accesses are indexed by address only when another stream asks, which most never do."""

    def __init__(self, device: str, number: int) -> None:
        self.device, self.number = device, number
        self.follows: Clock = {}
        self.finished = 0
        """The tick up to which the host has waited for it."""
        self.last: Access | None = None
        self._unindexed: list[Access] = []
        self._maps: tuple[IntervalMap[Access], IntervalMap[Access]] | None = None

    def __str__(self) -> str:
        return f"stream {self.number}" if self.number else "the host"

    def add(self, access: Access) -> None:
        if len(self._unindexed) >= _MOST_UNINDEXED:
            self._index()
        self._unindexed.append(access)
        self.last = access

    def retract_last(self) -> None:
        if self._unindexed:
            self._unindexed.pop()

    def forget(self) -> None:
        self._unindexed, self._maps = [], None

    def follow(self, clock: Clock) -> None:
        for stream, tick in clock.items():
            if tick > self.follows.get(stream, stream.finished):
                self.follows[stream] = tick

    def conflicts(self, access: Access, after: int) -> Iterator[tuple[str, str, Access]]:
        """This stream's accesses since the tick `after` that `access` would race with, each with
        what `access` does and what the other did."""
        read, written = self._index()
        for verb, spans, other_verb, others in (
            ("reads", access[2], "writes", written),
            ("writes", access[3], "writes", written),
            ("writes", access[3], "reads", read),
        ):
            for start, stop in spans:
                for other in others.within(start, stop):
                    if other and other[0] > after:
                        yield verb, other_verb, other

    def _index(self) -> tuple[IntervalMap[Access], IntervalMap[Access]]:
        self._maps = read, written = self._maps or (IntervalMap(), IntervalMap())
        for access in self._unindexed:
            for start, stop in access[2]:
                read.assign(start, stop, access)
            for start, stop in access[3]:
                written.assign(start, stop, access)
        self._unindexed.clear()
        return read, written
