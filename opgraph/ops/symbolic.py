"""Shape arithmetic: evaluating operations on small integer tensors whose elements are dims."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opgraph import ops
from opgraph.ir import dims, dtypes
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dims import Dim, SymbolicDim
from opgraph.ir.dtypes import Array

_MOST_ELEMENTS = 64


def _is_less(a: Dim, b: Dim) -> bool | None:
    if dims.is_nonnegative(b - a - 1):
        return True
    return False if dims.is_nonnegative(a - b) else None


def _is_equal(a: Dim, b: Dim) -> bool | None:
    if a == b:
        return True
    return False if _is_less(a, b) or _is_less(b, a) else None


def _is_divisor(dim: Dim) -> bool:
    return dim != 0 and dims.is_nonnegative(dim)


def _divide(a: Dim, b: Dim) -> Dim | None:
    exact = dims.exact_quotient(a, b)
    if exact is not None or not _is_divisor(b):
        return exact
    return dims.maximum(a, 0) // b - dims.maximum(-a, 0) // b  # rounds toward zero


# A function gives None where the answer depends on the actual sizes.
_FUNCTIONS: dict[type, Callable[..., Any]] = {
    ops.Add: operator.add,
    ops.Subtract: operator.sub,
    ops.Multiply: operator.mul,
    ops.Negative: operator.neg,
    ops.TruncDivide: _divide,
    ops.FloorDivide: lambda a, b: a // b if _is_divisor(b) else None,
    ops.Mod: lambda a, b: a % b if _is_divisor(b) else None,
    ops.Fmod: lambda a, b: a % b if _is_divisor(b) and dims.is_nonnegative(a) else None,
    ops.Maximum: dims.maximum,
    ops.Minimum: dims.minimum,
    ops.Abs: lambda a: dims.maximum(a, -a),
    ops.Cast: lambda a: a,
    ops.Where: lambda condition, a, b: a if condition else b,
    ops.Equal: _is_equal,
    ops.Less: _is_less,
    ops.Greater: lambda a, b: _is_less(b, a),
    ops.LessEqual: lambda a, b: _is_less(a, b + 1),
    ops.GreaterEqual: lambda a, b: _is_less(b, a + 1),
}
_REDUCERS: dict[type, Callable[[Dim, Dim], Dim]] = {ops.Sum: operator.add, ops.Prod: operator.mul}


def is_symbolic(array: Array) -> bool:
    return array.dtype.kind == "O"


def evaluate_sizes(
    operation: ops.Operation, arrays: Sequence[Array], outputs: Sequence[TensorDesc]
) -> list[Array] | None:
    """The outputs, as object arrays where they still hold a symbol; None if algebra cannot tell."""
    for desc in outputs:
        is_small = isinstance(desc.size, int) and desc.size <= _MOST_ELEMENTS
        is_decision = desc.dtype == dtypes.BOOL and not isinstance(operation, ops.Cast)
        if not (is_small and (is_decision or desc.dtype in (dtypes.INT32, dtypes.INT64))):
            return None
    results = _evaluate(operation, arrays)
    if results is None:
        return None
    if not isinstance(results, list):
        results = [results]
    settled = []
    for result, desc in zip(results, outputs, strict=True):
        array = np.array(result, object).reshape(desc.static_shape)
        if any(item is None for item in array.flat):
            return None
        has_symbol = any(isinstance(item, SymbolicDim) for item in array.flat)
        settled.append(array if has_symbol else dtypes.convert(array, desc.dtype))
    return settled


def _evaluate(operation: ops.Operation, arrays: Sequence[Array]) -> Any:
    if isinstance(operation, ops.Sizes):
        return np.array(operation.sizes, object)
    if operation.is_symbolic:
        return None
    if isinstance(operation, ops.View | ops.Concat):
        return operation.reference(*arrays)
    if type(operation) is ops.Gather and not is_symbolic(arrays[1]):
        return operation.reference(*arrays)
    if function := _FUNCTIONS.get(type(operation)):
        spread = np.broadcast_arrays(*(array.astype(object) for array in arrays))
        return np.array([*map(function, *(array.flat for array in spread))], object)
    if isinstance(operation, ops.Reduction) and type(operation) in _REDUCERS:
        is_total = operation.reduced_axes(arrays[0].ndim) == tuple(range(arrays[0].ndim))
        return functools.reduce(_REDUCERS[type(operation)], arrays[0].flat) if is_total else None
    return None
