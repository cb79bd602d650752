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
        return dims.SymbolicDim not in map(type, self.shape)

    @property
    def static_shape(self) -> tuple[int, ...]:
        return Bindings({}).numbers(self.shape)

    def substitute(self, bindings: Bindings) -> TensorDesc:
        if self.is_static:
            return self
        return TensorDesc(tuple(map(bindings.substitute, self.shape)), self.dtype)

    def with_shape(self, shape: Shape) -> TensorDesc:
        """Itself if that is its shape, since the same object is the quickest to compare."""
        return self if shape == self.shape else TensorDesc(shape, self.dtype)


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


def widest_shape(shapes: Sequence[Shape]) -> Shape | None:
    """One of `shapes` that the others broadcast to whatever the named sizes are, if any."""
    widest = shapes[0]
    for shape in shapes[1:]:
        if _fits(shape, widest):
            continue
        if not _fits(widest, shape):
            return None
        widest = shape
    return widest


def _fits(shape: Shape, target: Shape) -> bool:
    if len(shape) > len(target):
        return False
    end = target[len(target) - len(shape) :]
    return shape == end or all(size in (goal, 1) for size, goal in zip(shape, end, strict=True))


def broadcast_shapes(*shapes: Shape) -> Shape:
    if (widest := widest_shape(shapes)) is not None:
        return widest
    result = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        if len({size for size in sizes if isinstance(size, int)} - {1}) > 1:
            found = " and ".join(map(format_shape, shapes))
            raise ShapeError(f"expected shapes that broadcast, found {found}")
        result.append(dims.broadcast(*sizes))
    return tuple(reversed(result))


def require_shape(what: str, found: Shape, expected: Shape) -> None:
    if found != expected and (
        len(found) != len(expected) or any(map(dims.differ, found, expected))
    ):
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
