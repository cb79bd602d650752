"""Running an op in a dtype that a library has, and casts that it leaves undefined."""

from __future__ import annotations

import functools
from collections.abc import Sequence, Set
from typing import Any

import numpy as np

from opgraph import ops
from opgraph.expansions.obstacle import Remedy, direct
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dtypes import is_float as is_float
from opgraph.ops import Operation, Value
from opgraph.ops.reductions import extremes

_SIGN_BIT = -(2**63)
# The dtypes that hold every value of another, narrowest first.
_WIDER = {
    **dict.fromkeys(("bool", "int8", "uint8", "int16", "uint16"), ("int32", "int64")),
    **dict.fromkeys(("int32", "uint32"), ("int64",)),
    **dict.fromkeys(("float16", "bfloat16"), ("float32", "float64")),
    "float32": ("float64",),
}
_ORDERING = (ops.Less, ops.LessEqual, ops.Greater, ops.GreaterEqual, ops.Argsort)
_SIGN_DEPENDENT = (ops.FloorDivide, ops.RightShift)
_SELECTING = (ops.Maximum, ops.Minimum, ops.Max, ops.Min)


def remedy(operation: Operation, dtype: str, offered: Set[str]) -> Remedy | None:
    """A way to the same result through one of the dtypes `offered`."""
    if wider := [name for name in _WIDER.get(dtype, ()) if name in offered]:
        return functools.partial(computed_as, wider[0])
    if dtype != "uint64" or "int64" not in offered or isinstance(operation, _SIGN_DEPENDENT):
        return None
    if isinstance(operation, _ORDERING + _SELECTING):
        return _ordered_as_signed
    return functools.partial(computed_as, "int64")  # the others are blind to the sign


def computed_as(dtype: str, operation: Any, *inputs: Value) -> Value:
    """The operation on operands cast to `dtype`, with its result cast back."""
    is_indexed = isinstance(operation, ops.Gather | ops.Scatter)
    selector = 1 if is_indexed else 0 if isinstance(operation, ops.Where) else None
    result: Value = operation(
        *(x if i == selector else x.astype(dtype) for i, x in enumerate(inputs))
    )
    own = operation.infer_shape([x.desc for x in inputs])[0].dtype
    if isinstance(operation, ops.Max | ops.Min) and not is_float(own):
        result = ops.clip(result, *map(int, extremes(own)))  # of nothing, it is the wider limit
    return result.astype(own)


def _ordered_as_signed(operation: Any, *inputs: Value) -> Value:
    result: Value = operation(*(x.astype("int64") ^ _SIGN_BIT for x in inputs))
    return (result ^ _SIGN_BIT).astype("uint64") if isinstance(operation, _SELECTING) else result


def saturate(operation: ops.Cast, x: Value) -> Value:
    """For a cast that makes NaN 0, but is undefined beyond the integer's range."""
    dtype, limits = operation.dtype, np.iinfo(operation.dtype)
    if x.dtype.itemsize < 4:
        return x.astype("float32").astype(dtype)
    if dtype.name == "uint32":
        return ops.clip(x.astype("int64"), 0, limits.max).astype(dtype)
    if dtype.name == "uint64":
        is_high = x >= 2.0**63
        low = ops.where(is_high, x - 2.0**63, ops.maximum(x, 0)).astype("int64")
        return ops.where(is_high, low | _SIGN_BIT, low).astype(dtype)
    top = x.dtype.type(limits.max)
    if int(top) > limits.max:
        top = np.nextafter(top, x.dtype.type(0))
    carrier = ops.Cast("int64" if dtype.itemsize == 8 else "int32")
    result = direct(carrier, ops.clip(x, float(limits.min), top))
    if int(top) < limits.max:
        result = ops.where(x > top, limits.max, result)
    return result.astype(dtype)


def is_copy(operation: Operation, inputs: Sequence[TensorDesc]) -> bool:
    """Whether it only moves bytes. A narrowing integer cast moves the low ones."""
    if type(operation) is not ops.Cast:
        return type(operation) in (ops.Copy, ops.Bitcast)
    source, target = inputs[0].dtype, operation.dtype
    narrows = source.kind in "iu" and target.kind in "iu" and target.itemsize <= source.itemsize
    return narrows or source == target
