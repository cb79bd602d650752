"""Converters for operators that make, rearrange or index tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from opgraph import ops
from opgraph.errors import ModelFileError
from opgraph.importers.converting import arange, move_blocks, only
from opgraph.importers.onnx.node import OnnxNode, converts, dtype_of
from opgraph.ir import dims, dtypes
from opgraph.ir.desc import broadcast_shapes, normalize_axis, product
from opgraph.ir.dims import Dim
from opgraph.ops import Value
from opgraph.ops.composing import require_choice
from opgraph.ops.shaping import diagonal_offsets
from opgraph.ops.sizes import positions

_ENDLESS = 2**31 - 1  # exporters write the largest int32 or int64 for "to the end"
_COMBINES: dict[str, Any] = {
    "none": "replace",
    "add": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
}


@converts("Constant")
def _constant(node: OnnxNode, **attributes: Any) -> Value:
    kind, value = only(list(attributes.items()))
    dtype: Any = {"value_int": dtypes.INT64, "value_float": dtypes.FLOAT32}.get(
        kind.removesuffix("s")
    )
    return node.builder.constant(value, dtype)


@converts("ConstantOfShape")
def _constant_of_shape(node: OnnxNode, shape: Value, *, value: Any = None) -> Value:
    return ops.full(node, node.dims(shape), np.float32(0) if value is None else value.reshape(()))


@converts("Shape")
def _shape(node: OnnxNode, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return node.builder.apply(ops.Sizes(x.shape[start:end]), ())[0]


@converts("Size")
def _size(node: OnnxNode, x: Value) -> Value:
    return node.builder.constant(x.desc.size)


@converts("Range")
def _range(
    node: OnnxNode, start: Value, limit: Value, delta: Value, *, stash_type: int = 1
) -> Value:
    return arange(node, start, limit, delta)


@converts("EyeLike")
def _eye_like(node: OnnxNode, x: Value, *, k: int, dtype: int | None = None) -> Value:
    return (diagonal_offsets(x) == k).astype(x.dtype if dtype is None else dtype_of(dtype))


@converts("Reshape")
def _reshape(node: OnnxNode, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sizes = enumerate(node.dims(shape))
    return x.reshape(
        [x.shape[axis] if size == 0 and not allowzero else size for axis, size in sizes]
    )


@converts("Flatten")
def flatten(node: OnnxNode, x: Value, *, axis: int) -> Value:
    axis = axis if axis == x.ndim else normalize_axis(axis, x.ndim)
    return x.reshape(product(x.shape[:axis]), product(x.shape[axis:]))


@converts("Squeeze")
def _squeeze(node: OnnxNode, x: Value, axes: Any = None) -> Value:
    if axes is None or (node.version < 13 and not axes):
        return x.reshape([size for size in x.shape if node.static(size) != 1])
    return ops.squeeze(x, node.numbers(axes))


@converts("Unsqueeze")
def _unsqueeze(node: OnnxNode, x: Value, axes: Any) -> Value:
    return ops.expand_dims(x, node.numbers(axes))


@converts("Transpose")
def _transpose(node: OnnxNode, x: Value, *, perm: list[int] | None = None) -> Value:
    return ops.transpose(x, perm)


@converts("Expand")
def _expand(node: OnnxNode, x: Value, shape: Value) -> Value:
    sizes = tuple(node.dims(shape))
    result = broadcast_shapes(x.shape, sizes)
    if any(isinstance(size, dims.SymbolicDim) for size in sizes):
        ops.broadcast_to(ops.full(node, sizes, False), result)  # checks the sizes once known
    return ops.broadcast_to(x, result)


@converts("Tile")
def _tile(node: OnnxNode, x: Value, repeats: Value) -> Value:
    return ops.tile(x, node.dims(repeats))


@converts("Concat")
def _concat(node: OnnxNode, *parts: Value, axis: int) -> Value:
    return ops.concat(parts, axis)


@converts("Split")
def _split(
    node: OnnxNode, x: Value, split: Any = None, *, axis: int, num_outputs: int | None = None
) -> Any:
    if split is not None:
        return ops.split(x, node.dims(split), axis)
    if num_outputs is None:
        return ops.split(x, len(node.wanted), axis)
    if num_outputs != len(node.wanted):
        raise ModelFileError(f"expected num_outputs to be {len(node.wanted)}, found {num_outputs}")
    total = x.shape[normalize_axis(axis, x.ndim)]
    ends = [
        dims.minimum((total + num_outputs - 1) // num_outputs * i, total)
        for i in range(num_outputs)
    ]
    return ops.split(x, [b - a for a, b in zip(ends, [*ends[1:], total], strict=True)], axis)


@converts("Slice")
def _slice(
    node: OnnxNode, x: Value, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> Value:
    firsts = node.dims(starts)
    places = range(len(firsts)) if axes is None else node.numbers(axes)
    strides = [1] * len(firsts) if steps is None else node.numbers(steps)
    for start, stop, axis, step in zip(firsts, node.dims(ends), places, strides, strict=True):
        size = x.shape[normalize_axis(axis, x.ndim)]
        # Going backward from before the start, ONNX takes element 0 where Python takes nothing.
        if step < 0 and not dims.is_nonnegative(start):
            start = dims.maximum(ops.views.wrap(start, size), 0)
        x = ops.slice(x, _bound(start, -step, size), _bound(stop, step, size), step, axis)
    return x


def _bound(bound: Dim, outward: int, size: Dim) -> Dim | None:
    """None for a bound that stands for an end, so that a named size stays itself."""
    is_endless = isinstance(bound, int) and (bound if outward > 0 else -bound) >= _ENDLESS
    return None if is_endless and not isinstance(size, int) else bound


@converts("Pad")
def _pad(
    node: OnnxNode, x: Value, pads: Any, value: Any = None, axes: Any = None, *, mode: Any
) -> Value:
    widths = node.dims(pads)
    places = range(x.ndim) if axes is None else node.numbers(axes)
    pairs = zip(widths[: len(places)], widths[len(places) :], strict=True)
    return ops.pad(x, dict(zip(places, pairs, strict=True)), mode, 0 if value is None else value)


@converts("Trilu")
def _trilu(node: OnnxNode, x: Value, k: Value | None = None, *, upper: int) -> Value:
    return (ops.triu if upper else ops.tril)(x, 0 if k is None else node.scalar(k))


@converts("OneHot")
def _one_hot(node: OnnxNode, indices: Value, depth: Value, values: Value, *, axis: int) -> Value:
    size = only(node.dims(depth.astype("int64")))
    indices = indices.astype("int64")
    if node.version < 11:  # negative indices were still out of range
        indices = ops.where(indices < 0, size, indices)
    return ops.one_hot(indices, size, axis, on=values[1], off=values[0])


@converts("Gather")
def _gather(node: OnnxNode, data: Value, indices: Value, *, axis: int) -> Value:
    index = node.builder.constants.get(indices.name)
    if index is not None and index.ndim == 0:
        selected: Value = ops.Select(axis, int(index[()]))(data)
        return selected
    return ops.gather(data, indices, axis)


@converts("GatherElements")
def _gather_elements(node: OnnxNode, data: Value, indices: Value, *, axis: int) -> Value:
    return ops.gather_elements(data, indices, axis)


@converts("GatherND")
def _gather_nd(node: OnnxNode, data: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    node.static(indices.shape[-1])
    return ops.gather_nd(data, indices, batch_dims)


@converts("Scatter", "ScatterElements")
def _scatter_elements(
    node: OnnxNode, *operands: Value, axis: int, reduction: str = "none"
) -> Value:
    data, indices, updates = operands
    require_choice("a reduction", reduction, *_COMBINES)
    return ops.scatter_elements(data, indices, updates, axis, _COMBINES[reduction])


@converts("ScatterND")
def _scatter_nd(
    node: OnnxNode, data: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    require_choice("a reduction", reduction, *_COMBINES)
    node.static(indices.shape[-1])
    return ops.scatter_nd(data, indices, updates, _COMBINES[reduction])


@converts("ReverseSequence")
def _reverse_sequence(
    node: OnnxNode, x: Value, lengths: Value, *, batch_axis: int, time_axis: int
) -> Value:
    ends = lengths.reshape([-1, *[1] * (x.ndim - batch_axis - 1)])
    time = positions(x, time_axis)
    sources = ops.where(time < ends, ends - 1 - time, time)
    return ops.gather_elements(x, ops.broadcast_to(sources, x.shape), time_axis)


@converts("DepthToSpace", "SpaceToDepth")
def _move_blocks(node: OnnxNode, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    require_choice("a mode", mode, "DCR", "CRD")
    return move_blocks(node, x, blocksize, mode)


@converts("Dropout")
def _dropout(
    node: OnnxNode, x: Value, ratio: Any = None, training: Value | None = None, *, seed: int = 0
) -> Any:
    if training is not None and node.number(training) and (ratio is None or node.number(ratio)):
        raise ModelFileError("expected inference, found dropout in training mode")
    return x, ops.full(node, x.shape, True, "bool" if node.version >= 10 else x.dtype)
