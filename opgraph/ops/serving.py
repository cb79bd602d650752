"""Moving tokens between padded batches, packed batches and paged caches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from opgraph.errors import ShapeError
from opgraph.ir import dims
from opgraph.ir.desc import normalize_axes, normalize_axis, require_shape
from opgraph.ir.dims import Dim, DimLike
from opgraph.ir.origin import blame_call
from opgraph.ops.caching import InRange, require_one_per_row, require_rank
from opgraph.ops.composing import as_tensor, require_tensor
from opgraph.ops.elementwise import where
from opgraph.ops.indexing import gather, scatter
from opgraph.ops.ordering import cumsum
from opgraph.ops.shaping import pad
from opgraph.ops.sizes import arange, full
from opgraph.ops.value import Value


def run_ends(lengths: Value, room: Dim) -> Value:
    """Where runs end if laid end to end. Negative lengths, or a sum above `room`, fail the run."""
    require_rank("lengths", lengths.desc, "sequences")
    checked = InRange("group size", room + 1)
    ends: Value = checked(cumsum(checked(lengths)))
    return ends


def _rows_or_zeros(x: Value, rows: Value, is_real: Value) -> Value:
    """The zeros are a row of their own, since `x` may have none to read and then mask."""
    return gather(pad(x, {0: (0, 1)}), where(is_real, rows, x.shape[0]))


@blame_call("token_places")
def token_places(lengths: Value, total: DimLike) -> tuple[Value, Value]:
    """The sequence and the position of each of `total` tokens, packed in runs of `lengths`.

    Spare tokens at the end continue the last sequence.
    """
    total = dims.as_dim(total)
    ends, tokens = run_ends(require_tensor(lengths), total), arange(lengths, total)
    boundaries = scatter(full(lengths, [total + 1], 0, "int32"), ends[:-1], 1, combine="add")
    sequences = cumsum(boundaries[:total]).astype("int64")
    return sequences, tokens - gather(pad(ends, [(1, 0)]), sequences)


def _real_places(lengths: Value, total: DimLike) -> tuple[Value, Value, Value]:
    """`token_places`, and which tokens are not spare."""
    sequences, positions = token_places(lengths, total)
    return (
        sequences,
        positions,
        positions < gather(pad(lengths.astype("int64"), [(0, 1)]), sequences),
    )


@blame_call("pack_tokens")
def pack_tokens(x: Value, lengths: Any, total: DimLike | None = None) -> Value:
    """The first `lengths` tokens of each row of x [batch, width, ...], end to end, then zeros.

    The result is [total, ...]; by default `total` is batch * width.
    """
    normalize_axis(1, require_tensor(x).ndim)
    batch, width, *rest = x.shape
    lengths = InRange("group size", width + 1)(as_tensor(x, lengths))
    require_shape("lengths", lengths.shape, (batch,))
    sequences, positions, is_real = _real_places(lengths, batch * width if total is None else total)
    return _rows_or_zeros(x.reshape([batch * width, *rest]), sequences * width + positions, is_real)


@blame_call("unpack_tokens")
def unpack_tokens(packed: Value, lengths: Any, width: DimLike) -> Value:
    """`packed` [total, ...] in runs of `lengths`, as [batch, width, ...] padded with zeros."""
    total = packed.shape[normalize_axis(0, require_tensor(packed).ndim)]
    lengths = InRange("group size", dims.as_dim(width) + 1)(as_tensor(packed, lengths))
    starts, positions = run_ends(lengths, total) - lengths, arange(packed, width)
    return _rows_or_zeros(packed, starts[:, None] + positions, positions < lengths[:, None])


@blame_call("read_paged_cache")
def read_paged_cache(
    cache: Value, block_table: Any, lengths: Any, total: DimLike, starts: Any = 0
) -> Value:
    """`lengths` entries of each sequence from `starts` on, packed as [total, heads, size].

    `block_table` is [sequences, blocks]. Spare entries at the end are zeros.
    """
    require_rank(
        "a paged cache", require_tensor(cache).desc, "blocks", "block size", "heads", "size"
    )
    blocks, block_size, *entry = cache.shape
    table, lengths, starts = (as_tensor(cache, each) for each in (block_table, lengths, starts))
    require_rank("a block table", table.desc, "sequences", "blocks")
    require_shape("lengths", lengths.shape, table.shape[:1])
    require_one_per_row("starts", starts.desc, table.shape[0])
    room = InRange("length", table.shape[1] * block_size + 1)
    starts = room(room(starts) + lengths.astype("int64")) - lengths.astype("int64")
    sequences, positions, is_real = _real_places(lengths, total)
    positions = positions + _rows_or_zeros(starts, sequences, is_real)
    places = sequences * table.shape[1] + positions // block_size
    block = InRange("block", blocks)(
        _rows_or_zeros(table.reshape([table.desc.size]), places, is_real)
    )
    slots = block * block_size + positions % block_size
    entries = gather(cache.reshape([blocks * block_size, *entry]), slots)
    return where(is_real[:, None, None], entries, 0)


@blame_call("copy_blocks")
def copy_blocks(cache: Value, sources: Any, destinations: Any) -> Value:
    """A paged `cache` with each block of `sources` copied over its destination, in place."""
    checked = InRange("block", cache.shape[normalize_axis(0, require_tensor(cache).ndim)])
    sources, destinations = (checked(as_tensor(cache, each)) for each in (sources, destinations))
    require_shape("destinations", destinations.shape, sources.shape)
    return scatter(cache, destinations, gather(cache, sources))


@blame_call("set_slice")
def set_slice(x: Value, values: Any, starts: Mapping[int, Any]) -> Value:
    """`x` with `values`, of the same rank, written from {axis: start} on, in place.

    A start may be a scalar tensor. Along the other axes, `values` is as long as `x`.
    """
    if not isinstance(values, Value):
        values = require_tensor(x).builder.constant(values, x.dtype)
    if values.ndim != require_tensor(x).ndim or not isinstance(starts, Mapping) or not starts:
        raise ShapeError(
            f"expected values of {x.ndim} axes and a dict of starts, "
            f"found {values.desc} and {starts!r}"
        )
    axis, *others = normalize_axes(list(starts), x.ndim)
    first, *later = starts.values()
    checked = InRange("index", x.shape[axis])
    start = InRange("index", x.shape[axis] + 1)(as_tensor(x, first).reshape(()))
    places = checked(start + arange(x, values.shape[axis]))
    if others:
        values = set_slice(gather(x, places, axis), values, dict(zip(others, later, strict=True)))
    return scatter(x, places, values, axis)
