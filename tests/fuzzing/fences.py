"""Memory in which ASan sees a kernel leave its tensor.

The pool maps whole segments and a plan packs its tensors into one block, so by itself ASan would
take most overruns for good accesses.
"""

import contextlib
import ctypes
from unittest import mock

import numpy as np

import opgraph as og
from opgraph.compiler.planner import plan_arena
from opgraph.runtime.memory import Lease

GAP = 256
ALIGNMENT = 64
MOST_BYTES = 256 << 20
_process = ctypes.CDLL(None)


def _mark(state, address, size):
    if function := getattr(_process, f"__asan_{state}_memory_region", None):
        function(ctypes.c_void_p(address), ctypes.c_size_t(size))


class HeapMemory(og.MemoryManager):
    """Each block is an allocation of its own, and starts as NaNs, or -1s."""

    def __init__(self):
        super().__init__()
        self.spans = []

    def lease(self, size, purpose="tensor"):
        if size > MOST_BYTES:
            raise og.OutOfMemoryError(f"expected at most {MOST_BYTES} bytes, found {size}")
        storage = np.full(size + ALIGNMENT, 255, np.uint8)
        address = storage.ctypes.data + -storage.ctypes.data % ALIGNMENT
        self.spans.append((purpose, address, storage))
        return Lease(self, address, size)


@contextlib.contextmanager
def spread_out(*devices):
    """Weights and the tensors of an arena get gaps between them, and no place is used twice."""

    def without_reuse(lifetimes):
        return plan_arena([life._replace(first=0, last=0) for life in lifetimes])

    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch("opgraph.runtime.plan.plan_arena", without_reuse))
        for device in devices:
            patches.enter_context(mock.patch.object(device, "padding", GAP))
        yield


@contextlib.contextmanager
def fenced(memory, plan):
    """Forbid all of the arena and the weights but the bytes of their tensors."""
    for _, _, storage in memory.spans:
        _mark("poison", storage.ctypes.data, storage.size)
    for purpose, address, _ in memory.spans:
        if purpose == "arena":
            for access in plan.accesses():
                _mark("unpoison", address + access.start, access.end - access.start)
    for launch in plan.launches:
        for place, packing in zip(launch.places, launch.packings, strict=False):
            if place.buffer.kind in ("constant", "sizes"):
                desc = place.buffer.desc.substitute(plan.bindings)
                offset = plan.bindings.number(place.layout.offset) * desc.dtype.itemsize
                size = (packing.packed_desc(desc) if packing else desc).nbytes
                _mark("unpoison", plan.address(place, packing)[1] - offset, size)
    try:
        yield
    finally:
        for _, _, storage in memory.spans:
            _mark("unpoison", storage.ctypes.data, storage.size)
