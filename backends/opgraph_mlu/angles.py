"""sin, cos and tan of any float32. CNNL's are accurate only for small angles.

Larger ones are reduced as Payne and Hanek do, in products and sums short enough to be exact.
"""

from __future__ import annotations

import functools
import math
from fractions import Fraction
from typing import Any

import numpy as np

import opgraph as og
from opgraph import ops
from opgraph.expansions import direct
from opgraph.expansions.shapes import flat

Value = og.Value

_LARGEST_ANGLE = 1e3
_PI = Fraction("3.1415926535897932384626433832795028841971693993751058209749445923078164")
_DIGITS, _DIGIT_BITS = 6, 11  # two products of a digit with 12 bits add up within 24


@functools.cache
def _table() -> np.ndarray[Any, Any]:
    """For each exponent, the digits of a unit's half turns modulo 2: the high half's, the low's."""
    table = np.full((2, _DIGITS, 256), np.nan, np.float32)  # the last is of infinity and NaN
    for half, shift in enumerate((12, 0)):
        for exponent in range(255):
            rest = Fraction(2) ** (exponent - 150 + shift) / _PI % 2
            for place in range(_DIGITS):
                unit = Fraction(2, 2 ** (_DIGIT_BITS * (place + 1)))
                digit, rest = divmod(rest, unit)
                table[half, place, exponent] = float(digit * unit / 2**shift)
    return table.reshape(-1, 256)


def _half_turns(x: Value) -> list[Value]:
    """Exact terms of falling size, whose sum is |x| / pi modulo 2."""
    bits = ops.bitcast(x, "int32")
    exponent = direct(ops.Cast("int32"), (bits & 0x7F800000).astype("float32") * 2.0**-23)
    high, low = ((bits & 0x7FF000) | 0x800000).astype("float32"), (bits & 0xFFF).astype("float32")
    digits = ops.gather(_table(), exponent, axis=1)
    return [high * digits[place] + low * digits[_DIGITS + place] for place in range(_DIGITS)]


def _centred(x: Value) -> Value:
    """Modulo 2, from -1 to 1."""
    return x - 2 * direct(ops.round, x * 0.5)


def _sine(head: Value, tail: list[Value]) -> Value:
    """Of a sum of half turns. Whole ones go first, so that what cancels is still exact."""
    whole = direct(ops.round, head)
    rest = sum(tail, head - whole)
    return direct(ops.sin, rest * math.pi) * (1 - 2 * abs(_centred(whole)))


def periodic(operation: og.Operation, angles: Value) -> Value:
    x = flat(angles)
    first, second, *tail = _half_turns(x)
    head = _centred(first) + _centred(second)
    if isinstance(operation, ops.Cos):
        far = _sine(head + 0.5, tail)
    else:
        far = _sine(head, tail) * ops.where(x < 0, -1.0, 1.0)
    if isinstance(operation, ops.Tan):
        far = far / _sine(head + 0.5, tail)
    return ops.where(abs(x) > _LARGEST_ANGLE, far, direct(operation, x)).reshape(angles.shape)
