"""The sizes of a product, and lists of them as people type or save them."""

from __future__ import annotations

import csv
import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from opgraph.errors import ArgumentError
from opgraph.formatting import shorten

MAX_FILE_BYTES, MAX_LINE_LENGTH, MAX_SHAPES = 1 << 20, 1 << 15, 1000


class Shape(NamedTuple):
    """A `rows` by `inner` matrix times an `inner` by `columns` one."""

    rows: int
    inner: int
    columns: int

    @property
    def flops(self) -> int:
        return 2 * self.rows * self.inner * self.columns

    @property
    def matrices(self) -> tuple[tuple[int, int], ...]:
        """The two operands' shapes, and the result's."""
        return (self.rows, self.inner), (self.inner, self.columns), (self.rows, self.columns)

    @property
    def elements(self) -> int:
        return sum(height * width for height, width in self.matrices)

    def __str__(self) -> str:
        return "x".join(map(str, self))


# Of the kind that diffusion models multiply: thin, off the tile sizes, or with long sums.
DEFAULT_SHAPES = (
    *(Shape(1280, 2, 320), Shape(1280, 2, 1280), Shape(320, 2, 1280), Shape(640, 2, 1280)),
    *(Shape(640, 4160, 640), Shape(1920, 4160, 640), Shape(1280, 154, 2048)),
    *(Shape(1280, 32, 2048), Shape(5120, 4160, 640), Shape(640, 4160, 2560)),
    *(Shape(1280, 1040, 1280), Shape(3840, 1040, 1280), Shape(2560, 154, 2048)),
    *(Shape(2560, 32, 2048), Shape(10240, 1040, 1280), Shape(1280, 1040, 5120)),
    *(Shape(1536, 8320, 512), Shape(512, 8320, 512)),
)

Order = Sequence[str]
Note = Callable[[str], None]

