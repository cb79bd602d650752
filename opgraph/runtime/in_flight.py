"""The asynchronous runs that nobody has waited for, and the memory that they use.

Streams do not wait for each other, nor a blocking copy for any stream, and results reach host
memory only at the wait. So whatever touches a tensor first finishes the runs that it would race.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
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
        return any(a.overlaps(b) for mine, theirs in pairs for a in mine for b in theirs)


runs: dict[Callable[[], None], Footprint] = {}
"""The function that finishes a run and removes it from here, and what the run touches."""


def finish_racing(footprint: Footprint) -> None:
    for finish, other in runs.copy().items():
        if footprint.races_with(other):
            finish()
