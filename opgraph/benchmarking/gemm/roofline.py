"""The limits of a device, measured on it: arithmetic, and memory traffic."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterable

import attrs
import numpy as np

from opgraph import ops
from opgraph.benchmarking.gemm.arrays import random_operands
from opgraph.benchmarking.gemm.shapes import Shape
from opgraph.benchmarking.gemm.subject import Subject, time_runs
from opgraph.errors import OutOfMemoryError
from opgraph.ir.dtypes import FLOAT32, DType

SQUARES = [96 << n for n in range(8)]  # whole tiles everywhere, and no power of two
TRAFFIC_STEP = 4
TRAFFIC = [3 * 2**15 * TRAFFIC_STEP**n for n in range(7)]  # bytes, from L2 to far beyond L3
RUNS_PER_BUDGET = 10


@attrs.frozen
class Roofline:
    peak: float
    """FLOP/s."""
    bandwidths: dict[int, float]
    """Bytes a second, by the bytes that a run touches: small runs stay in a cache."""

    def limit(self, shape: Shape, dtype: DType) -> tuple[float, str]:
        """The FLOP/s that the shape could reach, and what sets that."""
        traffic = shape.elements * dtype.itemsize
        nearest = min(traffic / TRAFFIC_STEP, max(self.bandwidths))
        bandwidth = max(rate for size, rate in self.bandwidths.items() if size >= nearest)
        return min((self.peak, "arithmetic"), (bandwidth * shape.flops / traffic, "memory"))


def measure_peak(subject: Subject, dtype: DType, seconds: float) -> float:
    """The best that square products of growing size reach."""

    def best_time(size: int) -> float:
        shape = Shape(size, size, size)
        subject.require_room(shape.elements * dtype.itemsize, shape.elements * 8)
        program = subject.compile(operator.matmul, shape.matrices[:2], dtype)
        return min(time_runs(subject.bind(program, random_operands(shape, dtype, 0)), seconds))

    return max(2 * size**3 / time for size, time in _climb(SQUARES, best_time, seconds).items())


def measure_bandwidths(subject: Subject, seconds: float) -> dict[int, float]:
    """From the sum of two vectors, which reads both and writes a third."""

    def best_time(traffic: int) -> float:
        subject.require_room(traffic, traffic // 3)
        ones = np.ones(traffic // 3 // FLOAT32.itemsize, FLOAT32)
        program = subject.compile(ops.add, [ones.shape] * 2, FLOAT32)
        return min(time_runs(subject.bind(program, [ones, ones]), seconds))

    return {size: size / time for size, time in _climb(TRAFFIC, best_time, seconds).items()}


def _climb(
    sizes: Iterable[int], best_time: Callable[[int], float], seconds: float
) -> dict[int, float]:
    """Each size's time, until runs get long or memory gets short."""
    first, *others = sizes
    times = {first: best_time(first)}
    with contextlib.suppress(OutOfMemoryError):
        for size in others:
            if max(times.values()) * RUNS_PER_BUDGET > seconds:
                break
            times[size] = best_time(size)
    return times
