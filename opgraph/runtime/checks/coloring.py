"""Colouring a run's memory, and checking it around each kernel."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from opgraph.compiler.placement import Buffer, Place
from opgraph.runtime import abi
from opgraph.runtime._native import ffi, lib
from opgraph.runtime.checks.alarm import Alarm
from opgraph.runtime.checks.areas import Area, Tenant, Window
from opgraph.runtime.checks.arguments import argument_bytes
from opgraph.runtime.checks.corruption import Corruption
from opgraph.runtime.checks.mirror import BandedBlock, Mirror
from opgraph.runtime.checks.probing import Probe
from opgraph.runtime.colors import FREED, PADDING, WRITTEN
from opgraph.runtime.device import Stream
from opgraph.runtime.execution import Execution
from opgraph.runtime.plan import Plan


class Coloring:
    """For one run. Until `restore`, kernels use copies of the caller's arrays, which have bands."""

    def __init__(self, execution: Execution, stream: Stream) -> None:
        self._execution, self._stream, self._plan = execution, stream, execution.plan
        plan, slots = execution.plan, execution.native.slots
        self._arena = Area(Mirror(stream.device, slots[lib.OG_ARENA_SLOT], plan.arena_bytes))
        self._areas = {lib.OG_ARENA_SLOT: self._arena}
        self._arrivals = _tenants_by_first_step(plan)
        self._blocks: dict[int, BandedBlock] = {}
        for number, buffer in enumerate(plan.program.schedule.external):
            slot, size = lib.OG_FIRST_ARRAY_SLOT + number, plan.native_arrays[number].bytes
            block = self._blocks[slot] = BandedBlock(plan.program.memory, size)
            self._areas[slot] = Area(block)
            self._areas[slot].allocate(
                Tenant(buffer, block.band, size, block.band, 0, execution.step_count),
                None if buffer.kind == "output" else argument_bytes(execution, number),
            )
        self._addresses = {slot: slots[slot] for slot in self._blocks}
        for slot, block in self._blocks.items():
            slots[slot] = block.address

    def prepare(self, step: int) -> Alarm | None:
        """Free what the last step finished with, allocate for this one, and check its inputs."""
        for tenant in [each for each in self._arena.live if each.last < step]:
            self._arena.free(tenant)
        for tenant in self._arrivals[step]:
            self._arena.allocate(tenant)
        if step == self._execution.step_count:
            return self._changed_meanwhile(step, list(self._areas.values()))
        inputs, outputs = self._windows(step)
        for window in inputs:
            if (states := window.on(window.area.states)).any():
                byte = window.first_byte(states != WRITTEN)
                return Corruption(self._execution, [step]).read(window.area, byte)
        return self._changed_meanwhile(step, [window.area for window in (*inputs, *outputs)])

    def verify(self, step: int) -> Alarm | None:
        """Check that a step wrote all of its outputs and nothing else, from only its inputs."""
        inputs, outputs = self._windows(step)
        areas = dict.fromkeys([self._arena, *(window.area for window in (*inputs, *outputs))])
        found = {area: area.mirror.fetch() for area in areas}
        corruption = Corruption(self._execution, [step])
        for area, image in found.items():
            changed = image != area.mirror.image
            for window in outputs:
                if window.area is area:
                    window.on(changed)[...] = 0
            for tenant in area.live:
                if tenant.buffer is None:
                    changed[tenant.start : tenant.start + tenant.size] = False
            if changed.any() and (changed := changed & (area.states != PADDING)).any():
                return corruption.write(area, changed)
        if self._plan.kernels[step]:
            probe = Probe(functools.partial(self._launch, step), found, inputs, outputs)
            if stray := probe.stray_read():
                unwritten = probe.unwritten(*stray)
                return corruption.unwritten(*unwritten) if unwritten else corruption.read(*stray)
        for area, image in found.items():
            area.mirror.image, area.checked_until = image, step + 1
            area.mirror.push()
        for window in outputs:
            window.on(window.area.states)[...] = WRITTEN
        return None

    def restore(self) -> None:
        """Hand the results to the caller, and colour the copies as freed."""
        slots, device = self._execution.native.slots, self._stream.device
        for slot, address in self._addresses.items():
            slots[slot] = address
        for slot, block in self._blocks.items():
            if slot >= lib.OG_FIRST_ARRAY_SLOT + self._plan.input_count:
                device.upload(slots[slot], block.inside(block.image))
            self._areas[slot].paint(0, block.image.size, FREED)
            block.push()

    def _changed_meanwhile(self, step: int, areas: Sequence[Area]) -> Alarm | None:
        """The caller's arrays can be large, so they are checked only around steps that use them."""
        for area in dict.fromkeys(areas):
            since, area.checked_until = area.checked_until, step
            if since < step and (changed := area.mirror.fetch() != area.mirror.image).any():
                return Corruption(self._execution, range(since, step)).write(area, changed)
        return None

    def _windows(self, step: int) -> tuple[list[Window], list[Window]]:
        """Of the inputs and of the outputs. Constants have none."""
        launch = self._plan.launches[step]
        windows = list(map(self._window, launch.places, self._plan.addresses[step]))
        count = len(windows) - len(launch.step.outputs)
        return [*filter(None, windows[:count])], [*filter(None, windows[count:])]

    def _window(self, place: Place, address: tuple[int, int]) -> Window | None:
        slot, offset = address
        if slot not in self._areas:
            return None
        start = self._blocks[slot].band if slot in self._blocks else 0
        return Window(self._areas[slot], place.buffer, start + offset, *self._plan.geometry(place))

    def _launch(self, step: int) -> None:
        native, stream = self._execution.native, self._stream
        kernel = native.steps[step].kernel
        status = kernel.launch(kernel, native.bindings[step], stream.native, step)
        stream.synchronize()
        # The other colour may have made a faulty kernel fault, which is not the next one's doing.
        cleared = np.zeros(ffi.sizeof("og_fault"), np.uint8)
        stream.device.upload(abi.address_of(stream.native.fault), cleared)
        if status not in (lib.OG_OK, lib.OG_FAULTED):
            raise stream.device.error(status, abi.text(native.steps[step].last_error()))


def _tenants_by_first_step(plan: Plan) -> dict[int, list[Tenant]]:
    tenants: dict[int, list[Tenant]] = defaultdict(list)
    for owner, start, (size, first, last) in plan.tenancies():
        buffer = owner if isinstance(owner, Buffer) else None
        tenants[first].append(Tenant(buffer, start, size, plan.program.band_bytes, first, last))
    return tenants
