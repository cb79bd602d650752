"""opgraph's element-wise meaning, where a library's differs or is undefined."""

from __future__ import annotations

from typing import Any

from opgraph import ops
from opgraph.expansions.obstacle import Remedy, direct
from opgraph.ir.dtypes import DType, is_float
from opgraph.ops import Operation, Value

GATE_FLOOR = -200.0
"""Below it GELU and SiLU are 0 in every dtype of at most 32 bits."""


def _spread(a: Value, b: Value) -> Value:
    """For the ops that broadcast only their second operand."""
    return ops.broadcast_to(a, ops.Equal().infer_shape([a.desc, b.desc])[0].shape)


def _integer_floor_divide(operation: Operation, a: Value, b: Value) -> Value:
    is_special = (b == 0) | (b == -1)  # the lowest integer over -1 overflows
    return ops.where(is_special, a * b, direct(operation, a, ops.where(is_special, 1, b)))


def _integer_mod(_: Operation, a: Value, b: Value) -> Value:
    return ops.where(b == 0, 0, a - a // b * b)


def _trunc_divide(_: Operation, a: Value, b: Value) -> Value:
    floor = a // b
    was_lowered = (floor < 0) & (floor * b != a)
    return floor + was_lowered.astype(a.dtype)


def _integer_fmod(_: Operation, a: Value, b: Value) -> Value:
    return ops.where(b == 0, 0, a - ops.trunc_divide(a, b) * b)


def _float_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """From the exact remainder: floor(a / b) is too large where the quotient rounds up."""
    a, b = a.astype("float64"), b.astype("float64")
    rest = ops.fmod(a, b)
    crosses = (rest != 0) & ((rest < 0) != (b < 0))
    quotient = ops.round((a - rest) / b - crosses.astype("float64"))
    quotient = ops.where(b == 0, a / b, ops.where(quotient == 0, a / b * 0, quotient))
    zero = ops.where(b < 0, -0.0, abs(rest))
    return quotient, ops.where(crosses, rest + b, ops.where(rest == 0, zero, rest))


def _integer_power(_: Operation, base: Value, exponent: Value) -> Value:
    """By squaring, since a library's may saturate. Only 1 and -1 have negative powers."""
    dtype, is_signed = base.dtype, base.dtype.kind == "i"
    square, bits = (x.astype("int64" if dtype.itemsize == 8 else "int32") for x in (base, exponent))
    width = 8 * dtype.itemsize
    result = ops.where((bits & 1) != 0, square, 1)
    for bit in range(1, width - is_signed):
        square = square * square
        is_set = bits < 0 if bit == 8 * bits.dtype.itemsize - 1 else (bits & 2**bit) != 0
        result = ops.where(is_set, result * square, result)
    result = result.astype(dtype)
    return ops.where((exponent < 0) & (abs(base) != 1), 0, result) if is_signed else result


def _shift(operation: Operation, a: Value, count: Value) -> Value:
    last = 8 * a.dtype.itemsize - 1
    is_valid = (count >= 0) & (count <= last)
    result = direct(operation, _spread(a, count), ops.where(is_valid, count, last))
    fills_with_sign = isinstance(operation, ops.RightShift) and a.dtype.kind == "i"
    return result if fills_with_sign else ops.where(is_valid, result, 0)


def _round(operation: Operation, x: Value) -> Value:
    """For a call that drops the sign of a zero."""
    return ops.where(abs(x) <= 0.5, x * 0, direct(operation, x))


def _gated(operation: Operation, x: Value) -> Value:
    """The usual formulas give NaN at -inf."""
    return direct(operation, ops.maximum(x, GATE_FLOOR))


_Table = dict[type, Remedy]

# For calls that are right but for some values.
CORRECTIONS: _Table = {
    ops.FloorDivide: _integer_floor_divide,
    ops.Fmod: lambda operation, a, b: direct(operation, _spread(a, b), b),
    ops.LeftShift: _shift,
    ops.RightShift: _shift,
    ops.Sign: lambda operation, x: ops.where(x != x, x, direct(operation, x)),
    ops.Round: _round,
    ops.Gelu: _gated,
    ops.Silu: _gated,
}

_ANY: _Table = {ops.Clip: lambda _, x, low, high: ops.minimum(ops.maximum(x, low), high)}
_FLOAT: _Table = {
    **_ANY,
    ops.FloorDivide: lambda _, a, b: _float_divmod(a, b)[0].astype(a.dtype),
    ops.Mod: lambda _, a, b: _float_divmod(a, b)[1].astype(a.dtype),
}
_SIGNED: _Table = {
    **_ANY,
    ops.Mod: _integer_mod,
    ops.Fmod: _integer_fmod,
    ops.TruncDivide: _trunc_divide,
    ops.Power: _integer_power,
}
_UNSIGNED: _Table = {
    **_SIGNED,
    ops.Abs: lambda _, x: x,
    ops.Relu: lambda _, x: x,
    ops.Sign: lambda _, x: (x != 0).astype(x.dtype),
    ops.TruncDivide: lambda _, a, b: a // b,
}


def composition(kind: type[Any], dtype: DType) -> Remedy | None:
    """For an op that is always built from others in this dtype."""
    if kind is ops.Relu and dtype.name == "float64":
        return lambda _, x: ops.maximum(x, 0)
    table = _FLOAT if is_float(dtype) else _SIGNED if dtype.kind == "i" else _UNSIGNED
    return table.get(kind)
