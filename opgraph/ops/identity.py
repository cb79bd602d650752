"""Telling when two operations compute the same."""

from __future__ import annotations

import copyreg
from collections.abc import Hashable
from typing import Any

from opgraph.ops.operation import Operation


def is_built_in(operation: Operation) -> bool:
    return type(operation).__module__.startswith("opgraph.ops.")


def key_of(operation: Operation) -> Hashable:
    """Equal only for operations that compute the same. It is valid while `operation` lives.

    A user's class may inherit an `==` that knows nothing of its parameters, so its instances are
    compared by all that they hold.
    """
    if is_built_in(operation):
        try:
            hash(operation)
        except TypeError:
            return id(operation)
        return operation
    slots: list[str] = copyreg._slotnames(type(operation))  # type: ignore[attr-defined]
    held = {**getattr(operation, "__dict__", {}), **{n: getattr(operation, n, None) for n in slots}}
    return type(operation), *((name, _plain(value, operation)) for name, value in held.items())


def _plain(value: Any, owner: Operation) -> Hashable:
    if type(value) is tuple:
        return tuple(_plain(item, owner) for item in value)
    if value is None or type(value) in (bool, int, float, str):
        return repr(value)  # which keeps 1, 1.0 and True apart, and 0.0 and -0.0
    return id(owner)
