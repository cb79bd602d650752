"""Writing SVG. Styles are attributes and nothing has an id, so pictures can share a page."""

from __future__ import annotations

from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, tostring

from opgraph.formatting import columns
from opgraph.ir.text import printable

FONT_SIZE = 11
LETTER_WIDTH = 0.61 * FONT_SIZE  # the usual monospaced fonts are no wider
LINE_HEIGHT = 14
MARGIN = 16
INK, FAINT_INK, LINE = "#1f2933", "#52606d", "#8792a0"


def new_picture(width: float, height: float) -> Element:
    """A white canvas, as a notebook's theme may be dark."""
    width, height = round(width), round(height)
    picture = Element(
        "svg",
        {"font-family": "Menlo, Consolas, 'DejaVu Sans Mono', monospace"},
        xmlns="http://www.w3.org/2000/svg",
        width=str(width),
        height=str(height),
        viewBox=f"0 0 {width} {height}",
        fill=INK,
    )
    picture.set("font-size", str(FONT_SIZE))
    add(picture, "rect", width=width, height=height, fill="white")
    return picture


def add(parent: Element, tag: str, text: str = "", **attributes: str | float) -> Element:
    """Append an element. An underscore in an attribute's name stands for a hyphen."""
    element = SubElement(parent, tag)
    element.text = printable(text)
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), value if isinstance(value, str) else _number(value))
    return element


def add_group(parent: Element, hover: Iterable[str]) -> Element:
    """Append a group that shows the lines of `hover` under the pointer."""
    group = SubElement(parent, "g")
    SubElement(group, "title").text = "\n".join(map(printable, hover))
    return group


def text_width(text: str) -> float:
    return columns(printable(text)) * LETTER_WIDTH


def to_text(picture: Element) -> str:
    return tostring(picture, "unicode")


def _number(value: float) -> str:
    return f"{value:.2f}".removesuffix(".00")
