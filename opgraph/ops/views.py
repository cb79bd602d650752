"""Operations that rearrange a tensor by changing its strides."""

from __future__ import annotations

import builtins
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import attrs
import numpy as np

from opgraph.errors import ShapeError
from opgraph.ir import dims
from opgraph.ir.desc import (
    TensorDesc,
    format_shape,
    normalize_axes,
    normalize_axis,
    product,
    require_broadcasts_to,
    require_shape,
)
from opgraph.ir.dims import Dim, DimLike, Shape
from opgraph.ir.dtypes import Array
from opgraph.ir.layout import Layout
from opgraph.ir.origin import blame_call
from opgraph.ops.builder import builder_of
from opgraph.ops.operation import Operation
from opgraph.ops.value import Value

_MOST_PARTS = 2**20


class View(Operation):
    """An operation with one input whose outputs lie in that input's memory."""

    def layouts(self, source: Layout) -> Sequence[Layout] | None:
        """The outputs' layouts, or None if the input must first be copied to a dense buffer."""
        raise NotImplementedError

    def source_layout(self, shape: Shape, result: Layout) -> Layout | None:
        """Where an input of `shape` must lie for the output to land on `result`, if anywhere."""
        return None

    def output_descs(self, x: TensorDesc) -> list[TensorDesc]:
        layouts = self.layouts(Layout.dense(x.shape))
        assert layouts is not None
        return [TensorDesc(layout.shape, x.dtype) for layout in layouts]


