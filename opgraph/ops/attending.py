"""The functions that add attention to a model, behind checks of its lengths and block tables."""

from __future__ import annotations

from typing import Any

import numpy as np

from opgraph.errors import ArgumentError
from opgraph.ir import dtypes
from opgraph.ir.origin import blame_call
from opgraph.ops.attention_operation import Attention, Extra
from opgraph.ops.builder import builder_of
from opgraph.ops.caching import InRange, require_rank
from opgraph.ops.composing import as_tensor, require_tensor
from opgraph.ops.elementwise import where
from opgraph.ops.sizes import arange
from opgraph.ops.value import Value


@blame_call("attention")
def attention(
    q: Value,
    k: Any,
    v: Any,
    *,
    mask: Any = None,
    bias: Any = None,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    position: Any = None,
    lengths: Any = None,
    block_table: Any = None,
    assume_finite: bool = False,
) -> Value:
    """Attention of q [batch, heads, queries, size] over k and v; see docs/attention.md."""
    given: dict[Extra, Any] = {
        "mask": mask,
        "bias": bias,
        "position": position,
        "lengths": lengths,
        "block_table": block_table,
    }
    given = {name: operand for name, operand in given.items() if operand is not None}
    operation = Attention(bool(causal), window, scale, (*given,), assume_finite=bool(assume_finite))
    operands = [q, k, v, *given.values()]
    q, k, v, *extras = builder_of(operation, operands).as_values(operation, operands)
    given = operation.named(extras)
    if block_table is not None and lengths is None:
        raise ArgumentError("expected lengths with a block table, found none")
    if lengths is not None:
        operation.infer_shape([operand.desc for operand in (q, k, v, *extras)])
        given |= _checked(k, given["lengths"], given.get("block_table"))
    result: Value = operation(q, k, v, *given.values())
    return result


def _checked(k: Value, lengths: Value, table: Value | None) -> dict[Extra, Value]:
    keys = k.shape[2] if table is None else table.shape[1] * k.shape[1]
    lengths = InRange("length", keys + 1)(lengths)
    if table is None:
        return {"lengths": lengths}
    is_used = arange(k, table.shape[1]) * k.shape[1] < lengths[..., None]
    blocks = InRange("block", k.shape[0])(where(is_used, table, 0))
    return {"lengths": lengths, "block_table": blocks}


@blame_call("paged_attention")
def paged_attention(
    q: Value,
    key_cache: Value,
    value_cache: Value,
    block_table: Any,
    lengths: Any,
    *,
    bias: Any = None,
    window: int | None = None,
    scale: float | None = None,
    assume_finite: bool = False,
) -> Value:
    """Each token of q [tokens, heads, size] sees the first `lengths` keys of its row of blocks.

    `bias` broadcasts to [tokens, heads, keys], with a key for each slot that a row can hold.
    """
    require_rank("queries", require_tensor(q).desc, "tokens", "heads", "size")
    block_table, lengths = as_tensor(q, block_table), as_tensor(q, lengths)
    position = None if window is None else lengths.astype(dtypes.INT64) - 1
    if bias is not None:
        bias = bias if isinstance(bias, Value) else np.asarray(bias)
        bias = bias[..., None, :] if bias.ndim else bias
    paging = {"block_table": block_table, "lengths": lengths, "position": position, "bias": bias}
    options: dict[str, Any] = {"window": window, "scale": scale, "assume_finite": assume_finite}
    return attention(q[:, :, None], key_cache, value_cache, **options, **paging)[:, :, 0]
