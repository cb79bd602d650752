"""Showing users' names, which may hold any character."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable


def printable(text: str) -> str:
    """One line, with the characters that would drive a terminal or break XML spelled out."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def suggestion(name: object, known: Iterable[str]) -> str:
    """For the end of a message about an unknown name: the known ones that are like it, if any."""
    import difflib  # slow to import, so only on first use

    similar = difflib.get_close_matches(str(name), known)
    return f"; did you mean {' or '.join(map(repr, similar))}?" if similar else ""


def tally(names: Iterable[str]) -> str:
    """Such as "2 Add, Gelu", in order of first appearance."""
    counts = Counter(names)
    return ", ".join(f"{count} {name}" if count > 1 else name for name, count in counts.items())
