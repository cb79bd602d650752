"""Running Python's signal handlers, such as that of Ctrl-C, in the middle of a native run."""

from __future__ import annotations

from typing import NoReturn

from opgraph.runtime._native import ffi

_raised: list[BaseException] = []


def raise_interruption() -> NoReturn:
    """Raise what the handler that stopped the run did."""
    raise _raised.pop()


def og_run_signal_handlers() -> int:
    """Entering any Python function runs them."""
    return 0


ffi.def_extern(error=1, onerror=lambda _, error, __: _raised.append(error))(og_run_signal_handlers)
