"""Operations with no inputs. Their values follow from sizes, and are computed once per plan."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np

from opgraph.errors import ArgumentError
from opgraph.ir import dims, dtypes
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dims import Dim, DimLike, Shape
from opgraph.ir.dtypes import Array, DType, DTypeLike
from opgraph.ir.origin import blame_call
from opgraph.ops.builder import GraphBuilder, natural_dtype
from opgraph.ops.operation import Operation
from opgraph.ops.value import Value
from opgraph.ops.views import broadcast_to


class PlanConstant(Operation):
    """Its numpy function runs when a plan is made, so no backend needs a kernel for it."""


def _as_sizes(sizes: Dim | Iterable[Dim]) -> Dim | Shape:
    return dims.as_dims(sizes) if isinstance(sizes, Iterable) else sizes


@attrs.frozen
class Sizes(PlanConstant):
    """One size, or a vector of them, as data."""

    sizes: Dim | Shape = attrs.field(converter=_as_sizes)
    dtype: DType = attrs.field(converter=dtypes.as_dtype, default="int64")

    def output_descs(self) -> list[TensorDesc]:
        return [TensorDesc([len(self.sizes)] if isinstance(self.sizes, tuple) else [], self.dtype)]

    def reference(self) -> Array:
        return dtypes.convert(self.sizes, self.dtype)


@attrs.frozen
class Arange(PlanConstant):
    """start, start + step, and so on, `length` times."""

    start: Any
    step: Any
    length: Dim
    dtype: DType = attrs.field(converter=dtypes.as_dtype, default="int64")

    def output_descs(self) -> list[TensorDesc]:
        return [TensorDesc([self.length], self.dtype)]

    def reference(self) -> Array:
        (length,) = TensorDesc([self.length]).static_shape
        return dtypes.convert(self.start + self.step * np.arange(length), self.dtype)


def _builder(owner: Any) -> GraphBuilder:
    if not isinstance(getattr(owner, "builder", None), GraphBuilder):
        raise ArgumentError(f"expected a model or one of its tensors first, found {owner!r}")
    builder: GraphBuilder = owner.builder
    return builder


@blame_call("arange")
def arange(
    owner: Any, start: Any, stop: Any = None, step: Any = 1, dtype: DTypeLike | None = None
) -> Value:
    """numpy's `arange`, also for named sizes. `owner` is a model or one of its tensors."""
    if stop is None:
        start, stop = 0, start
    if not isinstance(step, int | float) or step == 0:
        raise ArgumentError(f"expected a non-zero number as the step, found {step!r}")
    is_float = any(isinstance(number, float) for number in (start, stop, step))
    if is_float:
        length: Dim = max(math.ceil((stop - start) / step), 0)
    else:
        start, stop = dims.as_dim(start), dims.as_dim(stop)
        span = stop - start if step > 0 else start - stop
        length = dims.maximum((span + abs(step) - 1) // abs(step), 0)
    dtype = ("float32" if is_float else "int64") if dtype is None else dtype
    return _builder(owner).apply(Arange(start, step, length, dtype), ())[0]


@blame_call("full")
def full(owner: Any, shape: Iterable[DimLike], value: Any, dtype: DTypeLike | None = None) -> Value:
    """`value` repeated to fill `shape`. `owner` is a model or one of its tensors."""
    if not isinstance(value, Value):
        kind = natural_dtype(value) if dtype is None else dtypes.as_dtype(dtype)
        value = _builder(owner).constant(value, kind)
    return broadcast_to(value, shape)


def positions(x: Value, axis: int) -> Value:
    """0, 1, 2... along one axis of `x`, in a shape that broadcasts with it."""
    size = x.shape[axis]
    return arange(x, size).reshape([size, *[1] * (x.ndim - 1 - axis % x.ndim)])
