"""A log of every allocation, kernel, copy and event, as JSON Lines. See docs/telemetry.md."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from opgraph import settings
from opgraph.runtime._native import lib

if TYPE_CHECKING:
    from opgraph.ir.origin import Origin
    from opgraph.runtime.device import Device
    from opgraph.runtime.telemetry.session import Counts, Session
    from opgraph.tracing.events import Event

# The rest of the package is imported on first use, which keeps `import opgraph` quick.

current: Session | None = None
"""The log that is being written."""
latest: Session | None = None
_variables_have_started = False
_is_paused = ContextVar("is_paused", default=False)


def start(
    log_path: str | os.PathLike[str] | None = None,
    *,
    buffer_size: int | None = None,
    flush_ms: int | None = None,
    stack_trace: bool | None = None,
    watch_memory: bool | None = None,
) -> Session:
    """Start a log in place of any other. What is not given comes from the variables.

    The result is a context manager that stops it.
    """
    from opgraph.runtime.telemetry.session import Options, begin

    return begin(Options.read((), log_path, buffer_size, flush_ms, stack_trace, watch_memory))


def start_if_asked(prefixes: Sequence[str]) -> None:
    """By the variables, under a backend's prefixes too. They start at most one log."""
    global _variables_have_started
    if _variables_have_started or not settings.TELEMETRY_ENABLED.read(None, prefixes):
        return
    from opgraph.runtime.telemetry.session import Options, begin

    begin(Options.read(prefixes), replaces=False)
    _variables_have_started = True


def stop() -> Counts:
    """Write what is buffered and the closing count, and return that."""
    if latest:
        latest.stop()
    return counts()


def is_on() -> bool:
    return current is not None


def flush() -> None:
    """Return once every event so far has been written, or dropped."""
    if current:
        lib.og_log_flush()


def counts() -> Counts:
    """How many events the latest log has written and dropped, after a flush."""
    from opgraph.runtime.telemetry.session import Counts

    found = lib.og_log_flush()
    return Counts(found.logged, found.dropped)


def emit(event_type: str, device: Device, /, **fields: Any) -> None:
    """Log one event. `memory_addr` and `event_handle` are ints, and None leaves a field out."""
    if session := current:
        session.emit(event_type, device, fields)


@contextmanager
def paused() -> Iterator[None]:
    """Leave this thread's blocking copies out of the log: they only inspect a run."""
    token = _is_paused.set(True)
    try:
        yield
    finally:
        _is_paused.reset(token)


def wants_copies() -> bool:
    return current is not None and not _is_paused.get()


def blaming(device: Device, origins: Sequence[Origin] = ()) -> AbstractContextManager[None]:
    """A context in which whatever a library reports is logged under this device and node."""
    if current is None:
        return nullcontext()
    from opgraph.runtime.telemetry import reports

    return reports.blaming(device, origins)


def events() -> list[Event]:
    """The newest events of the latest log, oldest first: at most its `buffer_size`."""
    return latest.history() if latest else []


def backtrace_by_address(address: int | str, limit: int | None = 10) -> list[Event]:
    """The last events of every buffer that has held this byte, newest first."""
    from opgraph.tracing.backtrace import by_address

    return by_address(events(), address, limit)


def backtrace_by_tensor_id(tensor_id: int, limit: int | None = 20) -> list[Event]:
    """The last events of a tensor, newest first."""
    from opgraph.tracing.backtrace import by_tensor_id

    return by_tensor_id(events(), tensor_id, limit)


def backtrace_by_time(start_ns: int, end_ns: int) -> list[Event]:
    """The events between two readings of `time.monotonic_ns()`, oldest first."""
    from opgraph.tracing.backtrace import by_time

    return by_time(events(), start_ns, end_ns)
