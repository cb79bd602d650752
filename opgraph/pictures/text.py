"""The wording that pictures and reports share."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Sequence

from opgraph import ops
from opgraph.ir.text import printable as printable
from opgraph.ir.text import tally as tally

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


def short_name(operation: ops.Operation) -> str:
    return "matmul+fused" if isinstance(operation, ops.FusedMatmul) else operation.name


def members(operation: ops.Operation) -> list[str]:
    """The operations of a fused program, in order. Any other operation has none."""
    if isinstance(operation, ops.FusedMatmul):
        return [operation.matmul.name, *members(operation.epilogue)]
    if isinstance(operation, ops.Fused):
        return [step.operation.name for step in operation.instructions]
    return []
