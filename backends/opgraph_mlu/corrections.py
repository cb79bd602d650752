"""opgraph's meaning for the floats that CNNL's manual leaves out of a function's domain."""

from __future__ import annotations

import math
from collections.abc import Callable

import opgraph as og
from opgraph import ops
from opgraph.expansions import Remedy, arithmetic, direct
from opgraph_mlu import angles, scans

Value = og.Value


def _log(operation: og.Operation, x: Value) -> Value:
    return ops.where(x > 0, direct(operation, x), ops.where(x == 0, -math.inf, math.nan))


def _log1p(operation: og.Operation, x: Value) -> Value:
    result = ops.where((x > -0.5) & (x < 1e10), direct(operation, x), ops.log(1 + x))
    return ops.where(abs(x) < 1e-10, x, result)


def _power(operation: og.Operation, base: Value, exponent: Value) -> Value:
    """cnnlPow takes exponents of up to 2^24. Larger ones are all even."""
    huge = ops.where(abs(base) == 1, 1, ops.exp(exponent * ops.log(abs(base))))
    result = ops.where(abs(exponent) > 2**24, huge, direct(operation, base, exponent))
    return ops.where((exponent == 0) | (base == 1), 1, result)


def _hyperbolic(operation: og.Operation, x: Value) -> Value:
    """From where e^x overflows and its half does not."""
    root = ops.exp(abs(x) * 0.5)
    factor = ops.where(x < 0, -0.5, 0.5) if isinstance(operation, ops.Sinh) else 0.5
    return ops.where(abs(x) > 88, root * factor * root, direct(operation, x))


def _inverse_hyperbolic(operation: og.Operation, x: Value) -> Value:
    """From where the square overflows."""
    size = ops.log(abs(x)) + math.log(2)
    below = -size if isinstance(operation, ops.Asinh) else math.nan
    return ops.where(abs(x) > 1e18, ops.where(x < 0, below, size), direct(operation, x))


def keeping_nan(x: Value, largest: Callable[[Value], Value], result: Value) -> Value:
    """CNNL's reductions and pools may skip a NaN, so a second one looks for them."""
    return ops.where(largest((x != x).astype("float32")) > 0, math.nan, result)


def _extreme(operation: ops.Reduction, x: Value) -> Value:
    largest = ops.Max(operation.axes, operation.keepdims)
    return keeping_nan(x, lambda flags: direct(largest, flags), direct(operation, x))


CORRECTIONS: dict[type, Remedy] = {
    **{kind: arithmetic.CORRECTIONS[kind] for kind in (ops.Sign, ops.Round, ops.Gelu, ops.Silu)},
    ops.Log: _log,
    ops.Log1p: _log1p,
    ops.Power: _power,
    ops.Relu: lambda operation, x: abs(direct(operation, x)),  # the call may keep -0.0
    ops.Cumsum: scans.running_sum,
    ops.Cumprod: scans.running_product,
    **dict.fromkeys((ops.Sin, ops.Cos, ops.Tan), angles.periodic),
    **dict.fromkeys((ops.Sinh, ops.Cosh), _hyperbolic),
    **dict.fromkeys((ops.Asinh, ops.Acosh), _inverse_hyperbolic),
    **dict.fromkeys((ops.Max, ops.Min), _extreme),
}
