"""Operations that move elements by index, or join tensors."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal, get_args

import attrs
import numpy as np

from opgraph.errors import DTypeError, ExecutionError, ShapeError
from opgraph.ir import dims, dtypes
from opgraph.ir.desc import TensorDesc, normalize_axis, require_broadcasts_to, require_shape
from opgraph.ir.dims import Shape, SymbolicDim
from opgraph.ir.dtypes import Array, DType
from opgraph.ir.layout import Layout
from opgraph.ir.origin import blame_call
from opgraph.ops import views
from opgraph.ops.builder import natural_dtype
from opgraph.ops.composing import require_choice, widened
from opgraph.ops.elementwise import maximum, minimum, where
from opgraph.ops.operation import Operation, SameType
from opgraph.ops.value import Value

Combine = Literal["replace", "add", "multiply", "maximum", "minimum"]
Meaning = Literal["index", "position", "length", "block", "slot", "expert", "group size"]

# FromStart moves a bad index far down, where every kernel refuses it and reports it. Each meaning
# has a band of its own there, so the error can say what was wrong.
_BAND = 2**57
_COMPLAINTS: dict[Meaning, str] = {
    "index": "index out of range: expected one in [0, {size})",
    "position": "position out of range: expected one in [0, {size})",
    "length": "length out of range: expected 0 to {last} keys, which is all that the cache holds",
    "block": "block index out of range: expected one in [0, {size})",
    "slot": "slot out of range: expected one in [0, {size})",
    "expert": "expert out of range: expected one in [0, {size})",
    "group size": "size out of range: expected 0 to {last}, all that there is room for",
}
_REFUSED_OFFSETS = {meaning: 2**62 + 3 * _BAND * n for n, meaning in enumerate(_COMPLAINTS)}


def index_error(index: int, size: int) -> ExecutionError:
    for meaning, offset in _REFUSED_OFFSETS.items():
        if abs(found := int(index) + offset) <= _BAND:
            complaint = _COMPLAINTS[meaning].format(size=size, last=size - 1)
            if meaning == "position" and found >= 0:
                complaint = f"the cache is full: expected a position below {size}"
            return ExecutionError(f"{complaint}, found {found}")
    return ExecutionError(f"index out of range: expected one in [{-size}, {size}), found {index}")


@attrs.frozen
class FromStart(Operation):
    """Takes indices and their axis's size. Gathers and scatters then refuse negative ones too."""

    meaning: Meaning = "index"

    def output_descs(self, indices: TensorDesc, size: TensorDesc) -> list[TensorDesc]:
        dtypes.require_kind(indices.dtype, "integer")
        return [TensorDesc(indices.shape, dtypes.INT64)]

    def decompose(self, indices: Value, size: Value) -> Value:
        wide = indices.astype(dtypes.INT64)
        refused = minimum(maximum(wide, -_BAND), _BAND) - _REFUSED_OFFSETS[self.meaning]
        return where((wide < 0) | (wide >= size.astype(dtypes.INT64)), refused, wide)


@attrs.frozen
class Indexed(Operation):
    """Takes data, then indices along `axis`. Negative ones count from the end."""

    axis: int = 0

    coarse: ClassVar[bool] = True

    def constant_dtype(self, position: int, value: Any, peers: Sequence[DType | None]) -> DType:
        if position == 1:
            if np.size(value):
                dtypes.require_kind(natural_dtype(value), "integer")  # a mask is no index
            return dtypes.INT64
        return natural_dtype(value) if peers[0] is None else peers[0]

    def selected_shape(self, data: TensorDesc, indices: TensorDesc) -> Shape:
        dtypes.require_kind(indices.dtype, "integer")
        axis = normalize_axis(self.axis, data.rank)
        return (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :])

    def numpy_index(self, data: Array, indices: Array) -> tuple[Any, ...]:
        size = data.shape[self.axis]
        outside = indices[(indices < -size) | (indices >= size)]
        if outside.size:
            raise index_error(outside[0], size)
        return (slice(None),) * (self.axis % data.ndim) + (indices.astype(np.intp),)


class ByElement(Indexed):
    """The indices have the data's rank, and each picks one element along `axis`."""

    def selected_shape(self, data: TensorDesc, indices: TensorDesc) -> Shape:
        dtypes.require_kind(indices.dtype, "integer")
        axis = normalize_axis(self.axis, data.rank)
        if indices.rank != data.rank or any(
            other != axis and dims.is_nonnegative(count - size - 1)
            for other, (count, size) in enumerate(zip(indices.shape, data.shape, strict=True))
        ):
            raise ShapeError(f"expected indices that fit inside {data}, found {indices}")
        return indices.shape

    def numpy_index(self, data: Array, indices: Array) -> tuple[Any, ...]:
        index: list[Any] = list(np.indices(indices.shape, sparse=True))
        index[self.axis] = super().numpy_index(data, indices)[-1]
        return tuple(index)


class Gather(Indexed):
    """numpy's `take`. An index out of range is an error."""

    def output_descs(self, data: TensorDesc, indices: TensorDesc) -> list[TensorDesc]:
        return [TensorDesc(self.selected_shape(data, indices), data.dtype)]

    def reference(self, data: Array, indices: Array) -> Array:
        return np.asarray(data[self.numpy_index(data, indices)])


