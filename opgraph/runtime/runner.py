"""What one concurrent caller needs: a stream, bound kernels, and an arena for all shapes."""

from __future__ import annotations

import functools

from opgraph.errors import OutOfMemoryError
from opgraph.ir.origin import Blame
from opgraph.runtime import telemetry
from opgraph.runtime.call import Call
from opgraph.runtime.device import Device, Stream
from opgraph.runtime.execution import Execution
from opgraph.runtime.memory import Lease, MemoryManager
from opgraph.runtime.settings import Settings
from opgraph.runtime.staging import Staging

CACHED_PLANS = 128


class Runner:
    def __init__(self, device: Device, memory: MemoryManager, settings: Settings) -> None:
        self.stream = Stream(device)
        staging = Staging(device, memory, settings)
        self.recent: Execution | None = None
        """The last execution, while it is ready to run again as it is."""
        self._arena: Lease | None = None
        kind = _checked_execution() if settings.has_checks else Execution
        self.execution = functools.lru_cache(CACHED_PLANS)(
            functools.partial(kind, stream=self.stream, staging=staging, settings=settings)
        )

    def attach(self, call: Call) -> Execution:
        """The call's execution, ready to run on this runner's arena, which grows if it must."""
        plan, self.recent = call.plan, None
        if plan.arena_bytes > (self._arena.size if self._arena else 0):
            self._arena = None
            try:
                self._arena = plan.program.memory.lease(plan.arena_bytes, "arena")
            except OutOfMemoryError:
                telemetry.flush()
                with Blame(*plan.largest_user()):
                    raise
        execution = self.execution(plan)
        execution.use_arena(self._arena.address if self._arena else 0)
        call.attach(execution)
        return execution


def _checked_execution() -> type[Execution]:
    from opgraph.runtime.checks.execution import CheckedExecution  # most programs need none of it

    return CheckedExecution
