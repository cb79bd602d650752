"""The checks on one process's streams and events."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from opgraph.tracing.events import Event, device_of, metadata, node_of
from opgraph.tracing.findings import Findings
from opgraph.tracing.streams import Access, Clock, Span, Stream


class Ordering:
    """`sees_host` says whether the log tells when the host waits for a stream.

    If not, the reuse of memory always looks unordered, so only reads of a write are checked.
    """

    def __init__(
        self, findings: Findings, places: Callable[[Iterable[int]], list[Span]], sees_host: bool
    ) -> None:
        self._findings, self._places, self._sees_host = findings, places, sees_host
        self._tick = 0
        self._is_complete = True
        self._streams: dict[tuple[str, int], Stream] = {}
        self._busy: dict[Stream, None] = {}
        self._records: dict[str, Clock] = {}
        self._waits: dict[str, dict[Stream, tuple[int, Event]]] = {}
        self._destroyed: dict[str, Event] = {}
        self._unblamed: dict[Stream, list[tuple[str, Event, str]]] = {}

    def kernel_launch(self, event: Event) -> None:
        more, outputs = metadata(event), event.get("output_tensor_ids", ())
        if "workspace_id" in more:
            outputs = (*outputs, more["workspace_id"])
        if more.get("host"):  # it copies and computes in blocking calls
            event = event | {"stream_id": 0}
        if "reported" in more:  # it stands for the runtime's own launch of that step
            for stream in self._busy:
                last = stream.last and stream.last[1]
                if last and _is_same_step(last, event) and not _is_reported(last):
                    stream.retract_last()
        self._access(event, self._places(event.get("input_tensor_ids", ())), self._places(outputs))

    def copy(self, event: Event) -> None:
        """Only the device's side counts, as the host's addresses are of another space."""
        kind, size = event["event_type"], event.get("memory_size", 0)
        source = metadata(event).get("src_addr") if kind != "memcpy_h2d" else None
        destination = event.get("memory_addr") if kind != "memcpy_d2h" else None
        reads, writes = (
            [(int(address, 16), int(address, 16) + size)] if address and size > 0 else []
            for address in (source, destination)
        )
        self._access(event, reads, writes)

    def event_record(self, event: Event) -> None:
        stream, handle = self._stream(event), event.get("event_handle", "")
        self._records[handle] = stream.follows | {stream: self._tick}
        self._destroyed.pop(handle, None)  # a new event may get the same handle

    def event_wait(self, event: Event) -> None:
        stream, handle = self._stream(event), event.get("event_handle", "")
        if handle in self._records:
            stream.follow(self._records[handle])
            self._tick += 1
            self._waits.setdefault(handle, {})[stream] = self._tick, event
            return
        # One mistake is one finding, so carry on as if the wait had done its job.
        stream.follow(dict.fromkeys(self._streams.values(), self._tick))
        if destroyer := self._destroyed.get(handle):
            message = f"{stream} waits for event {handle}, which has been destroyed"
            culprit = destroyer if node_of(destroyer) else event
            self._blame_next(stream, "event_destroyed_early", culprit, message)
        elif self._is_complete:
            message = f"{stream} waits for event {handle}, which was never recorded"
            self._blame_next(stream, "wait_without_record", event, message)

    def event_destroy(self, event: Event) -> None:
        handle = event.get("event_handle", "")
        self._records.pop(handle, None)
        self._destroyed[handle] = event
        for stream, (tick, wait) in self._waits.pop(handle, {}).items():
            if tick > stream.finished:
                message = (
                    f"event {handle} is destroyed before {stream}, which waits for it, is done"
                )
                suspects = (event, wait, *(stream.last[1:2] if stream.last else ()))
                culprit = next(filter(node_of, suspects), event)
                self._findings.add("event_destroyed_early", culprit, message)

    def stream_sync(self, event: Event) -> None:
        self._wait_for(self._stream(event))

    def event_sync(self, event: Event) -> None:
        self._finish(self._records.get(event.get("event_handle", ""), {}))

    def device_sync(self, event: Event) -> None:
        for stream in self._streams.values():
            if stream.device == device_of(event):
                self._wait_for(stream)

    def run_end(self, event: Event) -> None:
        """The caller may now read the outputs, whatever stream a kernel chose for itself."""
        for stream in self._busy:
            last = stream.last and stream.last[1]
            if last and _is_reported(last) and last.get("run_id") == event.get("run_id"):
                message = f"the run ends while nothing has waited for its kernel on {stream}"
                self._findings.add("unordered_use", last, message)

    def lose_events(self) -> None:
        """Any record, wait or sync may have been among those lost."""
        self.close()
        self._is_complete = False
        self._finish(dict.fromkeys(self._busy, self._tick))
        for known in (self._records, self._waits, self._destroyed):
            known.clear()

    def close(self) -> None:
        for stream in list(self._unblamed):
            self._blame(stream, stream.last[1] if stream.last else None)

    def _stream(self, event: Event) -> Stream:
        key = device_of(event), event.get("stream_id", 0)
        return self._streams.get(key) or self._streams.setdefault(key, Stream(*key))

    def _access(self, event: Event, reads: Sequence[Span], writes: Sequence[Span]) -> None:
        stream = self._stream(event)
        self._tick += 1
        access = self._tick, event, reads, writes
        for other in self._busy:
            if other is not stream and other.last and other.device == stream.device:
                after = max(other.finished, stream.follows.get(other, 0))
                if other.last[0] > after:
                    self._check(stream, access, other, after)
        if stream in self._unblamed and node_of(event):
            self._blame(stream, event)
        stream.add(access)
        self._busy[stream] = None
        if not stream.number:  # a blocking call
            self._wait_for(stream)

    def _check(self, stream: Stream, access: Access, other: Stream, after: int) -> None:
        later = access[1]
        for verb, other_verb, (_, earlier, _, _) in other.conflicts(access, after):
            if _is_same_step(earlier, later) or not (self._sees_host or verb == "reads"):
                continue
            message = (
                f"{_describe(later)} on {stream} {verb} memory that {_describe(earlier)} on "
                f"{other} {other_verb}, and no event or sync orders the two"
            )
            suspects = [*filter(_is_reported, (later, earlier)), later, earlier]
            self._findings.add("unordered_use", next(filter(node_of, suspects), later), message)
            return

    def _wait_for(self, stream: Stream) -> None:
        clock, stream.follows = stream.follows, {}
        self._finish(clock | {stream: self._tick})

    def _finish(self, clock: Clock) -> None:
        for stream, tick in clock.items():
            stream.finished = max(stream.finished, tick)
            if stream in self._busy and stream.last and stream.last[0] <= tick:
                stream.forget()
                del self._busy[stream]

    def _blame_next(self, stream: Stream, kind: str, event: Event, message: str) -> None:
        """A wait that names no node is there for the next kernel of its stream."""
        if node_of(event):
            self._findings.add(kind, event, message)
        else:
            self._unblamed.setdefault(stream, []).append((kind, event, message))

    def _blame(self, stream: Stream, culprit: Event | None) -> None:
        for kind, event, message in self._unblamed.pop(stream):
            self._findings.add(kind, culprit or event, message)


def _is_reported(event: Event) -> bool:
    return bool(metadata(event).get("reported"))


def _is_same_step(first: Event, second: Event) -> bool:
    step = metadata(first).get("step")
    is_same_run = first.get("run_id") == second.get("run_id")
    return step is not None and is_same_run and step == metadata(second).get("step")


def _describe(event: Event) -> str:
    return repr(node_of(event)) if event["event_type"] == "kernel_launch" else event["event_type"]
