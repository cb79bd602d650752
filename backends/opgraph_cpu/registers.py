"""The last steps of assembly: merging pairs of lines, and sharing scratch registers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import opgraph as og

# A function's name joins those of its steps. Each later step is commutative, so order is free.
_CHAINS = ["add_add", "add_multiply", "multiply_add", "multiply_multiply", "multiply_multiply_add"]
_MERGED = {f"{chain}.float32" for chain in _CHAINS}


class Line(NamedTuple):
    """A call of a tile function. A negative register is a result that has no place yet."""

    function: str
    result: int
    arguments: tuple[int, ...]
    one_column: bool


def merge_pairs(code: Sequence[Line], outputs: Collection[int]) -> list[Line]:
    """Save a pass over the tile where two cheap lines have a function that does both."""
    uses = Counter([*outputs, *(register for line in code for register in line.arguments)])
    lines: dict[int, Line] = {}
    for line in code:
        for position, register in enumerate(line.arguments):
            first = lines.get(register)
            if first is None or uses[register] > 1:
                continue
            function = f"{first.function.removesuffix('.float32')}_{line.function}"
            if (
                function in _MERGED
                and len(line.arguments) == 2
                and first.one_column == line.one_column
            ):
                arguments = (*first.arguments, line.arguments[1 - position])
            elif line.function == "mean.float32" and _is_square(first):
                function, arguments = "square_mean.float32", first.arguments[:1]
            else:
                continue
            line = line._replace(function=function, arguments=arguments)
            del lines[register]
            break
        lines[line.result] = line
    return list(lines.values())


def _is_square(line: Line) -> bool:
    return line.function == "multiply.float32" and len(set(line.arguments)) == 1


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
