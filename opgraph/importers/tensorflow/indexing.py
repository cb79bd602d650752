"""Converters for ops that slice, gather and scatter. No index counts from the end."""

from __future__ import annotations

from typing import Any

from opgraph import ops
from opgraph.errors import ShapeError
from opgraph.importers.converting import only
from opgraph.importers.tensorflow.node import TensorFlowNode, converts, require_rank
from opgraph.importers.tensorflow.tensors import exact_slice
from opgraph.ir.desc import normalize_axis, product
from opgraph.ops import Value
from opgraph.ops.composing import require_choice
from opgraph.ops.indexing import FromStart
from opgraph.ops.views import expect_shape

_COMBINES: dict[str, Any] = {"TensorScatterUpdate": "replace", "TensorScatterAdd": "add"}


@converts("Slice")
def _slice(node: TensorFlowNode, x: Value, begin: Value, size: Value) -> Value:
    starts, sizes = node.dims(begin), node.dims(size)
    require_rank(len(starts), x)
    for axis, (start, count) in enumerate(zip(starts, sizes, strict=True)):
        x = exact_slice(x, axis, start, x.shape[axis] - start if count == -1 else count)
    return x


@converts("StridedSlice")
def _strided_slice(
    node: TensorFlowNode,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    index: list[Any] = []
    for start, stop, step in zip(
        node.dims(begin), node.dims(end), node.numbers(strides), strict=True
    ):
        bit = 1 << len(index)
        if ellipsis_mask & bit:
            index.append(...)
        elif new_axis_mask & bit:
            index.append(None)
        elif shrink_axis_mask & bit:
            index.append(start)
        else:
            bounds = None if begin_mask & bit else start, None if end_mask & bit else stop
            index.append(slice(*bounds, None if step == 1 else step))
    return x[tuple(index)]


def _from_start(indices: Value, sizes: Any) -> Value:
    known = indices.builder.constants.get(indices.name)
    if known is not None and isinstance(sizes, int) and ((known >= 0) & (known < sizes)).all():
        return indices
    checked: Value = FromStart()(indices, indices.builder.apply(ops.Sizes(sizes), ())[0])
    return checked


@converts("Gather", "GatherV2", "ResourceGather")
def _gather(
    node: TensorFlowNode, data: Value, indices: Value, axis: Any = None, *, batch_dims: int = 0
) -> Value:
    shared = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    place = normalize_axis(shared if axis is None else node.number(axis), data.ndim)
    return ops.batch_gather(data, _from_start(indices, data.shape[place]), place, shared)


def _coordinates(node: TensorFlowNode, data: Value, indices: Value, policy: str) -> Value:
    require_choice("bad_indices_policy", policy, "", "DEFAULT", "ERROR")
    depth = node.static(indices.shape[-1])
    if depth > data.ndim:
        raise ShapeError(f"expected indices [..., k] into {data.desc}, found {indices.desc}")
    return _from_start(indices, data.shape[:depth])


@converts("GatherNd", "ResourceGatherNd")
def _gather_nd(
    node: TensorFlowNode, data: Value, indices: Value, *, bad_indices_policy: str = ""
) -> Value:
    return ops.gather_nd(data, _coordinates(node, data, indices, bad_indices_policy))


@converts(*_COMBINES)
def _tensor_scatter(
    node: TensorFlowNode,
    data: Value,
    indices: Value,
    updates: Value,
    *,
    bad_indices_policy: str = "",
) -> Value:
    indices = indices[:, None] if indices.ndim == 1 else indices
    places = _coordinates(node, data, indices, bad_indices_policy)
    updates = expect_shape(
        updates, (*places.shape[:-1], *data.shape[node.static(places.shape[-1]) :])
    )
    return ops.scatter_nd(data, places, updates, _COMBINES.get(node.op_type, "add"))


@converts("ScatterNd")
def _scatter_nd(
    node: TensorFlowNode, indices: Value, updates: Value, shape: Value, **policy: str
) -> Value:
    zeros = ops.full(node, node.dims(shape), 0, updates.dtype)
    return _tensor_scatter(node, zeros, indices, updates, **policy)


@converts("UnsortedSegmentSum")
def _segment_sum(node: TensorFlowNode, x: Value, segments: Value, count: Value) -> Value:
    """Entries with a negative segment are left out."""
    total, rest = only(node.dims(count)), x.shape[segments.ndim :]
    segments = expect_shape(segments, x.shape[: segments.ndim]).reshape(-1)
    rows = x.reshape([product(segments.shape), *rest])
    kept = ops.where(ops.expand_dims(segments < 0, range(1, rows.ndim)), 0, rows)
    zeros = ops.full(node, (total, *rest), 0, x.dtype)
    return ops.scatter(zeros, _from_start(ops.maximum(segments, 0), total), kept, 0, "add")


@converts("OneHot")
def _one_hot(
    node: TensorFlowNode, indices: Value, depth: Value, on: Value, off: Value, *, axis: int = -1
) -> Value:
    size, wide = only(node.dims(depth)), indices.astype("int64")
    return ops.one_hot(ops.where(wide < 0, size, wide), size, axis, on, off)
