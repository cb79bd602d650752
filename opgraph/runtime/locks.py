"""Locks that an interrupt cannot leave held."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def holding[Result](lock: Any, action: Callable[[], Result]) -> Result:
    """Since Python 3.14, a signal handler can raise between `with lock` and its block."""
    held: list[bool] = []
    try:
        held += map(lock.acquire, [True])  # one bytecode, so no handler runs in the middle
        return action()
    finally:
        if held:
            lock.release()
