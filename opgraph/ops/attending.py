"""Scaled dot-product attention, over dense or paged keys and values."""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, TypeVar, get_args

import attrs

from opgraph.errors import ArgumentError, DTypeError, GraphError, ShapeError
from opgraph.ir import dims, dtypes
from opgraph.ir.desc import TensorDesc, require_broadcasts_to, require_shape
from opgraph.ir.dims import Dim
from opgraph.ir.dtypes import DType
from opgraph.ir.origin import blame_call
from opgraph.ops.builder import builder_of, natural_dtype
from opgraph.ops.caching import InRange, require_one_per_row, require_rank
from opgraph.ops.composing import like, require_choice, widened
from opgraph.ops.elementwise import exp, maximum, minimum, rsqrt, where
from opgraph.ops.indexing import gather
from opgraph.ops.linalg import is_narrower_float
from opgraph.ops.normalization import softmax
from opgraph.ops.operation import Operation
from opgraph.ops.sizes import arange
from opgraph.ops.value import Value
from opgraph.ops.views import swapaxes

Extra = Literal["mask", "bias", "position", "lengths", "block_table"]
Item = TypeVar("Item")


@attrs.frozen
class Attention(Operation):
    """softmax(q @ k.T * scale + bias) @ v. Takes q, k, v, then the operands that `extras` names.

    A query that sees no key gives zeros. Only `attention` checks the ranges of lengths and block
    tables; here they are limited to the cache.
    """

    causal: bool = False
    window: int | None = None
    scale: float | None = None
    extras: tuple[Extra, ...] = ()
    literal: Literal["softmax", "without_nan"] | None = None
    """For what a graph spelled out, with at most a mask and a bias. Nothing is hidden, and a row
    of -inf gives NaN as Softmax does. "without_nan" then sets weights that are NaN to 0."""
    fill: float = -math.inf
    """With `literal`, the score where the mask is false, before the bias is added."""

    coarse: ClassVar[bool] = True

    @property
    def input_count(self) -> range:
        return range(3 + len(self.extras), 4 + len(self.extras))

    def named(self, extras: Sequence[Item]) -> dict[Extra, Item]:
        return dict(zip(self.extras, extras, strict=True))

    def constant_dtype(self, position: int, value: Any, peers: Sequence[DType | None]) -> DType:
        own = natural_dtype(value)
        floats = [dtype for dtype in peers[:3] if dtype is not None]
        if not floats or not dtypes.is_float(own):
            return own
        return floats[0] if position < 3 else dtypes.accumulator_of(floats[0])

    def output_descs(
        self, q: TensorDesc, k: TensorDesc, v: TensorDesc, *extras: TensorDesc
    ) -> list[TensorDesc]:
        self._check_parameters()
        given = self.named(extras)
        require_rank("queries", q, "batch", "heads", "queries", "size")
        batch, heads, queries, size = q.shape
        shared_heads, keys = _heads_and_keys(q, k, v, given.get("block_table"))
        if dims.differ(k.shape[3], size):
            raise ShapeError(f"expected keys of the queries' size {size}, found {k}")
        if size == 0 and self.scale is None:
            raise ShapeError(f"expected a scale, or queries of size 1 or more, found {q}")
        if shared_heads == 0 or dims.differ(heads % shared_heads, 0):
            raise ShapeError(f"expected key heads that divide the {heads} query heads, found {k}")
        dtypes.require_kind(q.dtype, "float")
        if not is_narrower_float(dtypes.require_same(k.dtype, v.dtype), q.dtype):
            dtypes.require_same(q.dtype, k.dtype)
        if (mask := given.get("mask")) and mask.dtype != dtypes.BOOL:
            raise DTypeError(f"expected a boolean mask, found {mask}; an additive one is a bias")
        if bias := given.get("bias"):
            wide = dtypes.accumulator_of(q.dtype)
            if bias.dtype != wide and not is_narrower_float(bias.dtype, wide):
                raise DTypeError(f"expected a bias of floats up to {wide}, found {bias.dtype}")
        for name, desc in given.items():
            if name in ("mask", "bias"):
                require_broadcasts_to(f"a {name}", desc.shape, (batch, heads, queries, keys))
            elif name != "block_table":
                require_one_per_row(name, desc, batch)
        return [TensorDesc((batch, heads, queries, v.shape[3]), q.dtype)]

    def _check_parameters(self) -> None:
        for name in self.extras:
            require_choice("an extra operand", name, *get_args(Extra))
        window, scale = self.window, self.scale
        require_choice("literal", self.literal, None, "softmax", "without_nan")
        if self.literal and (self.causal or window or {*self.extras} - {"mask", "bias"}):
            raise ArgumentError(f"expected at most a mask and a bias with literal, found {self}")
        if not self.literal and self.fill != -math.inf:
            raise ArgumentError(f"expected a fill only with literal, found {self.fill!r}")
        if window is not None and not (isinstance(window, numbers.Integral) and 0 < window < 2**31):
            raise ArgumentError(f"expected a window of 1 to 2**31 - 1 keys, found {window!r}")
        if scale is not None and not (hasattr(scale, "__float__") and math.isfinite(scale)):
            raise ArgumentError(f"expected a finite number as the scale, found {scale!r}")

    def decompose(self, q: Value, k: Value, v: Value, *extras: Value) -> Value:
        given = self.named(extras)
        if "block_table" in given:
            k, v = (_unpaged(cache, given["block_table"]) for cache in (k, v))
        visible = self.visible(q, k.shape[2], given)
        scores = self.scores(q, k)
        if self.literal and visible is not None:
            scores = where(visible, scores, self.fill)
        if "bias" in given:
            scores = scores + given["bias"].astype(scores.dtype)
        if self.literal:
            weights = softmax(scores)
            if self.literal == "without_nan":
                weights = where(weights != weights, 0, weights)
            return grouped_product(weights, v).astype(q.dtype)
        if visible is not None:
            scores = where(visible, scores, -math.inf)
            v = where(_seen_by_any(visible, v.shape[1]), v, 0)  # or 0 * NaN would get through
        top = scores.max(-1, keepdims=True)
        weights = exp(scores - where(top == -math.inf, 0, top))
        total = weights.sum(-1, keepdims=True)
        return grouped_product(weights * (1 / where(total == 0, 1, total)), v).astype(q.dtype)

    def scores(self, q: Value, k: Value) -> Value:
        products = grouped_product(widened(q), swapaxes(k, 2, 3))
        scale = rsqrt(like(products, q.shape[3])) if self.scale is None else float(self.scale)
        return products * scale

    def visible(self, q: Value, keys: Dim, given: dict[Extra, Value]) -> Value | None:
        """Whether each query sees each key, in a shape that broadcasts with the scores."""
        key, queries = arange(q, keys), q.shape[2]
        conditions = [given["mask"]] if "mask" in given else []
        if "lengths" in given:
            conditions.append(key < _per_row(given["lengths"]))
        if self.causal or self.window:
            first = _per_row(given["position"]) if "position" in given else keys - queries
            query = arange(q, queries)[:, None] + first
            if self.causal:
                conditions.append(key <= query)
            if self.window:
                conditions.append(key + int(self.window) > query)
            if self.window and not self.causal:
                conditions.append(key - int(self.window) < query)
        if not conditions:
            return None
        return with_four_axes(functools.reduce(operator.and_, conditions))


