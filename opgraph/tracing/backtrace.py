"""What happened to an address, to a tensor, or in a stretch of time.

Each query takes events oldest first, and holds only those that it returns.
"""

from __future__ import annotations

import itertools
import operator
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from opgraph.errors import ArgumentError
from opgraph.tracing.events import COPIES, Event, overlap, spans, tensor_ids

_NAMED_BY_ADDRESS = (*COPIES, "tensor_free", "dirty_data_detected", "memory_corruption")


def by_address(events: Iterable[Event], address: int | str, limit: int | None = 10) -> list[Event]:
    """The last `limit` events, newest first, of every buffer that has held this byte: allocations,
    frees, copies either way, kernels that read or write it, and alarms."""
    return _last(_touching(events, as_address(address)), limit)


def by_tensor_id(events: Iterable[Event], tensor_id: int, limit: int | None = 20) -> list[Event]:
    """The last `limit` events of a tensor, newest first."""
    return _last(_naming(events, _whole(tensor_id, "a tensor id")), limit)


def by_time(
    events: Iterable[Event], start_ns: int, end_ns: int, limit: int | None = None
) -> list[Event]:
    """The events from `start_ns` to `end_ns`, both included, oldest first."""
    start, end = (_whole(time, "a time in nanoseconds") for time in (start_ns, end_ns))
    if end < start:
        raise ArgumentError(f"expected an end at or after the start {start}, found {end}")
    found = (event for event in events if start <= event.get("timestamp_ns", -1) <= end)
    return [*itertools.islice(found, _limit(limit))]


def as_address(address: int | str) -> int:
    """From a number, or from text such as "0x7f12"."""
    if not isinstance(address, str):
        return _whole(address, "an address")
    try:
        return _whole(int(address, 0), "an address")
    except ValueError:
        raise ArgumentError(f"expected an address such as 0x7f12, found {address!r}") from None


def _touching(events: Iterable[Event], address: int) -> Iterator[Event]:
    # A freed tensor stays: a kernel that still names it is what one is looking for.
    holders: set[tuple[Any, int]] = set()
    for event in events:
        process = event.get("process_id")
        if "memory_addr" in event:
            is_inside = any(address in span for span in spans(event))
            if event["event_type"] == "tensor_allocate" and "tensor_id" in event:
                (holders.add if is_inside else holders.discard)((process, event["tensor_id"]))
            if is_inside:
                yield event
        elif holders and any((process, each) in holders for each in tensor_ids(event)):
            yield event


def _naming(events: Iterable[Event], tensor_id: int) -> Iterator[Event]:
    places: dict[Any, range] = {}
    for event in events:
        kind, process = event["event_type"], event.get("process_id")
        if tensor_id in tensor_ids(event):
            if kind == "tensor_allocate":
                places[process] = next(spans(event), range(0))
        elif not (
            process in places
            and kind in _NAMED_BY_ADDRESS
            and "tensor_id" not in event
            and any(overlap(span, places[process]) for span in spans(event))
        ):
            continue
        if kind == "tensor_free":
            places.pop(process, None)
        yield event


def _last(events: Iterator[Event], limit: int | None) -> list[Event]:
    return [*reversed(deque(events, _limit(limit)))]


def _limit(limit: int | None) -> int | None:
    return None if limit is None else min(_whole(limit, "a limit"), sys.maxsize)


def _whole(number: Any, what: str) -> int:
    if not hasattr(number, "__index__") or not 0 <= number < 2**64:
        raise ArgumentError(f"expected a whole number from 0 up as {what}, found {number!r}")
    return operator.index(number)
