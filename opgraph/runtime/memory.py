"""The block manager: a thread-safe pool of one device's memory."""

from __future__ import annotations

import functools
import itertools
import operator
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Concatenate, NamedTuple

import attrs

from opgraph.compiler.free_list import FreeList, round_up
from opgraph.errors import ArgumentError, OutOfMemoryError, PoolError
from opgraph.ir.origin import blame_call
from opgraph.runtime import abi
from opgraph.runtime.device import Device, open_device
from opgraph.runtime.locks import holding
from opgraph.runtime.telemetry.ledger import Entry
from opgraph.settings import MEMORY_COLORING

if TYPE_CHECKING:
    from opgraph.runtime.checks.pool import PoolColors

_PAGE = 4096
_SEGMENT_UNIT = 2 << 20  # a huge page
_managers: weakref.WeakSet[MemoryManager] = weakref.WeakSet()
_pool_numbers = itertools.count(1)


@attrs.frozen
class MemoryStats:
    """Sizes are in bytes, and include alignment and padding."""

    used: int
    peak_used: int
    reserved: int
    """Held from the device, whether in use or not."""
    largest_free: int
    limit: int | None
    blocks: int
    segments: int
    block_allocations: int
    device_allocations: int


@attrs.define(eq=False)
class _Segment:
    address: int
    size: int
    entry: Entry
    blocks: int = 0
    free: FreeList = attrs.field(factory=FreeList)


class _Claim:
    """A leased block lasts as long as this does."""


class _Block(NamedTuple):
    segment: _Segment
    address: int
    size: int
    requested: int
    claim: weakref.KeyedRef[int, _Claim] | None
    entry: Entry

    @property
    def is_leased(self) -> bool:
        return self.claim is not None


def _exclusive[**Given, Result](
    method: Callable[Concatenate[MemoryManager, Given], Result],
) -> Callable[Concatenate[MemoryManager, Given], Result]:
    @functools.wraps(method)
    def locked(self: MemoryManager, /, *given: Given.args, **options: Given.kwargs) -> Result:
        return holding(self._lock, lambda: self._transact(lambda: method(self, *given, **options)))

    return locked


