"""An execution that looks at memory after each step, through the executor's hook."""

from __future__ import annotations

import contextlib
import copy
import threading
from contextvars import ContextVar

from opgraph.errors import OpGraphError, reports_memory
from opgraph.runtime import telemetry
from opgraph.runtime._native import ffi, lib
from opgraph.runtime.checks.alarm import Alarm
from opgraph.runtime.checks.coloring import Coloring
from opgraph.runtime.checks.numerics import NumericsCheck
from opgraph.runtime.checks.watching import Watch
from opgraph.runtime.device import Stream
from opgraph.runtime.execution import Execution
from opgraph.runtime.locks import holding
from opgraph.runtime.plan import Plan
from opgraph.runtime.settings import Settings
from opgraph.runtime.staging import Staging


class CheckedExecution(Execution):
    """A queued run is finished by the time that `start` returns, and `wait` raises its error."""

    def __init__(self, plan: Plan, stream: Stream, staging: Staging, settings: Settings) -> None:
        super().__init__(plan, stream, staging, settings)
        self._stream, self._colors = stream, settings.memory_coloring
        self._watch = Watch(plan) if settings.check_numerics else None
        self._queued_error: OpGraphError | None = None
        self._running = threading.Lock()  # the checks begin before the executor is busy

    @reports_memory
    def run(self) -> None:
        self._require_idle()
        is_plain = self.native.hook or not self.step_count  # a profile has the hook
        holding(self._running, super().run if is_plain else self._run_checked)

    def start(self) -> None:
        self._require_idle()
        self._queued_error = None
        try:
            self.run()
        except OpGraphError as error:
            self._queued_error = copy.copy(error)  # without the frames, and their arrays
        self.native.busy = True

    def wait(self) -> None:
        self.native.busy = False
        if self._queued_error:
            raise copy.copy(self._queued_error)

    def _require_idle(self) -> None:
        if self.native.busy or self._running.locked():
            self.check(lib.OG_BUSY)

    def _run_checked(self) -> None:
        native = self.native
        checks = _CheckedRun(self, self._stream)
        outer = _current.set(checks)
        try:
            checks.begin(self._watch, self._colors)
            native.hook = lib.og_check_step
            super().run()
        except OpGraphError:
            # That is the hook's own cancelling, or a kernel's complaint about dirty data.
            if not checks.has_failed():
                raise
        finally:
            native.hook = ffi.NULL
            _current.reset(outer)
            if checks.failure:
                native.cancel[0] = False
            checks.end()
        if checks.failure:
            telemetry.flush()
            raise checks.failure


class _CheckedRun:
    def __init__(self, execution: Execution, stream: Stream) -> None:
        self._execution, self._stream = execution, stream
        self._numerics: NumericsCheck | None = None
        self._coloring: Coloring | None = None
        self.failure: BaseException | None = None

    def begin(self, watch: Watch | None, colors: bool) -> None:
        with telemetry.paused():
            self._numerics = NumericsCheck(self._execution, watch) if watch else None
            self._coloring = Coloring(self._execution, self._stream) if colors else None
            if self._coloring and (alarm := self._coloring.prepare(0)):
                raise alarm.sound(self._stream.device)

    def after(self, step: int) -> None:
        with telemetry.paused():
            alarm = self._inspect(step)
        if alarm:
            raise alarm.sound(self._stream.device)

    def stop(self, failure: BaseException) -> None:
        """An exception cannot pass through C, so the run is cancelled."""
        self.failure = failure
        self._execution.native.cancel[0] = True
        lib.og_log_run_end(self._execution.native, False)  # after the last step, C sees no failure
        with contextlib.suppress(MemoryError):  # `failure` is what the caller needs to hear
            self.end()

    def has_failed(self) -> bool:
        if not self.failure and self._numerics and (alarm := self._numerics.alarm):
            self.failure = alarm.sound(self._stream.device)
        return self.failure is not None

    def end(self) -> None:
        coloring, self._coloring = self._coloring, None
        if coloring:
            with telemetry.paused():
                coloring.restore()

    def _inspect(self, step: int) -> Alarm | None:
        coloring, numerics = self._coloring, self._numerics
        if coloring and (alarm := coloring.verify(step)):
            return alarm
        if numerics and (alarm := numerics.inspect(step)):
            return alarm
        if coloring and (alarm := coloring.prepare(step + 1)):
            return alarm
        if step + 1 == self._execution.step_count:
            self.end()  # before the executor brings the results back
        return None


_current: ContextVar[_CheckedRun] = ContextVar("checked_run")


def og_check_step(_: object, step: int) -> None:
    _current.get().after(step)


# Not a `try` in the hook: an interrupt during a kernel is raised as that is entered.
ffi.def_extern(onerror=lambda _, error, __: _current.get().stop(error))(og_check_step)
