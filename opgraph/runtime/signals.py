"""Running Python's signal handlers, such as that of Ctrl-C, in the middle of a native run."""

from __future__ import annotations

from typing import NoReturn

from opgraph.runtime._native import ffi, lib

_raised: list[BaseException] = []


def raise_interruption() -> NoReturn:
    """Raise what the handler that stopped the run did."""
    raise _raised.pop()


def _run_handlers() -> int:
    """Entering any Python function runs them."""
    return 0


_poll = ffi.callback(
    "int(void)", _run_handlers, error=1, onerror=lambda _, error, __: _raised.append(error)
)
lib.og_set_signal_poll(_poll)
