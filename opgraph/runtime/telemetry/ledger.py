"""The memory that outlives a run. It is noted even with no log, so that a new log can list it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal

from opgraph.runtime import telemetry
from opgraph.runtime._native import lib
from opgraph.runtime.locks import holding

if TYPE_CHECKING:
    from opgraph.runtime.device import Device
    from opgraph.runtime.telemetry.session import Session

_live: dict[Entry, bool] = {}
_lock = threading.RLock()  # the collector may close an entry in the middle of another's event


def _exclusive[**Given](function: Callable[Given, None]) -> Callable[Given, None]:
    return lambda *given, **options: holding(_lock, lambda: function(*given, **options))


class Entry:
    """Logged as allocated now, or else when a log starts, and as freed by `close`."""

    __slots__ = ("_address", "_device", "_level", "_metadata", "_session", "_size", "tensor_id")

    def __init__(
        self,
        level: Literal["segment", "block", "tensor"],
        device: Device,
        address: int,
        size: int,
        **metadata: Any,
    ) -> None:
        self._level, self._device, self._address, self._size = level, device, address, size
        self._metadata = metadata
        self._session: Session | None = None
        self.tensor_id: int = lib.og_new_tensor_ids(1) if level == "tensor" else 0
        _live[self] = True
        if session := telemetry.current:
            self.announce(session)

    @_exclusive
    def announce(self, session: Session, **more: Any) -> None:
        if self._session is session or self not in _live:
            return
        self._session = session
        if self.tensor_id and self._size:
            lib.og_set_tensor_id(self._device.number, self._address, self.tensor_id)
        self._emit(session, "Allocate", self._metadata | more)

    @_exclusive
    def close(self) -> None:
        if not _live.pop(self, False) or self._session is None:
            return
        where = self._device.number, self._address
        if self.tensor_id and lib.og_tensor_id_at(*where) == self.tensor_id:
            lib.og_set_tensor_id(*where, 0)
        self._emit(self._session, "Free", None if self.tensor_id else self._metadata)

    def _emit(self, session: Session, verb: str, metadata: dict[str, Any] | None) -> None:
        fields = {
            "memory_addr": self._address,
            "memory_size": self._size,
            "tensor_id": self.tensor_id or None,
            "op_name": verb,
            "metadata": metadata,
        }
        session.emit(f"{self._level}_{verb.lower()}", self._device, fields)


def close_all(entries: Iterable[Entry]) -> None:
    for entry in entries:
        entry.close()


@_exclusive
def announce_all(session: Session) -> None:
    """In the order of allocation, so that a segment precedes its blocks."""
    for entry in _live.copy():
        entry.announce(session, before_start=True)


def _unlock_after_fork() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_unlock_after_fork)
