"""Long float32 scans. CNNL's may round at each step, where opgraph's accumulate in float64."""

from __future__ import annotations

import math

import opgraph as og
from opgraph import ops
from opgraph.expansions import direct
from opgraph.expansions.shapes import merged
from opgraph.ir import dims

Value = og.Value

_RUN = 128  # so many roundings in a row stay within 1e-5


def _is_short(x: Value) -> bool:
    return isinstance(x.shape[-1], int) and x.shape[-1] <= _RUN


def _previous(rows: Value, first: float) -> Value:
    return ops.pad(rows, {1: (1, 0)}, value=first)[:, : rows.shape[1]]


def running_sum(operation: og.Operation, x: Value, levels: int = 4) -> Value:
    """Each run is summed alone, and then raised by the running sum of the runs before it."""
    if _is_short(x) or levels == 1:
        return direct(operation, x)
    rows = merged(x, -1)
    count, size = rows.shape
    width = dims.maximum(dims.minimum(size, _RUN), 1)
    runs = (size + width - 1) // width
    padded = ops.pad(rows, {1: (0, runs * width - size)})
    within = direct(operation, padded.reshape([count, runs, width]))
    totals = running_sum(operation, within[:, :, width - 1], levels - 1)
    raised = within + ops.expand_dims(_previous(totals, -0.0), 2)
    return merged(raised, 1)[:, :size].reshape(x.shape)


def _halves(x: Value) -> tuple[Value, Value]:
    """Of 12 bits each, so that their products are exact."""
    high = ops.bitcast(ops.bitcast(x, "int32") & -(2**12), "float32")
    return high, x - high


def running_product(operation: og.Operation, x: Value) -> Value:
    """Runs would round as often. So what each step lost is measured, and the losses are summed."""
    if _is_short(x):
        return direct(operation, x)
    rows = merged(x, -1)
    rounded = direct(operation, rows)
    factors = _halves(rows)
    lost = sum((a * b for a in _halves(_previous(rounded, 1.0)) for b in factors), -rounded)
    is_measurable = (abs(rounded) > 2.0**-110) & (abs(lost) < math.inf)
    shares = ops.where(is_measurable, lost, 0) / ops.where(is_measurable, rounded, 1)
    return (rounded * (1 + ops.expm1(ops.cumsum(shares)))).reshape(x.shape)
