"""Operations that move tensors between the ranks of a Group. They run on the host."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar

import attrs
import numpy as np

from opgraph.errors import ArgumentError, ShapeError, require_type
from opgraph.ir import dims, dtypes
from opgraph.ir.desc import TensorDesc, normalize_axis
from opgraph.ir.dims import Dim, DimLike, Shape
from opgraph.ir.dtypes import Array, DType, DTypeLike
from opgraph.ir.origin import blame_call
from opgraph.mpi import Group
from opgraph.ops.composing import require_choice
from opgraph.ops.operation import Operation
from opgraph.ops.value import Value

if TYPE_CHECKING:
    from opgraph.model import Model

TOKEN = TensorDesc((), dtypes.BOOL)


@attrs.frozen
class Exchange(Operation):
    """Other ranks wait for it, so it is never dropped, merged, reordered or computed twice."""

    has_effects: ClassVar[bool] = True
    folds: ClassVar[bool] = False
    is_collective: ClassVar[bool] = True

    group: Group = attrs.field(validator=lambda _, __, x: require_type(x, Group, "a Group"))

    def perform(self, label: str, *arrays: Any, **_: Any) -> Array:
        raise NotImplementedError

    def _part(self, size: Dim) -> Dim:
        if isinstance(size, int) and size % self.group.size:
            raise ShapeError(f"expected a size that {self.group.size} ranks divide, found {size}")
        return dims.floordiv(size, self.group.size)

    def _split(self, x: Array, axis: int) -> Array:
        return np.stack(np.split(x, self.group.size, axis))


@attrs.frozen
class _Reducing(Exchange):
    reduction: str = "sum"

    def _check(self, x: TensorDesc) -> None:
        require_choice("a reduction", self.reduction, "sum", "prod", "max", "min")
        dtypes.require_kind(x.dtype, "integer", "float")

    def _reduce(self, reduce: Any, label: str, x: Array) -> Array:
        is_float = dtypes.is_float(x.dtype)
        wide = x.astype(dtypes.accumulator_of(x.dtype), copy=False) if is_float else x
        result: Array = reduce(label, wide, self.reduction)
        if is_float and self.reduction in ("max", "min"):  # MPI may pass over a NaN
            result[reduce(label, np.isnan(wide).astype(np.uint8), "max") != 0] = np.nan
        return result.astype(x.dtype, copy=False)


@attrs.frozen
class AllReduce(_Reducing):
    def output_descs(self, x: TensorDesc) -> list[TensorDesc]:
        self._check(x)
        return [x]

    def perform(self, label: str, x: Array) -> Array:
        return self._reduce(self.group.all_reduce, label, x)


@attrs.frozen
class ReduceScatter(_Reducing):
    axis: int = 0

    def output_descs(self, x: TensorDesc) -> list[TensorDesc]:
        self._check(x)
        return [_resized(x, self.axis, self._part)]

    def perform(self, label: str, x: Array) -> Array:
        return self._reduce(self.group.reduce_scatter, label, self._split(x, self.axis))


@attrs.frozen
class AllGather(Exchange):
    axis: int = 0

    def output_descs(self, x: TensorDesc) -> list[TensorDesc]:
        return [_resized(x, self.axis, lambda size: size * self.group.size)]

    def perform(self, label: str, x: Array) -> Array:
        return np.concatenate(self.group.all_gather(label, x), self.axis)


@attrs.frozen
class AllToAll(Exchange):
    split_axis: int = 0
    join_axis: int = 0

    def output_descs(self, x: TensorDesc) -> list[TensorDesc]:
        part = _resized(x, self.split_axis, self._part)
        return [_resized(part, self.join_axis, lambda size: size * self.group.size)]

    def perform(self, label: str, x: Array) -> Array:
        received = self.group.all_to_all(label, self._split(x, self.split_axis))
        return np.concatenate(received, self.join_axis)


@attrs.frozen
class BroadcastFrom(Exchange):
    root: int = 0

    def output_descs(self, x: TensorDesc) -> list[TensorDesc]:
        self.group.require_rank(self.root, "a root")
        return [x]

    def perform(self, label: str, x: Array) -> Array:
        return self.group.broadcast(label, x, self.root)


@attrs.frozen
class _PointToPoint(Exchange):
    is_collective: ClassVar[bool] = False

    peer: int

    def _check(self) -> None:
        self.group.require_rank(self.peer, "another rank")
        if self.peer == self.group.rank:
            raise ArgumentError(f"expected another rank, found this one, {self.peer}")


@attrs.frozen
class Send(_PointToPoint):
    """Every node has an output, so this gives True."""

    def output_descs(self, x: TensorDesc) -> list[TensorDesc]:
        self._check()
        return [TOKEN]

    def perform(self, label: str, x: Array) -> Array:
        self.group.send(x, self.peer)
        return np.array(True)


@attrs.frozen
class Receive(_PointToPoint):
    shape: Shape = attrs.field(converter=dims.as_dims)
    dtype: DType = attrs.field(default=dtypes.FLOAT32, converter=dtypes.as_dtype)

    def output_descs(self) -> list[TensorDesc]:
        self._check()
        return [TensorDesc(self.shape, self.dtype)]

    def perform(self, label: str) -> Array:
        return self.group.receive(TensorDesc(self.shape, self.dtype), self.peer)


@attrs.frozen
class InTurn(Operation):
    """An Exchange with one more input and output: a token, passed on from the one before."""

    has_effects: ClassVar[bool] = True
    folds: ClassVar[bool] = False

    exchange: Exchange
    turn: int
    """Among the model's collectives on that Group. It exposes a rank that gave up half a run."""

    def output_descs(self, *descs: TensorDesc) -> list[TensorDesc]:
        return [*self.exchange.infer_shape(descs[:-1]), TOKEN]

    def reference(self, *arrays: Array) -> list[Array]:
        fields = attrs.asdict(self.exchange, recurse=False)
        shown = ", ".join(f"{name}={value}" for name, value in fields.items() if name != "group")
        label = f"collective {self.turn}, {self.exchange.name}<{shown}>"
        return [self.exchange.perform(label, *arrays[:-1]), arrays[-1]]

    def __str__(self) -> str:
        return str(self.exchange)


