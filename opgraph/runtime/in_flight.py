"""The asynchronous runs that nobody has waited for, and the device tensors that they use.

Streams do not wait for each other, nor a blocking copy for any stream. So whatever touches a
device tensor first finishes the runs that it would race with.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

import attrs


@attrs.frozen
class Footprint:
    """The tensors, by their places, that a run or a copy reads and writes."""

    read: frozenset[Hashable] = frozenset()
    written: frozenset[Hashable] = frozenset()

    def races_with(self, other: Footprint) -> bool:
        return bool(self.written & (other.read | other.written) or self.read & other.written)


runs: dict[Callable[[], None], Footprint] = {}
"""The function that finishes a run and removes it from here, and what the run touches."""


def settle(footprint: Footprint) -> None:
    for finish, other in runs.copy().items():
        if footprint.races_with(other):
            finish()
