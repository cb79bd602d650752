"""Reductions over other axes than the last, in steps that read memory in order."""

from __future__ import annotations

import math

from opgraph import ops

_SHORTEST_ROW, _SHORTEST_SHARED_ROW, _FEWEST_SHARED = 16, 128, 2**16


def expand(operation: ops.Reduction, x: ops.Value) -> ops.Value | None:
    axes = operation.reduced_axes(x.ndim)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    if axes and not kept and isinstance(operation, ops.Max | ops.Min):
        return _extreme_of_all(operation, x)
    if not axes or not kept or kept[-1] < axes[0]:
        return None
    kind, is_float = type(operation), "float" in x.dtype.name
    outer, inner = ([axis for axis in axes if (axis > kept[-1]) == side] for side in (False, True))
    if not inner:
        # The kernel would widen a transposed view, which is slower than a pass of its own.
        if not is_float or x.dtype.itemsize >= 4:
            return None
        wide: ops.Value = operation(x.astype("float32"))
        return wide.astype(x.dtype)
    row = math.prod(x.shape[axis] for axis in inner)
    if isinstance(row, int) and row < _SHORTEST_ROW:
        return None
    # Whole rows first, so that nothing has to be copied to bring the axes together.
    rows = x.reshape([*x.shape[: inner[0]], row])
    if is_float and kind not in (ops.Max, ops.Min):
        rows = rows.astype("float64")
    stage = ops.Sum if kind is ops.Mean else kind
    totals = stage(-1, keepdims=True)(rows)
    result: ops.Value = stage(outer)(totals.reshape(totals.shape[:-1]))
    if kind is ops.Mean:
        result = result / math.prod(x.shape[axis] for axis in axes)
    return result.astype(x.dtype).reshape(operation.output_descs(x.desc)[0].shape)


def _extreme_of_all(operation: ops.Reduction, x: ops.Value) -> ops.Value | None:
    """By rows first, which threads can share."""
    size, row = x.desc.size, x.shape[-1]
    if not isinstance(size, int) or not isinstance(row, int):
        return None
    if size < _FEWEST_SHARED or not _SHORTEST_SHARED_ROW <= row < size:
        return None
    result: ops.Value = operation(type(operation)(-1, keepdims=True)(x))
    return result
