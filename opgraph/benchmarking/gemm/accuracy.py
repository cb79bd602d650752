"""How far a product is from the one in float64, and whether rounding explains that.

With u the unit roundoff of the sums, each of the `inner` additions errs by at most u times its
partial sum. If those errors are independent, Hoeffding's inequality keeps their total within
CONFIDENCE * u * sqrt(inner) * (the largest partial sum), but for a chance of 3e-14 an element.
The worst-case bound, with `inner` in place of its root, would let TF32 pass from about 400 terms.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

import attrs
import numpy as np

from opgraph import ops
from opgraph.ir import dtypes
from opgraph.ir.dtypes import FLOAT64, Array, DType, float_limits

CONFIDENCE = 8
CHECKPOINTS = 4  # along the inner dimension, where the partial sums are looked at
BLOCK_ELEMENTS = 1 << 19


@attrs.frozen
class Error:
    largest: float
    """The largest absolute difference."""
    relative: float
    """The norm of the difference over that of the exact product."""
    over_bound: float
    """The largest ratio of an element's error to what rounding could do to that element."""
    beyond: int
    """How many elements have a ratio above 1."""


def scratch_bytes(inner: int, columns: int) -> int:
    """The most that `errors_of` takes."""
    return FLOAT64.itemsize * (2 * inner * columns + 12 * max(BLOCK_ELEMENTS, inner, columns))


def errors_of(results: Sequence[Array], a: Array, b: Array) -> list[Error]:
    """Each result's error as the product of `a` and `b`. The results' one dtype sets the bound."""
    wide = b.astype(FLOAT64)
    sizes = np.abs(wide)
    step = max(1, BLOCK_ELEMENTS // max(b.shape))
    peaks, sums = np.zeros((len(results), 2)), np.zeros((len(results), 3))
    with np.errstate(all="ignore"):
        for start in range(0, len(a), step):
            rows = a[start : start + step]
            if dtypes.is_float(a.dtype):
                exact, bound = _float_product(rows, wide, sizes, results[0].dtype)
            else:
                exact, bound = _integer_product(rows, b, wide, sizes), np.zeros(())
            norm = np.square(exact[np.isfinite(exact)], dtype=FLOAT64).sum()
            for index, result in enumerate(results):
                distance = _distance(result[start : start + step], exact)
                ratio = np.where(distance > 0, _nan_as_infinite(distance / bound), 0)
                peaks[index] = np.maximum(peaks[index], [distance.max(), ratio.max()])
                sums[index] += [np.square(distance).sum(), norm, np.count_nonzero(ratio > 1)]
        return [
            Error(float(largest), math.sqrt(squares and squares / norm), float(ratio), int(beyond))
            for (largest, ratio), (squares, norm, beyond) in zip(peaks, sums, strict=True)
        ]


def count_differences(found: Array, expected: Array) -> tuple[int, float]:
    """How many elements differ, and the largest difference."""
    count, largest = 0, 0.0
    with np.errstate(all="ignore"):
        for start in range(0, found.size, BLOCK_ELEMENTS):
            part = slice(start, start + BLOCK_ELEMENTS)
            distance = _distance(found.flat[part], expected.flat[part])
            count += int(np.count_nonzero(distance))
            largest = max(largest, float(distance.max()))
    return count, largest


def _float_product(a: Array, b: Array, b_sizes: Array, dtype: DType) -> tuple[Array, Array]:
    """The product in float64, and how far rounding could take each element from it."""
    own, summed = float_limits(dtype), float_limits(dtypes.accumulator_of(dtype))
    a, inner = a.astype(FLOAT64), len(b)
    exact, partial = np.zeros((2, len(a), b.shape[1]))
    for start, end in pairwise(inner * n // CHECKPOINTS for n in range(CHECKPOINTS + 1)):
        exact += a[:, start:end] @ b[start:end]
        np.maximum(partial, np.abs(exact), out=partial)
    # The terms' sizes cover the products' own rounding, and the sums between checkpoints.
    scale = math.sqrt(inner) * partial + np.abs(a) @ b_sizes
    bound = CONFIDENCE * float(summed.eps) / 2 * scale + inner * float(summed.tiny)
    size = np.abs(exact)
    if own.bits < summed.bits:
        bound += float(own.eps) / 2 * (size + bound)
    return exact, bound + float(own.tiny) * (size < float(own.tiny))  # a device may flush those


def _integer_product(a: Array, b: Array, wide: Array, b_sizes: Array) -> Array:
    """It wraps. numpy multiplies floats far faster, so those serve while they are exact."""
    rows = a.astype(FLOAT64)
    if np.abs(rows).max() * b_sizes.max() * len(b) < 2**53:
        return np.asarray(rows @ wide).astype(dtypes.INT64).astype(a.dtype)
    return ops.Matmul().reference(a, b)


def _distance(found: Array, exact: Array) -> Array:
    """Zero for a NaN or an overflow that is due, and infinite for one that is not."""
    if not dtypes.is_float(found.dtype):
        gap = np.maximum(found, exact) - np.minimum(found, exact)
        return np.asarray(gap.view(f"u{gap.itemsize}").astype(FLOAT64))
    wide, exact = found.astype(FLOAT64), exact.astype(FLOAT64, copy=False)
    distance: Array = np.abs(wide - exact)
    odd = ~np.isfinite(distance)
    due = exact[odd].astype(found.dtype).astype(FLOAT64)
    distance[odd] = np.where((wide[odd] == due) | np.isnan(wide[odd]) & np.isnan(due), 0, np.inf)
    return distance


def _nan_as_infinite(values: Array) -> Array:
    return np.where(np.isnan(values), np.inf, values)
