"""Scaled dot-product attention, over dense or paged keys and values."""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, get_args

import attrs

from opgraph.errors import ArgumentError, DTypeError, ShapeError
from opgraph.ir import dims, dtypes
from opgraph.ir.desc import TensorDesc, require_broadcasts_to, require_shape
from opgraph.ir.dims import Dim
from opgraph.ir.dtypes import DType
from opgraph.ops.builder import natural_dtype
from opgraph.ops.caching import require_one_per_row, require_rank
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

_FAR = 2**50  # beyond any key, and far from overflow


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
    assume_finite: bool = False
    """Whether the caller vouches for the unseen values, so that they need not be cleared."""

    coarse: ClassVar[bool] = True

    @property
    def input_count(self) -> range:
        return range(3 + len(self.extras), 4 + len(self.extras))

    def named[Item](self, extras: Sequence[Item]) -> dict[Extra, Item]:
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
        is_number = hasattr(scale, "__float__") and not getattr(scale, "ndim", 0)
        if scale is not None and not (is_number and math.isfinite(scale)):
            raise ArgumentError(f"expected a finite number as the scale, found {scale!r}")

    def decompose(self, q: Value, k: Value, v: Value, *extras: Value) -> Value:
        given = self.named(extras)
        k, v, visible = self.dense_operands(q, k, v, *extras)
        wide = widened(q)
        # A backend that must widen the keys then does so from dense ones.
        products = _grouped_product(wide, swapaxes(k.astype(wide.dtype), 2, 3))
        scale = rsqrt(like(products, q.shape[3])) if self.scale is None else float(self.scale)
        scores = products * scale
        if self.literal and visible is not None:
            scores = where(visible, scores, self.fill)
        if "bias" in given:
            scores = scores + given["bias"].astype(scores.dtype)
        if self.literal:
            weights = softmax(scores)
            if self.literal == "without_nan":
                weights = where(weights != weights, 0, weights)
            return _grouped_product(weights, v).astype(q.dtype)
        if visible is not None:
            scores = where(visible, scores, -math.inf)
        top = scores.max(-1, keepdims=True)
        weights = exp(scores - where(top == -math.inf, 0, top))
        total = weights.sum(-1, keepdims=True)
        result = _grouped_product(weights * (1 / where(total == 0, 1, total)), v)
        if (visible is not None or "bias" in given) and not self.assume_finite:
            result = where(total == 0, 0, result)  # whatever the values that other queries see
        return result.astype(q.dtype)

    def dense_operands(
        self, q: Value, k: Value, v: Value, *extras: Value
    ) -> tuple[Value, Value, Value | None]:
        """The keys and values out of their pages, and which keys each query sees, if not all."""
        given = self.named(extras)
        if "block_table" in given:
            k, v = (_unpaged(cache, given["block_table"]) for cache in (k, v))
        visible = self._visible(q, k.shape[2], given)
        if visible is not None and not (self.literal or self.assume_finite):
            v = where(_seen_by_any(visible, v.shape[1]), v, 0)  # or 0 * NaN would get through
        return k, v, visible

    def _visible(self, q: Value, keys: Dim, given: dict[Extra, Value]) -> Value | None:
        key, queries = arange(q, keys), q.shape[2]
        conditions = [given["mask"]] if "mask" in given else []
        if "lengths" in given:
            conditions.append(key < _per_row(given["lengths"]))
        if self.causal or self.window:
            first: Value | Dim = keys - queries
            if "position" in given:
                first = minimum(_per_row(given["position"]), _FAR)
            query = arange(q, queries)[:, None] + first
            if self.causal:
                conditions.append(key <= query)
            if self.window:
                conditions.append(key + int(self.window) > query)
            if self.window and not self.causal:
                conditions.append(key - int(self.window) < query)
        if not conditions:
            return None
        visible = functools.reduce(operator.and_, conditions)
        return visible.reshape([*[1] * (4 - visible.ndim), *visible.shape])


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


def _per_row(x: Value) -> Value:
    return x.astype(dtypes.INT64).reshape([x.desc.size, 1, 1, 1])


def _unpaged(cache: Value, table: Value) -> Value:
    """Each head's entries are gathered on their own, so that no transposing copy has to follow."""
    blocks, block_size, heads, size = cache.shape
    batch, width = table.shape
    block = minimum(maximum(table.astype(dtypes.INT64), 0), blocks - 1)
    slots = block[:, :, None] * block_size + arange(table, block_size)
    rows = slots.reshape([batch, 1, width * block_size]) * heads + arange(table, heads)[:, None]
    return gather(cache.reshape([blocks * block_size * heads, size]), rows)


def _grouped_product(a: Value, b: Value) -> Value:
    """`a @ b`, where consecutive heads of `a` share one of `b`."""
    batch, heads, rows, depth = a.shape
    stacked = a.reshape([batch, b.shape[1], heads // b.shape[1] * rows, depth])
    return (stacked @ b).reshape([batch, heads, rows, b.shape[3]])


def _seen_by_any(visible: Value, shared_heads: Dim) -> Value:
    """[batch, shared heads, keys, 1], or a shape that broadcasts to it."""
    batch, heads, queries, keys = visible.shape
    groups = dims.minimum(heads, shared_heads)
    stacked = visible.reshape([batch, groups, heads // groups * queries, keys])
    return stacked.max(2)[..., None]
