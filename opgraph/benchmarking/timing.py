"""Clocks and statistics. Times are in milliseconds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import perf_counter

import numpy as np


def timed[Result](action: Callable[[], Result]) -> tuple[Result, float]:
    start = perf_counter()
    result = action()
    return result, (perf_counter() - start) * 1e3


def summarize(times: Sequence[float]) -> dict[str, float]:
    """The trimmed average leaves out a tenth at each end. Percentiles interpolate linearly."""
    ordered, cut = np.sort(times), len(times) // 10
    return {
        "average": float(ordered.mean()),
        "trimmed_avg": float(ordered[cut : len(times) - cut].mean()),
        "min": float(ordered[0]),
        "max": float(ordered[-1]),
        **{f"p{rank}": float(np.percentile(ordered, rank)) for rank in (50, 90, 95, 99)},
    }
