"""ONNX's Attention as `ops.attention`. The forms that do not fit are read from its definition."""

from __future__ import annotations

import math
from typing import Any

from opgraph import ops
from opgraph.importers.onnx.node import OnnxNode, converts, dtype_of
from opgraph.ir import dims, dtypes
from opgraph.ops import Value


@converts("Attention")
def attention(
    node: OnnxNode,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int = 0,
    scale: float | None = None,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
    softcap: float = 0,
    softmax_precision: int | None = None,
    qk_matmul_output_mode: int = 0,
) -> Any:
    is_flat, causal = q.ndim == 3, bool(is_causal) or right_window_size == 0
    wide = dtypes.accumulator_of(q.dtype)
    if (
        softcap
        or any(node.wanted[3:])
        or (softmax_precision and dtype_of(softmax_precision).itemsize > wide.itemsize)
        or (not causal and left_window_size != right_window_size)
        or min(left_window_size, right_window_size) < -1
        or v.dtype != q.dtype
        or (mask is not None and (not mask.ndim or mask.dtype not in (dtypes.BOOL, q.dtype)))
        or (past_key is None) != (past_value is None)
        or (past_key is not None and lengths is not None)
        or (is_flat and not (q_num_heads and kv_num_heads))
    ):
        return NotImplemented
    if is_flat:
        q, k, v = map(_by_head, (q, k, v), (q_num_heads, kv_num_heads, kv_num_heads))
    position: Any = 0 if lengths is None else lengths - q.shape[2]
    if past_key is not None:
        position = past_key.shape[2]
        k, v = ops.concat([past_key, k], 2), ops.concat([past_value, v], 2)
    masks: dict[str, Any] = {}
    if mask is not None:
        role, hidden = ("mask", False) if mask.dtype == dtypes.BOOL else ("bias", -math.inf)
        missing = dims.maximum(k.shape[2] - mask.shape[-1], 0)
        if node.version >= 24 and missing != 0:
            mask = ops.pad(mask, {mask.ndim - 1: (0, missing)}, value=hidden)
        masks[role] = mask
    window = left_window_size + 1 or None
    y = ops.attention(
        q,
        k,
        v,
        causal=causal,
        window=window,
        scale=scale,
        position=position,
        lengths=lengths,
        **masks,
    )
    if is_flat:
        y = ops.swapaxes(y, 1, 2).reshape([y.shape[0], y.shape[2], y.shape[1] * y.shape[3]])
    return y, k, v


def _by_head(x: Value, heads: Any) -> Value:
    return ops.swapaxes(x.reshape([*x.shape[:2], heads, x.shape[2] // heads]), 1, 2)
