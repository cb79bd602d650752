"""Events as lines of JSON, with holes for what only C knows; csrc/runtime/filling.c fills them."""

from __future__ import annotations

import json
import math
import struct
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from opgraph.runtime._native import ffi, lib

if TYPE_CHECKING:
    from opgraph.runtime.device import Device

_ADDRESSES = ("memory_addr", "event_handle", "src_addr")
_STACK_DEPTH = 16
_PACKAGE = Path(__file__).parents[2]


class Hole(bytes):
    """A number among a run's values, plus a constant."""


def _hole(kind: int, index: int = 0, offset: int = 0) -> Hole:
    return Hole(struct.pack("=BBiq", lib.OG_HOLE, kind, index, offset))


def number(index: int, offset: int = 0) -> Hole:
    return _hole(lib.OG_HOLE_DECIMAL, index, offset)


def address(index: int, offset: int = 0) -> Hole:
    return _hole(lib.OG_HOLE_HEX, index, offset)


_OPENING, _IDENTITY = _hole(lib.OG_HOLE_OPENING), _hole(lib.OG_HOLE_IDENTITY)


class Text:
    """An `og_text` as `value`, valid for as long as this object lives."""

    def __init__(self, *parts: bytes) -> None:
        joined = b"".join(parts)
        self._bytes = ffi.from_buffer(joined)
        self.value = (self._bytes, len(joined), joined.count(_OPENING))


def line(event_type: str, device: Device | None, fields: Mapping[str, Any]) -> bytes:
    return _head(event_type, {**place(device), "stream_id": 0, **fields}) + b"}\n"


def line_start(event_type: str, fields: Mapping[str, Any], metadata: Mapping[str, Any]) -> bytes:
    """A line that breaks off inside its metadata, which is not empty, until a `line_end`."""
    return _head(event_type, fields) + b',"metadata":{' + members(metadata)[1:]


def line_end(metadata: Mapping[str, Any], fields: Mapping[str, Any]) -> bytes:
    return members(metadata) + b"}" + members(fields) + b"}\n"


def place(device: Device | None) -> dict[str, Any]:
    return {"device_id": device.index, "device": device.name} if device else {"device_id": 0}


def members(fields: Mapping[str, Any]) -> bytes:
    """Each after a comma. Those that are None are left out."""
    return b"".join(
        b",%s:%s" % (_encode(str(key)), _encode(_as_hex(value) if key in _ADDRESSES else value))
        for key, value in fields.items()
        if value is not None
    )


def user_stack() -> list[str]:
    """The innermost callers outside opgraph, innermost last."""
    frames = [
        f"{frame.f_code.co_filename}:{row} in {frame.f_code.co_name}"
        for frame, row in traceback.walk_stack(None)
        if not frame.f_code.co_filename.startswith(f"{_PACKAGE}/")
    ]
    return frames[:_STACK_DEPTH][::-1]


def _head(event_type: str, fields: Mapping[str, Any]) -> bytes:
    return _OPENING + members({"event_type": event_type}) + _IDENTITY + members(fields)


def _as_hex(value: Any) -> Any:
    return hex(value) if isinstance(value, int | np.integer) else value


def _encode(value: Any) -> bytes:
    if isinstance(value, Hole):
        return value
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Mapping):
        return b"{%s}" % members(value)[1:]
    if isinstance(value, list | tuple):
        return b"[%s]" % b",".join(map(_encode, value))
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return json.dumps(value if is_number or value is None else str(value)).encode()
