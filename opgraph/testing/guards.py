"""Device memory with poisoned bands around every block."""

from __future__ import annotations

import attrs
import numpy as np

from opgraph.ir.desc import TensorDesc
from opgraph.ir.dims import Bindings
from opgraph.ir.dtypes import Array
from opgraph.runtime.arrays import dense_array_at
from opgraph.runtime.checks.mirror import BandedBlock
from opgraph.runtime.memory import Lease, MemoryManager
from opgraph.runtime.tensor import DeviceTensor, Tensor
from opgraph.testing.report import require

POISONS = (0xFF, 0x5A)
"""NaN or -1, and then a large positive number, which a maximum cannot ignore."""


class Block(BandedBlock):
    """No kernel may change its bands."""

    def __init__(self, memory: MemoryManager, size: int) -> None:
        super().__init__(memory, size)
        self.fill(POISONS[0])

    def fill(self, poison: int, contents: Array | None = None) -> None:
        self.image[:] = poison
        if contents is not None:
            self.inside(self.image)[:] = np.frombuffer(contents.tobytes(), np.uint8)
        self.push()

    def read(self, what: str, may_change: bool = True) -> Array:
        """Its bytes, once the bands are known to be whole."""
        found = self.fetch()
        changed = found != self.image
        changed[self.band + self.size :][: self.device.padding] = False
        if may_change:
            self.inside(changed)[:] = False
        require(
            not changed.any(),
            f"expected no write {'outside' if may_change else 'to or around'} {what} of "
            f"{self.size} bytes, found one at byte {changed.argmax() - self.band}",
        )
        return self.inside(found)

    def tensor(self, desc: TensorDesc) -> Tensor:
        if self.device.host_memory:
            return Tensor(dense_array_at(self.address, desc))
        return DeviceTensor(self.device, desc, self.address, self)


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
