"""What the fields of an event say about memory. An event is one line of a log, as a dict."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

Event = dict[str, Any]

COPIES = ("memcpy_h2d", "memcpy_d2h", "memcpy_d2d")
NO_METADATA: Event = {}


def metadata(event: Event) -> Event:
    return event.get("metadata") or NO_METADATA


def span(address: str, size: int) -> range:
    """A buffer's addresses. One whose size is not logged still has its first."""
    start = int(address, 16)
    return range(start, start + max(size, 1))


def spans(event: Event) -> Iterator[range]:
    """The memory that an event names by address: for a copy, the destination and the source."""
    for address in (event.get("memory_addr"), metadata(event).get("src_addr")):
        if address:
            yield span(address, event.get("memory_size", 0))


def tensor_ids(event: Event) -> list[int]:
    """The tensors that an event names by id."""
    more = metadata(event)
    named = (event.get("tensor_id"), more.get("workspace_id"), more.get("src_tensor_id"))
    listed = (*event.get("input_tensor_ids", ()), *event.get("output_tensor_ids", ()))
    return [*filter(None, named), *listed]


def overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop


def device_of(event: Event) -> str:
    return event.get("device") or f"device {event.get('device_id', 0)}"


def node_of(event: Event) -> str:
    """The node that an event belongs to. A log without nodes still names each kernel's op."""
    is_kernel = event["event_type"] == "kernel_launch"
    return str(event.get("node_name") or (event.get("op_name", "") if is_kernel else ""))
