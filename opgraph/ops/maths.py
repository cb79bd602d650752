"""Element-wise maths, logic and bit operations beyond plain arithmetic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from opgraph.errors import DTypeError
from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dtypes import Array, DType, DTypeLike
from opgraph.ir.origin import blame_call
from opgraph.ops.elementwise import Binary, Elementwise
from opgraph.ops.value import Value


class Floor(Elementwise):
    function = np.floor


class Ceil(Elementwise):
    function = np.ceil


class Round(Elementwise):
    """To the nearest integer, and from halfway to the even one."""

    function = np.rint


class Sin(Elementwise):
    function = np.sin


class Cos(Elementwise):
    function = np.cos


class Tan(Elementwise):
    function = np.tan


class Asin(Elementwise):
    function = np.arcsin


class Acos(Elementwise):
    function = np.arccos


class Atan(Elementwise):
    function = np.arctan


class Sinh(Elementwise):
    function = np.sinh


class Cosh(Elementwise):
    function = np.cosh


class Asinh(Elementwise):
    function = np.arcsinh


class Acosh(Elementwise):
    function = np.arccosh


class Atanh(Elementwise):
    function = np.arctanh


class Expm1(Elementwise):
    function = np.expm1


class Log1p(Elementwise):
    function = np.log1p


class LeftShift(Binary):
    """A negative count, or one of the dtype's width or more, gives 0."""

    function, kinds = np.left_shift, ("integer",)


class RightShift(Binary):
    """Fills with the sign. A negative count, or the dtype's width or more, leaves only that."""

    function, kinds = np.right_shift, ("integer",)


@attrs.frozen
class Bitcast(Elementwise):
    """The same bits as another dtype of the same width."""

    dtype: DType = attrs.field(converter=dtypes.as_dtype)

    def result_dtype(self, descs: Sequence[TensorDesc]) -> DType:
        if descs[0].dtype.itemsize != self.dtype.itemsize:
            raise DTypeError(f"expected a dtype as wide as {descs[0].dtype}, found {self.dtype}")
        return self.dtype

    def reference(self, *arrays: Array) -> Array:
        return arrays[0].view(self.dtype)


floor, ceil, round, expm1, log1p = Floor(), Ceil(), Round(), Expm1(), Log1p()
sin, cos, tan, asin, acos, atan = Sin(), Cos(), Tan(), Asin(), Acos(), Atan()
sinh, cosh, asinh, acosh, atanh = Sinh(), Cosh(), Asinh(), Acosh(), Atanh()
left_shift, right_shift = LeftShift(), RightShift()


@blame_call("bitcast")
def bitcast(x: Value, dtype: DTypeLike) -> Value:
    """The bits of `x` as `dtype`, which has the same width."""
    return Bitcast(dtype)(x)


def reciprocal(x: Value) -> Value:
    """1 / x."""
    return 1 / x


def isnan(x: Value) -> Value:
    """Whether each element is NaN."""
    return x != x


def isinf(x: Value) -> Value:
    """Whether each element is infinite."""
    return abs(x) == math.inf


def _truth(x: Any) -> Any:
    return x.astype("bool") if isinstance(x, Value) else np.asarray(x, bool)


def logical_and(a: Any, b: Any) -> Value:
    """Whether both are non-zero."""
    result: Value = _truth(a) & _truth(b)
    return result


def logical_or(a: Any, b: Any) -> Value:
    """Whether either is non-zero."""
    result: Value = _truth(a) | _truth(b)
    return result


def logical_xor(a: Any, b: Any) -> Value:
    """Whether exactly one is non-zero."""
    result: Value = _truth(a) ^ _truth(b)
    return result


def logical_not(x: Value) -> Value:
    """Whether each element is zero."""
    return ~x.astype("bool")
