"""The asynchronous runs that nobody has waited for, and the memory that they use.

Streams do not wait for each other, nor a blocking copy for any stream, and results reach host
memory only at the wait. So whatever touches a tensor first finishes the runs that it would race.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple


class Span(NamedTuple):
    """Bytes on a device, or on the host if `device` is empty."""

    device: str
    start: int
    end: int

    def overlaps(self, other: Span) -> bool:
        is_near = self.device == other.device
        return is_near and max(self.start, other.start) < min(self.end, other.end)


class Footprint(NamedTuple):
    read: Sequence[Span]
    written: Sequence[Span]

    def races_with(self, other: Footprint) -> bool:
        pairs = ((self.written, (*other.read, *other.written)), (self.read, other.written))
        return any(any(overlapping(mine, theirs)) for mine, theirs in pairs)


def overlapping(first: Sequence[Span], second: Sequence[Span]) -> Iterator[tuple[int, int]]:
    """The positions of each pair that overlaps, found in one sweep over the addresses."""
    groups = first, second
    entries = [(span, side, at) for side in (0, 1) for at, span in enumerate(groups[side])]
    begun: list[list[int]] = [[], []]
    for span, side, at in sorted(entry for entry in entries if entry[0].start < entry[0].end):
        others = groups[1 - side]
        begun[1 - side] = still_open = [i for i in begun[1 - side] if span.overlaps(others[i])]
        yield from ((other, at) if side else (at, other) for other in still_open)
        begun[side].append(at)


runs: dict[Callable[[], None], Footprint] = {}
"""The function that finishes a run and removes it from here, and what the run touches."""


def finish_racing(footprint: Footprint) -> None:
    for finish, other in runs.copy().items():
        if footprint.races_with(other):
            finish()