@attrs.frozen
class Reshape(View):
    """The same elements in row-major order. One size may be -1."""

    shape: Shape = attrs.field(converter=dims.as_dims)

    def resolve(self, source: Shape) -> Shape:
        total, shape = product(source), self.shape
        if shape.count(-1) == 1:
            rest = product(size for size in shape if size != -1)
            if rest != 0:
                shape = tuple(total // rest if size == -1 else size for size in shape)
        if -1 in shape or dims.differ(product(shape), total):
            raise ShapeError(
                f"expected a shape with the {total} elements of {format_shape(source)}, "
                f"found {format_shape(self.shape)}"
            )
        return shape

    def layouts(self, source: Layout) -> Sequence[Layout] | None:
        shape = self.resolve(source.shape)
        layout = Layout.dense(shape) if 0 in source.shape else source.reshaped(shape)
        return None if layout is None else [layout]

    def source_layout(self, shape: Shape, result: Layout) -> Layout | None:
        return result.reshaped(shape)

    def reference(self, x: Array) -> Array:
        return x.reshape(TensorDesc(self.resolve(x.shape)).static_shape)


def as_axes(axes: Any) -> tuple[int, ...] | None:
    axes = axes.tolist() if isinstance(axes, np.ndarray) else axes
    if axes is None:
        return None
    return tuple(axes) if isinstance(axes, Iterable) else (axes,)


@attrs.frozen
class Transpose(View):
    """Axis i of the result is axis `axes[i]` of the input. By default the axes are reversed."""

    axes: tuple[int, ...] | None = attrs.field(default=None, converter=as_axes)

    def order(self, rank: int) -> tuple[int, ...]:
        if self.axes is None:
            return tuple(reversed(range(rank)))
        if len(self.axes) != rank:
            raise ShapeError(f"expected an order of {rank} axes, found {format_shape(self.axes)}")
        return normalize_axes(self.axes, rank)

    def layouts(self, source: Layout) -> Sequence[Layout]:
        return [source.transposed(self.order(len(source.shape)))]

    def source_layout(self, shape: Shape, result: Layout) -> Layout | None:
        order = self.order(len(shape))
        if order and order[-1] != len(order) - 1:
            return None  # the producer would write one element per cache line
        return result.transposed([order.index(axis) for axis in range(len(order))])

    def reference(self, x: Array) -> Array:
        return x.transpose(self.axes)


def _as_bound(bound: DimLike | None) -> Dim | None:
    return None if bound is None else dims.as_dim(bound)


@attrs.frozen
class Slice(View):
    """`start:stop:step` along one axis, with Python's rules for negative and excessive bounds."""

    axis: int
    start: Dim | None = attrs.field(default=None, converter=_as_bound)
    stop: Dim | None = attrs.field(default=None, converter=_as_bound)
    step: int = 1

    def layouts(self, source: Layout) -> Sequence[Layout]:
        axis = normalize_axis(self.axis, len(source.shape))
        if not hasattr(self.step, "__index__") or self.step == 0:
            raise ShapeError(f"expected a non-zero integer step, found {self.step!r}")
        size, step = source.shape[axis], operator.index(self.step)
        start, stop = (None if b is None else wrap(b, size) for b in (self.start, self.stop))
        # Each bound is clamped on one side only: past the other side the slice is empty anyway.
        if step > 0:
            first = 0 if start is None else dims.maximum(start, 0)
            span = (size if stop is None else dims.minimum(stop, size)) - first
        else:
            first = size - 1 if start is None else dims.minimum(start, size - 1)
            span = first - (-1 if stop is None else dims.maximum(stop, -1))
        length = dims.maximum((span + abs(step) - 1) // abs(step), 0)
        return [
            source.sliced(
                axis, 0 if length == 0 else first, length, 1 if length in (0, 1) else step
            )
        ]

    def reference(self, x: Array) -> Array:
        before = (builtins.slice(None),) * normalize_axis(self.axis, x.ndim)
        return x[(*before, builtins.slice(self.start, self.stop, self.step))]


@attrs.frozen
class Select(View):
    """The entry at `index` along `axis`, which is removed."""

    axis: int
    index: Dim = attrs.field(converter=dims.as_dim)

    def layouts(self, source: Layout) -> Sequence[Layout]:
        axis = normalize_axis(self.axis, len(source.shape))
        size = source.shape[axis]
        if isinstance(size, int) and isinstance(self.index, int) and not -size <= self.index < size:
            raise ShapeError(f"expected an index in [{-size}, {size}), found {self.index}")
        entry = source.sliced(axis, wrap(self.index, size), 1)
        return [entry.transposed([other for other in range(len(source.shape)) if other != axis])]

    def reference(self, x: Array) -> Array:
        return np.asarray(np.moveaxis(x, self.axis, 0)[np.array(self.index)])


def _as_sections(sections: int | Iterable[DimLike]) -> Dim | Shape:
    return dims.as_dims(sections) if isinstance(sections, Iterable) else dims.as_dim(sections)


@attrs.frozen
class Split(View):
    """Cut `axis` into a number of equal parts, or into parts of the given sizes."""

    sections: Dim | Shape = attrs.field(converter=_as_sections)
    axis: int = 0

    def sizes(self, total: Dim) -> Shape:
        sizes = self.sections
        if isinstance(sizes, int):
            require_part_count(sizes)
        if not isinstance(sizes, tuple):
            sizes = (total // sizes,) * sizes if isinstance(sizes, int) and sizes > 0 else ()
        if not sizes or dims.differ(sum(sizes), total):
            raise ShapeError(
                f"expected sections that divide a size of {total}, found {self.sections}"
            )
        return sizes

    def layouts(self, source: Layout) -> Sequence[Layout]:
        axis = normalize_axis(self.axis, len(source.shape))
        sizes = self.sizes(source.shape[axis])
        starts = itertools.accumulate((0, *sizes[:-1]))
        return [source.sliced(axis, *part) for part in zip(starts, sizes, strict=True)]

    def reference(self, x: Array) -> list[Array]:
        ends = np.cumsum(np.array(self.sizes(x.shape[self.axis])))
        return np.split(x, ends[:-1], self.axis)


@attrs.frozen
class BroadcastTo(View):
    """Repeat the input to fill `shape`."""

    shape: Shape = attrs.field(converter=dims.as_dims)

    def layouts(self, source: Layout) -> Sequence[Layout]:
        require_broadcasts_to("a shape", source.shape, self.shape)
        return [source.broadcast(self.shape)]

    def reference(self, x: Array) -> Array:
        return np.broadcast_to(x, TensorDesc(self.shape).static_shape)


@attrs.frozen
class ExpectShape(View):
    """The input, whose sizes must turn out to equal `shape`."""

    shape: Shape

    def layouts(self, source: Layout) -> Sequence[Layout]:
        require_shape("a tensor", source.shape, self.shape)
        return [attrs.evolve(source, shape=self.shape)]

    def reference(self, x: Array) -> Array:
        return x


def expect_shape(x: Value, shape: Shape) -> Value:
    """`x` with `shape`. What algebra cannot prove equal is checked once the sizes are known."""
    result: Value = x if x.shape == shape else ExpectShape(shape)(x)
    return result


def wrap(index: Dim, size: Dim) -> Dim:
    """`index`, counted from the end if it is negative."""
    return index + size * dims.minimum(dims.maximum(-index, 0), 1)


def _view(kind: type[View], x: Value, *parameters: Any) -> Any:
    with blame_call(kind.__name__.lower()):
        operation = kind(*parameters)
    return builder_of(operation, [x]).apply(operation, [x])


def reshape(x: Value, shape: Iterable[DimLike] | DimLike) -> Value:
    """`x` in a new shape. One size may be -1."""
    with blame_call("reshape"):
        shape = dims.as_dims(shape)
        if isinstance(x, Value) and not x.desc.is_static:
            # Resolving -1 by algebra keeps it defined when a size turns out to be 0.
            shape = Reshape(shape).resolve(x.shape)
    result: Value = Reshape(shape)(x)
    return result


def transpose(x: Value, axes: Iterable[int] | None = None) -> Value:
    """`x` with its axes in the order `axes`, by default reversed."""
    result: Value = Transpose(axes)(x)
    return result


def slice(
    x: Value,
    start: DimLike | None = None,
    stop: DimLike | None = None,
    step: int = 1,
    axis: int = 0,
) -> Value:
    """`x[start:stop:step]` along `axis`."""
    result: Value = _view(Slice, x, axis, start, stop, step)[0]
    return result


def require_part_count(count: int) -> None:
    if count > _MOST_PARTS:
        raise ShapeError(f"expected at most {_MOST_PARTS:,} parts, found {count:,}")


def split(x: Value, sections: int | Iterable[DimLike], axis: int = 0) -> tuple[Value, ...]:
    """`x` in `sections` equal parts, or in parts whose sizes (not cuts) are `sections`."""
    parts: tuple[Value, ...] = _view(Split, x, sections, axis)
    return parts


def broadcast_to(x: Value, shape: Iterable[DimLike]) -> Value:
    """`x` repeated to fill `shape`."""
    result: Value = _view(BroadcastTo, x, shape)[0]
    return result


def expand_dims(x: Value, axis: int | Sequence[int]) -> Value:
    """`x` with axes of size 1 at the given places of the result."""
    axes = as_axes(axis) or ()
    rank = x.ndim + len(axes)
    with blame_call("expand_dims"):
        added, sizes = normalize_axes(axes, rank), iter(x.shape)
    return reshape(x, [1 if place in added else next(sizes) for place in range(rank)])


def squeeze(x: Value, axis: int | Sequence[int]) -> Value:
    """`x` without the given axes, which must have size 1."""
    with blame_call("squeeze"):
        removed = normalize_axes(as_axes(axis) or (), x.ndim)
    return reshape(x, [size for place, size in enumerate(x.shape) if place not in removed])


def swapaxes(x: Value, first: int, second: int) -> Value:
    """`x` with two axes exchanged."""
    with blame_call("swapaxes"):
        first, second = normalize_axis(first, x.ndim), normalize_axis(second, x.ndim)
    order = list(range(x.ndim))
    order[first], order[second] = second, first
    return transpose(x, order)
