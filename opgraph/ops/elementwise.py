"""Operations that map each element on its own, with numpy's broadcasting."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import attrs
import numpy as np

from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc, broadcast_shapes
from opgraph.ir.dtypes import Array, DType, DTypeLike, Kind
from opgraph.ir.origin import blame_call
from opgraph.ops.builder import natural_dtype
from opgraph.ops.operation import SameType
from opgraph.ops.value import Value

FLOATS: tuple[Kind, ...] = ("float",)
NUMBERS: tuple[Kind, ...] = ("float", "integer")
BITS: tuple[Kind, ...] = ("bool", "integer")
ANY: tuple[Kind, ...] = ("float", "integer", "bool")


@attrs.frozen
class Elementwise(SameType):
    """A subclass names its numpy function, its arity and the kinds of dtype that it takes."""

    function: ClassVar[Callable[..., Any]]
    arity: ClassVar[int] = 1
    kinds: ClassVar[tuple[Kind, ...]] = FLOATS

    @property
    def input_count(self) -> range:
        return range(self.arity, self.arity + 1)

    def result_dtype(self, descs: Sequence[TensorDesc]) -> DType:
        dtype = self.common_dtype(descs)
        dtypes.require_kind(dtype, *self.kinds)
        return dtype

    def output_descs(self, *descs: TensorDesc) -> list[TensorDesc]:
        shape, dtype = broadcast_shapes(*[desc.shape for desc in descs]), self.result_dtype(descs)
        for desc in descs:
            if desc.shape is shape and desc.dtype == dtype:
                return [desc]
        return [TensorDesc(shape, dtype)]

    def reference(self, *arrays: Array) -> Array:
        dtype = self.result_dtype([TensorDesc.of(array) for array in arrays])
        wide = [a.astype(dtypes.FLOAT64) if dtypes.is_float(a.dtype) else a for a in arrays]
        return np.asarray(type(self).function(*wide)).astype(dtype)

    def __call__(self, *operands: Any, name: str | None = None) -> Value:
        result: Value = super().__call__(*operands, name=name)
        return result


class Binary(Elementwise):
    arity, kinds = 2, NUMBERS


class Comparison(Elementwise):
    arity, kinds = 2, ANY

    def result_dtype(self, descs: Sequence[TensorDesc]) -> DType:
        super().result_dtype(descs)
        return dtypes.BOOL


def per_element(function: Callable[[float], float]) -> Callable[[Array], Array]:
    """For the functions of `math` that numpy lacks."""
    return np.vectorize(function, otypes=[np.float64])


class Add(Binary):
    function = np.add


class Subtract(Binary):
    function = np.subtract


class Multiply(Binary):
    function = np.multiply


class Divide(Binary):
    """Floats only; integers use floor_divide or trunc_divide."""

    function, kinds = np.divide, FLOATS


class FloorDivide(Binary):
    """The quotient rounded down. An integer divided by zero gives 0."""

    function = np.floor_divide


class TruncDivide(Binary):
    """The integer quotient rounded toward zero, as in C. Division by zero gives 0."""

    kinds = ("integer",)

    @staticmethod
    def function(a: Array, b: Array) -> Any:
        return (a - np.fmod(a, b)) // b


class Mod(Binary):
    """The remainder with the divisor's sign. An integer modulo zero gives 0."""

    function = np.mod


class Fmod(Binary):
    """The remainder with the dividend's sign. An integer modulo zero gives 0."""

    function = np.fmod


class Power(Binary):
    """An integer to a negative power is the true result rounded toward zero."""

    @staticmethod
    def function(base: Array, exponent: Array) -> Any:
        if base.dtype.kind != "i":
            return np.power(base, exponent)
        result = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
        return np.where((exponent < 0) & (np.abs(base) != 1), 0, result)


class Maximum(Binary):
    """NaN if either operand is NaN."""

    function, kinds = np.maximum, ANY


class Minimum(Binary):
    """NaN if either operand is NaN."""

    function, kinds = np.minimum, ANY


class Equal(Comparison):
    function = np.equal


class NotEqual(Comparison):
    function = np.not_equal


class Less(Comparison):
    function = np.less


class LessEqual(Comparison):
    function = np.less_equal


class Greater(Comparison):
    function = np.greater


class GreaterEqual(Comparison):
    function = np.greater_equal


class BitwiseAnd(Binary):
    function, kinds = np.bitwise_and, BITS


