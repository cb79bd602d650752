"""A program with its arrays fixed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from time import perf_counter
from typing import Any

import numpy as np

from opgraph.errors import ArgumentError, reports_memory
from opgraph.runtime import in_flight
from opgraph.runtime._native import lib
from opgraph.runtime.call import Call
from opgraph.runtime.device import Event
from opgraph.runtime.pending import PendingRun
from opgraph.runtime.runner import Runner

_og_run_again, _queued_runs = lib.og_run_again, in_flight.runs


class BoundProgram:
    """Made by `Program.bind`. It has an arena of its own, and is for one thread at a time."""

    def __init__(self, call: Call, runner: Runner) -> None:
        self.outputs = call.outputs
        """The arrays that every run writes."""
        self._checks: list[Callable[[], object]] = []
        self._call, self._runner = call, runner
        call.own_staging()
        self._execution = runner.attach(call)
        self._is_direct = call.is_direct and self._execution.is_one_call
        self._native = self._execution.native

    @property
    def is_captured(self) -> bool:
        """Whether runs replay one captured graph, instead of launching each kernel."""
        return bool(self._native.captured)

    def run(self) -> dict[str, Any]:
        if self._is_direct and not _queued_runs:
            if not (status := _og_run_again(self._native)):
                return self.outputs.copy()
            if status != lib.OG_MISMATCH:
                self._execution.check(status)
        self._prepare()
        self._execution.run()
        return self._call.finish()

    __call__ = run

    def run_async(self) -> PendingRun:
        """Queue a run. It must be waited for before the next."""
        self._prepare()
        return PendingRun(self._call, self._runner, self._execution)

    def time(self) -> float:
        """Run once, and return its seconds: between two events on the device, where it has them.

        That includes the copies of numpy arguments, so bind Tensors to time the kernels alone.
        """
        stream = self._runner.stream
        if not stream.device.offers("create_event"):
            start = perf_counter()
            self.run()
            return perf_counter() - start
        before, after = self._events
        self._prepare()
        before.record(stream)
        self._execution.start()
        try:
            after.record(stream)
        finally:
            self._execution.wait()
        self._call.finish()
        return after.seconds_since(before)

    def require_unchanged(self, names: Iterable[str], feeds: Mapping[str, Any]) -> None:
        """Make a run raise if one of these feeds, which the plan depends on, has new values."""
        for name in names:
            self.add_check(
                functools.partial(_require_equal, name, feeds[name], np.array(feeds[name]))
            )

    def add_check(self, check: Callable[[], object]) -> None:
        """Call this before each run."""
        self._checks.append(check)
        self._is_direct = False

    def cancel(self) -> None:
        """From any thread: make the run in progress, or else the next, raise at its next step."""
        self._native.cancel[0] = True

    @functools.cached_property
    def _events(self) -> tuple[Event, Event]:
        return Event(self._runner.stream.device), Event(self._runner.stream.device)

    @reports_memory
    def _prepare(self) -> None:
        if self._native.busy:
            self._execution.check(lib.OG_BUSY)
        for check in self._checks:
            check()
        self._call.refresh()


def _require_equal(name: str, feed: Any, planned_for: Any) -> None:
    if not np.array_equal(feed, planned_for):
        raise ArgumentError(f"expected {name!r} to keep its values; bind again")
