"""Checks of all that is not arithmetic. A module is a topic, and each `check_*` in it a check."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from opgraph.testing.behaviour import binding, errors, leaks, memory, streams, threads
from opgraph.testing.subject import Subject


def behaviour_checks() -> Iterator[tuple[str, Callable[[Subject], None]]]:
    # Errors come last, because a fault that a backend mishandles can spoil the device.
    for module in (memory, binding, streams, threads, leaks, errors):
        topic = module.__name__.rpartition(".")[2]
        for name, check in vars(module).items():
            if name.startswith("check_"):
                yield f"{topic}/{name.removeprefix('check_')}", check
