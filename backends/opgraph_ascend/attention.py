"""Attention as aclnnPromptFlashAttentionV3.

aclnn takes lengths as host numbers, which would mean a new executor for every token. So positions,
lengths and windows all become one mask on the device.
"""

from __future__ import annotations

from collections.abc import Sequence

import attrs

import opgraph as og
from opgraph import ops
from opgraph.expansions import Obstacle
from opgraph_ascend.toolkit import Toolkit

CALL = "PromptFlashAttentionV3"

_SIZES = range(16, 513, 16)
_MAX_HEADS, _MAX_GROUP = 256, 64


@attrs.frozen
class FlashAttention(og.Operation):
    """The bare call. Takes q, k, v, and maybe [batch, 1, queries, keys], true where hidden."""

    scale: float

    def output_descs(self, q: og.TensorDesc, *others: og.TensorDesc) -> list[og.TensorDesc]:
        return [q]

    def decompose(
        self, q: og.Value, k: og.Value, v: og.Value, hidden: og.Value | None = None
    ) -> og.Value:
        return ops.attention(q, k, v, scale=self.scale, mask=None if hidden is None else ~hidden)


def find_obstacle(
    toolkit: Toolkit, operation: ops.Attention, inputs: Sequence[og.TensorDesc]
) -> Obstacle:
    if reason := toolkit.lacks(CALL):
        return Obstacle(reason)
    q, k, v, *extras = inputs
    given = operation.named(extras)
    heads, shared_heads = q.shape[1], k.shape[2 if "block_table" in given else 1]
    fits = (
        q.dtype == k.dtype
        and q.dtype.name in toolkit.dtypes(CALL)
        and isinstance(q.shape[3], int)
        and q.shape[3] in _SIZES
        and v.shape[3] == q.shape[3]
        and isinstance(heads, int)
        and isinstance(shared_heads, int)
        and heads <= min(_MAX_HEADS, _MAX_GROUP * shared_heads)
        and not operation.literal
        and "bias" not in given
        and ("mask" not in given or given["mask"].shape[-3:-2] in ((), (1,)))
    )
    if not fits:
        return Obstacle(f"aclnn{CALL} does not take these operands or parameters")
    return Obstacle(f"aclnn{CALL} needs other nodes around it", _with_one_mask)


def _with_one_mask(operation: ops.Attention, q: og.Value, *others: og.Value) -> og.Value:
    k, v, visible = operation.dense_operands(q, *others)
    batch, _, queries, size = q.shape
    assert isinstance(size, int)
    call = FlashAttention(size**-0.5 if operation.scale is None else float(operation.scale))
    if visible is None:
        result: og.Value = call(q, k, v)
        return result
    result = call(q, k, v, ops.broadcast_to(~visible, [batch, 1, queries, k.shape[2]]))
    # The manual does not say what a row that is all hidden gives.
    return ops.where(visible.max(-1, keepdims=True), result, 0)
