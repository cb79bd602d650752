"""Reading a saved log, ours or tensorflow_musa_extension's, among whatever else was printed."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any

from opgraph.errors import ArgumentError
from opgraph.tracing.events import Event
from opgraph.tracing.fields import FieldChecker

# A bare NaN becomes text, so that what is written from an event is JSON again.
_decode = json.JSONDecoder(strict=False, parse_constant=str).raw_decode
_BATCH_CHARACTERS = 1 << 15
_PREFIX = re.compile(r"\[\w+_TELEMETRY\] ")
_EVENT_START = re.compile(r'\{\s*"(?:timestamp_ns|event_type)"')
_SHUTDOWN = re.compile(r"\[MUSA Telemetry\] Shutdown\D+(\d{1,20})\D+(\d{1,20})")


class Log:
    """The events of a file, read as they are asked for. The counts are those of the last pass."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path
        self.other_lines = self.damaged_lines = 0
        self.first_damage = ""
        self._checker = FieldChecker()

    def __iter__(self) -> Iterator[Event]:
        self.other_lines, self.damaged_lines, self.first_damage = 0, 0, ""
        number, is_empty = 1, True
        for lines in self._batches():
            events = self._read_at_once(lines) or [*self._read_singly(lines, number)]
            number, is_empty = number + len(lines), is_empty and not events
            yield from events
        if is_empty:
            found = f"none; {self.first_damage}" if self.first_damage else "none"
            raise ArgumentError(
                f"expected telemetry events as JSON Lines in UTF-8 in {self.path}, found {found}"
            )

    def _batches(self) -> Iterator[list[str]]:
        try:
            with open(self.path, encoding="utf-8-sig", errors="replace") as file:
                while lines := file.readlines(_BATCH_CHARACTERS):
                    yield lines
        except OSError as error:
            message = f"expected a log that can be read at {self.path}: {error.strerror}"
            raise ArgumentError(message) from None

    def _read_at_once(self, lines: list[str]) -> list[Event] | None:
        """The quick way, for lines that are all familiar events."""
        text = "".join(lines).removesuffix("\n")
        if prefix := _PREFIX.match(text):
            text = text[prefix.end() :].replace(f"\n{prefix[0]}", "\n")
        if self._checker.knows(text):
            with contextlib.suppress(ValueError, RecursionError):
                events: list[Event] = _decode("[" + text.replace("\n", ",") + "]")[0]
                return events
        return None

    def _read_singly(self, lines: list[str], first_number: int) -> Iterator[Event]:
        for number, line in enumerate(lines, first_number):
            try:
                event, end = _decode(line, start := max(line.find("{"), 0))
                self._checker.check(event, line[start:end])
            except (ValueError, RecursionError):
                end = 0
            else:
                yield event
            if not end or end + 1 < len(line):
                yield from self._salvage(line, end, number)

    def _salvage(self, line: str, position: int, number: int) -> Iterator[Event]:
        """An event may share its line with other output, or with one that a crash cut short."""
        is_other = not position
        while start := _EVENT_START.search(line, position):
            is_other, position = False, start.end()
            try:
                event, position = _decode(line, start.start())
                self._checker.check(event, line[start.start() : position])
            except (ValueError, RecursionError) as error:
                if line.endswith("\n"):  # a last line may simply be unfinished
                    self._note_damage(number, error)
            else:
                yield event
        if is_other and (counts := _SHUTDOWN.search(line)):
            closing: Any = {"events_logged": int(counts[1]), "events_dropped": int(counts[2])}
            yield {"event_type": "telemetry_stop", "metadata": closing}
        elif is_other and line.strip() and line.endswith("\n"):
            self.other_lines += 1

    def _note_damage(self, number: int, error: Exception) -> None:
        self.damaged_lines += 1
        is_syntax = isinstance(error, json.JSONDecodeError | RecursionError)
        cause = "it is not whole JSON" if is_syntax else error
        self.first_damage = self.first_damage or f"line {number}: {cause}"
