"""Sharing registers among the values of a straight-line program, for backends that run one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple


class RegisterUse(NamedTuple):
    """The values that one instruction writes and reads, by any numbers."""

    result: int | None
    arguments: Sequence[int]
    in_place: bool = True
    """Whether the result may take the register of an argument that is not read again."""
    pool: Hashable = None
    """Only results of one pool share a register."""


def allocate_registers(
    uses: Sequence[RegisterUse], fixed: Mapping[int, int], first: int
) -> dict[int, int]:
    """Each result's register: the one in `fixed`, or else one of few, numbered from `first`."""
    last_reads = {value: index for index, use in enumerate(uses) for value in use.arguments}
    pools = {use.result: use.pool for use in uses if use.result not in fixed}
    free: dict[Hashable, list[int]] = defaultdict(list)
    registers, unused = dict(fixed), first
    for index, use in enumerate(uses):
        ending = [v for v in dict.fromkeys(use.arguments) if v in pools and last_reads[v] == index]
        for value in ending if use.in_place else ():
            free[pools[value]].append(registers[value])
        if use.result is not None and use.result not in registers:
            if not free[use.pool]:
                free[use.pool].append(unused)
                unused += 1
            registers[use.result] = free[use.pool].pop()
        for value in () if use.in_place else ending:
            free[pools[value]].append(registers[value])
    return registers
