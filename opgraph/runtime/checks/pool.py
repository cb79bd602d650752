"""Colouring the blocks that a pool hands to the user, as Tensors or by `allocate_block`."""

from __future__ import annotations

import numpy as np

from opgraph.errors import MemoryCorruptionError, OpGraphError
from opgraph.runtime import telemetry
from opgraph.runtime.checks.alarm import Alarm
from opgraph.runtime.colors import FREED, UNWRITTEN
from opgraph.runtime.device import Device

_USERS_OWN = ("user", "tensor")  # a run colours its arena and its arguments itself


class PoolColors:
    """Its caller holds the pool's lock."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._live: dict[int, range] = {}
        self._freed: dict[int, range] = {}

    def allocated(self, block_id: int, span: range, purpose: str) -> OpGraphError | None:
        """Returns an error if a freed block that lay there has been written to since."""
        error = self.retire(span)
        if purpose in _USERS_OWN:
            self._fill(span, UNWRITTEN)
            self._live[block_id] = span
        return error

    def freed(self, block_id: int) -> None:
        if span := self._live.pop(block_id, None):
            self._fill(span, FREED)
            self._freed[block_id] = span

    def retire(self, reused: range) -> OpGraphError | None:
        """Check and forget the freed blocks that reach into `reused`."""
        errors = [
            self._check(block_id, self._freed.pop(block_id))
            for block_id, span in list(self._freed.items())
            if span.start < reused.stop and reused.start < span.stop
        ]
        return next(filter(None, errors), None)

    def _check(self, block_id: int, span: range) -> OpGraphError | None:
        found = np.empty(len(span), np.uint8)
        with telemetry.paused():
            self._device.download(span.start, found)
        if not (changed := found != FREED).any():
            return None
        byte, kind = int(changed.argmax()), "Use-After-Free"
        text = f"{kind}: byte {byte} of block {block_id} was written after the block was freed"
        alarm = Alarm(MemoryCorruptionError, kind, (), text, None, span[byte], len(span), 0)
        return alarm.sound(self._device)

    def _fill(self, span: range, color: int) -> None:
        with telemetry.paused():
            self._device.upload(span.start, np.full(len(span), color, np.uint8))
