"""What a check has found, as an event in the log and as an error."""

from __future__ import annotations

import attrs

from opgraph.errors import MemoryCorruptionError, NumericsError, OpGraphError
from opgraph.ir.origin import Origin, describe
from opgraph.runtime import telemetry
from opgraph.runtime.device import Device

_EVENTS = {NumericsError: "dirty_data_detected", MemoryCorruptionError: "memory_corruption"}


@attrs.frozen
class Alarm:
    """The last of `origins` names the event. The rest of it is about the memory concerned."""

    error: type[NumericsError | MemoryCorruptionError]
    kind: str
    origins: tuple[Origin, ...]
    text: str
    step: int | None
    address: int
    size: int
    tensor_id: int

    def sound(self, device: Device) -> OpGraphError:
        """Log the event, and return the error to raise."""
        error = self.error(self.text)
        error.subjects = [describe(self.origins)] if self.origins else []
        origin = self.origins[-1] if self.origins else None
        telemetry.emit(
            _EVENTS[self.error],
            device,
            memory_addr=self.address,
            memory_size=self.size,
            tensor_id=self.tensor_id or None,
            node_name=origin and origin.name,
            op_name=origin and origin.kind,
            metadata={
                "description": str(error),
                "kind": self.kind,
                "location": origin and origin.location,
                "step": self.step,
            },
        )
        telemetry.flush()
        return error
