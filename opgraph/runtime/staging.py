"""The buffers through which numpy arrays reach a device; csrc/runtime/staging.c fills them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.compiler.free_list import round_up
from opgraph.errors import BackendError
from opgraph.runtime import abi
from opgraph.runtime._native import ffi, lib
from opgraph.runtime.arrays import new_array
from opgraph.runtime.device import Device, Event, Stream
from opgraph.runtime.memory import Lease, MemoryManager
from opgraph.runtime.plan import Plan
from opgraph.runtime.settings import Settings

_HOST_BUFFER_UNIT = 1 << 16


class StagingLayout:
    """Where a plan's arrays and index checks lie in the buffers. `is_staged` is per array."""

    def __init__(self, plan: Plan, is_staged: Sequence[bool]) -> None:
        self._device = plan.program.device
        self.end = round_up(ffi.sizeof("og_fault"), self._device.alignment)
        self.offsets = [lib.OG_RESIDENT] * len(is_staged)
        first_output, first_state = plan.input_count, plan.input_count + len(plan.outputs)
        ends = [self.end]
        feeds, outputs = range(first_output), range(first_output, first_state)
        for group in (feeds, range(first_state, len(is_staged)), outputs):
            for index in filter(is_staged.__getitem__, group):
                self.offsets[index] = self._take(plan.native_arrays[index].bytes)
            ends.append(self.end)
        checks = [(self._take(ffi.sizeof("int64_t")), *bound) for bound in plan.index_bounds]
        self.offsets += [offset for offset, *_ in checks]
        self.fields = {
            "offsets": ffi.NULL if self._device.host_memory else ffi.new("int64_t[]", self.offsets),
            "upload_begin": ends[0],
            "download_begin": ends[1],
            "upload_end": ends[2],
            "end": self.end,
            "checks": ffi.new("og_index_check[]", checks),
            "check_count": len(checks),
        }

    def _take(self, size: int) -> int:
        offset = self.end
        self.end += round_up(max(size + self._device.padding, 1), self._device.alignment)
        return offset


class Staging:
    """One caller's buffers, for all its plans, and its copy stream."""

    def __init__(self, device: Device, memory: MemoryManager, settings: Settings) -> None:
        self._device, self._memory = device, memory
        self._is_pinned = settings.pinned_feed and device.offers("allocate_pinned")
        self._host: _HostBuffer | None = None
        self._lease: Lease | None = None
        self._ordering: dict[str, Stream | Event] = {}
        if settings.uses_copy_stream(self._is_pinned) and not device.host_memory:
            if not device.offers("create_event"):
                raise BackendError(f"{device.name} has no events, which a copy stream needs")
            events = {name: Event(device) for name in ("uploaded", "computed")}
            self._ordering = {"stream": Stream(device), **events}

    def point(self, native: Any, layout: StagingLayout) -> None:
        """Set up an `og_execution` for `layout`. That leaves this caller's other ones stale."""
        if self._host is None or self._host.size < layout.end:
            self._host = None
            self._host = _HostBuffer(self._device, layout.end, self._is_pinned)
        if self._lease is None or self._lease.size < layout.end:
            self._lease = None
            self._lease = self._memory.lease(layout.end, "staging")
        base = self._lease.address
        native.staging = {
            "host": ffi.cast("char *", self._host.address),
            "device": ffi.cast("char *", base),
            **layout.fields,
            **{name: each.native for name, each in self._ordering.items()},
        }
        for slot, offset in enumerate(layout.offsets, lib.OG_FIRST_ARRAY_SLOT):
            if offset != lib.OG_RESIDENT:
                native.slots[slot] = base + offset


class _HostBuffer:
    def __init__(self, device: Device, size: int, is_pinned: bool) -> None:
        # Pinning is slow, so leave room for shapes that grow a little at a time.
        self.size = round_up(size + size // 8, _HOST_BUFFER_UNIT)
        if is_pinned:
            pointer = device.create("allocate_pinned", self.size)
            device.dispose_with(self, "release_pinned", pointer)
            self.address = abi.address_of(pointer)
        else:
            self._array = new_array((self.size,), np.dtype(np.uint8))
            self.address = self._array.ctypes.data
