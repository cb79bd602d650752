"""Cutting a run of steps into tasks for one thread each: tiles of rows, or groups of branches.

What a task's steps pass to each other stays in that thread's cache, and threads meet once. The
plan keeps its ordinary steps too, for diagnostics and to report a bad index.
"""

from __future__ import annotations

import bisect
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from opgraph.compiler.checker import Access
from opgraph.compiler.free_list import round_up
from opgraph.compiler.placement import Buffer
from opgraph.compiler.planner import Lifetime, plan_arena
from opgraph.compiler.schedule import Step
from opgraph.runtime._native import ffi, lib
from opgraph.runtime.device import Kernel

if TYPE_CHECKING:
    from opgraph.runtime.lowering import KernelChoice, Launch
    from opgraph.runtime.plan import Plan

_THREAD_GAP_BYTES = 4096  # or a prefetcher would take the lines that the next thread is writing
_LAUNCHES_PER_BATCH = 16384  # on each thread; Ctrl-C waits for a batch


class Tiling:
    """Steps `first` through `last`. A task takes `height` rows, from one of `starts` to the next.

    `cuts` has each step, with which of its places are cut into rows.
    """

    def __init__(
        self,
        plan: Plan,
        first: int,
        cuts: Mapping[Step, Sequence[bool]],
        starts: Sequence[int],
        rows: int = 1,
        height: int = 1,
    ) -> None:
        self.first, self.last, self.height = first, first + len(cuts) - 1, height
        self._rows, self._step_cuts, self._starts = rows, cuts, starts
        self._launches = plan.launches[first : self.last + 1]
        self._kernels: dict[KernelChoice | None, list[Kernel]] = {}
        last_height = self._rows % height or height
        for index, launch in enumerate(self._launches, first):
            if launch.choice not in self._kernels:
                own = self._cuts(launch)
                self._kernels[launch.choice] = [
                    plan.set_up(index, [count if is_cut else None for is_cut in own])
                    for count in dict.fromkeys((height, last_height))
                ]
        self.shared: set[Buffer] = set()
        """The arena's buffers that it has in common with other steps, or between tasks."""
        self._offsets, self._thread_bytes = self._lay_out(plan)
        threads = plan.program.device.backend.properties["threads"]
        self._threads: int = min(threads, -(-rows // height) * len(starts))
        self.workspace_bytes = self._thread_bytes * self._threads

    def __str__(self) -> str:
        how = f"tiles of {self.height} rows"
        if len(self._starts) > 1:
            how = f"{len(self._starts)} groups of branches"
        return f"steps {self.first} to {self.last} run in {how}"

    def reserve(self, lifetimes: dict[Any, Lifetime]) -> None:
        """Add its workspace. One tile may be at the last step while another is at the first."""
        lifetimes[self] = Lifetime(self.workspace_bytes, self.first, self.last)
        for buffer in self.shared:
            size, first, last = lifetimes[buffer]
            lifetimes[buffer] = Lifetime(size, min(first, self.first), max(last, self.last))

    def encode(self, plan: Plan, workspace: int) -> Any:
        """An `og_tiling`, which lives as long as this object."""
        steps = []
        addresses: list[tuple[int, int, int]] = []
        for index, launch in enumerate(self._launches, self.first):
            kernels = self._kernels[launch.choice]
            natives = kernels[0].native, kernels[-1].native
            steps.append((natives, len(addresses), len(launch.places) + 1))
            operands = zip(launch.places, self._cuts(launch), plan.addresses[index], strict=False)
            for place, is_cut, (slot, offset) in operands:
                size, number = place.buffer.desc.dtype.itemsize, plan.bindings.number
                if place.buffer in self._offsets:
                    offset = self._offsets[place.buffer] + number(place.layout.offset) * size
                    addresses.append((lib.OG_TILE_SLOT, offset, 0))
                else:
                    stride = number(place.layout.strides[0]) * size if is_cut else 0
                    addresses.append((slot, offset, stride))
            addresses.append((lib.OG_TILE_SLOT, self._offsets.get(index, 0), 0))
        self._tables = (
            ffi.new("og_tile_step[]", steps),
            ffi.new("og_tile_address[]", addresses),
            ffi.new("int32_t[]", [*self._starts, len(steps)]),
        )
        batch = self._threads * max(1, _LAUNCHES_PER_BATCH * len(self._starts) // len(steps))
        counts = len(steps), len(self._starts)
        sizes = self._rows, self.height, batch, workspace, self._thread_bytes
        self._native = ffi.new("og_tiling *", (*self._tables, *counts, *sizes))
        return self._native

    def accesses(self, offsets: dict[Hashable, int]) -> Iterator[Access]:
        """What it adds to the steps' own accesses. An empty one keeps a buffer alive."""
        for step in (self.first, self.last):
            start = offsets[self]
            if self.workspace_bytes:
                yield Access(self, "workspace", step, start, start + self.workspace_bytes)
            for buffer in self.shared:
                yield Access(buffer, buffer.name, step, offsets[buffer], offsets[buffer])

    def _cuts(self, launch: Launch) -> list[bool]:
        """In the kernel's order."""
        cuts, inputs = self._step_cuts[launch.step], len(launch.step.inputs)
        order = launch.choice.call.inputs if launch.choice else None
        return list(cuts) if order is None else [*(cuts[k] for k in order), *cuts[inputs:]]

    def _lay_out(self, plan: Plan) -> tuple[dict[Buffer | int, int], int]:
        """One thread's share of the workspace: a tile of each buffer that only one task uses."""
        lifetimes: dict[Buffer | int, Lifetime] = {}
        bounds = [*(self.first + start for start in self._starts), self.last + 1]
        for index, launch in enumerate(self._launches, self.first):
            if size := max(kernel.workspace_bytes for kernel in self._kernels[launch.choice]):
                lifetimes[index] = Lifetime(size, index, index)
            for buffer in (place.buffer for place in launch.places):
                if life := plan.lifetimes.get(buffer):
                    group = bisect.bisect_right(bounds, life.first)
                    if not 0 < group < len(bounds) or life.last >= bounds[group]:
                        self.shared.add(buffer)
                    else:
                        size = life.size // self._rows * self.height
                        lifetimes[buffer] = life._replace(size=size)
        alignment = plan.program.device.alignment
        arena = plan_arena(
            [
                Lifetime(round_up(size, alignment), first - self.first, last - self.first)
                for size, first, last in lifetimes.values()
            ]
        )
        return dict(zip(lifetimes, arena.offsets, strict=True)), arena.size + _THREAD_GAP_BYTES
