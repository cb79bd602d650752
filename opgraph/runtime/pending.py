"""A run that has been queued."""

from __future__ import annotations

import copy
import threading
from typing import Any

from opgraph import logs
from opgraph.errors import OpGraphError
from opgraph.runtime import abi, in_flight
from opgraph.runtime.call import Call
from opgraph.runtime.execution import Execution
from opgraph.runtime.locks import holding
from opgraph.runtime.runner import Runner

_log = logs.Log(__name__)


class PendingRun:
    """What `run_async` returns. Dropping it waits too, since the run uses the caller's memory."""

    def __init__(
        self, call: Call, runner: Runner, execution: Execution, idle: list[Runner] | None = None
    ) -> None:
        """The runner, whose arena the run uses, joins `idle` afterwards."""
        self._run = _QueuedRun(call, runner, execution, [] if idle is None else idle)
        abi.on_collect(self, self._run.abandon)  # first, in case an interrupt follows the start
        self._run.start()
        if call.plan.program.device.host_memory:
            self._run.finish()  # its kernels read the feeds themselves, which may now change

    def wait(self) -> dict[str, Any]:
        """The outputs, once they are complete. Any thread may call it, any number of times."""
        run = self._run
        run.finish()
        if run.error:
            run.is_reported = True
            raise copy.copy(run.error)
        return run.outputs.copy()


class _QueuedRun:
    def __init__(
        self, call: Call, runner: Runner, execution: Execution, idle: list[Runner]
    ) -> None:
        self.outputs = call.outputs
        self.error: OpGraphError | None = None
        """Only copies are raised: a traceback here would keep the PendingRun alive for good."""
        self.is_reported = False
        self._lock = threading.RLock()  # the collector may abandon it in the middle of a finish
        self._is_finishing = False
        self._idle = idle
        self._queued: tuple[Call, Runner, Execution] | None = call, runner, execution

    def start(self) -> None:
        assert self._queued
        call, _, execution = self._queued
        footprint = call.footprint()
        try:
            execution.start()
        except OpGraphError:
            self._retire()
            raise
        in_flight.runs[self.finish] = footprint

    def finish(self) -> None:
        """After an interrupt it can be called again: the executor keeps the wait's result."""
        holding(self._lock, self._finish)

    def abandon(self) -> None:
        self.finish()
        if self.error and not self.is_reported:
            _log.error("a run that nobody waited for failed: %s", self.error)

    def _finish(self) -> None:
        if self._queued is None or self._is_finishing:
            return
        call, _, execution = self._queued
        try:
            self._is_finishing = True
            execution.wait()
            call.finish()
        except OpGraphError as error:
            self.error = copy.copy(error)
        finally:
            self._is_finishing = False
        self._retire()

    def _retire(self) -> None:
        assert self._queued
        in_flight.runs.pop(self.finish, None)
        (_, runner, _), self._queued = self._queued, None
        self._idle.append(runner)
