"""The last steps of assembly: tidying the lines, and sharing scratch registers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import opgraph as og

_COMMUTATIVE = {"add.float32", "multiply.float32"}


class Line(NamedTuple):
    """A call of a tile function. A negative register is a result that has no place yet."""

    function: str
    result: int
    arguments: tuple[int, ...]
    one_column: bool


def tidy(code: Sequence[Line], outputs: Collection[int]) -> list[Line]:
    """Fewer trips to memory. A result stays in the processor's registers if it is the first
    argument of the next line."""
    uses = Counter([*outputs, *(register for line in code for register in line.arguments)])
    lines: list[Line] = []
    for line in code:
        last = lines[-1] if lines else None
        if last and line.function in _COMMUTATIVE and line.arguments[1] == last.result:
            line = line._replace(arguments=line.arguments[::-1])
        inner = lines[-2:]
        if all(uses[each.result] == 1 for each in inner) and (whole := _activation(inner, line)):
            lines[-2:] = [whole]
            continue
        is_only_use = last and line.arguments[0] == last.result and uses[last.result] == 1
        if is_only_use and (merged := _merged(lines, line)):
            lines[-1] = merged
        else:
            lines.append(line)
    return lines


def _merged(lines: Sequence[Line], line: Line) -> Line | None:
    """One line for `line` and the last of `lines`, which makes its first argument."""
    inner = lines[-1]
    if line.function == "mean.float32" and _is_square(inner):
        return line._replace(function="square_mean.float32", arguments=inner.arguments[:1])
    is_pair = {inner.function, line.function} <= _COMMUTATIVE
    if is_pair and inner.one_column == line.one_column and len(lines) > 1:
        waiting = lines[-2].result
        if line.arguments[1] == waiting and waiting not in inner.arguments:
            function = f"{line.function.removesuffix('.float32')}_{inner.function}"
            return line._replace(function=function, arguments=(waiting, *inner.arguments))
    return None


def _activation(inner: Sequence[Line], line: Line) -> Line | None:
    """One line for the three of a leaky ReLU or a softsign."""
    functions = " ".join(each.function.removesuffix(".float32") for each in (*inner, line))
    if functions not in ("less multiply where", "abs add divide"):
        return None
    first, second = inner
    if not first.one_column == second.one_column == line.one_column:
        return None
    x, *others = first.arguments
    is_leaky = bool(others)
    shared = x if is_leaky else first.result
    expected = (first.result, second.result, x) if is_leaky else (x, second.result)
    if line.arguments != expected or shared not in second.arguments:
        return None
    others.append(second.arguments[second.arguments[0] == shared])
    name = "scale_below" if is_leaky else "divide_by_size_plus"
    return line._replace(function=f"{name}.float32", arguments=(x, *others))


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
