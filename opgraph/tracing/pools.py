"""How a pool's free memory is split up."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Mapping

import attrs

ALARMING_FRAGMENTATION = 0.4
_SHARE_THAT_MATTERS = 0.25


@attrs.frozen
class Gaps:
    """In bytes, over the segments that hold a block: an empty one can be given back whole."""

    reserved: int = 0
    free: int = 0
    largest: int = 0
    holes: int = 0
    """Free, and below a block. The rest is the ends of segments, which come in round sizes."""

    @property
    def fragmentation(self) -> float:
        return 1 - self.largest / self.free if self.free else 0.0

    @property
    def is_alarming(self) -> bool:
        """A few crumbs in a full pool are very fragmented, and cost nothing."""
        matters = self.holes >= _SHARE_THAT_MATTERS * self.reserved
        return matters and self.fragmentation > ALARMING_FRAGMENTATION


def find_gaps(segments: Mapping[int, int], blocks: Mapping[int, int]) -> Gaps:
    """Both map addresses to sizes."""
    starts, reserved, holes, ends = sorted(blocks), 0, [], []
    for position, size in segments.items():
        end = position + size
        if inside := starts[bisect_left(starts, position) : bisect_left(starts, end)]:
            for start in inside:
                holes.append(max(start - position, 0))
                position = max(position, start + blocks[start])
            ends.append(max(end - position, 0))
            reserved += size
    return Gaps(reserved, sum(holes) + sum(ends), max(holes + ends, default=0), sum(holes))


def merged(spans: Iterable[tuple[int, int]]) -> dict[int, int]:
    """The stretches that (start, stop) pairs cover, as addresses and sizes."""
    stretches: dict[int, int] = {}
    first = end = -1
    for start, stop in sorted(spans):
        first, end = (first, max(end, stop)) if stretches and start <= end else (start, stop)
        stretches[first] = end - first
    return stretches
