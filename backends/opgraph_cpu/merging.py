"""Merging float32 lines into the functions that do several at once, and round alike."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from opgraph_cpu.registers import Line

type _Pattern = str | tuple[_Pattern, ...]
"""A letter, which stands for a register, or a function and its arguments."""
type _Match = tuple[dict[str, int], tuple[Line, ...]]
"""The register of each letter, and the lines that were matched."""

_COMMUTATIVE = {"add.float32", "multiply.float32"}
# The merged function's arguments are the letters, in their order. The first pattern to fit is used.
# "A" must be the result of the line before, and so already in the processor's registers.
_PATTERNS: dict[str, tuple[_Pattern, ...]] = {
    "square_mean": ("mean", ("multiply", "a", "a")),
    "scale_below": ("where", ("less", "a", "b"), ("multiply", "a", "c"), "a"),
    "choose_below": ("where", ("less", "b", "c"), "a", "b"),
    "divide_by_size_plus": ("divide", "a", ("add", ("abs", "a"), "b")),
    "add_add": ("add", "A", ("add", "b", "c")),
    "add_multiply": ("add", "A", ("multiply", "b", "c")),
    "multiply_add": ("multiply", "A", ("add", "b", "c")),
    "multiply_multiply": ("multiply", "A", ("multiply", "b", "c")),
    "multiply_maximum": ("multiply", "A", ("maximum", "b", "c")),
    "scale_and_add": ("add", ("multiply", "a", "b"), "c"),
}


@functools.cache
def _candidates(function: str, sources: tuple[str, ...]) -> list[str]:
    """The patterns worth trying on a line whose arguments come from these functions."""
    return [
        name
        for name, (last, *operands) in _PATTERNS.items()
        if function == f"{last}.float32"
        and all(isinstance(each, str) or f"{each[0]}.float32" in sources for each in operands)
    ]


def tidy(code: Sequence[Line], outputs: Collection[int]) -> list[Line]:
    """Fewer trips to memory. A result stays in the processor's registers if it is the first
    argument of the next line."""
    uses = Counter([*outputs, *(register for line in code for register in line.arguments)])
    lines: dict[int, Line] = {}
    mergeable: dict[int, Line] = {}
    for line in code:
        if line.function in _COMMUTATIVE and line.arguments[1] == next(reversed(lines), None):
            line = line._replace(arguments=line.arguments[::-1])
        if found := next(_merges(line, lines, mergeable), None):
            line, parts = found
            for part in parts[1:]:
                del lines[part.result]
        lines[line.result] = line
        if uses[line.result] == 1:
            mergeable[line.result] = line
    return list(lines.values())


def _merges(
    line: Line, lines: dict[int, Line], mergeable: dict[int, Line]
) -> Iterator[tuple[Line, tuple[Line, ...]]]:
    """Each line that could stand for `line` and some of the earlier `lines`, with all those."""
    sources = tuple(mergeable[each].function for each in line.arguments if each in mergeable)
    for name in _candidates(line.function, sources):
        for letters, parts in _matches(_PATTERNS[name], line, mergeable, ({}, ())):
            merged = {part.result for part in parts}
            in_hand = next((result for result in reversed(lines) if result not in merged), None)
            is_alike = name == "square_mean" or len({part.one_column for part in parts}) == 1
            if is_alike and letters.get("A", in_hand) == in_hand:
                arguments = tuple(letters[letter] for letter in sorted(letters))
                yield line._replace(function=f"{name}.float32", arguments=arguments), parts


def _matches(
    pattern: tuple[_Pattern, ...], line: Line, mergeable: dict[int, Line], so_far: _Match
) -> Iterator[_Match]:
    function, *operands = pattern
    if line.function != f"{function}.float32":
        return
    for arguments in (line.arguments, line.arguments[::-1])[: 1 + (line.function in _COMMUTATIVE)]:
        found = [(so_far[0], (*so_far[1], line))]
        for operand, register in zip(operands, arguments, strict=True):
            if isinstance(operand, str):
                found = [
                    ({**letters, operand: register}, parts)
                    for letters, parts in found
                    if letters.get(operand, register) == register
                ]
            elif inner := mergeable.get(register):
                found = [new for old in found for new in _matches(operand, inner, mergeable, old)]
            else:
                found = []
        yield from found
