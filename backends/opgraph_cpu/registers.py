"""The last step of assembly: sharing scratch registers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import opgraph as og


class Line(NamedTuple):
    """A call of a tile function. A negative register is a result that has no place yet."""

    function: str
    result: int
    arguments: tuple[int, ...]
    one_column: bool


def _may_overwrite(line: Line) -> bool:
    """A result may take an argument's place, unless their elements can differ in size."""
    return "_to_" not in line.function and not line.function.startswith("stored_")


def encode(code: Sequence[Line], outputs: Mapping[int, int], first_scratch: int) -> list[int]:
    """The "code" attribute. Few scratch registers keep a tile's work in L1."""
    uses = [
        og.RegisterUse(line.result, line.arguments, _may_overwrite(line), line.one_column)
        for line in code
    ]
    places = og.allocate_registers(uses, outputs, first_scratch)
    numbers: list[int] = []
    for line in code:
        registers = [places.get(register, register) for register in line.arguments]
        numbers += [line.one_column, places[line.result], *[*registers, 0, 0, 0][:4]]
    return numbers
