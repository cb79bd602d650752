"""Text in a monospaced font: widths, sizes and tables."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Sequence

from opgraph.ir.text import printable

BYTE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")

Rows = Sequence[Sequence[object]]


def columns(text: str) -> int:
    """The width in a monospaced font."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def shorten(text: str, length: int) -> str:
    """Printable and at most `length` long. The middle goes, since paths differ at their ends."""
    text, half = printable(text), (length - 1) // 2
    return text if len(text) <= length else f"{text[:half]}…{text[len(text) - half :]}"


def format_bytes(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, len(BYTE_UNITS) - 1)
    return f"{round(count / 1024**power, 2):g} {BYTE_UNITS[power]}"


def table(rows: Rows, right: Collection[int] = ()) -> str:
    """Indented columns. Those in `right`, and those of integers alone, align to the right."""
    padded = []
    for position, column in enumerate(zip(*rows, strict=True)):
        cells = [printable(str(cell)) for cell in column]
        width = max(map(columns, cells))
        if position in right or all(isinstance(cell, int) for cell in column):
            padded.append([" " * (width - columns(cell)) + cell for cell in cells])
        else:
            padded.append([cell + " " * (width - columns(cell)) for cell in cells])
    return "\n".join("  ".join(["", *row]).rstrip() for row in zip(*padded, strict=True))
