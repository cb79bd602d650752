"""Verifying a memory plan from the addresses that its steps touch. It shares no planner code."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from opgraph.errors import PoolError


class Access(NamedTuple):
    """Step number `step` touches bytes [start, end) of the arena on behalf of `owner`."""

    owner: Hashable
    name: str
    step: int
    start: int
    end: int


def check_arena(accesses: Sequence[Access], arena_bytes: int) -> int:
    """Raise if two owners hold a byte at one time, or one leaves the arena. Returns peak bytes."""
    held: dict[Hashable, Access] = {}
    last_step: dict[Hashable, int] = {}
    for access in sorted(accesses, key=lambda access: access.step):
        if not 0 <= access.start <= access.end <= arena_bytes:
            raise PoolError(f"step {access.step} reaches outside the arena for {access.name!r}")
        hull = held.get(access.owner, access)
        held[access.owner] = hull._replace(
            start=min(hull.start, access.start), end=max(hull.end, access.end)
        )
        last_step[access.owner] = access.step
    live: list[Access] = []
    peak = 0
    for new in held.values():
        live = [old for old in live if last_step[old.owner] >= new.step]
        for old in live:
            if max(old.start, new.start) < min(old.end, new.end):
                raise PoolError(f"{old.name!r} and {new.name!r} overlap at step {new.step}")
        live.append(new)
        peak = max(peak, sum(access.end - access.start for access in live))
    return peak
