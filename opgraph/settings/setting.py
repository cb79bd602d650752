"""One setting, and how its value is found."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Generic

import attrs

from opgraph.errors import ArgumentError
from opgraph.settings.kinds import Kind, Value


@attrs.frozen
class Setting(Generic[Value]):  # noqa: UP046 (as for Kind)
    """A value that comes from an option, or else from a variable, or else is the default."""

    name: str
    kind: Kind[Value]
    default: Value
    meaning: str
    is_option: bool = attrs.field(default=True, kw_only=True)
    """Whether `compile` and `Context` take it by name."""
    stem: str = attrs.field(
        default=attrs.Factory(lambda self: self.name.upper(), True), kw_only=True
    )
    """What follows the prefix in its variables."""
    shown_default: str = attrs.field(default="", kw_only=True)
    """For the docs, where the default itself says little."""

    @property
    def variable(self) -> str:
        return f"OPGRAPH_{self.stem}"

    def read(self, given: object = None, prefixes: Sequence[str] = ()) -> Value:
        """`given` unless it is None, or else the first variable that is set, OPGRAPH_'s first."""
        if given is not None:
            return self._option(given)
        for variable in (self.variable, *(prefix + self.stem for prefix in prefixes)):
            if text := os.environ.get(variable, "").strip():
                try:
                    return self.kind.parse(text)
                except (ValueError, TypeError, LookupError):
                    message = f"expected {self.kind.expected} in {variable}, found {text!r}"
                    raise ArgumentError(message) from None
        return self.default

    def _option(self, given: object) -> Value:
        try:
            if self.kind.convert:
                return self.kind.convert(given)
            if not isinstance(given, str):
                raise TypeError
            return self.kind.parse(given)
        except (ValueError, TypeError, LookupError):
            expected = self.kind.expected_option or self.kind.expected
            raise ArgumentError(f"expected {expected} for {self.name}, found {given!r}") from None