_NAMES = {
    **dict.fromkeys(("m", "row", "rows"), "rows"),
    **dict.fromkeys(("k", "inner", "depth"), "inner"),
    **dict.fromkeys(("n", "col", "cols", "column", "columns"), "columns"),
}
# With an exponent as numpy.savetxt writes it. "1.000" is left out, as it may be a thousand.
_NUMBER = r"([1-9][0-9]{0,17}(?:\.00?|\.0{4,})?|[1-9](?:\.[0-9]{1,20})?e\+?[01]?[0-9])"
_TRIPLES = [
    re.compile(between.join([_NUMBER] * 3)) for between in (r"\s*[x*]\s*", r"(?:\s*[,;|]\s*|\s+)")
]
_NAMED = re.compile(r"([a-z]+)\s*[=:]\s*")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([, '][0-9]{3})+(\.00?)?")
_COMMENT = re.compile(r"(#(?!n/a|[a-z/0]+[!?])|//).*")  # a spreadsheet's "#REF!" is none
_SUMMARY = re.compile(r"((grand )?totals?|subtotal|sum):?")
_BULLET = re.compile(r"^\s*([-*\u2022]|\d+[.)])\s+")
_PADDING = " \t,;|"


def read_order(names: Sequence[str]) -> Order | None:
    """The dimensions that `names` stand for, if that is each of them once."""
    order = [_NAMES[name] for name in names if name in _NAMES]
    return order if sorted(order) == sorted(Shape._fields) else None


def shapes_in_words(words: Sequence[str], order: Order | None, note: Note) -> list[Shape]:
    """A shell may have cut one shape into several words."""
    groups: list[str] = []
    count = 0
    for word in words:
        is_joined = count % 3 or (groups and not re.search(r"\d", groups[-1]))
        groups.append(f"{groups.pop()} {word}" if is_joined else word)
        count += len(re.findall(r"\d[\d.eE+]*", word))
    return _parse("\n".join(groups), order, note, lambda _: "the command line")


def shapes_in_file(path: Path, order: Order | None, note: Note) -> list[Shape]:
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ArgumentError(f"expected a list of shapes of at most 1 MiB, found more in {path}")
    text = data.decode(json.detect_encoding(data), "replace")
    return _parse(text, order, note, lambda line: f"{path}:{line}" if line else str(path))


def _parse(text: str, order: Order | None, note: Note, place: Callable[[int], str]) -> list[Shape]:
    """`order` overrides the names in the text. Whatever is above a header is a title."""
    lines = [_plain(line) for line in text.splitlines()]
    if any(len(line) > MAX_LINE_LENGTH for line in lines):
        raise ArgumentError(f"expected lines of at most {MAX_LINE_LENGTH} letters in {place(0)}")
    shapes: list[Shape] = []
    header: _Header | None = None
    unread: list[int] = []
    for number, line in enumerate(lines, 1):
        content = _BULLET.sub("", _COMMENT.sub("", line)).rstrip()
        if found := _Header.of(line, content):
            header, unread = found, unread if shapes else []
        elif header and header.is_summary(content):
            note(f"{place(number)} sums up the other rows, and was left out")
        elif not re.search(r"\d", content):
            if shapes and re.search(r"\w", content):
                unread.append(number)
        else:
            try:
                for names, sizes in header.read(content) if header else _triples(content):
                    if not order and names == ["m", "n", "k"]:
                        note("m, n, k were read as rows, columns, inner; --order changes that")
                    fields = order or read_order(names) or Shape._fields
                    shapes.append(Shape(**dict(zip(fields, sizes, strict=True))))
            except ValueError:
                unread.append(number)
        if len(shapes) > MAX_SHAPES or len(unread) > MAX_SHAPES:
            break
    if unread:
        raise ArgumentError(
            "expected three whole sizes above 0, such as 1280x2x320, "
            f"found {shorten(lines[unread[0] - 1].strip(), 60)!r} in {place(unread[0])}"
        )
    if not 0 < len(shapes) <= MAX_SHAPES:
        count = "more" if shapes else "none"
        raise ArgumentError(f"expected 1 to {MAX_SHAPES} shapes, found {count} in {place(0)}")
    return shapes


def _plain(line: str) -> str:
    """Multiplication signs, and full-width digits and punctuation, become ASCII."""
    return re.sub("[\u00d7\u2715]", "x", unicodedata.normalize("NFKC", line).lower())


class _Header(NamedTuple):
    """A row that names the three dimensions, and perhaps other columns too."""

    delimiter: str
    cells: list[str]

    @classmethod
    def of(cls, line: str, content: str) -> _Header | None:
        """A comment counts if it holds nothing but the names."""
        text = content or line.lstrip("#/ \t")
        for delimiter in "\t;|, ":
            cells = _cells(text, delimiter)
            if read_order(cells) and not any(cell.isdecimal() for cell in cells):
                return cls(delimiter, cells) if content or len(cells) == 3 else None
        words = re.split(r"[\sx*,;]+", text.strip("[]()" + _PADDING))
        return cls(" ", words) if len(words) == 3 and read_order(words) else None

    def is_summary(self, line: str) -> bool:
        return any(map(_SUMMARY.fullmatch, _cells(line, self.delimiter)[:1]))

    def read(self, line: str) -> Iterator[tuple[list[str], list[int]]]:
        names = [cell for cell in self.cells if cell in _NAMES]
        cells = _cells(line, self.delimiter)
        picked = [cell for name, cell in zip(self.cells, cells, strict=False) if name in _NAMES]
        picked = [re.sub("[, ']", "", c) if _GROUPED.fullmatch(c) else c for c in picked]
        if not any(cells[len(self.cells) :]) and (sizes := _triple("|".join(picked))):
            yield names, sizes
        elif names == self.cells:
            yield from ((own or names, sizes) for own, sizes in _triples(line))
        else:
            raise ValueError(line)


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return line.split()
    return [c.strip() for c in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _triples(line: str) -> Iterator[tuple[list[str], list[int]]]:
    """Each shape of a line, with the names that it gives its sizes, as in "m=1, k=2, n=3"."""
    line = re.sub(r"^\s*\w+\s*[=:]\s*(?=[\[({])|[\"']", "", line)  # a list pasted from code
    for group in re.split(r"[\[\](){}]", line):
        names = _NAMED.findall(group)
        if names and not (len(names) == 3 and read_order(names)):
            raise ValueError(group)
        group = _NAMED.sub("", group)
        for separator in ("\n", ";", ",", r"\s", r"[\s,;]"):
            pieces = [piece.strip(_PADDING) for piece in re.split(separator, group)]
            triples = [_triple(piece) for piece in pieces if piece]
            if all(triples):
                yield from ((names, sizes) for sizes in triples)
                break
        else:
            raise ValueError(group)


def _triple(text: str) -> list[int]:
    found = next(filter(None, (pattern.fullmatch(text) for pattern in _TRIPLES)), None)
    sizes = list(map(Decimal, found.groups())) if found else []
    return list(map(int, sizes)) if all(size == int(size) for size in sizes) else []
