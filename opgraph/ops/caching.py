"""Writing keys and values into a cache, in place, where run-time data says."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import attrs

from opgraph.errors import ShapeError
from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc, require_broadcasts_to, require_shape
from opgraph.ir.dims import Dim
from opgraph.ir.dtypes import DType
from opgraph.ops.builder import natural_dtype
from opgraph.ops.indexing import FromStart, Meaning, gather, scatter, scatter_elements
from opgraph.ops.operation import Operation
from opgraph.ops.sizes import arange
from opgraph.ops.value import Value
from opgraph.ops.views import broadcast_to


@attrs.frozen
class InRange(Operation):
    """Integers as int64. One outside [0, size) fails the run before any state is written."""

    meaning: Meaning
    size: Dim

    coarse: ClassVar[bool] = True

    def output_descs(self, numbers: TensorDesc) -> list[TensorDesc]:
        dtypes.require_kind(numbers.dtype, "integer")
        return [TensorDesc(numbers.shape, dtypes.INT64)]

    def decompose(self, numbers: Value) -> Value:
        size = numbers.builder.constant(self.size, dtypes.INT64)
        return gather(arange(numbers, self.size), FromStart(self.meaning).decompose(numbers, size))


def require_rank(what: str, desc: TensorDesc, *axes: str) -> None:
    if desc.rank != len(axes):
        raise ShapeError(f"expected {what} [{', '.join(axes)}], found {desc}")


def require_one_per_row(what: str, desc: TensorDesc, batch: Dim) -> None:
    dtypes.require_kind(desc.dtype, "integer")
    require_broadcasts_to(what, desc.shape, (batch,))


@attrs.frozen
class CacheWrite(Operation):
    def constant_dtype(self, position: int, value: Any, peers: Sequence[DType | None]) -> DType:
        floats = [dtype for dtype in peers[:2] if dtype is not None]
        return floats[0] if floats and position < 2 else natural_dtype(value)


class WriteCache(CacheWrite):
    """Takes a cache [batch, heads, capacity, size], new entries, and the first one's position."""

    def output_descs(
        self, cache: TensorDesc, new: TensorDesc, position: TensorDesc
    ) -> list[TensorDesc]:
        require_rank("a cache", cache, "batch", "heads", "capacity", "size")
        require_rank("new entries", new, "batch", "heads", "tokens", "size")
        require_shape("new entries", new.shape, (*cache.shape[:2], new.shape[2], cache.shape[3]))
        dtypes.require_same(cache.dtype, new.dtype)
        require_one_per_row("a position", position, cache.shape[0])
        return [cache]

    def decompose(self, cache: Value, new: Value, position: Value) -> Value:
        first, tokens = position.astype(dtypes.INT64), arange(new, new.shape[2])
        checked = InRange("position", cache.shape[2])
        if position.desc.size == 1:
            return scatter(cache, checked(first.reshape(()) + tokens), new, axis=2)
        places = checked(first[:, None] + tokens)[:, None, :, None]
        return scatter_elements(cache, broadcast_to(places, new.shape), new, axis=2)


class ReshapeAndCache(CacheWrite):
    """Takes a cache [blocks, block size, heads, size], new entries, and a slot for each."""

    def output_descs(
        self, cache: TensorDesc, new: TensorDesc, slots: TensorDesc
    ) -> list[TensorDesc]:
        require_rank("a paged cache", cache, "blocks", "block size", "heads", "size")
        dtypes.require_kind(slots.dtype, "integer")
        require_shape("new entries", new.shape, (*slots.shape, *cache.shape[2:]))
        dtypes.require_same(cache.dtype, new.dtype)
        return [cache]

    def decompose(self, cache: Value, new: Value, slots: Value) -> Value:
        blocks, block_size, *entry = cache.shape
        checked = InRange("slot", blocks * block_size)(slots)
        entries = cache.reshape([blocks * block_size, *entry])
        return scatter(entries, checked, new).reshape(cache.shape)


def write_cache(cache: Value, new: Any, position: Any) -> Value:
    """`cache` with `new` [batch, heads, tokens, size] from `position` on, a scalar or [batch]."""
    result: Value = WriteCache()(cache, new, position)
    return result


def reshape_and_cache(cache: Value, new: Any, slots: Any) -> Value:
    """A paged `cache` with `new` [..., heads, size] at `slots`: block * block size + offset."""
    result: Value = ReshapeAndCache()(cache, new, slots)
    return result
