"""TensorDesc, and the shape rules that many operations share."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from itertools import zip_longest

import attrs

from opgraph.errors import ShapeError
from opgraph.ir import dims
from opgraph.ir.dims import Bindings, Dim, Shape
from opgraph.ir.dtypes import Array, DType, as_dtype, name_of

MAX_RANK = 12  # OG_MAX_RANK in opgraph.h
MAX_TENSOR_BYTES = 2**48


@attrs.frozen(repr=False, cache_hash=True)
class TensorDesc:
    """A shape and a dtype. A size is an int, or a name for one that varies between runs."""

    shape: Shape = attrs.field(converter=dims.as_dims)
    dtype: DType = attrs.field(converter=as_dtype, default="float32")

    def __attrs_post_init__(self) -> None:
        if len(self.shape) > MAX_RANK:
            raise ShapeError(f"expected at most {MAX_RANK} axes, found {len(self.shape)}")
        extent = self.dtype.itemsize
        for dim in self.shape:
            if isinstance(dim, int):
                if dim < 0:
                    raise ShapeError(f"expected sizes of 0 or more, or names, found {self}")
                extent *= dim or 1
        if extent > MAX_TENSOR_BYTES:
            raise ShapeError(f"expected a tensor of at most 2**48 bytes, found {self}")

    def __repr__(self) -> str:
        return name_of(self.dtype) + format_shape(self.shape)

    @classmethod
    def of(cls, array: Array) -> TensorDesc:
        return cls(array.shape, array.dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def nbytes(self) -> Dim:
        return self.size * self.dtype.itemsize

    @property
    def is_static(self) -> bool:
        return all(isinstance(dim, int) for dim in self.shape)

    @property
    def static_shape(self) -> tuple[int, ...]:
        return Bindings({}).numbers(self.shape)

    def substitute(self, bindings: Bindings) -> TensorDesc:
        return TensorDesc(map(bindings.substitute, self.shape), self.dtype)


def format_shape(shape: Iterable[object]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def product(shape: Iterable[Dim]) -> Dim:
    total: Dim = math.prod(shape)
    return total


def normalize_axis(axis: int, rank: int) -> int:
    if not hasattr(axis, "__index__") or not -rank <= axis < rank:
        raise ShapeError(f"expected an axis of a tensor of rank {rank}, found {axis!r}")
    return operator.index(axis) % rank


def normalize_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    normalized = tuple(normalize_axis(axis, rank) for axis in axes)
    if len(set(normalized)) < len(normalized):
        raise ShapeError(f"expected each axis once, found {format_shape(axes)}")
    return normalized


def broadcast_shapes(*shapes: Shape) -> Shape:
    if all(shape == shapes[0] or not shape for shape in shapes):
        return shapes[0]
    result = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        if len({size for size in sizes if isinstance(size, int)} - {1}) > 1:
            found = " and ".join(map(format_shape, shapes))
            raise ShapeError(f"expected shapes that broadcast, found {found}")
        result.append(dims.broadcast(*sizes))
    return tuple(reversed(result))


def require_shape(what: str, found: Shape, expected: Shape) -> None:
    if len(found) != len(expected) or any(map(dims.differ, found, expected)):
        raise ShapeError(
            f"expected {what} of shape {format_shape(expected)}, found {format_shape(found)}"
        )


def require_broadcasts_to(what: str, found: Shape, target: Shape) -> None:
    pairs = zip(reversed(found), reversed(target), strict=False)
    if len(found) > len(target) or any(
        isinstance(size, int) and size != 1 and dims.differ(size, goal) for size, goal in pairs
    ):
        raise ShapeError(
            f"expected {what} that broadcasts to {format_shape(target)}, "
            f"found {format_shape(found)}"
        )
