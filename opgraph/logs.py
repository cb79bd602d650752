"""Loggers that do not load `logging`, which is slow, until somebody could be listening."""

from __future__ import annotations

import sys
from functools import partialmethod
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import logging

DEBUG, INFO, WARNING, ERROR = 10, 20, 30, 40  # as in `logging`

names: set[str] = set()
"""Of every Log."""


class Log:
    def __init__(self, name: str) -> None:
        self._name = name
        names.add(name)

    def shows(self, level: int) -> bool:
        """Only warnings and errors are shown in a program that has never imported `logging`."""
        return (level >= WARNING or "logging" in sys.modules) and self._logger().isEnabledFor(level)

    def _write(self, level: int, message: str, *facts: object) -> None:
        if self.shows(level):
            self._logger().log(level, message, *facts, stacklevel=2)

    debug, info = partialmethod(_write, DEBUG), partialmethod(_write, INFO)
    warning, error = partialmethod(_write, WARNING), partialmethod(_write, ERROR)

    def _logger(self) -> logging.Logger:
        import logging

        return logging.getLogger(self._name)
