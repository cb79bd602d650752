"""The report as a file, which is whole JSON at every moment, so that a crash leaves one too."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any, BinaryIO

import attrs

from opgraph.testing.report import Result


class Journal:
    """Each write ends with the brackets that close the file, and the next goes over them."""

    def __init__(self, file: BinaryIO, about: Mapping[str, Any]) -> None:
        self._file, self._separator = file, b""
        file.write(b'{"about": %s,\n"results": [' % _encoded(about, indent=2))

    def begin(self, name: str) -> None:
        crash = Result(name, "crashed", "the process ended during this check")
        self._close_with(self._entry(crash), f"unfinished: the process ended in {name}")

    def record(self, result: Result) -> None:
        self._file.write(self._entry(result))
        self._separator = b","

    def finish(self, verdict: str) -> None:
        self._close_with(b"", verdict)

    def _entry(self, result: Result) -> bytes:
        return self._separator + b"\n" + _encoded(attrs.asdict(result))

    def _close_with(self, entry: bytes, verdict: str) -> None:
        position = self._file.tell()
        self._file.write(b'%s\n],\n"verdict": %s}\n' % (entry, _encoded(verdict)))
        self._file.truncate()
        self._file.flush()
        self._file.seek(position)


def _encoded(value: Any, indent: int | None = None) -> bytes:
    """Paths in messages would give away the user's name, so the home folder becomes ~."""
    text = json.dumps(value, indent=indent, default=str)
    home = json.dumps(os.path.expanduser("~").rstrip("/"))[1:-1]
    return (text.replace(f"{home}/", "~/") if home else text).encode()
