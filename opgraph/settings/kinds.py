"""The types of settings: what each accepts as an option and as a variable's text."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import attrs
import numpy as np

Value = TypeVar("Value", covariant=True)

_SWITCH_WORDS = {
    **dict.fromkeys(("1", "true", "on", "yes"), True),
    **dict.fromkeys(("0", "false", "off", "no"), False),
}


@attrs.frozen
class Kind(Generic[Value]):  # noqa: UP046 (mypy infers no covariance for an attrs class)
    """Both functions refuse with a ValueError, a TypeError or a LookupError."""

    expected: str
    """Completes "expected ..." for a variable."""
    parse: Callable[[str], Value]
    convert: Callable[[Any], Value] | None = None
    """For an option. Without it, an option is text too."""
    expected_option: str = ""


def _switch(given: Any) -> bool:
    if not isinstance(given, int | np.bool) or given not in (0, 1):
        raise ValueError
    return bool(given)


def _path(given: Any) -> str:
    path = os.path.expanduser(os.fsdecode(given))
    if not path or "\0" in path:
        raise ValueError
    return path


SWITCH = Kind("1 or 0", lambda text: _SWITCH_WORDS[text.lower()], _switch, "True or False")
PATH = Kind("a path", _path, _path)


def whole_number(least: int, most: int) -> Kind[int]:
    def convert(given: Any) -> int:
        if isinstance(given, bool) or not least <= operator.index(given) <= most:
            raise ValueError
        return operator.index(given)

    return Kind(f"a whole number from {least} to {most}", lambda text: convert(int(text)), convert)


def choice[Meaning](meanings: Mapping[str, Meaning]) -> Kind[Meaning]:
    """One of the keys, in any case."""
    *others, last = meanings
    lowered = {word.lower(): meaning for word, meaning in meanings.items()}
    return Kind(f"{', '.join(others)} or {last}", lambda text: lowered[text.lower()])


def _levels(text: str) -> tuple[tuple[str, int], ...]:
    pairs = [re.fullmatch(r"\s*([\w.*?]+)\s*=\s*(\d)\s*", part) for part in text.split(",")]
    if None in pairs:
        raise ValueError
    return tuple((pair[1], int(pair[2])) for pair in pairs if pair)


LEVELS = Kind("modules with levels, such as pipeline=1,gelu=2", _levels)
