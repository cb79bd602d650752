"""The options of `compile` and `Context` that the runtime takes for itself, on every backend."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import attrs

from opgraph.errors import ArgumentError

_SWITCH_WORDS = {"1": True, "true": True, "on": True, "0": False, "false": False, "off": False}


@attrs.frozen
class Settings:
    """A switch that is not given is read from OPGRAPH_ and its name in capitals."""

    fallback: str | None = None
    capture: bool = True
    copy_stream: bool = False
    pinned_feed: bool = True
    sync_each_node: bool = False


def split_settings(options: Mapping[str, Any]) -> tuple[Settings, dict[str, Any]]:
    """The runtime's settings, and the options that are left for the backend."""
    rest, chosen = dict(options), {}
    for field in attrs.fields(Settings):
        value = rest.pop(field.name, None)
        if isinstance(field.default, bool):
            value = read_switch(field.name, value, f"OPGRAPH_{field.name.upper()}")
        if value is not None:
            chosen[field.name] = value
    return Settings(**chosen), rest


def read_switch(option: str, given: object, *variables: str) -> bool | None:
    """An option's value if it is given, or else that of the first variable that is set."""
    if given is not None:
        if given not in (True, False):
            raise ArgumentError(f"expected True or False for {option}, found {given!r}")
        return bool(given)
    for variable in variables:
        if word := os.environ.get(variable, "").strip().lower():
            if word not in _SWITCH_WORDS:
                raise ArgumentError(f"expected 1 or 0 in {variable}, found {word!r}")
            return _SWITCH_WORDS[word]
    return None
