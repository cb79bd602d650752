"""One line on a terminal that says how far a long job has come."""

from __future__ import annotations

import contextlib
import shutil
import sys
from collections.abc import Callable, Iterator

from opgraph.formatting import shorten

_CLEAR_LINE = "\r\x1b[K"
_BAR_LENGTH = 20


@contextlib.contextmanager
def progress_line() -> Iterator[Callable[[int, int, str], None]]:
    """Gives `show(done, total, name)`, which is silent off a terminal. Leaving clears the line."""
    if not sys.stderr.isatty():
        yield lambda done, total, name: None
        return
    try:
        yield _show
    finally:
        print(end=_CLEAR_LINE, file=sys.stderr, flush=True)


def _show(done: int, total: int, name: str) -> None:
    bar = "#" * (_BAR_LENGTH * done // max(total, 1))
    line = f"{done}/{total} [{bar:{_BAR_LENGTH}}] {name}"
    width = max(shutil.get_terminal_size().columns - 1, 3)
    print(end=_CLEAR_LINE + shorten(line, width), file=sys.stderr, flush=True)
