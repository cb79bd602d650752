"""Device memory with poisoned bands around every block."""

from __future__ import annotations

import attrs
import numpy as np

from opgraph.compiler.free_list import round_up
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dims import Bindings
from opgraph.ir.dtypes import Array
from opgraph.runtime.arrays import dense_array_at
from opgraph.runtime.memory import Lease, MemoryManager
from opgraph.runtime.tensor import DeviceTensor, Tensor
from opgraph.testing.report import require

POISONS = (0xFF, 0x5A)
"""NaN or -1, and then a large positive number, which a maximum cannot ignore."""

_BAND_BYTES = 2048


class Block:
    """`size` bytes at `address`, between two bands that no kernel may change."""

    def __init__(self, memory: MemoryManager, size: int) -> None:
        self.size, self._device = size, memory.device
        self._start = round_up(_BAND_BYTES, self._device.alignment)
        total = 2 * self._start + size + self._device.padding
        self._lease = MemoryManager.lease(memory, total)
        self.address = self._lease.address + self._start
        self._image = np.empty(total, np.uint8)
        self.fill(POISONS[0])

    def fill(self, poison: int, contents: Array | None = None) -> None:
        self._image[:] = poison
        if contents is not None:
            self._inside(self._image)[:] = np.frombuffer(contents.tobytes(), np.uint8)
        self._device.upload(self._lease.address, self._image)

    def read(self, what: str, may_change: bool = True) -> Array:
        """Its bytes, once the bands are known to be whole."""
        found = np.empty_like(self._image)
        self._device.download(self._lease.address, found)
        changed = found != self._image
        padding = slice(self._start + self.size, self._start + self.size + self._device.padding)
        changed[padding] = False
        if may_change:
            self._inside(changed)[:] = False
        require(
            not changed.any(),
            f"expected no write {'outside' if may_change else 'to or around'} {what} of "
            f"{self.size} bytes, found one at byte {changed.argmax() - self._start}",
        )
        return self._inside(found)

    def tensor(self, desc: TensorDesc) -> Tensor:
        if self._device.host_memory:
            return Tensor(dense_array_at(self.address, desc))
        return DeviceTensor(self._device, desc, self.address, self)

    def _inside(self, image: Array) -> Array:
        return image[self._start : self._start + self.size]


class GuardedMemory(MemoryManager):
    """A pool that puts a program's weights and arena into Blocks, and keeps them until taken."""

    def __init__(self, backend: str) -> None:
        super().__init__(backend)
        self._leased: list[Block] = []

    def block(self, desc: TensorDesc) -> Block:
        return Block(self, Bindings({}).number(desc.nbytes))

    def lease(self, size: int, purpose: str = "tensor") -> Lease:
        block = Block(self, size)
        self._leased.append(block)
        return _GuardedLease(self, block.address, size, block)

    def take_leased(self) -> list[Block]:
        """The blocks that were leased since the last call."""
        leased, self._leased = self._leased, []
        return leased


@attrs.frozen(eq=False)
class _GuardedLease(Lease):
    block: Block
