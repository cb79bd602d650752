"""The numbers that cases are made of."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import attrs
import numpy as np

from opgraph.ir import dtypes
from opgraph.ir.dtypes import Array, DType, DTypeLike

type Sizes = tuple[int, ...]
type Draw = Callable[["np.random.Generator", Sizes, DType], Array]


@attrs.frozen
class Random:
    """An operand that is drawn when its case runs. None stands for the row's draw or dtype."""

    shape: Sizes
    draw: Draw | None = None
    dtype: DTypeLike | None = None


type Operand = Array | Random | Sizes


def noise(generator: np.random.Generator, shape: Sizes, dtype: DType) -> Array:
    """Floats around zero, and integers of every width, which no float could carry."""
    if dtype == dtypes.BOOL:
        return np.asarray(generator.random(shape) < 0.5)
    if dtypes.is_float(dtype):
        return np.asarray(2 * generator.standard_normal(shape)).astype(dtype)
    limits = np.iinfo(dtype)
    whole = generator.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return np.asarray(whole >> generator.integers(0, limits.bits, shape, dtype))


def between(low: float, high: float) -> Draw:
    """For floats; other dtypes get `noise`."""

    def draw(generator: np.random.Generator, shape: Sizes, dtype: DType) -> Array:
        if not dtypes.is_float(dtype):
            return noise(generator, shape, dtype)
        return np.asarray(generator.uniform(low, high, shape)).astype(dtype)

    return draw


def whole(low: int, high: int) -> Draw:
    """Whole numbers in [low, high), without the negative ones for an unsigned dtype."""

    def draw(generator: np.random.Generator, shape: Sizes, dtype: DType) -> Array:
        start = max(low, 0) if dtype.kind in "ub" else low
        return np.asarray(generator.integers(start, high, shape)).astype(dtype)

    return draw


def quarters(generator: np.random.Generator, shape: Sizes, dtype: DType) -> Array:
    """Floats whose sums, products and remainders are exact in any order and by any formula."""
    if not dtypes.is_float(dtype):
        return noise(generator, shape, dtype)
    return np.asarray(generator.integers(-12, 13, shape) / 4).astype(dtype)


def factors(generator: np.random.Generator, shape: Sizes, dtype: DType) -> Array:
    """Numbers whose long products neither overflow nor vanish."""
    if not dtypes.is_float(dtype):
        return np.asarray(noise(generator, shape, dtype) | 1)
    sizes = np.exp(generator.uniform(-0.04, 0.04, shape))
    return np.asarray(sizes * generator.choice([-1, 1], shape)).astype(dtype)


def awkward(dtype: DType) -> Array:
    """Limits, zeros, halfway cases and neighbours that a float cannot tell apart.

    There are no subnormals, since accelerators may flush them to zero.
    """
    if dtype == dtypes.BOOL:
        return np.array([False, True])
    if dtypes.is_float(dtype):
        limits = dtypes.float_limits(dtype)
        ordinary = [0, 1e-4, 0.1, 0.5, 1, 1 + float(limits.eps), 1.5, 1.7, 2, 2.5, 3, 14, 25, 300]
        return with_negatives([*ordinary, float(limits.max), np.inf], dtype)
    low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).bits
    numbers = {0, 1, 2, 3, 7, 100, -1, -2, -7, bits - 1, bits, 2**24, 2**24 + 1, 2**53, 2**53 + 1}
    numbers |= {low, low + 1, high // 3, high - 1, high}
    return np.array(sorted(number for number in numbers if low <= number <= high), dtype)


def with_negatives(sizes: Sequence[float], dtype: DType) -> Array:
    """Floats of these sizes and both signs, and NaN."""
    with np.errstate(over="ignore"):
        return np.array([*sizes, *(-float(size) for size in sizes), np.nan]).astype(dtype)


def combinations(values: Array, count: int) -> list[Array]:
    """`count` vectors that together hold every tuple of `values`."""
    return [grid.ravel() for grid in np.meshgrid(*[values] * count)]