class BitwiseOr(Binary):
    function, kinds = np.bitwise_or, BITS


class BitwiseXor(Binary):
    function, kinds = np.bitwise_xor, BITS


class BitwiseNot(Elementwise):
    function, kinds = np.invert, BITS


class Negative(Elementwise):
    function, kinds = np.negative, NUMBERS


class Abs(Elementwise):
    function, kinds = np.abs, NUMBERS


class Sign(Elementwise):
    function, kinds = np.sign, NUMBERS


class Exp(Elementwise):
    function = np.exp


class Log(Elementwise):
    function = np.log


class Sqrt(Elementwise):
    function = np.sqrt


class Rsqrt(Elementwise):
    """1 / sqrt(x), by exact operations and not a hardware estimate."""

    @staticmethod
    def function(x: Array) -> Any:
        return 1 / np.sqrt(x)


class Erf(Elementwise):
    function = per_element(math.erf)


class Copy(Elementwise):
    """The same values in memory of their own."""

    function, kinds = np.copy, ANY


class Clip(Elementwise):
    """min(max(x, low), high)."""

    function, arity, kinds = np.clip, 3, NUMBERS


class Where(Elementwise):
    """The second operand where the first is true, else the third."""

    function, arity = np.where, 3

    def constant_dtype(self, position: int, value: Any, peers: Sequence[DType | None]) -> DType:
        if position == 0:
            return dtypes.BOOL
        other = peers[3 - position]
        return natural_dtype(value) if other is None else other

    def result_dtype(self, descs: Sequence[TensorDesc]) -> DType:
        dtypes.require_kind(descs[0].dtype, "bool")
        return self.common_dtype(descs[1:])


@attrs.frozen
class Cast(Elementwise):
    """Floats become integers by truncating and saturating, and NaN becomes 0. Integers wrap."""

    dtype: DType = attrs.field(converter=dtypes.as_dtype)

    def result_dtype(self, descs: Sequence[TensorDesc]) -> DType:
        return self.dtype

    def reference(self, *arrays: Array) -> Array:
        (x,) = arrays
        if not dtypes.is_float(x.dtype) or dtypes.kind_of(self.dtype) != "integer":
            return x.astype(self.dtype)
        x, limits = x.astype(dtypes.FLOAT64), np.iinfo(self.dtype)
        result = np.where((x > limits.min) & (x < limits.max), x, 0).astype(self.dtype)
        result[x <= limits.min], result[x >= limits.max] = limits.min, limits.max
        return result


add, subtract, multiply, divide, power = Add(), Subtract(), Multiply(), Divide(), Power()
floor_divide, trunc_divide, mod, fmod = FloorDivide(), TruncDivide(), Mod(), Fmod()
maximum, minimum, negative, abs, sign = Maximum(), Minimum(), Negative(), Abs(), Sign()
equal, not_equal, less, less_equal = Equal(), NotEqual(), Less(), LessEqual()
greater, greater_equal = Greater(), GreaterEqual()
bitwise_and, bitwise_or = BitwiseAnd(), BitwiseOr()
bitwise_xor, bitwise_not = BitwiseXor(), BitwiseNot()
exp, log, sqrt, rsqrt, erf = Exp(), Log(), Sqrt(), Rsqrt(), Erf()


def cast(x: Value, dtype: DTypeLike) -> Value:
    """`x` as `dtype`; see Cast."""
    with blame_call("cast"):
        operation = Cast(dtype)
    return x if isinstance(x, Value) and x.dtype == operation.dtype else operation(x)


def where(condition: Any, a: Any, b: Any) -> Value:
    """`a` where `condition` is true, else `b`."""
    if isinstance(condition, Value) and not isinstance(a, Value) and not isinstance(b, Value):
        # Let the array, or else the float, of the two decide the dtype.
        with blame_call("where"):
            lead = max(a, b, key=lambda v: (dtypes.is_float(natural_dtype(v)), hasattr(v, "dtype")))
            a, b = (condition.builder.constant(v, natural_dtype(lead)) for v in (a, b))
    return Where()(condition, a, b)


def clip(x: Value, low: Any = None, high: Any = None) -> Value:
    """`x` limited to [low, high]. Either bound may be None."""
    if low is None:
        return x if high is None else minimum(x, high)
    return maximum(x, low) if high is None else Clip()(x, low, high)
