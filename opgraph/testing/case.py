"""A row of the table of operations, and the cases that it stands for."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from opgraph import ops
from opgraph.ir import dtypes
from opgraph.ir.dtypes import Array, DType, Kind
from opgraph.model import Model
from opgraph.testing.tolerances import EXACT, Tolerance
from opgraph.testing.values import Draw, Operand, Random, Sizes, awkward, noise

Function = Callable[..., Any]
Family = Callable[["Row", DType], Iterable["Variant"]]


@attrs.frozen(eq=False)
class Variant:
    """Operands for a row's function. A bare shape is drawn in the row's way."""

    label: str
    operands: Sequence[Operand]
    options: dict[str, Any] = attrs.field(factory=dict)
    """Keywords for the function."""
    function: Function | None = None
    tolerance: Tolerance | None = None
    is_about_shape: bool = False
    """Whether only the row's `shaped` dtypes need it."""
    feeds: int | None = None
    """How many operands are fed. The others are constants."""


def variant(label: str, *operands: Operand, **options: Any) -> Variant:
    return Variant(label, operands, options)


def shaped(label: str, *operands: Operand, **options: Any) -> Variant:
    return Variant(label, operands, options, is_about_shape=True)


@attrs.frozen(eq=False)
class Row:
    """`family` gives the variants for a dtype. The first is also run in every layout."""

    name: str
    function: Function
    kinds: tuple[Kind, ...]
    family: Family
    tolerance: Tolerance = EXACT
    draw: Draw = noise
    special: Callable[[DType], Array] = awkward
    shaped: tuple[str, ...] = ()
    """The dtypes that get every shape and layout; by default float32, or else int32."""

    def cases(self) -> Iterator[Case]:
        thorough = self.shaped or ("float32" if "float" in self.kinds else "int32",)
        for name in (name for name, kind in dtypes.KINDS.items() if kind in self.kinds):
            dtype = dtypes.as_dtype(name)
            variants = list(self.family(self, dtype))
            if name in thorough:
                variants += _in_every_layout(variants[0], variants[0].function or self.function)
            for each in variants:
                if name in thorough or not each.is_about_shape:
                    yield Case(self, dtype, each)


@attrs.frozen(eq=False)
class Case:
    row: Row
    dtype: DType
    variant: Variant

    @property
    def name(self) -> str:
        return f"{self.row.name}/{dtypes.name_of(self.dtype)}/{self.variant.label}"

    @property
    def tolerance(self) -> Tolerance:
        return self.variant.tolerance or self.row.tolerance

    def build(self) -> tuple[Model, dict[str, Array]]:
        """The model and its feeds, which are the same on every machine."""
        generator = np.random.default_rng(zlib.crc32(self.name.encode()))
        arrays = [self._array(operand, generator) for operand in self.variant.operands]
        feeds = {f"x{i}": array for i, array in enumerate(arrays[: self.variant.feeds])}
        model = Model(self.row.name)
        operands = [model.input(name, array.shape, array.dtype) for name, array in feeds.items()]
        operands += map(model.constant, arrays[len(feeds) :])
        results = (self.variant.function or self.row.function)(*operands, **self.variant.options)
        for position, result in enumerate(model.builder.own_all(results)):
            model.output(f"y{position}", result)
        return model, feeds

    def _array(self, operand: Operand, generator: np.random.Generator) -> Array:
        if isinstance(operand, np.ndarray):
            return operand
        operand = _as_random(operand)
        dtype = dtypes.as_dtype(operand.dtype or self.dtype)
        return (operand.draw or self.row.draw)(generator, operand.shape, dtype)


def _as_random(operand: Random | Sizes) -> Random:
    return operand if isinstance(operand, Random) else Random(operand)


def _windows(x: ops.Value, shape: Sizes) -> Any:
    return ops.Windows(x.ndim - 1, shape[-1])(x) if len(shape) > 1 else x


# For an operand's shape: the shape to feed, and the view of that which has the operand's.
_VIEWS: dict[str, tuple[Callable[[Sizes], Sizes], Callable[[ops.Value, Sizes], ops.Value]]] = {
    "transposed": (lambda shape: shape[::-1], lambda x, _: x.T),
    "sliced": (
        lambda shape: tuple(size + 3 for size in shape),
        lambda x, shape: x[(slice(1, -2),) * len(shape)],
    ),
    "offset": (lambda shape: (1 + int(np.prod(shape)),), lambda x, shape: x[1:].reshape(shape)),
    "stepped": (lambda shape: (*shape[:-1], 2 * shape[-1]), lambda x, _: x[..., ::2]),
    "reversed": (lambda shape: shape, lambda x, shape: x[(slice(None, None, -1),) * len(shape)]),
    "repeated": (lambda shape: (1, *shape[1:]), ops.broadcast_to),
    "windows": (
        lambda shape: (*shape[:-2], sum(shape[-2:]) - 1) if len(shape) > 1 else shape,
        _windows,
    ),
}


def _in_every_layout(base: Variant, function: Function) -> Iterator[Variant]:
    operands = [_as_random(each) for each in base.operands if not isinstance(each, np.ndarray)]
    assert len(operands) == len(base.operands)

    def viewed(*fed: ops.Value, view: Function) -> Any:
        views = (view(x, operand.shape) for x, operand in zip(fed, operands, strict=True))
        return function(*views, **base.options)

    def joined(*fed: ops.Value) -> ops.Value:
        halves = fed[: len(operands)], fed[len(operands) :]
        parts = [fed[0].builder.own_all(function(*half, **base.options))[0] for half in halves]
        return ops.concat(parts[::-1], -1)  # so that the later kernel's overrun hits the earlier

    for label, (fed_shape, view) in _VIEWS.items():
        fed = [attrs.evolve(operand, shape=fed_shape(operand.shape)) for operand in operands]
        yield Variant(label, fed, {"view": view}, viewed, base.tolerance)
    yield Variant("into_concat", operands * 2, {}, joined, base.tolerance)
    if len(operands) > 1:
        yield attrs.evolve(base, label="constants", feeds=1)