@attrs.frozen
class Scatter(Indexed):
    """The data with `updates` put, or combined in order, at the places that Gather would read."""

    combine: Combine = "replace"

    overwrites: ClassVar[int | None] = 0

    def output_descs(
        self, data: TensorDesc, indices: TensorDesc, updates: TensorDesc
    ) -> list[TensorDesc]:
        require_choice("combine", self.combine, *get_args(Combine))
        dtypes.require_same(data.dtype, updates.dtype)
        require_broadcasts_to("an update", updates.shape, self.selected_shape(data, indices))
        return [data]

    def decompose(self, data: Value, indices: Value, updates: Value) -> Value:
        """Backends need only combine elements of 32 bits or more."""
        result: Value = self(widened(data), indices, widened(updates))
        return result.astype(data.dtype)

    def reference(self, data: Array, indices: Array, updates: Array) -> Array:
        index = self.numpy_index(data, indices)
        if self.combine == "replace":
            result = data.copy()
            result[index] = updates
            return result
        result = data.astype(dtypes.accumulator_of(data.dtype))
        getattr(np, self.combine).at(result, index, updates.astype(result.dtype))
        return result.astype(data.dtype)


class GatherElements(ByElement, Gather):
    """numpy's `take_along_axis`, without broadcasting."""


class ScatterElements(Scatter, ByElement):
    """Scatter to the places that GatherElements would read."""


@attrs.frozen
class Concat(SameType):
    """Join tensors along `axis`. Producers write straight into the result where they can."""

    axis: int = 0

    def output_descs(self, *descs: TensorDesc) -> list[TensorDesc]:
        shape = descs[0].shape
        axis = normalize_axis(self.axis, len(shape))
        for desc in descs:
            own = desc.shape[axis] if desc.rank == len(shape) else shape[axis]
            require_shape("a part", desc.shape, (*shape[:axis], own, *shape[axis + 1 :]))
        total = sum(desc.shape[axis] for desc in descs)
        return [TensorDesc((*shape[:axis], total, *shape[axis + 1 :]), self.common_dtype(descs))]

    def parts(self, whole: Layout, shapes: Sequence[Shape]) -> list[Layout]:
        """Where each input lies inside the result."""
        axis = self.axis % len(whole.shape)
        starts = itertools.accumulate((0, *(shape[axis] for shape in shapes[:-1])))
        return [
            attrs.evolve(whole.sliced(axis, start, shape[axis]), shape=shape)
            for start, shape in zip(starts, shapes, strict=True)
        ]

    def reference(self, first: Array, *others: Array) -> Array:
        return np.concatenate((first, *others), self.axis)


def gather(data: Any, indices: Any, axis: int = 0) -> Value:
    """The entries of `data` at `indices` along `axis`. One out of range is an error."""
    result: Value = Gather(axis)(data, indices)
    return result


def gather_elements(data: Any, indices: Any, axis: int = 0) -> Value:
    """For each of `indices`, which has the rank of `data`, the element there along `axis`."""
    result: Value = GatherElements(axis)(data, indices)
    return result


def scatter(
    data: Any, indices: Any, updates: Any, axis: int = 0, combine: Combine = "replace"
) -> Value:
    """`data` with `updates` at `indices` along `axis`; in place if `data` is not read later.

    `combine` is "replace" (the last duplicate wins), "add", "multiply", "maximum" or "minimum".
    """
    result: Value = Scatter(axis, combine)(data, indices, updates)
    return result


def scatter_elements(
    data: Any, indices: Any, updates: Any, axis: int = 0, combine: Combine = "replace"
) -> Value:
    """`scatter` to the places that `gather_elements` would read."""
    result: Value = ScatterElements(axis, combine)(data, indices, updates)
    return result


def concat(parts: Iterable[Any], axis: int = 0) -> Value:
    """`parts` joined along `axis`."""
    result: Value = Concat(axis)(*parts)
    return result


def subscript(x: Value, index: Any) -> Value:
    """`x[index]` for integers, slices, None and an ellipsis, or slices with one integer array."""
    items = list(index) if isinstance(index, tuple) else [index]
    with blame_call("indexing"):
        _check_subscript(x, items)
    axis = 0
    unnamed = x.ndim - sum(item is not None and item is not ... for item in items)
    for item in items:
        if item is ...:
            axis += unnamed
        elif item is None:
            x, axis = views.expand_dims(x, axis), axis + 1
        elif isinstance(item, slice):
            if any(part is not None for part in (item.start, item.stop, item.step)):
                step = 1 if item.step is None else item.step
                x = views.slice(x, item.start, item.stop, step, axis)
            axis += 1
        elif _is_position(item):
            x = views.Select(axis, item)(x)
        else:
            rank, x = x.ndim, gather(x, item, axis)
            axis += x.ndim - rank + 1
    return x


def _is_position(item: object) -> bool:
    return isinstance(item, int | np.integer | SymbolicDim) and not isinstance(item, bool)


def _check_subscript(x: Value, items: Sequence[Any]) -> None:
    named = [item for item in items if item is not None and item is not ...]
    if len(named) > x.ndim or sum(item is ... for item in items) > 1:
        raise ShapeError(f"expected an index for at most {x.ndim} axes, found {len(named)}")
    selectors = [item for item in named if not isinstance(item, slice)]
    arrays = [item for item in selectors if not _is_position(item)]
    if any(isinstance(item, Value) and item.dtype == dtypes.BOOL for item in arrays):
        raise DTypeError("expected indices, found a mask, which would decide a size; use ops.where")
    # numpy moves axes around in these cases; refusing beats a silently different result.
    if arrays and len(selectors) > 1:
        raise ShapeError("expected only slices beside an index array; index in two steps")
