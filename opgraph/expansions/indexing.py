"""Sorts, gathers and scatters. The compiler has already put the indices in range, as int64."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph import ops
from opgraph.expansions.obstacle import Remedy, direct
from opgraph.expansions.shapes import MAX_RANK, flat, merged
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dtypes import is_float
from opgraph.ir.layout import Layout
from opgraph.ops import Value


def _sort_keys(x: Value) -> Value:
    """Integers in the order of floats, with NaN last and the two zeros equal."""
    bits = ops.bitcast(x, f"int{8 * x.dtype.itemsize}")
    highest = np.iinfo(bits.dtype).max
    magnitude = bits & highest
    return ops.where(x != x, highest, ops.where(bits < 0, -magnitude, magnitude))


def sort_by_integer_keys(operation: ops.Argsort, x: Value) -> Value:
    """For a sort that does not say where NaN goes, or that rounds its floats."""
    order: Value = operation(_sort_keys(x))
    return order


def gather_in_three_axes(operation: ops.Gather, data: Value, indices: Value) -> Value:
    axis = operation.axis % data.ndim
    result = ops.gather(merged(data, axis, axis + 1), flat(indices), 1)
    return result.reshape(operation.selected_shape(data.desc, indices.desc))


def _positions(operation: ops.Gather | ops.Scatter, data: Value, indices: Value) -> Value:
    """Where in the flattened data each selected element lies."""
    axis, shape = operation.axis % data.ndim, operation.selected_shape(data.desc, indices.desc)
    counts: Sequence[Any] = data.shape
    if isinstance(operation, ops.GatherElements | ops.ScatterElements):
        counts = shape
    else:
        data = merged(data, axis, axis + 1)
        axis, counts, indices = 1, data.shape, flat(indices)[:, None]
    total = ops.full(data, (), 0, "int64")
    for other, stride in enumerate(Layout.dense(data.shape).strides):
        steps = ops.arange(data, counts[other]).reshape(
            [counts[other], *[1] * (data.ndim - other - 1)]
        )
        total = total + (indices if other == axis else steps) * stride
    return total.reshape(shape)


def gather_by_position(operation: ops.Gather, data: Value, indices: Value) -> Value:
    return ops.gather(flat(data), _positions(operation, data, indices))


def scatter_composition(operation: ops.Scatter, inputs: Sequence[TensorDesc]) -> Remedy | None:
    """The library is asked only to replace whole slices, or to add and multiply in a vector."""
    data, indices, updates = inputs
    is_plain = type(operation) is ops.Scatter
    if is_plain and operation.combine == "replace" and data.rank <= MAX_RANK:
        is_ready = indices.rank == 1 and updates.shape == operation.selected_shape(data, indices)
        return None if is_ready else _scatter_by_vector
    if not is_plain or data.rank != 1 or indices.rank != 1 or updates.shape != indices.shape:
        return _scatter_by_position
    return _scatter_extreme if operation.combine in ("maximum", "minimum") else None


def _scatter_by_vector(
    operation: ops.Scatter, data: Value, indices: Value, updates: Value
) -> Value:
    updates = ops.broadcast_to(updates, operation.selected_shape(data.desc, indices.desc))
    indices = flat(indices)
    result: Value = operation(
        data, indices, updates.reshape(operation.selected_shape(data.desc, indices.desc))
    )
    return result


def _scatter_by_position(
    operation: ops.Scatter, data: Value, indices: Value, updates: Value
) -> Value:
    positions = _positions(operation, data, indices)
    updates = flat(ops.broadcast_to(updates, positions.shape))
    return ops.scatter(flat(data), flat(positions), updates, 0, operation.combine).reshape(
        data.shape
    )


def _scatter_extreme(operation: ops.Scatter, data: Value, indices: Value, updates: Value) -> Value:
    """With the updates in order, and NaN last, the last duplicate is the extreme one."""
    if operation.combine == "maximum":
        combine, order = ops.Maximum()(ops.gather(data, indices), updates), ops.argsort(updates)
    else:
        combine = ops.Minimum()(ops.gather(data, indices), updates)
        order = ops.argsort(-updates if is_float(updates.dtype) else ~updates)
    return ops.scatter(data, ops.gather(indices, order), ops.gather(combine, order))


def scatter_correction(operation: ops.Scatter, inputs: Sequence[TensorDesc]) -> Remedy | None:
    may_repeat = operation.combine == "replace" and inputs[1].shape != (1,)
    return _scatter_last_wins if may_repeat else None


def _scatter_last_wins(
    operation: ops.Scatter, data: Value, indices: Value, updates: Value
) -> Value:
    """A device writes duplicates in any order, so each of them is given the last one's update."""
    (count,) = indices.shape
    order = ops.argsort(indices)
    ordered = ops.gather(indices, order)
    following = ops.minimum(ops.arange(indices, count) + 1, count - 1)
    is_last = (ordered != ops.gather(ordered, following)) | (
        ops.arange(indices, count) == count - 1
    )
    ends = is_last.astype("int64")
    run = ops.cumsum(ends) - ends
    # The last of each run notes its place, and the others write to a spare slot at the end.
    slots = ops.full(indices, [count + 1], 0, "int64")
    winners = direct(ops.Scatter(), slots, ops.where(is_last, run, count), order)
    chosen = ops.gather(updates, ops.gather(winners, run), operation.axis)
    return direct(operation, data, ordered, chosen)
