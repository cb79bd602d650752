"""From a fused program to the register code of csrc/cpu/program.h.

Arithmetic runs in five types. A value of any other dtype is widened before it is used, and a
result is narrowed to its dtype, so fused and unfused nodes round alike.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import attrs

import opgraph as og
from opgraph import ops
from opgraph_cpu.merging import tidy
from opgraph_cpu.registers import Line, encode
from opgraph_cpu.softmax import ExpSumLessOne

_ARITHMETIC_TYPES = {
    **dict.fromkeys(("boolean", "int8", "int16", "int32", "uint8", "uint16"), "int32"),
    **dict.fromkeys(("int64", "uint32"), "int64"),
    **dict.fromkeys(("float16", "bfloat16", "float32"), "float32"),
    "uint64": "uint64",
    "float64": "float64",
}
_COPIES = {1: "uint8_to_uint8", 2: "uint16_to_uint16", 4: "int32_to_int32", 8: "int64_to_int64"}
_BYTES, _STRAIGHT_FROM_BYTES = ("boolean", "int8", "uint8"), ("float32", "int64")

_LOGIC = {ops.BitwiseAnd, ops.BitwiseOr, ops.BitwiseXor, ops.BitwiseNot}
_COMPARISONS = {ops.Equal, ops.NotEqual, ops.Less, ops.LessEqual}
_MIRRORED: dict[type, str] = {ops.Greater: "less", ops.GreaterEqual: "less_equal"}
_ORDERINGS = {*_COMPARISONS, *_MIRRORED}
# What vector/stored.c can do without widening, by the type of the last argument.
_STORED: dict[str, Collection[type]] = {
    "boolean": _LOGIC,
    "float16": {*_ORDERINGS, ops.Abs, ops.Negative, ops.Sign, ops.Where},
    "float32": _ORDERINGS,
    "int64": _ORDERINGS,
}
# These give one of their arguments' values, so their results need no rounding.
_EXACT = {ops.Maximum, ops.Minimum, ops.Relu, ops.Clip, ops.Where, ops.Sign}
_EXACT |= {ops.BitwiseAnd, ops.BitwiseOr, ops.BitwiseXor}
_SUPPORTED = {
    *_COMPARISONS, *_MIRRORED, *_EXACT, ops.Cast, ops.Copy,
    ops.Add, ops.Subtract, ops.Multiply, ops.Divide, ops.Power, ops.Negative, ops.Abs,
    ops.FloorDivide, ops.TruncDivide, ops.Mod, ops.Fmod, ops.BitwiseNot,
    ops.Exp, ops.Log, ops.Sqrt, ops.Rsqrt, ops.Erf, ops.Tanh, ops.Sigmoid, ops.Silu, ops.Gelu,
    ops.Floor, ops.Ceil, ops.Round, ops.Expm1, ops.Log1p, ops.LeftShift, ops.RightShift,
    ops.Sin, ops.Cos, ops.Tan, ops.Asin, ops.Acos, ops.Atan,
    ops.Sinh, ops.Cosh, ops.Asinh, ops.Acosh, ops.Atanh, ops.Bitcast, ops.Cumsum, ops.Cumprod,
    ops.Sum, ops.Prod, ops.Mean, ops.Max, ops.Min, ExpSumLessOne,
}  # fmt: skip


def has_function(operation: ops.Operation) -> bool:
    return type(operation) in _SUPPORTED


def type_name(desc: og.TensorDesc) -> str:
    return "boolean" if desc.dtype.kind == "b" else str(desc.dtype.name)


def copy_function(desc: og.TensorDesc) -> str:
    return _COPIES[desc.dtype.itemsize]


def _is_lone_choice(program: ops.Fused, result_type: str) -> bool:
    """Beside its comparison, a choice is faster in vectors of masks."""
    kinds = [type(step.operation) for step in program.instructions]
    return kinds == [ops.Where] and result_type in ("float32", "int64")


@attrs.define
class _Value:
    desc: og.TensorDesc
    type: str
    one_column: bool
    registers: dict[str, int] = attrs.field(factory=dict)
    """Where it is held exactly, by the type that it has there."""


class Assembler:
    """Operands are registers 0 and up. Results get negative numbers until they are allocated."""

    def __init__(self, program: ops.Fused, inputs: Sequence[og.TensorDesc]) -> None:
        self._program, self._input_count = program, len(inputs)
        descs = program.value_descs(inputs)
        narrow = [desc.shape[-1:] in ((), (1,)) for desc in descs]
        by_rows = program.reduces or len(set(narrow[len(inputs) :])) > 1
        self._values = [
            _Value(desc, type_name(desc), by_rows and is_narrow)
            for desc, is_narrow in zip(descs, narrow, strict=True)
        ]
        self._code: list[Line] = []
        self._stays_stored = all(
            type(step.operation) in _STORED.get(self._values[step.arguments[-1]].type, ())
            for step in program.instructions
        ) or _is_lone_choice(program, self._values[-1].type)

    def given(self, number: int, register: int, unrounded_as: str | None = None) -> None:
        """Say where a value is at the start: in its own dtype, or yet to be rounded to it."""
        value = self._values[number]
        self._define(value, register, unrounded_as or value.type)

    def assemble(self, first_output: int) -> dict[str, str | list[int]]:
        """The kernel attributes, for outputs in the registers from `first_output` on."""
        computed = self._values[self._input_count :]
        for step, result in zip(self._program.instructions, computed, strict=True):
            if not result.registers:
                self._translate(step.operation, [self._values[n] for n in step.arguments], result)
        outputs: dict[int, int] = {}
        for output, number in enumerate(self._program.results, first_output):
            value = self._values[number]
            register = self._as_type(value, value.type)
            if register >= 0 or register in outputs:
                register = self._emit(copy_function(value.desc), [register], value)
            outputs[register] = output
        code = tidy(self._code, outputs)
        return {
            "functions": " ".join(line.function for line in code),
            "code": encode(code, outputs, first_output + len(outputs)),
        }

    def _translate(self, operation: ops.Operation, arguments: list[_Value], result: _Value) -> None:
        kind, name, source = type(operation), operation.name, arguments[-1]
        compute = _ARITHMETIC_TYPES[source.type]
        if kind is ops.Copy or (kind is ops.Cast and source.type == result.type):
            result.registers = dict(source.registers)
            return
        if kind is ops.Bitcast:
            result.registers[result.type] = self._as_type(source, source.type)
            return
        if kind is ops.Cast and source.type in _BYTES and result.type in _STRAIGHT_FROM_BYTES:
            compute = result.type
        is_logic = kind in _LOGIC and all(
            each.registers.keys() == {"boolean"} for each in arguments
        )
        if is_logic or self._stays_stored:
            registers = [self._as_type(each, each.type) for each in arguments]
            if kind in _MIRRORED:
                name, registers = _MIRRORED[kind], registers[::-1]
            function = f"stored_{name}.{source.type}"
            result.registers[result.type] = self._emit(function, registers, result)
            return
        if kind is ops.Cast and (compute, result.type) == ("float32", "float64"):
            result.registers[compute] = self._as_type(source, compute)  # widened once it is used
            return
        if kind is ops.Sum and compute == "float64" and source.registers.keys() == {"float32"}:
            terms = [source.registers["float32"]]
            result.registers[compute] = self._emit("sum.float32_to_float64", terms, result)
            return
        if kind is ops.Cast:
            self._define(result, self._as_type(source, compute), compute)
            return
        if isinstance(operation, ops.Reduction) and "float" not in compute:
            compute = source.type
        types = [compute] * len(arguments)
        mask = "int32" if compute.endswith("32") else "int64"
        if kind is ops.Where:
            types[0] = mask
        registers = list(map(self._as_type, arguments, types))
        if kind in _MIRRORED:
            name, registers = _MIRRORED[kind], registers[::-1]
        elif kind is ops.BitwiseNot and result.type == "boolean":
            name = "logical_not"
        register = self._emit(f"{name}.{compute}", registers, result)
        if kind in _COMPARISONS or kind in _MIRRORED:
            result.registers[mask] = register
        elif kind in _EXACT or name == "logical_not":
            result.registers[compute] = register
        else:
            self._define(result, register, compute)

    def _define(self, value: _Value, register: int, held_as: str) -> None:
        value.registers[value.type] = self._convert(register, held_as, value.type, value)

    def _as_type(self, value: _Value, wanted: str) -> int:
        if wanted not in value.registers:
            wide = _ARITHMETIC_TYPES[value.type]
            held = next((t for t in value.registers if _ARITHMETIC_TYPES[t] == t), None)
            is_straight = value.type in _BYTES and wanted in _STRAIGHT_FROM_BYTES
            if held is None and wanted != wide and not is_straight:
                self._as_type(value, held := wide)
            held = held or value.type
            value.registers[wanted] = self._convert(value.registers[held], held, wanted, value)
        return value.registers[wanted]

    def _convert(self, register: int, source: str, target: str, value: _Value) -> int:
        if source == target:
            return register
        if target.endswith("float16") and not source.startswith("float"):
            # float32 holds every integer that float16 does not overflow on.
            wide = "float32" if target == "float16" else "float64"
            register, source = self._convert(register, source, wide, value), wide
        return self._emit(f"{source}_to_{target}", [register], value)

    def _emit(self, function: str, arguments: Sequence[int], value: _Value) -> int:
        result = -1 - len(self._code)
        self._code.append(Line(function, result, tuple(arguments), value.one_column))
        return result
