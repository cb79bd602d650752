"""Padding, repeating and masking, built from views, concats and gathers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from opgraph.errors import ShapeError
from opgraph.ir import dims, dtypes
from opgraph.ir.desc import normalize_axes, normalize_axis, product, require_shape
from opgraph.ir.dims import Dim, DimLike
from opgraph.ir.origin import blame_call
from opgraph.ops import views
from opgraph.ops.composing import as_tensor, like, require_choice, require_tensor
from opgraph.ops.elementwise import clip, minimum, where
from opgraph.ops.indexing import Combine, concat, gather, scatter
from opgraph.ops.sizes import arange, full, positions
from opgraph.ops.value import Value

Widths = Sequence[tuple[Dim, Dim]] | Mapping[int, tuple[Dim, Dim]]
PadMode = Literal["constant", "edge", "reflect", "wrap"]

_MOST_COPIED_AXES = 6


@blame_call("pad")
def pad(x: Value, widths: Widths, mode: PadMode = "constant", value: Any = 0) -> Value:
    """Pad by (before, after) for every axis, or for some in a dict. A negative width crops."""
    require_choice("a mode", mode, "constant", "edge", "reflect", "wrap")
    if not isinstance(widths, Mapping):
        if len(widths) != x.ndim:
            raise ShapeError(f"expected widths for {x.ndim} axes, found {len(widths)}")
        widths = dict(enumerate(widths))
    by_axis = dict(zip(normalize_axes(list(widths), x.ndim), widths.values(), strict=True))
    # Inner axes first, so that the widest borders are written as whole rows.
    for axis, (before, after) in sorted(by_axis.items(), reverse=True):
        cuts = dims.maximum(-before, 0), dims.maximum(-after, 0)
        before, after = dims.maximum(before, 0), dims.maximum(after, 0)
        if mode == "constant":  # cropping last lets a cut reach into the other side's border
            x = _cropped(_bordered(x, axis, before, after, value), axis, *cuts)
            continue
        x = _extended(_cropped(x, axis, *cuts), axis, before, after, mode)
    return x


def _cropped(x: Value, axis: int, start: Dim, end: Dim) -> Value:
    if (start, end) == (0, 0):
        return x
    return views.split(x, [start, x.shape[axis] - start - end, end], axis)[1]


def _bordered(x: Value, axis: int, before: Dim, after: Dim, value: Any) -> Value:
    def border(width: Dim) -> list[Value]:
        shape = (*x.shape[:axis], width, *x.shape[axis + 1 :])
        return [] if width == 0 else [full(x, shape, like(x, value).reshape(()))]

    parts = [*border(before), x, *border(after)]
    return concat(parts, axis) if len(parts) > 1 else x


def _extended(x: Value, axis: int, before: Dim, after: Dim, mode: PadMode) -> Value:
    def border(start: Dim, width: Dim) -> list[Value]:
        if width == 0:
            return []
        return [gather(x, _sources(arange(x, start, start + width), x.shape[axis], mode), axis)]

    parts = [*border(-before, before), x, *border(x.shape[axis], after)]
    return concat(parts, axis) if len(parts) > 1 else x


def _sources(places: Value, size: Dim, mode: PadMode) -> Value:
    if mode == "edge":
        return clip(places, 0, size - 1)
    if mode == "wrap":
        return places % size
    period = 2 * (size - 1)
    return minimum(places % period, -places % period)


@blame_call("flip")
def flip(x: Value, axis: int) -> Value:
    """`x` in reverse along `axis`."""
    return views.slice(x, step=-1, axis=axis)


@blame_call("tile")
def tile(x: Value, repeats: Sequence[DimLike]) -> Value:
    """`x` repeated a number of times along each axis."""
    if len(repeats) != x.ndim:
        raise ShapeError(f"expected repeats for {x.ndim} axes, found {len(repeats)}")
    return repeated(x, dict(enumerate(dims.as_dims(repeats))), each=False)


def repeated(x: Value, counts: Mapping[int, Dim], each: bool) -> Value:
    """`x` with the axes in `counts` repeated as a whole, or `each` of their entries in turn."""
    pending = sorted(axis for axis, count in counts.items() if count != 1)
    while pending:
        # One copy serves several axes, but each adds one to the rank.
        room = max(_MOST_COPIED_AXES - x.ndim, 1)
        pending, chosen = pending[:-room], pending[-room:]
        apart: list[Dim] = []
        whole: list[Dim] = []
        for axis, size in enumerate(x.shape):
            for shape, count in ((apart, 1), (whole, counts.get(axis, 1))):
                shape += [size] if axis not in chosen else [size, count] if each else [count, size]
        joined = [
            size * counts[axis] if axis in chosen else size for axis, size in enumerate(x.shape)
        ]
        x = views.broadcast_to(x.reshape(apart), whole).reshape(joined)
    return x


@blame_call("stack")
def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    """`parts` joined along a new axis."""
    return concat([views.expand_dims(part, axis) for part in parts], axis)


def diagonal_offsets(x: Value) -> Value:
    """Column minus row, for the last two axes of `x`."""
    normalize_axis(-2, x.ndim)
    return positions(x, -1) - positions(x, -2)


@blame_call("triu")
def triu(x: Value, k: Any = 0) -> Value:
    """`x` with zeros below its k-th diagonal, in the last two axes."""
    return where(diagonal_offsets(x) >= k, x, 0)


@blame_call("tril")
def tril(x: Value, k: Any = 0) -> Value:
    """`x` with zeros above its k-th diagonal, in the last two axes."""
    return where(diagonal_offsets(x) <= k, x, 0)


@blame_call("one_hot")
def one_hot(indices: Value, depth: DimLike, axis: int = -1, on: Any = 1.0, off: Any = 0.0) -> Value:
    """`on` at each index along a new axis. Negatives wrap; one out of range gives no `on`."""
    dtypes.require_kind(indices.dtype, "integer")
    depth, axis = dims.as_dim(depth), normalize_axis(axis, indices.ndim + 1)
    wanted = views.expand_dims(indices.astype("int64"), axis)
    classes = arange(indices, depth).reshape([depth, *[1] * (indices.ndim - axis)])
    return where(where(wanted < 0, wanted + depth, wanted) == classes, on, off)


@blame_call("gather_nd")
def gather_nd(data: Value, indices: Value, batch_dims: int = 0) -> Value:
    """The entries that the last axis of `indices` points to, after `batch_dims` shared axes."""
    rows, flat = _flatten_for(data, indices, batch_dims)
    return gather(rows, flat)


@blame_call("batch_gather")
def batch_gather(data: Value, indices: Any, axis: int = 1, batch_dims: int = 1) -> Value:
    """`gather` along `axis`, where the first `batch_dims` axes of `data` and `indices` pair up."""
    place, shared = normalize_axis(axis, require_tensor(data).ndim), batch_dims
    indices = as_tensor(data, indices)
    if not 0 <= shared <= min(place, indices.ndim):
        raise ShapeError(f"expected batch_dims within the indices and axis, found {batch_dims}")
    if not shared:
        return gather(data, indices, place)
    # gather_nd indexes the axis right after the shared ones, so those between go behind and back.
    between, after = range(shared, place), range(place + 1, data.ndim)
    rows = data.transpose([*range(shared), place, *between, *after])
    indices = views.expect_shape(indices, (*data.shape[:shared], *indices.shape[shared:]))
    found = gather_nd(rows, indices[..., None], shared)
    first, end = indices.ndim, indices.ndim + len(between)
    return found.transpose(
        [*range(shared), *range(first, end), *range(shared, first), *range(end, found.ndim)]
    )


@blame_call("scatter_nd")
def scatter_nd(data: Value, indices: Value, updates: Any, combine: Combine = "replace") -> Value:
    """`data` with `updates` at the places that `gather_nd` would read."""
    rows, flat = _flatten_for(data, indices, 0)
    return scatter(rows, flat, updates, 0, combine).reshape(data.shape)


def _flatten_for(data: Value, indices: Value, batch_dims: int) -> tuple[Value, Value]:
    """`data` with its indexed axes merged into one, and the indices into that."""
    depth = indices.shape[normalize_axis(-1, indices.ndim)]
    if (
        not isinstance(depth, int)
        or not 0 <= batch_dims < indices.ndim
        or batch_dims + depth > data.ndim
    ):
        raise ShapeError(f"expected indices [..., k] into {data.desc}, found {indices.desc}")
    require_shape("batch axes", indices.shape[:batch_dims], data.shape[:batch_dims])
    lead = indices.shape[:-1]
    flat = full(data, lead, 0)
    for axis, size in enumerate(data.shape[: batch_dims + depth]):
        # Looking an index up among the valid ones checks its range and wraps it.
        own = arange(data, size)
        if axis < batch_dims:
            own = own.reshape([size, *[1] * (len(lead) - axis - 1)])
        else:
            own = gather(own, indices[..., axis - batch_dims])
        flat = flat * size + own
    merged = batch_dims + depth
    return data.reshape([product(data.shape[:merged]), *data.shape[merged:]]), flat
