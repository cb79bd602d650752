"""From a fused program to the register code of csrc/gpu/program.h."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import attrs

import opgraph as og
from opgraph import ops

_LOADS_AT_ONCE = 4
_ARGUMENTS = 3


class Line(NamedTuple):
    """Values have their numbers in the fused program. `operands` count the kernel's."""

    function: str
    source: og.TensorDesc
    target: og.TensorDesc
    result: int | None
    arguments: tuple[int, ...] = ()
    operands: tuple[int, ...] = ()


@attrs.frozen
class Code:
    lines: Sequence[Line]
    registers: dict[int, int]

    @property
    def register_count(self) -> int:
        return max(self.registers.values()) + 1

    def attributes(self, prefix: str = "") -> dict[str, str | list[int]]:
        numbers: list[int] = []
        for line in self.lines:
            arguments = [*(self.registers[value] for value in line.arguments), *line.operands]
            numbers += [og.dtype_code(line.source.dtype), og.dtype_code(line.target.dtype)]
            numbers.append(0 if line.result is None else self.registers[line.result])
            numbers += [*arguments, *[0] * (_ARGUMENTS - len(arguments))]
        functions = " ".join(line.function for line in self.lines)
        return {f"{prefix}functions": functions, f"{prefix}code": numbers}


class Assembler:
    def __init__(
        self, operation: ops.Fused | ops.FusedMatmul, inputs: Sequence[og.TensorDesc]
    ) -> None:
        if isinstance(operation, ops.Fused):
            program, first = operation, [_load(desc, at) for at, desc in enumerate(inputs)]
        else:
            (product,) = operation.matmul.infer_shape(inputs[:2])
            loads = [_load(desc, at) for at, desc in enumerate(inputs[2:], 2)]
            program = operation.epilogue
            first = operation.epilogue_inputs(Line("product", inputs[0], product, None), loads)
        descs = program.value_descs([line.target for line in first])
        self._lines = [line._replace(result=value) for value, line in enumerate(first)]
        self._reductions: list[int] = []
        for value, step in enumerate(program.instructions, len(first)):
            source, target = descs[step.arguments[-1]], descs[value]
            function = _function(step.operation, source, target)
            self._lines.append(Line(function, source, target, value, step.arguments))
            if isinstance(step.operation, ops.Reduction):
                self._reductions.append(value)
        self._stores = [
            Line("store", descs[value], descs[value], None, (value,), (operand,))
            for operand, value in enumerate(program.results, len(inputs))
        ]

    def codes(self) -> dict[str, Code]:
        """By the prefix of their attributes."""
        whole = self._in_order(range(len(self._lines)), self._stores)
        codes = {"": Code(whole, _allocate(whole, {}))}
        if self._reductions:
            codes["swept_"] = self._swept()
        return codes

    def _swept(self) -> Code:
        """For a long row, each sweep computes afresh what it needs, except for the reductions."""
        sweeps = [self._in_order(self._needs(value), ()) for value in self._reductions]
        stored = [store.arguments[0] for store in self._stores]
        needed = {
            v for value in stored if value not in self._reductions for v in self._needs(value)
        }
        sweeps.append(self._in_order(sorted(needed), self._stores))
        lines: list[Line] = []
        registers = kept = {value: register for register, value in enumerate(self._reductions)}
        for index, sweep in enumerate(sweeps):
            names = {
                v: v if v in kept else v + index * len(self._lines) for v in range(len(self._lines))
            }
            renamed = [
                line._replace(
                    result=None if line.result is None else names[line.result],
                    arguments=tuple(names[value] for value in line.arguments),
                )
                for line in sweep
            ]
            lines += renamed
            registers = registers | _allocate(renamed, kept)
        return Code(lines, registers)

    def _needs(self, last: int) -> list[int]:
        """The values that lead to `last`, from the inputs and the earlier reductions."""
        needed = {last}
        for value in range(last, -1, -1):
            if value in needed:
                needed.update(set(self._lines[value].arguments).difference(self._reductions))
        return sorted(needed)

    def _in_order(self, values: Collection[int], stores: Iterable[Line]) -> list[Line]:
        """A result is stored at once. Loads are late, to spare registers, but go out in groups."""
        steps = [self._lines[value] for value in values if not self._is_load(value)]
        steps += stores
        steps.sort(key=lambda line: line.arguments[0] if line.result is None else line.result)
        waiting = list(dict.fromkeys(v for s in steps for v in s.arguments if self._is_load(v)))
        lines = []
        for step in steps:
            while set(step.arguments).intersection(waiting):
                lines += [self._lines[value] for value in waiting[:_LOADS_AT_ONCE]]
                del waiting[:_LOADS_AT_ONCE]
            lines.append(step)
        return lines

    def _is_load(self, value: int) -> bool:
        return self._lines[value].function == "load"


def plain_copy(itemsize: int) -> Code:
    """It moves bits, so that even a NaN keeps its own."""
    bits = og.TensorDesc((), f"uint{8 * itemsize}")
    load = _load(bits, 0)._replace(result=0)
    return Code([load, Line("store", bits, bits, None, (0,), (1,))], {0: 0})


def _load(desc: og.TensorDesc, operand: int) -> Line:
    return Line("load", desc, desc, None, operands=(operand,))


def _allocate(lines: Sequence[Line], kept: dict[int, int]) -> dict[int, int]:
    uses = [og.RegisterUse(line.result, line.arguments) for line in lines]
    return og.allocate_registers(uses, kept, len(kept))


def _function(operation: og.Operation, source: og.TensorDesc, target: og.TensorDesc) -> str:
    """Its name in csrc/gpu/functions.def. Every result is also rounded or wrapped to its dtype."""
    match operation:
        case ops.Cast() if target.dtype.kind == "b":
            return "to_bool"
        case ops.Cast() if target.dtype.kind in "iu":
            return "copy" if source.dtype.kind in "biu" else "to_integer"
        case ops.Cast() if target.dtype.itemsize == 2:
            return "copy" if source.dtype.name == "float32" else "to_half"
        case ops.Cast():
            return "to_float" if target.dtype.itemsize == 4 else "to_double"
        case ops.Bitcast():
            return "copy"
        case ops.BitwiseNot() if target.dtype.kind == "b":
            return "logical_not"
    return str(operation.name)
