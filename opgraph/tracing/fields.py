"""The types of an event's fields, so that whatever reads events can rely on them."""

from __future__ import annotations

import array
import re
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
_MOST_REMEMBERED = 20_000
_ADDRESS = re.compile(rb'"0x[0-9a-f]+"')
_ALL_DIGITS_ALIKE = bytes.maketrans(b"123456789", b"000000000")


class FieldChecker:
    """Most lines differ from an earlier one only in digits and addresses, and need no check."""

    def __init__(self) -> None:
        self._good_lines: set[bytes] = set()
        self._good_forms: set[tuple[Any, ...]] = set()

    def check(self, event: Any, text: str) -> None:
        """`text` is the event as JSON. Raises a ValueError that names the field."""
        if (pattern := _pattern(text)) not in self._good_lines:
            self._check(event)
            if len(self._good_lines) < _MOST_REMEMBERED:
                self._good_lines.add(pattern)

    def knows(self, lines: str) -> bool:
        """Whether each line is one event and nothing else, and is like one that was checked."""
        return self._good_lines.issuperset(_pattern(lines).split(b"\n"))

    def _check(self, event: Any) -> None:
        if type(event) is not dict or "event_type" not in event:
            raise ValueError("expected an event_type")
        more = event.get("metadata")
        if type(more) is not dict:
            more = {}
        form = (*event, *map(type, event.values()), *more, *map(type, more.values()))
        if form not in self._good_forms:
            _check_types(event, _TOP)
            _check_types(more, _METADATA)
            if len(self._good_forms) < _MOST_REMEMBERED:
                self._good_forms.add(form)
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


def _pattern(text: str) -> bytes:
    return _ADDRESS.sub(b"\xff", text.encode()).translate(_ALL_DIGITS_ALIKE)


def _check_types(fields: Mapping[str, Any], types: Mapping[str, type]) -> None:
    for name, value in fields.items():
        if name in types and type(value) is not types[name]:
            raise _refusal(_NAMES[types[name]], name, value)


def _refusal(expected: str, name: str, value: object) -> ValueError:
    return ValueError(f"expected {expected} in {name}, found {reprlib.repr(value)}")
