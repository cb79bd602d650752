"""Converters for ops that make, pass on or rearrange tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opgraph import ops
from opgraph.errors import ShapeError
from opgraph.importers.converting import arange
from opgraph.importers.file_info import PartialShape
from opgraph.importers.tensorflow.node import CONVERTERS, TensorFlowNode, converts, require_rank
from opgraph.ir import dims
from opgraph.ir.desc import broadcast_shapes, normalize_axes, normalize_axis, product
from opgraph.ir.dims import Dim
from opgraph.ir.dtypes import Array
from opgraph.ops import Value
from opgraph.ops.composing import require_choice
from opgraph.ops.shaping import diagonal_offsets
from opgraph.ops.views import expect_shape, require_part_count

_PASSED_ON = "CheckNumerics Identity PreventGradient ReadVariableOp Snapshot StopGradient"

CONVERTERS.add_plain(
    {
        "IdentityN": lambda *xs: xs,
        "OnesLike": lambda x: ops.full(x, x.shape, 1, x.dtype),
        "PlaceholderWithDefault": lambda x, shape=None: x,
        "ZerosLike": lambda x: ops.full(x, x.shape, 0, x.dtype),
    }
)
CONVERTERS.add_plain(dict.fromkeys(_PASSED_ON.split(), lambda x: x))
converts("Range")(arange)


@converts("Const")
def _constant(node: TensorFlowNode, *, value: Array) -> Value:
    return node.builder.constant(value, name=node.name)


@converts("EnsureShape")
def _ensure_shape(node: TensorFlowNode, x: Value, *, shape: PartialShape) -> Value:
    if shape is None:
        return x
    require_rank(len(shape), x)
    pairs = zip(shape, x.shape, strict=True)
    return expect_shape(x, tuple(own if size is None else size for size, own in pairs))


def _sizes(node: TensorFlowNode, sizes: Any, attribute: str = "out_type") -> Value:
    return node.builder.apply(ops.Sizes(sizes, node.types.get(attribute, "int32")), ())[0]


@converts("Shape", "ShapeN", "VariableShape")
def _shape(node: TensorFlowNode, *xs: Value) -> Any:
    return tuple(_sizes(node, x.shape) for x in xs)


@converts("Size", "Rank")
def _size(node: TensorFlowNode, x: Value) -> Value:
    return _sizes(node, x.desc.size if node.op_type == "Size" else x.ndim)


@converts("BroadcastArgs")
def _broadcast_args(node: TensorFlowNode, a: Value, b: Value) -> Value:
    return _sizes(node, broadcast_shapes(tuple(node.dims(a)), tuple(node.dims(b))), "T")


@converts("Fill")
def _fill(node: TensorFlowNode, shape: Value, value: Value) -> Value:
    return ops.full(node, node.dims(shape), value.reshape(()))


@converts("BroadcastTo")
def _broadcast_to(node: TensorFlowNode, x: Value, shape: Value) -> Value:
    return ops.broadcast_to(x, node.dims(shape))


@converts("Reshape")
def _reshape(node: TensorFlowNode, x: Value, shape: Value) -> Value:
    return x.reshape(node.dims(shape))


@converts("ExpandDims")
def _expand_dims(node: TensorFlowNode, x: Value, axis: Value) -> Value:
    return ops.expand_dims(x, node.number(axis))


@converts("Squeeze")
def _squeeze(node: TensorFlowNode, x: Value, *, squeeze_dims: Sequence[int] = ()) -> Value:
    axes = {normalize_axis(axis, x.ndim) for axis in squeeze_dims}
    axes = axes or {axis for axis, size in enumerate(x.shape) if node.static(size) == 1}
    return ops.squeeze(x, sorted(axes))


@converts("Transpose")
def _transpose(node: TensorFlowNode, x: Value, order: Value) -> Value:
    return ops.transpose(x, node.numbers(order))


@converts("ReverseV2")
def _reverse(node: TensorFlowNode, x: Value, axes: Value) -> Value:
    for axis in normalize_axes(node.numbers(axes), x.ndim):
        x = ops.flip(x, axis)
    return x


@converts("Tile")
def _tile(node: TensorFlowNode, x: Value, repeats: Value) -> Value:
    return ops.tile(x, node.dims(repeats))


@converts("Concat", "ConcatV2")
def _concat(node: TensorFlowNode, *operands: Value) -> Value:
    parts = list(operands)
    axis = parts.pop(0 if node.op_type == "Concat" else -1)
    return ops.concat(parts, node.number(axis))


@converts("Pack")
def _pack(node: TensorFlowNode, *parts: Value, axis: int = 0) -> Value:
    return ops.stack(parts, axis)


@converts("Unpack")
def _unpack(node: TensorFlowNode, x: Value, *, num: int, axis: int = 0) -> Any:
    axis = normalize_axis(axis, x.ndim)
    require_part_count(num)
    x = expect_shape(x, (*x.shape[:axis], num, *x.shape[axis + 1 :]))
    return tuple(ops.Select(axis, index)(x) for index in range(num))


@converts("Split")
def _split(node: TensorFlowNode, axis: Value, x: Value, *, num_split: int) -> Any:
    return ops.split(x, num_split, node.number(axis))


@converts("SplitV")
def _split_by_sizes(
    node: TensorFlowNode, x: Value, sizes: Value, axis: Value, *, num_split: int
) -> Any:
    place, parts = normalize_axis(node.number(axis), x.ndim), node.dims(sizes)
    if len(parts) != num_split or parts.count(-1) > 1:
        raise ShapeError(f"expected {num_split} sizes, at most one of them -1, found {parts}")
    rest = x.shape[place] - sum(size for size in parts if size != -1)
    return ops.split(x, [rest if size == -1 else size for size in parts], place)


def pairs_of(widths: Sequence[Dim]) -> list[tuple[Dim, Dim]]:
    if any(dims.is_nonnegative(-width - 1) for width in widths):
        raise ShapeError(f"expected widths of 0 or more, found {list(widths)}")
    return list(zip(widths[::2], widths[1::2], strict=True))


@converts("Pad", "PadV2")
def _pad(node: TensorFlowNode, x: Value, widths: Value, value: Any = 0) -> Value:
    return ops.pad(x, pairs_of(node.dims(widths)), value=value)


@converts("MirrorPad")
def _mirror_pad(node: TensorFlowNode, x: Value, widths: Value, *, mode: str) -> Value:
    require_choice("a mode", mode, "REFLECT", "SYMMETRIC")
    edge = int(mode == "REFLECT")  # which does not repeat the outermost element
    pairs = pairs_of(node.dims(widths))
    require_rank(len(pairs), x)
    for axis, (before, after) in enumerate(pairs):
        if (before, after) != (0, 0):
            head = ops.flip(exact_slice(x, axis, edge, before), axis)
            x = ops.concat([head, x, exact_slice(ops.flip(x, axis), axis, edge, after)], axis)
    return x


def exact_slice(x: Value, axis: int, start: Dim, size: Dim) -> Value:
    """`size` entries from `start` on. Unlike in Python, they must all exist."""
    total = x.shape[axis]
    if (start, size) == (0, total):
        return x
    if any(dims.is_nonnegative(-n - 1) for n in (start, size, total - start - size)):
        raise ShapeError(
            f"expected a slice within axis {axis} of {x.desc}, found {size} from {start} on"
        )
    part = ops.slice(x, start, start + size, axis=axis)
    return expect_shape(part, (*x.shape[:axis], size, *x.shape[axis + 1 :]))


@converts("MatrixBandPart")
def _band_part(node: TensorFlowNode, x: Value, lower: Value, upper: Value) -> Value:
    offsets, below, above = diagonal_offsets(x), lower.astype("int64"), upper.astype("int64")
    is_kept = ((below < 0) | (-offsets <= below)) & ((above < 0) | (offsets <= above))
    return ops.where(is_kept, x, 0)


@converts("SpaceToBatchND")
def _space_to_batch(node: TensorFlowNode, x: Value, blocks: Value, widths: Value) -> Value:
    sides = node.numbers(blocks)
    count = len(sides)
    x = ops.pad(x, dict(enumerate(pairs_of(node.dims(widths)), 1)))
    batch, rest = x.shape[0], x.shape[count + 1 :]
    lengths = [size // side for size, side in zip(x.shape[1 : count + 1], sides, strict=True)]
    x = x.reshape([batch, *(n for pair in zip(lengths, sides, strict=True) for n in pair), *rest])
    end = 2 * count + 1
    order = [*range(2, end, 2), 0, *range(1, end, 2), *range(end, x.ndim)]
    return x.transpose(order).reshape([batch * product(sides), *lengths, *rest])


@converts("BatchToSpaceND")
def _batch_to_space(node: TensorFlowNode, x: Value, blocks: Value, crops: Value) -> Value:
    sides = node.numbers(blocks)
    count = len(sides)
    batch, rest = x.shape[0] // product(sides), x.shape[count + 1 :]
    lengths = [size * side for size, side in zip(x.shape[1 : count + 1], sides, strict=True)]
    x = x.reshape([*sides, batch, *x.shape[1:]])
    pairs = (axis for i in range(count) for axis in (count + 1 + i, i))
    x = x.transpose([count, *pairs, *range(2 * count + 1, x.ndim)])
    cuts = [(-before, -after) for before, after in pairs_of(node.dims(crops))]
    return ops.pad(x.reshape([batch, *lengths, *rest]), dict(enumerate(cuts, 1)))