def all_reduce(x: Value, group: Group, reduction: str = "sum") -> Value:
    """The "sum", "prod", "max" or "min" of all ranks' `x`. Each rank gets the same bits."""
    result: Value = AllReduce(group, reduction)(x)
    return result


def reduce_scatter(x: Value, group: Group, reduction: str = "sum", axis: int = 0) -> Value:
    """This rank's part, along `axis`, of what `all_reduce` gives."""
    result: Value = ReduceScatter(group, reduction, axis)(x)
    return result


def all_gather(x: Value, group: Group, axis: int = 0) -> Value:
    """All ranks' `x`, joined along `axis` in the order of the ranks."""
    result: Value = AllGather(group, axis)(x)
    return result


def all_to_all(x: Value, group: Group, split_axis: int = 0, join_axis: int = 0) -> Value:
    """Cuts `x` into a part for each rank, and joins the parts that this rank gets."""
    result: Value = AllToAll(group, split_axis, join_axis)(x)
    return result


def broadcast(x: Value, group: Group, root: int = 0) -> Value:
    """The `x` of the rank `root`. The others' give only the shape and dtype."""
    result: Value = BroadcastFrom(group, root)(x)
    return result


def send(x: Value, group: Group, destination: int) -> None:
    """Waits until that rank has begun to `receive` it."""
    Send(group, destination)(x)


def receive(
    model: Model, group: Group, source: int, shape: Iterable[DimLike], dtype: DTypeLike = "float32"
) -> Value:
    """What that rank sends next, which must have this shape and dtype."""
    with blame_call("receive"):
        operation = Receive(group, source, shape, dtype)
    return model.builder.apply(operation, ())[0]


def _resized(desc: TensorDesc, axis: int, change: Any) -> TensorDesc:
    shape, axis = list(desc.shape), normalize_axis(axis, desc.rank)
    shape[axis] = change(shape[axis])
    return TensorDesc(shape, desc.dtype)
