"""Chrome's trace event format, which ui.perfetto.dev opens, written as it is made."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any, TextIO

Track = tuple[int, int]


class Trace:
    """Times are whole nanoseconds: a viewer drops a slice that rounding makes overlap another."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._separator = file, ""
        self._processes: dict[str, int] = {}
        self._tracks: dict[tuple[str, str], Track] = {}

    def track(self, process: str, name: str) -> Track:
        if (process, name) not in self._tracks:
            self._tracks[process, name] = track = self._process(process), len(self._tracks) + 1
            self._write(ph="M", name="thread_name", pid=track[0], tid=track[1], args={"name": name})
        return self._tracks[process, name]

    def slice(
        self, track: Track, name: str, category: str, start: int, length: int, args: Any
    ) -> None:
        self._at(track, start, ph="X", name=name, cat=category, dur=length / 1e3, args=args)

    def instant(self, track: Track, name: str, time: int, args: Any) -> None:
        self._at(track, time, ph="i", s="t", name=name, args=args)

    def arrow(self, number: int, start: tuple[Track, int], end: tuple[Track, int]) -> None:
        """Between the slices that hold two moments."""
        self._at(*start, ph="s", name="event", cat="order", id=number)
        self._at(*end, ph="f", bp="e", name="event", cat="order", id=number)

    def counter(self, process: str, name: str, time: int, values: Mapping[str, int]) -> None:
        self._write(ph="C", name=name, pid=self._process(process), ts=time / 1e3, args=values)

    def _process(self, name: str) -> int:
        if name not in self._processes:
            self._processes[name] = number = len(self._processes) + 1
            self._write(ph="M", name="process_name", pid=number, args={"name": name})
        return self._processes[name]

    def _at(self, track: Track, time: int, **fields: Any) -> None:
        self._write(pid=track[0], tid=track[1], ts=time / 1e3, **fields)

    def _write(self, **fields: Any) -> None:
        self._file.write(self._separator + json.dumps(fields))
        self._separator = ",\n"


@contextlib.contextmanager
def write_trace(path: str | os.PathLike[str]) -> Iterator[Trace]:
    with open(path, "w", encoding="ascii") as file:
        file.write('{"traceEvents": [\n')
        yield Trace(file)
        file.write("\n]}\n")
