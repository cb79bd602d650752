"""Device memory, with an image on the host of what it should hold."""

from __future__ import annotations

import numpy as np

from opgraph.compiler.free_list import round_up
from opgraph.ir.dtypes import Array
from opgraph.runtime.device import Device
from opgraph.runtime.memory import MemoryManager

_BAND_BYTES = 2048


class Mirror:
    def __init__(self, device: Device, base: int, size: int) -> None:
        self.device, self.base = device, base
        self.image = np.empty(size, np.uint8)

    def push(self, start: int = 0, end: int | None = None) -> None:
        """Make the device hold this part of the image."""
        self.device.upload(self.base + start, self.image[start:end])

    def fetch(self) -> Array:
        """What the device holds."""
        found = np.empty_like(self.image)
        self.device.download(self.base, found)
        return found


class BandedBlock(Mirror):
    """`size` bytes at `address`, and the device's padding, between two bands of `band` bytes."""

    def __init__(self, memory: MemoryManager, size: int) -> None:
        device = memory.device
        self.size, self.band = size, round_up(_BAND_BYTES, device.alignment)
        # Not a subclass's `lease`, which may itself make one of these.
        self._lease = MemoryManager.lease(memory, 2 * self.band + size + device.padding, "staging")
        super().__init__(device, self._lease.address, self._lease.size)
        self.address = self.base + self.band

    def inside(self, image: Array) -> Array:
        return image[self.band : self.band + self.size]