def _heads_and_keys(
    q: TensorDesc, k: TensorDesc, v: TensorDesc, table: TensorDesc | None
) -> tuple[Dim, Dim]:
    dense, paged = ("batch", "heads", "keys", "size"), ("blocks", "block size", "heads", "size")
    for what, desc in (("keys", k), ("values", v)):
        require_rank(what, desc, *(paged if table else dense))
    require_shape("values", v.shape, (*k.shape[:3], v.shape[3]))
    if table is None:
        require_shape("keys", k.shape, (q.shape[0], *k.shape[1:]))
        return k.shape[1], k.shape[2]
    dtypes.require_kind(table.dtype, "integer")
    require_rank("a block table", table, "batch", "blocks")
    require_shape("a block table", table.shape, (q.shape[0], table.shape[1]))
    if 0 in k.shape[:2]:
        raise ShapeError(f"expected a paged cache of at least one slot, found {k}")
    return k.shape[2], table.shape[1] * k.shape[1]


def with_four_axes(x: Value) -> Value:
    return x.reshape([*[1] * (4 - x.ndim), *x.shape])


def _per_row(x: Value) -> Value:
    return x.astype(dtypes.INT64).reshape([x.desc.size, 1, 1, 1])


def _unpaged(cache: Value, table: Value) -> Value:
    blocks, block_size, heads, size = cache.shape
    pages = gather(cache, minimum(maximum(table.astype(dtypes.INT64), 0), blocks - 1))
    return swapaxes(pages.reshape([table.shape[0], table.shape[1] * block_size, heads, size]), 1, 2)


def grouped_product(a: Value, b: Value) -> Value:
    """`a @ b`, where consecutive heads of `a` share one of `b`."""
    batch, heads, rows, depth = a.shape
    stacked = a.reshape([batch, b.shape[1], heads // b.shape[1] * rows, depth])
    return (stacked @ b).reshape([batch, heads, rows, b.shape[3]])


def _seen_by_any(visible: Value, shared_heads: Dim) -> Value:
    """[batch, shared heads, keys, 1], or a shape that broadcasts to it."""
    batch, heads, queries, keys = visible.shape
    groups = dims.minimum(heads, shared_heads)
    stacked = visible.reshape([batch, groups, heads // groups * queries, keys])
    return (stacked.astype(dtypes.FLOAT32).max(2) > 0)[..., None]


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
    operation = Attention(bool(causal), window, scale, (*given,))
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
    window: int | None = None,
    scale: float | None = None,
) -> Value:
    """Each token of q [tokens, heads, size] sees the first `lengths` keys of its row of blocks."""
    if not isinstance(q, Value):
        raise GraphError(f"expected a model's tensor, found {type(q).__name__}")
    require_rank("queries", q.desc, "tokens", "heads", "size")
    lengths = lengths if isinstance(lengths, Value) else q.builder.constant(lengths)
    position = None if window is None else lengths.astype(dtypes.INT64) - 1
    paging = {"block_table": block_table, "lengths": lengths, "position": position}
    queries = q[:, :, None]
    return attention(queries, key_cache, value_cache, window=window, scale=scale, **paging)[:, :, 0]
