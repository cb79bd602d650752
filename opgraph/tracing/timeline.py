"""A log as a Perfetto trace: a track for each stream, and memory as counters."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Iterable
from typing import Any

from opgraph.tracing.events import COPIES, Event, device_of, metadata, node_of
from opgraph.tracing.perfetto import Trace, Track, write_trace

_ON_STREAMS = ("kernel_launch", *COPIES, "event_record", "event_wait", "stream_sync")
_LEVELS = ("tensor", "block", "segment")


def export(events: Iterable[Event], path: str | os.PathLike[str]) -> None:
    events = iter(events)
    first = [*itertools.islice(events, 1)]  # a log that cannot be read must not cost an old trace
    with write_trace(path) as trace:
        timeline = _Timeline(trace)
        for event in itertools.chain(first, events):
            timeline.add(event)
        timeline.close()


class _Timeline:
    """A log has only starts, so a slice lasts until its thread's or its stream's next event."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._origin: int | None = None
        self._time = 0
        self._open: dict[tuple[str, Any], tuple[Track, int, Event]] = {}
        self._callers: dict[Track, tuple[str, Any]] = {}
        self._runs: dict[tuple[str, Any], tuple[Track, int, Event]] = {}
        self._records: dict[tuple[str, Any], tuple[Track, int]] = {}
        self._bytes: Counter[tuple[str, str]] = Counter()
        self._arrows = itertools.count(1)

    def add(self, event: Event) -> None:
        kind, time = event["event_type"], self._advance(event)
        process = f"process {event['process_id']}" if "process_id" in event else "log"
        caller = process, event.get("thread_id")
        self._end(caller, time)
        level, _, verb = kind.partition("_")
        if level in _LEVELS and verb in ("allocate", "free"):
            name, size = f"{device_of(event)} {level}s", event.get("memory_size", 0)
            change = size if verb == "allocate" else -size
            self._bytes[process, name] = total = max(self._bytes[process, name] + change, 0)
            self._trace.counter(process, name, time, {"bytes": total})
        elif kind in _ON_STREAMS:
            self._begin(caller, time, event)
        elif kind == "run_begin":
            track = self._trace.track(process, f"runs on {_stream_name(event)}")
            self._runs[process, event.get("run_id")] = track, time, event
        elif kind == "run_end" and (begun := self._runs.pop((process, event.get("run_id")), None)):
            self._slice(*begun, time)
        else:
            if kind == "telemetry_start":  # which announces all that is alive again
                self._bytes = Counter({k: n for k, n in self._bytes.items() if k[0] != process})
            name = " ".join(filter(None, (kind, node_of(event))))
            self._trace.instant(self._trace.track(process, "alarms and notes"), name, time, event)

    def close(self) -> None:
        for begun in (*self._open.values(), *self._runs.values()):
            self._slice(*begun, self._time)

    def _advance(self, event: Event) -> int:
        """From the first event, as microseconds since boot do not keep nanoseconds in a float."""
        if "timestamp_ns" not in event:
            self._time += 1000
        else:
            self._origin = event["timestamp_ns"] if self._origin is None else self._origin
            self._time = min(max(event["timestamp_ns"] - self._origin, 0), 2**63)
        return self._time

    def _begin(self, caller: tuple[str, Any], time: int, event: Event) -> None:
        track = self._trace.track(caller[0], _stream_name(event))
        if (other := self._callers.get(track)) in self._open and self._open[other][0] == track:
            self._end(other, time)
        self._open[caller], self._callers[track] = (track, time, event), caller
        handle = caller[0], event.get("event_handle")
        if event["event_type"] == "event_record":
            self._records[handle] = track, time
        elif event["event_type"] == "event_wait" and handle in self._records:
            self._trace.arrow(next(self._arrows), self._records[handle], (track, time))

    def _end(self, caller: tuple[str, Any], time: int) -> None:
        if begun := self._open.pop(caller, None):
            self._slice(*begun, time)

    def _slice(self, track: Track, start: int, event: Event, end: int) -> None:
        kind = event["event_type"]
        name = event.get("op_name") if kind == "run_begin" else node_of(event)
        is_kernel = kind == "kernel_launch"
        category: str = event.get("op_name") or kind if is_kernel else kind
        args = metadata(event) | {key: value for key, value in event.items() if key != "metadata"}
        label = name if name and (is_kernel or kind == "run_begin") else kind
        self._trace.slice(track, label, category, start, max(end - start, 0), args)


def _stream_name(event: Event) -> str:
    stream = event.get("stream_id")
    return f"{device_of(event)} " + (f"stream {stream}" if stream else "host")
