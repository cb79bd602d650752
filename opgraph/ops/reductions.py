"""Reductions over any axes. Backends need only the last axis, kept; the rest decomposes to that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import attrs
import numpy as np

from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc, normalize_axes, product
from opgraph.ir.dtypes import Array, DType, Kind
from opgraph.ops import views
from opgraph.ops.elementwise import ANY, FLOATS, NUMBERS
from opgraph.ops.operation import Operation
from opgraph.ops.value import Value

Axis = int | Sequence[int] | None


@attrs.frozen
class Reduction(Operation):
    """Reduce `axes`, by default all. The result has the input's dtype."""

    axes: tuple[int, ...] | None = attrs.field(default=None, converter=views.as_axes)
    keepdims: bool = False

    coarse: ClassVar[bool] = True
    kinds: ClassVar[tuple[Kind, ...]] = NUMBERS

    def reduced_axes(self, rank: int) -> tuple[int, ...]:
        axes = range(rank) if self.axes is None else normalize_axes(self.axes, rank)
        return tuple(sorted(axes))

    def is_row_wise(self, rank: int) -> bool:
        """Whether it reduces just the last axis, and keeps it."""
        return self.keepdims and self.reduced_axes(rank) == (rank - 1,)

    def output_descs(self, x: TensorDesc) -> list[TensorDesc]:
        dtypes.require_kind(x.dtype, *self.kinds)
        axes = self.reduced_axes(x.rank)
        kept = [axis for axis in range(x.rank) if self.keepdims or axis not in axes]
        return [TensorDesc([1 if axis in axes else x.shape[axis] for axis in kept], x.dtype)]

    def decompose(self, x: Value) -> Value:
        axes = self.reduced_axes(x.ndim)
        if not axes:
            return x
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        rows = x if kept == list(range(len(kept))) else x.transpose([*kept, *axes])
        if len(axes) > 1:
            rows = rows.reshape([*rows.shape[: len(kept)], product(rows.shape[len(kept) :])])
        reduced: Value = type(self)((-1,), keepdims=True)(rows)
        return reduced.reshape(self.output_descs(x.desc)[0].shape)

    def reference(self, x: Array) -> Array:
        wide = x.astype(dtypes.FLOAT64) if dtypes.is_float(x.dtype) else x
        result = self.reduce(wide, axis=self.reduced_axes(x.ndim), keepdims=self.keepdims)
        return np.asarray(result).astype(x.dtype)

    def reduce(self, x: Array, **where: Any) -> Any:
        raise NotImplementedError


def extremes(dtype: DType) -> tuple[Any, Any]:
    if dtypes.kind_of(dtype) == "integer":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype == dtypes.BOOL else (-np.inf, np.inf)


class Sum(Reduction):
    """Integers wrap."""

    def reduce(self, x: Array, **where: Any) -> Any:
        return x.sum(**where)


class Prod(Reduction):
    def reduce(self, x: Array, **where: Any) -> Any:
        return x.prod(**where)


class Mean(Reduction):
    """NaN over no elements."""

    kinds = FLOATS

    def reduce(self, x: Array, **where: Any) -> Any:
        return x.sum(**where) / np.prod([x.shape[axis] for axis in where["axis"]])


class Max(Reduction):
    """NaN if any element is NaN, and the dtype's lowest value over no elements."""

    kinds = ANY

    def reduce(self, x: Array, **where: Any) -> Any:
        return x.max(**where, initial=extremes(x.dtype)[0])


class Min(Reduction):
    """NaN if any element is NaN, and the dtype's highest value over no elements."""

    kinds = ANY

    def reduce(self, x: Array, **where: Any) -> Any:
        return x.min(**where, initial=extremes(x.dtype)[1])


@attrs.frozen
class _Function:
    """The numpy-style function of a reduction."""

    kind: type[Reduction]

    def __call__(self, x: Value, axis: Axis = None, keepdims: bool = False) -> Value:
        result: Value = self.kind(axis, keepdims)(x)
        return result


sum, prod, mean, max, min = map(_Function, (Sum, Prod, Mean, Max, Min))
