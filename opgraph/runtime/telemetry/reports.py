"""The lines for what a backend or a kernel reports of itself, through `og_observer`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from opgraph.ir.origin import Origin
from opgraph.runtime._native import ffi, lib
from opgraph.runtime.telemetry import lines

if TYPE_CHECKING:
    from opgraph.runtime.device import Device

ON_STREAM = {"stream_id": lines.number(lib.OG_VALUE_OTHER_STREAM)}
ON_EVENT = {**ON_STREAM, "event_handle": lines.address(lib.OG_VALUE_ADDRESS)}
REPORTED = {"reported": True}

_MEMORY = {
    "stream_id": 0,
    "memory_addr": lines.address(lib.OG_VALUE_ADDRESS),
    "memory_size": lines.number(lib.OG_VALUE_BYTES),
    "tensor_id": lines.number(lib.OG_VALUE_TENSOR),
}
_PLUGIN = {**REPORTED, "role": "plugin"}
_EVENTS: dict[int, tuple[str, dict[str, Any], dict[str, Any]]] = {
    lib.OG_ALLOCATED: ("tensor_allocate", {**_MEMORY, "op_name": "Allocate"}, _PLUGIN),
    lib.OG_RELEASED: ("tensor_free", {**_MEMORY, "op_name": "Free"}, _PLUGIN),
    lib.OG_LAUNCHED: ("kernel_launch", ON_STREAM, REPORTED),
    lib.OG_EVENT_RECORDED: ("event_record", {**ON_EVENT, "op_name": "EventRecord"}, REPORTED),
    lib.OG_EVENT_AWAITED: ("event_wait", {**ON_EVENT, "op_name": "EventWait"}, REPORTED),
    lib.OG_EVENT_DESTROYED: ("event_destroy", {**ON_EVENT, "stream_id": 0}, REPORTED),
    lib.OG_STREAM_AWAITED: ("stream_sync", ON_STREAM, REPORTED),
}
_installed: list[object] = []


def install() -> None:
    starts = [lines.Text(lines.line_start(*_EVENTS[kind])) for kind in range(lib.OG_ACTIVITY_KINDS)]
    texts = [*starts, lines.Text(lines.line_end({}, lines.place(None)))]
    native = ffi.new("og_text[]", [text.value for text in texts])
    _installed.extend((texts, native))
    lib.og_set_activity_texts(native, native + len(starts))


def node_of(origins: Sequence[Origin]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields and the metadata that name a step's node, which is the last if it has several."""
    if not origins:
        return {}, {}
    names = [origin.name for origin in origins] if len(origins) > 1 else None
    return {"node_name": origins[-1].name}, {"location": origins[-1].location, "nodes": names}


@contextlib.contextmanager
def blaming(device: Device, origins: Sequence[Origin]) -> Iterator[None]:
    """Name these in what this thread's calls into a library report. Outer origins outrank none."""
    fields, metadata = node_of(origins)
    text = lines.Text(lines.line_end(metadata, {**lines.place(device), **fields}))
    native = ffi.new("og_text *", text.value)
    previous = lib.og_blame_reports(native)
    if previous and not origins:
        lib.og_blame_reports(previous)
    try:
        yield
    finally:
        lib.og_blame_reports(previous)
