"""One log, from its start to its closing count."""

from __future__ import annotations

import atexit
import contextlib
import json
import logging
import multiprocessing.util
import os
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import attrs

from opgraph import settings
from opgraph.errors import ArgumentError
from opgraph.runtime import telemetry
from opgraph.runtime._native import ffi, lib
from opgraph.runtime.telemetry import ledger, lines, reports

if TYPE_CHECKING:
    from opgraph.runtime.device import Device
    from opgraph.tracing.events import Event

FORMAT_VERSION = 1

_STANDARD_ERROR = 2
_log = logging.getLogger(__name__)
_switching = threading.RLock()


class Counts(NamedTuple):
    logged: int
    dropped: int


@attrs.frozen
class Options:
    log_path: str | None
    buffer_size: int
    flush_ms: int
    stack_trace: bool
    watch_memory: bool
    label: str
    """The prefix of the variable that started it, for lines on stderr."""

    @classmethod
    def read(cls, prefixes: Sequence[str], *given: object) -> Self:
        """`given` holds all the options, in order, or none."""
        names = [f"telemetry_{name}".upper() for name in attrs.fields_dict(cls)][:-1]
        values = [
            getattr(settings, name).read(value, prefixes)
            for name, value in zip(names, given or [None] * len(names), strict=True)
        ]
        if values[0] == "stderr":  # as the default is written
            values[0] = None
        is_own = not prefixes or settings.TELEMETRY_ENABLED.read()
        values.append("OPGRAPH_" if is_own else prefixes[0])
        return cls(*values)


class Session:
    """What `start` returns. Leaving a `with` block stops it."""

    def __init__(self, options: Options, file: int, is_forked: bool = False) -> None:
        self.options, self._file = options, file
        self.is_forked = is_forked
        """Such a process often ends with no exit handlers, so its runs flush."""
        path = options.log_path
        prefix = b"" if path else f"[{options.label}TELEMETRY] ".encode()
        is_mid_line = bool(path and not is_forked and _ends_mid_line(path))
        sizes = options.buffer_size, options.flush_ms
        if error := lib.og_log_open(file, prefix, *sizes, is_mid_line):
            os.close(file)
            raise ArgumentError(
                f"expected room for a telemetry buffer of {options.buffer_size} events and its "
                f"thread, found: {os.strerror(error)}"
            )
        self.number: int = lib.og_log_session()
        opening = {"version": FORMAT_VERSION, "unix_time_ns": time.time_ns()}
        self.emit("telemetry_start", None, {"metadata": opening})
        telemetry.current = telemetry.latest = self
        ledger.announce_all(self)

    def emit(self, event_type: str, device: Device | None, fields: Mapping[str, Any]) -> None:
        if self.options.stack_trace:
            metadata = {**(fields.get("metadata") or {}), "stack": lines.user_stack()}
            fields = {**fields, "metadata": metadata}
        text = lines.Text(lines.line(event_type, device, fields))
        lib.og_log_write(self.number, [text.value], 1, ffi.NULL)

    def history(self) -> list[Event]:
        text = ffi.new("char[]", lib.og_log_history(ffi.NULL, sys.maxsize))
        found = ffi.buffer(text, lib.og_log_history(text, len(text)))[:].splitlines()
        starts = [(row, row.find(b'{"timestamp_ns"')) for row in found[-self.options.buffer_size :]]
        return [json.loads(row[start:]) for row, start in starts if start >= 0]

    def stop(self) -> Counts | None:
        """None if it has stopped before."""
        with _switching:
            if telemetry.current is not self:
                return None
            telemetry.current = None
            counted = {"events_logged": lines.number(0), "events_dropped": lines.number(1)}
            closing = lines.Text(lines.line("telemetry_stop", None, {"metadata": counted}))
            found = lib.og_log_close(closing.value)
            with contextlib.suppress(OSError):  # a network file system reports a full disk here
                os.close(self._file)
        if found.dropped:
            _log.warning("telemetry dropped %d event(s), so its log has gaps", found.dropped)
        return Counts(found.logged, found.dropped)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def begin(options: Options, replaces: bool = True) -> Session:
    with _switching:
        if telemetry.current and not replaces:
            return telemetry.current
        file = _open(options.log_path)  # first, so that a bad path ends no other log
        if telemetry.current:
            telemetry.current.stop()
        return Session(options, file)


def _open(path: str | None) -> int:
    try:
        if path is None:
            return os.dup(_STANDARD_ERROR)
        # Without O_NONBLOCK, a pipe that nobody reads would hang here.
        return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o666)
    except OSError as error:
        raise ArgumentError(
            f"expected a telemetry log that can be written, found {path or 'stderr'!r}: "
            f"{error.strerror}"
        ) from error


def _ends_mid_line(path: str) -> bool:
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:  # empty, or only writable
            file.seek(-1, os.SEEK_END)
            return file.read(1) != b"\n"
    return False


def _stop_at_exit() -> None:
    if (session := telemetry.current) and (counts := session.stop()):
        with contextlib.suppress(OSError, ValueError):
            print(
                f"[{session.options.label.rstrip('_')} Telemetry] Shutdown. "
                f"Events logged: {counts.logged}, Events dropped: {counts.dropped}",
                file=sys.stderr,
            )


def _continue_in_child() -> None:
    global _switching
    _switching = threading.RLock()
    if session := telemetry.current:
        telemetry.current = None
        Session(session.options, session._file, is_forked=True)


def _stop_with_worker(_: object) -> None:
    """A forked worker of multiprocessing skips atexit, and has exit handlers of its own."""
    multiprocessing.util.Finalize(None, _stop_at_exit, exitpriority=0)


reports.install()
atexit.register(_stop_at_exit)
os.register_at_fork(after_in_child=_continue_in_child)
multiprocessing.util.register_after_fork(Session, _stop_with_worker)
if multiprocessing.parent_process():
    _stop_with_worker(None)
