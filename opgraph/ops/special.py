"""Special functions that are built from the element-wise primitives."""

from __future__ import annotations

import functools
import math
from typing import Any, ClassVar

import numpy as np

from opgraph import ops
from opgraph.ops.composing import widened
from opgraph.ops.elementwise import Elementwise, per_element, where
from opgraph.ops.value import Value

_DEGREES = {4: 9, 8: 23}  # by the width of the float
_FITTED_UP_TO = 26.0  # soon after it, erfc leaves the range of float64
_ZERO_FROM = 28.0
_LEAST_T = 2 / (2 + _FITTED_UP_TO)
_MIDDLE_T, _HALF_RANGE = (1 + _LEAST_T) / 2, (1 - _LEAST_T) / 2


def _gaussian(z: Any, library: Any) -> Any:
    """exp(-z * z). The square of z's leading bits is exact, so no rounding is magnified."""
    leading = library.floor(z * 64) * (1 / 64)
    return library.exp(-(leading * leading)) * library.exp((leading - z) * (leading + z))


@functools.cache
def _tail_polynomial(degree: int) -> list[float]:
    """erfc(z) * exp(z * z) / t with t = 2 / (2 + z) mapped to [-1, 1], highest power first."""

    def tail(mapped: Any) -> Any:
        t = _MIDDLE_T + _HALF_RANGE * mapped
        z = 2 / t - 2
        return per_element(math.erfc)(z) / _gaussian(z, np) / t

    chebyshev = np.polynomial.chebyshev
    return [*map(float, chebyshev.cheb2poly(chebyshev.chebinterpolate(tail, degree))[::-1])]


class Erfc(Elementwise):
    """1 - erf(x), which stays accurate where it is close to 0."""

    function = per_element(math.erfc)
    coarse: ClassVar[bool] = True

    def decompose(self, x: Value) -> Value:
        wide = widened(x)
        z = ops.minimum(abs(wide), _ZERO_FROM)
        t = 2 / (2 + z)
        mapped = (t - _MIDDLE_T) * (1 / _HALF_RANGE)
        first, second, *others = _tail_polynomial(_DEGREES[wide.dtype.itemsize])
        total = mapped * first + second
        for coefficient in others:
            total = total * mapped + coefficient
        tail = t * total * _gaussian(z, ops)
        return where(wide < 0, 2 - tail, tail).astype(x.dtype)


erfc = Erfc()
