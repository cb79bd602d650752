"""What one concurrent caller needs: a stream, bound kernels, and an arena for all shapes."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from opgraph.errors import OutOfMemoryError
from opgraph.ir.origin import Blame
from opgraph.runtime import telemetry
from opgraph.runtime.call import Call, Shapes
from opgraph.runtime.device import Device, Stream
from opgraph.runtime.execution import Execution
from opgraph.runtime.memory import Lease, MemoryManager
from opgraph.runtime.settings import Settings
from opgraph.runtime.staging import Staging

CACHED_PLANS = 128
_shape_of = attrgetter("shape")


class Runner:
    def __init__(self, device: Device, memory: MemoryManager, settings: Settings) -> None:
        self.stream = Stream(device)
        staging = Staging(device, memory, settings)
        self.recent: Execution | None = None
        """The last execution, while it is ready to run again as it is."""
        self._arena: Lease | None = None
        self._by_shapes = weakref.WeakValueDictionary[Shapes, Execution]()
        kind = _checked_execution() if settings.has_checks else Execution
        self.execution = functools.lru_cache(CACHED_PLANS)(
            functools.partial(kind, stream=self.stream, staging=staging, settings=settings)
        )

    @property
    def arena_span(self) -> tuple[int, int]:
        """Its address and size."""
        return (self._arena.address, self._arena.size) if self._arena else (0, 0)

    def attach(self, call: Call) -> Execution:
        """The call's execution, ready to run on this runner's arena, which grows if it must."""
        plan, self.recent = call.plan, None
        if plan.arena_bytes > self.arena_span[1]:
            self._arena = None
            try:
                self._arena = plan.program.memory.lease(plan.arena_bytes, "arena")
            except OutOfMemoryError:
                telemetry.flush()
                with Blame(*plan.largest_user()):
                    raise
        execution = self.execution(plan)
        execution.use_arena(self.arena_span[0])
        call.attach(execution)
        return execution

    def remember(self, execution: Execution) -> None:
        """Note that the attached execution can run again on any arrays of its shapes."""
        self.recent, plan = execution, execution.plan
        if execution.is_self_contained:
            self._by_shapes[tuple([shape for shape, _ in plan.arrays[: plan.input_count]])] = (
                execution
            )

    def recall(self, feeds: Iterable[Any]) -> bool:
        """Whether `recent` has become another execution, which ran on feeds of these shapes."""
        try:
            execution = self._by_shapes.get(tuple(map(_shape_of, feeds)))
        except (AttributeError, TypeError):
            return False
        address, size = self.arena_span
        if execution is None or execution is self.recent or execution.plan.arena_bytes > size:
            return False
        execution.use_arena(address)
        self.recent = execution
        return True


def _checked_execution() -> type[Execution]:
    from opgraph.runtime.checks.execution import CheckedExecution  # most programs need none of it

    return CheckedExecution
