"""Rotary position embedding."""

from __future__ import annotations

import math
from typing import Any, ClassVar, Literal

import attrs
import numpy as np

from opgraph.errors import ArgumentError, DTypeError, ShapeError
from opgraph.ir import dims, dtypes
from opgraph.ir.desc import TensorDesc, normalize_axis, require_broadcasts_to, require_shape
from opgraph.ir.dims import Dim
from opgraph.ir.dtypes import Array, DTypeLike
from opgraph.ir.origin import blame_call
from opgraph.ops.composing import like, require_choice, require_tensor, widened
from opgraph.ops.indexing import concat
from opgraph.ops.maths import cos, sin
from opgraph.ops.operation import Operation
from opgraph.ops.value import Value
from opgraph.ops.views import split

Style = Literal["halves", "interleaved", "quarters"]

_FRACTION_BITS, _DIGIT_BITS = 48, 12
_HIGHEST_FREQUENCY = 2.0 ** (63 - _FRACTION_BITS)


@attrs.frozen
class Rotary(Operation):
    """Takes x, and a cosine and a sine for each pair of its last axis that turns."""

    style: Style = "halves"

    coarse: ClassVar[bool] = True

    def output_descs(
        self, x: TensorDesc, cosines: TensorDesc, sines: TensorDesc
    ) -> list[TensorDesc]:
        require_choice("a style", self.style, "halves", "interleaved", "quarters")
        for desc in (x, cosines, sines):
            dtypes.require_kind(desc.dtype, "float")
            normalize_axis(-1, desc.rank)
        wide = dtypes.accumulator_of(x.dtype)
        if dtypes.require_same(cosines.dtype, sines.dtype).itemsize > wide.itemsize:
            raise DTypeError(f"expected cosines of floats up to {wide}, found {cosines.dtype}")
        require_shape("sines", sines.shape, cosines.shape)
        size, pairs = x.shape[-1], cosines.shape[-1]
        if dims.is_nonnegative(2 * pairs - size - 1):
            raise ShapeError(
                f"expected one cosine for each pair of at most {size} elements, found {pairs}"
            )
        if self.style == "quarters" and dims.differ(pairs % 2, 0):
            raise ShapeError(f"expected an even number of pairs for quarters, found {pairs}")
        require_broadcasts_to("cosines", cosines.shape, (*x.shape[:-1], pairs))
        return [x]

    def grouped(self, x: Value, pairs: Dim, members: int) -> Value:
        """The last axis as [..., members, run], with the members of each pair one run apart."""
        shape: tuple[Dim, ...] = {
            "halves": (members, pairs),
            "quarters": (2, members, pairs // 2),
            "interleaved": (pairs, members, 1),
        }[self.style]
        return x.reshape([*x.shape[:-1], *shape])

    def decompose(self, x: Value, cosines: Value, sines: Value) -> Value:
        size, pairs = x.shape[-1], cosines.shape[-1]
        if size != 2 * pairs:
            turning, rest = split(x, [2 * pairs, size - 2 * pairs], -1)
            return concat([self(turning, cosines, sines), rest], -1)
        a, b = map(widened, split(self.grouped(x, pairs, 2), 2, -2))
        c, s = (like(a, self.grouped(table, pairs, 1)) for table in (cosines, sines))
        turned = (a * c - b * s, b * c + a * s)
        return concat([part.astype(x.dtype) for part in turned], -2).reshape(x.shape)


def rotary(x: Value, cos: Any, sin: Any, style: Style = "halves") -> Value:
    """Turn pairs of the last axis. `cos` and `sin` have one entry a pair, and broadcast with `x`.

    With n entries the first 2n elements turn, and the rest stay. Element i pairs with i + n in
    "halves", and with its neighbour in "interleaved". "quarters" is "halves" within each half.
    """
    result: Value = Rotary(style)(x, cos, sin)
    return result


@blame_call("rotary_frequencies")
def rotary_frequencies(width: int, base: float = 10000.0) -> Array:
    """base ** (-2i / width) for each pair i, as a float64 array of radians per position."""
    if not isinstance(width, int | np.integer) or width < 0 or width % 2:
        raise ArgumentError(f"expected an even rotary width, found {width!r}")
    if not (hasattr(base, "__float__") and 0 < base < math.inf):
        raise ArgumentError(f"expected a positive base, found {base!r}")
    (pairs,) = TensorDesc([width // 2], dtypes.FLOAT64).static_shape  # refuses absurd sizes
    return np.asarray(float(base) ** (-2 * np.arange(pairs) / width))


@blame_call("rotary_tables")
def rotary_tables(
    positions: Value, frequencies: Any, dtype: DTypeLike = "float32"
) -> tuple[Value, Value]:
    """The cosines and sines of positions[..., None] * frequencies, for integer positions.

    Angles are reduced in integers, so they stay within 1e-6 up to position 100,000,000.
    """
    dtypes.require_kind(require_tensor(positions).dtype, "integer")
    dtypes.require_kind(dtypes.as_dtype(dtype), "float")
    # The product wraps around at 2**64, which drops the whole turns.
    phases = positions.astype("int64")[..., None] * _phase_steps(positions, frequencies)
    angles = phases.astype(dtypes.accumulator_of(dtypes.as_dtype(dtype))) * (math.tau / 2**64)
    return cos(angles).astype(dtype), sin(angles).astype(dtype)


def _phase_steps(owner: Value, frequencies: Any) -> Value:
    """Frequencies in units of 2**-64 turns, with no need for float64 on the device."""
    if isinstance(frequencies, Value):
        dtypes.require_kind(frequencies.dtype, "float")
        fixed = (widened(frequencies) * 2.0**_FRACTION_BITS).astype("int64")
    else:
        given = dtypes.convert(frequencies, dtypes.FLOAT64)
        if (bad := given[~(abs(given) < _HIGHEST_FREQUENCY)]).size:
            raise ArgumentError(f"expected frequencies below {_HIGHEST_FREQUENCY}, found {bad[0]}")
        fixed = owner.builder.constant(np.round(given * 2.0**_FRACTION_BITS).astype(np.int64))
    # Digit by digit, because each rounded factor's error is multiplied by its digit.
    terms: list[Value] = []
    for shift in range(0, _FRACTION_BITS, _DIGIT_BITS):
        digit = fixed >> shift
        if shift + _DIGIT_BITS < _FRACTION_BITS:
            digit = digit & (2**_DIGIT_BITS - 1)
        terms.append(digit * round(2 ** (64 - _FRACTION_BITS + shift) / math.tau))
    return sum(terms[1:], terms[0])