class MemoryManager:
    """Cuts blocks from segments of device memory, merges freed ones, and grows up to `limit`.

    A block's id is never used again, so a stale id is always an error.
    """

    def __init__(
        self, backend: str = "cpu", limit: int | None = None, memory_coloring: bool | None = None
    ) -> None:
        self.device = open_device(backend)
        self.is_colored = _is_colored(self.device, memory_coloring)
        self._colors = _colors(self.device) if self.is_colored else None
        self.limit = limit if limit is None else _byte_count(limit, "a limit")
        self._lock, self._is_torn = threading.Lock(), False
        self._segments: list[_Segment] = []
        self._blocks: dict[int, _Block] = {}
        self.block_sizes: dict[int, int] = {}
        """The bytes asked for, by the address of each live block from `allocate_block`."""
        self._abandoned: deque[weakref.KeyedRef[int, _Claim]] = deque()
        self._allocations = self._device_allocations = self._used = self._peak_used = 0
        self._number = next(_pool_numbers)
        abi.on_collect(self, _close, self.device, self._blocks, self._segments)
        _managers.add(self)

    def allocate_block(self, size: int) -> int:
        """Reserve `size` bytes, and return the block's id."""
        with blame_call("allocate_block"):
            return self._allocate(size, "user")

    @blame_call("free_block")
    @_exclusive
    def free_block(self, block_id: int) -> None:
        self._find(block_id)
        self._free(block_id)

    @blame_call("get_block_ptr")
    @_exclusive
    def get_block_ptr(self, block_id: int) -> int:
        """The block's address on the device."""
        return self._find(block_id).address

    @_exclusive
    def stats(self) -> MemoryStats:
        return MemoryStats(
            used=self._used,
            peak_used=self._peak_used,
            reserved=self._reserved,
            largest_free=max((segment.free.largest for segment in self._segments), default=0),
            limit=self.limit,
            blocks=len(self._blocks),
            segments=len(self._segments),
            block_allocations=self._allocations,
            device_allocations=self._device_allocations,
        )

    @_exclusive
    def trim(self) -> int:
        """Give every unused segment back to the device. Returns their bytes."""
        return self._trim()

    @_exclusive
    def bytes_at(self, address: int) -> int:
        """How many bytes of a live block from `allocate_block` lie at and after `address`."""
        for block in self._blocks.values():
            if not block.is_leased and 0 <= address - block.address < block.size:
                return max(0, block.address + block.requested - address)
        raise PoolError(f"expected a pointer into a live block, found {address:#x}; was it freed?")

    def lease(self, size: int, purpose: str = "tensor") -> Lease:
        """A block that frees itself once the returned object is dropped. `purpose` is logged."""
        claim = _Claim()
        block_id = self._allocate(size, purpose, claim)
        block = self._blocks[block_id]
        abi.on_collect(claim, block.entry.close)
        return Lease(self, block.address, size, claim=claim)

    @property
    def _reserved(self) -> int:
        return sum(segment.size for segment in self._segments)

    def _transact[Result](self, action: Callable[[], Result]) -> Result:
        """An interrupt may stop it anywhere. The next call then mends what it left half done."""
        was_torn, self._is_torn = self._is_torn, True
        if was_torn:
            self._mend()
        while self._abandoned:
            if (block_id := self._abandoned[0].key) in self._blocks:
                self._free(block_id)
            self._abandoned.popleft()
        result = action()
        self._is_torn = False
        return result

    def _mend(self) -> None:
        """Everything else follows from the blocks and the segments."""
        blocks = sorted(self._blocks.values(), key=lambda block: block.address)
        ends = {segment: segment.address for segment in self._segments}
        for segment in self._segments:
            segment.blocks, segment.free = 0, FreeList()
        for segment, address, size, *_ in blocks:
            if address > ends[segment]:
                segment.free.give(ends[segment], address - ends[segment])
            segment.blocks += 1
            ends[segment] = address + size
        for segment, end in ends.items():
            if rest := segment.address + segment.size - end:
                segment.free.give(end, rest)
        self._used = sum(block.size for block in blocks)
        self.block_sizes = {b.address: b.requested for b in blocks if not b.is_leased}

    @_exclusive
    def _allocate(self, requested: int, purpose: str, claim: _Claim | None = None) -> int:
        requested = _byte_count(requested, "a size")
        size = round_up(max(requested + self.device.padding, 1), self.device.alignment)
        fitting = [segment for segment in self._segments if segment.free.largest >= size]
        segment = min(fitting, key=lambda s: s.size) if fitting else self._grow(size)
        address = segment.free.take(size)
        assert address is not None
        segment.blocks += 1
        self._allocations += 1
        self._used += size
        self._peak_used = max(self._peak_used, self._used)
        facts = {"pool": self._number, "block_id": self._allocations, "purpose": purpose}
        entry = Entry("block", self.device, address, size, **facts)
        # The collector may run while this thread holds the lock, so it only leaves a note.
        # That takes no Python code, which an interrupt could stop.
        note = self._abandoned.append
        watcher = weakref.KeyedRef(claim, note, self._allocations) if claim else None
        self._blocks[self._allocations] = _Block(segment, address, size, requested, watcher, entry)
        if not claim:
            self.block_sizes[address] = requested
        span = range(address, address + size)
        try:
            if self._colors and (error := self._colors.allocated(self._allocations, span, purpose)):
                raise error
        except BaseException:
            self._free(self._allocations)
            raise
        return self._allocations

    def _grow(self, size: int) -> _Segment:
        self._trim()  # they are all too small, and keeping them would add up every past size
        total = self.device.memory_info()[1]
        ceiling = total if self.limit is None else min(self.limit, total)
        room = (ceiling - self._reserved) // self.device.alignment * self.device.alignment
        if size > room:
            bound = "the device's memory" if ceiling == total else "the pool's limit"
            raise OutOfMemoryError(
                f"{self.device.name}: expected room for {size} bytes, found {self._used} in use "
                f"and {self._reserved} reserved, and {bound} is {ceiling}"
            )
        # Under a tight limit, what rounding adds to one segment would be missed by the next.
        unit = min(_SEGMENT_UNIT, round_up(ceiling // 64 + 1, _PAGE))
        size = min(round_up(size, unit), room)
        address = self.device.allocate(size)
        entry = Entry("segment", self.device, address, size, pool=self._number)
        segment = _Segment(address, size, entry)
        segment.free.give(segment.address, size)
        self._segments.append(segment)
        self._device_allocations += 1
        return segment

    def _find(self, block_id: int) -> _Block:
        is_number = hasattr(block_id, "__index__")
        if is_number and block_id in self._blocks and not self._blocks[block_id].is_leased:
            return self._blocks[block_id]
        state = "was freed" if is_number and 0 < block_id <= self._allocations else "never existed"
        raise PoolError(f"expected the id of a live block, found {block_id!r}, which {state}")

    def _free(self, block_id: int) -> None:
        self._blocks[block_id].entry.close()
        block = self._blocks.pop(block_id)
        self.block_sizes.pop(block.address, None)
        if self._colors:
            self._colors.freed(block_id)
        block.segment.free.give(block.address, block.size)
        block.segment.blocks -= 1
        self._used -= block.size

    def _trim(self) -> int:
        unused = [segment for segment in self._segments if not segment.blocks]
        for segment in unused:
            span = range(segment.address, segment.address + segment.size)
            if self._colors and (error := self._colors.retire(span)):
                raise error
        self._segments[:] = [segment for segment in self._segments if segment.blocks]
        _release_all(self.device, unused)
        return sum(segment.size for segment in unused)


@attrs.frozen(eq=False)
class Lease:
    memory: MemoryManager
    address: int
    size: int
    _claim: _Claim | None = attrs.field(default=None, kw_only=True)


def memory_for(
    device: Device, memory: MemoryManager | None, memory_coloring: bool | None = None
) -> MemoryManager:
    """`memory`, or by default a shared pool: `device` has a plain one and a coloured one."""
    if memory is None:
        return _shared_memory(device.name, None, _is_colored(device, memory_coloring))
    if not isinstance(memory, MemoryManager) or memory.device.name != device.name:
        raise ArgumentError(f"expected a MemoryManager of {device.name}, found {memory!r}")
    return memory


_shared_memory = functools.cache(MemoryManager)


def _is_colored(device: Device, given: bool | None) -> bool:
    return device.backend.setting(MEMORY_COLORING, {MEMORY_COLORING.name: given})


def _colors(device: Device) -> PoolColors:
    from opgraph.runtime.checks.pool import PoolColors  # most programs need none of it

    return PoolColors(device)


def _byte_count(value: int, what: str) -> int:
    if not hasattr(value, "__index__") or value < 0:
        raise ArgumentError(f"expected {what} of 0 or more whole bytes, found {value!r}")
    return operator.index(value)


def _close(device: Device, blocks: dict[int, _Block], segments: list[_Segment]) -> None:
    for block in blocks.values():
        block.entry.close()
    _release_all(device, segments)


def _release_all(device: Device, segments: list[_Segment]) -> None:
    for segment in segments:
        segment.entry.close()
        device.release(segment.address, segment.size)


def _unlock_after_fork() -> None:
    for manager in _managers:
        manager._lock = threading.Lock()


os.register_at_fork(after_in_child=_unlock_after_fork)
