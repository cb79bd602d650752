"""How far a float may be from the reference. Integers and bools must equal it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import attrs
import numpy as np

from opgraph.ir import dtypes
from opgraph.ir.dtypes import Array, float_limits
from opgraph.testing.values import Sizes


@attrs.frozen
class Tolerance:
    """`units` epsilons of the dtype that is computed in, times a scale.

    16-bit floats are computed in float32, so they get its bound and one more rounding. That is
    what tells a 16-bit accumulator from a 32-bit one.
    """

    units: float
    scale: Literal["result", "one", "terms"] = "result"
    """The result's size; that or 1, if larger; or the result for the operands' absolute values."""

    def allowed(self, expected: Array, terms: Callable[[], Array]) -> Array:
        own, size = float_limits(expected.dtype), np.abs(expected.astype(dtypes.FLOAT64))
        computed = float_limits(dtypes.accumulator_of(expected.dtype))
        scale = np.maximum(size, 1) if self.scale == "one" else size
        if self.scale == "terms":
            scale = np.minimum(terms().astype(dtypes.FLOAT64), float(own.max))
        allowed = self.units * float(computed.eps) * scale
        if self.units and own.bits < computed.bits:
            allowed = allowed + float(own.eps) * size
        is_subnormal = (size > 0) & (size < float(own.tiny))  # which a device may flush to zero
        return np.asarray(allowed + float(own.tiny) * is_subnormal)


EXACT = Tolerance(0)
QUOTIENT = Tolerance(4)
"""Accelerators divide and take roots by iteration, which may miss the last bits."""
FUNCTION = Tolerance(16)
"""The loosest bound that OpenCL sets on any of these functions."""
FORMULA = Tolerance(64)
"""Several functions in a row, or a long product."""
CANCELLING = Tolerance(64, "one")
"""A formula that subtracts numbers near 1. The two forms of GELU are 60 times as far apart."""
SUM = Tolerance(16, "terms")
"""Any order of summation. Operands rounded to TF32 or HF32 miss it by a factor of 10 or more."""


def first_difference(
    found: Array, expected: Array, tolerance: Tolerance, terms: Callable[[], Array]
) -> tuple[Sizes, str] | None:
    """The first wrong element's place, and what is wrong. The sign of a zero does not count."""
    if found.tobytes() == expected.tobytes():
        return None
    allowed = np.zeros(expected.shape)
    if expected.dtype == dtypes.BOOL:  # a true that is not 1 breaks the kernels that read it
        found, expected = found.view(np.uint8), expected.view(np.uint8)
    if dtypes.is_float(expected.dtype):
        with np.errstate(all="ignore"):
            allowed = np.where(np.isfinite(expected), tolerance.allowed(expected, terms), 0)
            found, expected = found.astype(dtypes.FLOAT64), expected.astype(dtypes.FLOAT64)
            is_same = (found == expected) | (np.isnan(found) & np.isnan(expected))
            is_wrong = ~(is_same | (np.abs(found - expected) <= allowed))
    else:
        is_wrong = found != expected
    if not is_wrong.any():
        return None
    place = tuple(np.argwhere(is_wrong)[0].tolist())
    margin = f" within {allowed[place]:.2g}" if allowed[place] else ""
    return place, (
        f"expected {expected[place]}{margin}, found {found[place]} "
        f"({is_wrong.sum()} of {is_wrong.size} elements are wrong)"
    )
