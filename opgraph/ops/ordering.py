"""Operations that run along an axis in order: cumulative ones, and sorting."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import attrs
import numpy as np

from opgraph.errors import ShapeError
from opgraph.ir import dims, dtypes
from opgraph.ir.desc import TensorDesc, normalize_axis
from opgraph.ir.dims import Dim, DimLike
from opgraph.ir.dtypes import Array
from opgraph.ir.origin import blame_call
from opgraph.ops import views
from opgraph.ops.indexing import gather_elements
from opgraph.ops.operation import Operation
from opgraph.ops.shaping import flip, pad
from opgraph.ops.value import Value


@attrs.frozen
class AlongAxis(Operation):
    """A scan or an `Argsort` along another axis than the last."""

    operation: Operation
    axis: int

    def output_descs(self, x: TensorDesc) -> list[TensorDesc]:
        (result,) = self.operation.output_descs(self._swapped(x))
        return [self._swapped(result)]

    def decompose(self, x: Value) -> Value:
        return views.swapaxes(self.operation(views.swapaxes(x, self.axis, -1)), self.axis, -1)

    def _swapped(self, desc: TensorDesc) -> TensorDesc:
        shape, axis = list(desc.shape), normalize_axis(self.axis, desc.rank)
        shape[axis], shape[-1] = shape[-1], shape[axis]
        return TensorDesc(shape, desc.dtype)


def _along_axis(operation: Operation, x: Value, axis: int) -> Value:
    is_last = normalize_axis(axis, x.ndim) == x.ndim - 1
    result: Value = (operation if is_last else AlongAxis(operation, axis))(x)
    return result


class Scan(Operation):
    """A running total along the last axis. Floats accumulate in float64."""

    function: ClassVar[Callable[..., Any]]
    identity: ClassVar[int]

    def output_descs(self, x: TensorDesc) -> list[TensorDesc]:
        dtypes.require_kind(x.dtype, "float", "integer")
        normalize_axis(-1, x.rank)
        return [x]

    def reference(self, x: Array) -> Array:
        wide = x.astype(dtypes.FLOAT64) if dtypes.is_float(x.dtype) else x
        return np.asarray(type(self).function(wide, axis=-1)).astype(x.dtype)

    def along(self, x: Value, axis: int, exclusive: bool, reverse: bool) -> Value:
        with blame_call(self.name):
            axis = normalize_axis(axis, x.ndim)
        rows = flip(x, axis) if reverse else x
        if exclusive:
            shifted = pad(rows, {axis: (1, 0)}, value=self.identity)
            rows = views.slice(shifted, 0, x.shape[axis], axis=axis)
        totals = _along_axis(self, rows, axis)
        return flip(totals, axis) if reverse else totals


@attrs.frozen
class Cumsum(Scan):
    function: ClassVar[Callable[..., Any]] = np.cumsum
    identity: ClassVar[int] = 0


@attrs.frozen
class Cumprod(Scan):
    function: ClassVar[Callable[..., Any]] = np.cumprod
    identity: ClassVar[int] = 1


@attrs.frozen
class Argsort(Operation):
    """The int64 indices of the first `count` elements of the last axis, once it is sorted.

    Equal elements keep their order, and NaN is larger than everything else.
    """

    count: Dim
    descending: bool = False

    def output_descs(self, x: TensorDesc) -> list[TensorDesc]:
        size = x.shape[normalize_axis(-1, x.rank)]
        if dims.is_nonnegative(self.count - size - 1):
            raise ShapeError(f"expected at most the axis's {size} elements, found {self.count}")
        return [TensorDesc((*x.shape[:-1], self.count), "int64")]

    def decompose(self, x: Value) -> Value:
        """Backends need only sort float32, float64, int64 and uint64."""
        wide = dtypes.accumulator_of(x.dtype) if dtypes.is_float(x.dtype) else dtypes.INT64
        indices: Value = self(x if x.dtype.itemsize == 8 else x.astype(wide))
        return indices

    def reference(self, x: Array) -> Array:
        x = x.astype(dtypes.FLOAT64) if dtypes.is_float(x.dtype) else x
        if self.descending:
            order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
        else:
            order = np.argsort(x, kind="stable")
        return np.asarray(order[..., : TensorDesc([self.count]).static_shape[0]])


@attrs.frozen
class Sort(Operation):
    """The elements in the order of `Argsort`."""

    axis: int = -1
    descending: bool = False

    def output_descs(self, x: TensorDesc) -> list[TensorDesc]:
        normalize_axis(self.axis, x.rank)
        return [x]

    def decompose(self, x: Value) -> Value:
        return gather_elements(x, argsort(x, self.axis, self.descending), self.axis)


def cumsum(x: Value, axis: int = -1, exclusive: bool = False, reverse: bool = False) -> Value:
    """Running sums. `exclusive` leaves out each element itself; `reverse` starts at the end."""
    return Cumsum().along(x, axis, exclusive, reverse)


def cumprod(x: Value, axis: int = -1, exclusive: bool = False, reverse: bool = False) -> Value:
    """Running products, with the options of `cumsum`."""
    return Cumprod().along(x, axis, exclusive, reverse)


@blame_call("top_k")
def top_k(x: Value, k: DimLike, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
    """The k largest or smallest elements in order, and their indices. Of equals, the first wins."""
    indices = _along_axis(Argsort(dims.as_dim(k), largest), x, axis)
    return gather_elements(x, indices, axis), indices


@blame_call("argsort")
def argsort(x: Value, axis: int = -1, descending: bool = False) -> Value:
    """The indices of a stable sort. NaN is larger than everything else."""
    size = x.shape[normalize_axis(axis, x.ndim)]
    return _along_axis(Argsort(size, descending), x, axis)


def sort(x: Value, axis: int = -1, descending: bool = False) -> Value:
    """`x` in the order of `argsort`."""
    result: Value = Sort(axis, descending)(x)
    return result
