"""Special functions that are built from the element-wise primitives."""

from __future__ import annotations

import functools
import math
from typing import Any, ClassVar

import numpy as np

from opgraph.ops.composing import widened
from opgraph.ops.elementwise import Elementwise, exp, maximum, per_element, where
from opgraph.ops.value import Value

_DEGREES = {4: 9, 8: 23}  # by the width of the float
_FITTED_UP_TO = 26.0  # soon after it, erfc leaves the range of float64
_LEAST_T = 2 / (2 + _FITTED_UP_TO)
_MIDDLE_T, _HALF_RANGE = (1 + _LEAST_T) / 2, (1 - _LEAST_T) / 2


@functools.cache
def _tail_polynomial(degree: int) -> list[float]:
    """erfc(z) * exp(z * z) / t with t = 2 / (2 + z) mapped to [-1, 1], highest power first."""

    def tail(mapped: Any) -> Any:
        t = _MIDDLE_T + _HALF_RANGE * mapped
        z = 2 / t - 2
        return per_element(math.erfc)(z) * np.exp(z * z) / t

    chebyshev = np.polynomial.chebyshev
    return [*map(float, chebyshev.cheb2poly(chebyshev.chebinterpolate(tail, degree))[::-1])]


class Erfc(Elementwise):
    """1 - erf(x), which stays accurate where it is close to 0."""

    function = per_element(math.erfc)
    coarse: ClassVar[bool] = True

    def decompose(self, x: Value) -> Value:
        wide = widened(x)
        t = maximum(2 / (2 + abs(wide)), _LEAST_T / 2)
        mapped = (t - _MIDDLE_T) * (1 / _HALF_RANGE)
        first, second, *others = _tail_polynomial(_DEGREES[wide.dtype.itemsize])
        total = mapped * first + second
        for coefficient in others:
            total = total * mapped + coefficient
        tail = exp(-(wide * wide)) * t * total
        return where(wide < 0, 2 - tail, tail).astype(x.dtype)


erfc = Erfc()
