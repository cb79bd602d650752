"""One pass over events that counts them and checks them. It holds only what is still alive."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

import attrs

from opgraph.tracing.events import COPIES, Event, metadata
from opgraph.tracing.findings import Finding, Findings
from opgraph.tracing.memory import Memory, Usage
from opgraph.tracing.ordering import Ordering


@attrs.define
class Analysis:
    events: Counter[str] = attrs.field(factory=Counter)
    """By type."""
    dropped: int = 0
    """Events that were made and are not in the log."""
    first_ns: int | None = None
    last_ns: int | None = None
    sessions: int = 0
    """How many times a process started telemetry."""
    failed_runs: int = 0
    kernels: Counter[str] = attrs.field(factory=Counter)
    """Launches, by op."""
    copied_bytes: Counter[str] = attrs.field(factory=Counter)
    memory: dict[str, Usage] = attrs.field(factory=dict)
    """By device."""
    sees_host_waits: bool = True
    findings: list[Finding] = attrs.field(factory=list)


def analyse(events: Iterable[Event]) -> Analysis:
    """`events` are in the order of the log, which may hold several processes and starts."""
    result, findings, usage = Analysis(), Findings(), defaultdict[str, Usage](Usage)
    sessions: dict[int | None, _Session] = {}
    counts: defaultdict[str, int] = defaultdict(int)
    first = last = None
    for event in events:
        kind, process = event["event_type"], event.get("process_id")
        number, session = event.get("correlation_id"), sessions.get(process)
        if session is None or kind == "telemetry_start" or (number == 0 and session.expected > 1):
            if session:
                session.close()
            session = sessions[process] = _Session(result, findings, usage, process is not None)
        if number == session.expected:
            session.expected += 1
        elif number is not None:
            session.jump_to(number)
        counts[kind] += 1
        if handle := session.handlers.get(kind):
            handle(event)
        if (time := event.get("timestamp_ns")) is not None:
            if last is None or time > last:
                last = time
            if first is None or time < first:
                first = time
    for session in sessions.values():
        session.close()
    result.events.update(counts)
    result.first_ns, result.last_ns = first, last
    result.memory, result.findings = dict(usage), findings.as_list()
    return result


class _Session:
    """From one start of telemetry in one process to its stop."""

    def __init__(
        self, result: Analysis, findings: Findings, usage: defaultdict[str, Usage], is_ours: bool
    ) -> None:
        self._result, self._findings, self._is_ours = result, findings, is_ours
        self.expected = self._missing = 0
        self._open_runs: set[int] = set()
        self._memory = memory = Memory(findings, usage)
        self._ordering = ordering = Ordering(findings, memory.places, sees_host=is_ours)
        result.sessions += 1
        result.sees_host_waits &= is_ours
        self.handlers: dict[str, Callable[[Event], None]] = {
            "tensor_allocate": memory.tensor_allocate,
            "tensor_free": memory.tensor_free,
            "segment_allocate": memory.segment_allocate,
            "segment_free": memory.segment_free,
            "block_allocate": memory.block_allocate,
            "block_free": memory.block_free,
            "device_memory": memory.device_memory,
            "event_record": ordering.event_record,
            "event_wait": ordering.event_wait,
            "event_destroy": ordering.event_destroy,
            "event_sync": ordering.event_sync,
            "stream_sync": ordering.stream_sync,
            "device_sync": ordering.device_sync,
            "kernel_launch": self._launch,
            **dict.fromkeys(COPIES, self._copy),
            "run_begin": self._begin_run,
            "run_end": self._end_run,
            "dirty_data_detected": self._alarm,
            "memory_corruption": self._alarm,
            "telemetry_stop": self._stop,
        }

    def jump_to(self, number: int) -> None:
        """In our logs a gap is dropped events. The original's threads also log out of order."""
        self._missing += max(number - self.expected, -1)
        self.expected = max(self.expected, number + 1)
        if self._is_ours:
            self._lose_events()

    def close(self) -> None:
        self._result.dropped += max(self._missing, 0)
        self._memory.close(self._open_runs)
        self._ordering.close()

    def _lose_events(self) -> None:
        self._memory.lose_events()
        self._ordering.lose_events()
        self._open_runs.add(-1)  # a run may have begun unseen

    def _launch(self, event: Event) -> None:
        if "run_id" in event:  # its beginning may be lost
            self._open_runs.add(event["run_id"])
        if "reported" not in metadata(event):
            self._result.kernels[event.get("op_name", "")] += 1
        self._ordering.kernel_launch(event)

    def _copy(self, event: Event) -> None:
        self._result.copied_bytes[event["event_type"]] += event.get("memory_size", 0)
        self._ordering.copy(event)

    def _begin_run(self, event: Event) -> None:
        self._open_runs.add(event.get("run_id", 0))

    def _end_run(self, event: Event) -> None:
        self._open_runs.discard(event.get("run_id", 0))
        if metadata(event).get("status") == "failed":
            self._result.failed_runs += 1
        else:
            self._ordering.run_end(event)

    def _alarm(self, event: Event) -> None:
        kind = event["event_type"].removesuffix("_detected")
        description = str(metadata(event).get("description") or kind.replace("_", " "))
        place = f", at {event['memory_addr']}" if "memory_addr" in event else ""
        key = "" if event.get("node_name") else description
        self._findings.add(kind, event, description + place, key=key)

    def _stop(self, event: Event) -> None:
        dropped = metadata(event).get("events_dropped", 0)
        seen = self._missing if self._is_ours else 0
        self._missing = max(dropped, seen)
        if dropped > seen:
            self._lose_events()
