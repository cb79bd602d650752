"""Where a node or an input came from, so that an error can point at the user's line."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import ContextDecorator
from types import FrameType, TracebackType
from typing import NamedTuple

from opgraph.errors import OpGraphError, no_host_memory

_ORIGINS_SHOWN = 6


class Origin(NamedTuple):
    """`kind` is an operation's name, or "input" or "state"."""

    name: str
    kind: str
    location: str

    def __str__(self) -> str:
        if self.kind in ("input", "state"):
            return f"{self.kind} {self.name!r} at {self.location}"
        return f"node {self.name!r} ({self.kind}) at {self.location}"


def user_location() -> str:
    """The file and line of the innermost caller outside opgraph."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and _package_of(frame) in ("opgraph", "contextlib"):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def describe(origins: Sequence[Origin]) -> str:
    text = ", ".join(map(str, origins[:_ORIGINS_SHOWN]))
    hidden = len(origins) - _ORIGINS_SHOWN
    return f"{text} and {hidden} more" if hidden > 0 else text


class Blame(ContextDecorator):
    """A context in which every OpGraphError gets `origins` put before its message.

    With a `call` instead, that function and the user's line go there, unless a node is named too.
    A MemoryError becomes an OutOfMemoryError.
    """

    def __init__(self, *origins: Origin, call: str = "") -> None:
        self._origins, self._call = origins, call

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, MemoryError):
            with self:
                raise no_host_memory(error) from error
        if not isinstance(error, OpGraphError):
            return
        if self._origins:
            error.subjects = [describe(self._origins), *error.subjects]
        if self._call and not error.call:
            error.call = f"{self._call} at {user_location()}"


def blame_call(function: str) -> Blame:
    return Blame(call=function)
