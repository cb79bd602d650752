"""The types of an event's fields, so that whatever reads events can rely on them."""

from __future__ import annotations

import array
import reprlib
from collections.abc import Mapping
from typing import Any

_NUMBERS = "timestamp_ns correlation_id device_id stream_id thread_id process_id memory_size"
_TOP = {
    **dict.fromkeys((*_NUMBERS.split(), "tensor_id", "source_stream_id", "run_id"), int),
    **dict.fromkeys(("event_type", "device", "op_name", "node_name"), str),
    **dict.fromkeys(("memory_addr", "event_handle"), str),
    **dict.fromkeys(("input_tensor_ids", "output_tensor_ids"), list),
    "metadata": dict,
}
_METADATA = {
    **dict.fromkeys(("workspace_id", "src_tensor_id", "taken_bytes", "events_dropped"), int),
    **dict.fromkeys(("src_addr", "role", "purpose", "name", "location"), str),
    "stack": list,
}
_NAMES = {int: "a whole number", str: "text", list: "a list", dict: "an object"}
_MOST_REMEMBERED = 10_000


class FieldChecker:
    """A log has few arrangements of names and types, and each is checked once."""

    def __init__(self) -> None:
        self._good: set[tuple[Any, ...]] = set()

    def check(self, event: Any) -> None:
        """Raises a ValueError that names the field."""
        if type(event) is not dict or "event_type" not in event:
            raise ValueError("expected an event_type")
        more = event.get("metadata")
        if type(more) is not dict:
            more = {}
        form = (*event, *map(type, event.values()), *more, *map(type, more.values()))
        if form not in self._good:
            _check_types(event, _TOP)
            _check_types(more, _METADATA)
            if len(self._good) < _MOST_REMEMBERED:
                self._good.add(form)
        try:
            if (name := "memory_addr") in event:
                int(value := event[name], 16)
            if (name := "src_addr") in more:
                int(value := more[name], 16)
            if (name := "input_tensor_ids") in event:
                array.array("Q", value := event[name])
            if (name := "output_tensor_ids") in event:
                array.array("Q", value := event[name])
        except (TypeError, ValueError, OverflowError):
            expected = "a hexadecimal address" if name.endswith("addr") else "whole numbers"
            raise _refusal(expected, name, value) from None


def _check_types(fields: Mapping[str, Any], types: Mapping[str, type]) -> None:
    for name, value in fields.items():
        if name in types and type(value) is not types[name]:
            raise _refusal(_NAMES[types[name]], name, value)


def _refusal(expected: str, name: str, value: object) -> ValueError:
    return ValueError(f"expected {expected} in {name}, found {reprlib.repr(value)}")
