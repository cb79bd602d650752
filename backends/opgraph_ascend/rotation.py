"""Rotary embedding as aclnnRotaryPositionEmbedding, in the one layout that both its modes take."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

import opgraph as og
from opgraph import ops
from opgraph.expansions import Obstacle
from opgraph.expansions.shapes import MAX_RANK
from opgraph.ir.desc import product
from opgraph_ascend.toolkit import Toolkit

Value = og.Value

CALL = "RotaryPositionEmbedding"
_MAX_WIDTH, _MAX_HEADS = 895, 999


@attrs.frozen
class WideRotary(og.Operation):
    """Takes x [tokens, 1, heads, size], and cosines and sines [tokens, 1, 1, size]."""

    interleaved: bool

    def output_descs(self, x: og.TensorDesc, *_: og.TensorDesc) -> list[og.TensorDesc]:
        return [x]

    def decompose(self, x: Value, cos: Value, sin: Value) -> Value:
        pairs = ops.Rotary("interleaved" if self.interleaved else "halves")
        a, b = ops.split(pairs.grouped(x, x.shape[-1] // 2, 2), 2, -2)
        return x * cos + ops.concat([-b, a], -2).reshape(x.shape) * sin


def find_obstacle(toolkit: Toolkit, inputs: Sequence[og.TensorDesc]) -> Obstacle:
    """A partial rotation is decomposed, and the part that turns then comes here again."""
    x, cos, _ = inputs
    size = x.shape[-1]
    fits = isinstance(size, int) and 0 < size <= _MAX_WIDTH and size == 2 * cos.shape[-1]
    if toolkit.lacks(CALL) or x.dtype.name not in toolkit.dtypes(CALL) or x.rank >= MAX_RANK:
        fits = False
    return Obstacle(f"aclnn{CALL} needs other nodes around it", _rotate if fits else None)


def _rotate(operation: ops.Rotary, x: Value, cos: Value, sin: Value) -> Value:
    if cos.dtype != x.dtype:  # aclnn wants one dtype, and rounding the tables would lose digits
        wide: Value = operation(*(each.astype("float32") for each in (x, cos, sin)))
        return wide.astype(x.dtype)
    if operation.style == "quarters":
        halves = (
            each.reshape([*each.shape[:-1], 2, each.shape[-1] // 2]) for each in (x, cos, sin)
        )
        result: Value = ops.Rotary("halves")(*halves)
        return result.reshape(x.shape)
    last = x.ndim - 1
    table_shape = (*[1] * (x.ndim - cos.ndim), *cos.shape)
    head_axes, heads = _shared_axes(x.desc, table_shape)
    token_axes = [axis for axis in range(last) if axis not in head_axes]
    tokens, size = product(x.shape[axis] for axis in token_axes), x.shape[-1]

    def widened(table: Value) -> Value:
        shape = [1 if axis in head_axes else x.shape[axis] for axis in range(last)]
        rows = ops.broadcast_to(table, [*shape, size // 2]).reshape([tokens, size // 2])
        twice = ops.concat([operation.grouped(rows, size // 2, 1)] * 2, -2)
        return twice.reshape([tokens, 1, 1, size])

    order = [*token_axes, *head_axes, last]
    moved = x.transpose(order)
    turned: Value = WideRotary(operation.style == "interleaved")(
        moved.reshape([tokens, 1, heads, size]), widened(cos), widened(sin)
    )
    return turned.reshape(moved.shape).transpose([order.index(axis) for axis in range(x.ndim)])


def _shared_axes(x: og.TensorDesc, table_shape: Sequence[object]) -> tuple[list[int], int]:
    """Axes of x that share one row of the tables, as far as aclnn's limit is sure to hold."""
    axes: list[int] = []
    heads = 1
    for axis, size in reversed(list(enumerate(x.shape[:-1]))):
        if table_shape[axis] == 1 and isinstance(size, int) and heads * size <= _MAX_HEADS:
            axes, heads = [axis, *axes], heads * size
    return axes, heads
