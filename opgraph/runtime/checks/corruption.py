"""Naming what a kernel did to a byte that it had no right to."""

from __future__ import annotations

from collections.abc import Sequence

from opgraph.errors import MemoryCorruptionError
from opgraph.ir.dtypes import Array
from opgraph.runtime.checks.alarm import Alarm
from opgraph.runtime.checks.areas import Area, Tenant, Window
from opgraph.runtime.colors import UNWRITTEN
from opgraph.runtime.execution import Execution


class Corruption:
    """By one of `steps`, of which there is usually one."""

    def __init__(self, execution: Execution, steps: Sequence[int]) -> None:
        self._execution, self._steps = execution, steps
        self._launches = [execution.plan.launches[step] for step in steps]

    def write(self, area: Area, changed: Array) -> Alarm:
        # A long overrun reaches other tensors too, but starts in the kernel's own bands.
        for start, end in map(area.reach, filter(self._is_own, area.live)):
            if changed[start:end].any():
                return self._access("wrote", area, start + int(changed[start:end].argmax()))
        return self._access("wrote", area, int(changed.argmax()))

    def read(self, area: Area, byte: int) -> Alarm:
        return self._access("read", area, byte)

    def unwritten(self, window: Window, kept: Array) -> Alarm:
        area, byte = window.area, window.first_byte(kept)
        tenant = area.occupant(byte)
        deed = f"had not written {kept.sum()} of {kept.size} values of {tenant} when it ended"
        return self._alarm("Unwritten-Output", deed, area, byte, tenant)

    def _access(self, verb: str, area: Area, byte: int) -> Alarm:
        tenant, former = area.occupant(byte), area.predecessor(byte)
        kind, concerned = "Stray-Access", tenant
        if former and not (tenant and self._is_own(tenant) and not self._is_operand(former)):
            kind, concerned = "Use-After-Free", former
            deed = f"{_byte_of(former, byte)}, which was freed after step {former.last}"
            deed += f" and whose place {tenant} has taken" if tenant else ""
        elif tenant is None:
            deed = f"byte {byte} of the arena, which is free"
        elif not self._is_own(tenant):
            deed = f"{_byte_of(tenant, byte)}, which is not among its operands"
        elif not tenant.holds(byte):
            kind, deed = "Overrun", f"{_byte_of(tenant, byte)}, which has {tenant.size} bytes"
        elif verb == "read" and area.states[byte] == UNWRITTEN:
            kind, deed = "Unwritten-Read", f"{_byte_of(tenant, byte)}, which nothing has written"
            deed += f" since {former} was freed there" if former else ""
        else:
            deed = f"{_byte_of(tenant, byte)}, which is not for it to "
            deed += "read" if verb == "read" else "write"
        return self._alarm(kind, f"{verb} {deed}", area, byte, concerned)

    def _is_operand(self, tenant: Tenant) -> bool:
        places = (place for launch in self._launches for place in launch.places)
        return any(place.buffer is tenant.buffer for place in places)

    def _is_own(self, tenant: Tenant) -> bool:
        return self._is_operand(tenant) if tenant.buffer else tenant.first in self._steps

    def _alarm(self, kind: str, deed: str, area: Area, byte: int, tenant: Tenant | None) -> Alarm:
        first, last, execution = self._steps[0], self._steps[-1], self._execution
        kernel = f"the kernel of step {first}, {execution.plan.signature(first)},"
        actor = kernel if first == last else f"one of the kernels of steps {first} to {last}"
        origins = [origin for launch in self._launches for origin in launch.step.origins]
        return Alarm(
            MemoryCorruptionError,
            kind,
            tuple(dict.fromkeys(origins)),
            f"{kind}: {actor} {deed}",
            last,
            area.mirror.base + byte,
            tenant.size if tenant else 1,
            execution.tensor_id(tenant.buffer) if tenant and tenant.buffer else 0,
        )


def _byte_of(tenant: Tenant, byte: int) -> str:
    return f"byte {byte - tenant.start} of {tenant}"
