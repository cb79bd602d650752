"""Resampling, one axis at a time: gather each output's neighbours and weigh them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import attrs
import numpy as np

from opgraph.errors import ArgumentError, require_type
from opgraph.ir import dims, dtypes
from opgraph.ir.desc import TensorDesc, normalize_axis
from opgraph.ir.dims import Dim, DimLike
from opgraph.ir.dtypes import Array, DType
from opgraph.ir.origin import blame_call
from opgraph.ops import views
from opgraph.ops.composing import like, require_choice, widened
from opgraph.ops.elementwise import where
from opgraph.ops.indexing import gather
from opgraph.ops.maths import round
from opgraph.ops.shaping import repeated
from opgraph.ops.sizes import PlanConstant
from opgraph.ops.value import Value

_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_RADII = {"nearest": 0, "linear": 1, "cubic": 2}
_COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
_REPEATING = {
    ("asymmetric", "floor"),
    ("tf_half_pixel_for_nn", "floor"),
    ("half_pixel", "round_prefer_floor"),
    ("half_pixel", "round_prefer_ceil"),
}
_MOST_FUSED_TAPS = 4


@attrs.frozen
class Sampling:
    """How to resample. The fields and their values are those of ONNX's Resize."""

    mode: str = "nearest"
    coordinates: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    extrapolation_value: float = 0.0

    def __attrs_post_init__(self) -> None:
        require_choice("a mode", self.mode, *_RADII)
        require_choice("coordinates", self.coordinates, *_COORDINATES)
        require_choice("a nearest_mode", self.nearest_mode, *_ROUNDINGS)

    def weigh(self, distance: Array) -> Any:
        d, a = np.abs(distance), self.cubic_coefficient
        if self.mode == "linear":
            return np.maximum(1 - d, 0)
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2
        return np.where(d <= 1, near, np.where(d < 2, far, 0))


@attrs.frozen
class Taps(PlanConstant):
    """An axis's source indices and weights, both [tap, output], and which outputs are inside."""

    sampling: Sampling
    length: Dim
    new_length: Dim
    scale: Fraction | None
    """None stands for the ratio of the lengths."""
    region: tuple[float, float]
    dtype: DType

    @property
    def count(self) -> Dim:
        radius = _RADII[self.sampling.mode]
        if not (radius and self.sampling.antialias):
            return 2 * radius or 1
        if self.scale:
            return 2 * max(math.ceil(radius / self.scale), radius)
        return 2 * dims.maximum(
            (radius * self.length + self.new_length - 1) // self.new_length, radius
        )

    @property
    def repeats(self) -> int | None:
        """How often each input follows itself, if that is all that happens."""
        sampling, count = self.sampling, self.scale
        if count is None and isinstance(self.length, int) and isinstance(self.new_length, int):
            count = Fraction(self.new_length, self.length or 1)
        if not count or count.denominator != 1 or self.new_length != self.length * int(count):
            return None
        rule = sampling.coordinates, sampling.nearest_mode
        return int(count) if sampling.mode == "nearest" and rule in _REPEATING else None

    def output_descs(self) -> list[TensorDesc]:
        shape = (self.count, self.new_length)
        return [
            TensorDesc(shape, "int64"),
            TensorDesc(shape, self.dtype),
            TensorDesc(shape[1:], "bool"),
        ]

    def reference(self) -> list[Array]:
        sampling = self.sampling
        length, new_length, count = TensorDesc(
            (self.length, self.new_length, self.count)
        ).static_shape
        scale = self.scale or Fraction(new_length or 1, length or 1)
        centers = self._centers(np.arange(new_length, dtype=float), length, scale)
        if sampling.mode == "nearest":
            indices, weights = (
                _ROUNDINGS[sampling.nearest_mode](centers)[None],
                np.ones((1, new_length)),
            )
        else:
            indices = np.floor(centers) + np.arange(1 - count // 2, 1 + count // 2)[:, None]
            weights = sampling.weigh(
                (indices - centers) * (min(float(scale), 1) if sampling.antialias else 1)
            )
            if sampling.exclude_outside:
                weights = weights * ((indices >= 0) & (indices < length))
            weights = weights / weights.sum(0)
        inside = (centers >= 0) & (centers <= length - 1)
        return [np.clip(indices, 0, length - 1).astype(np.int64), weights, inside]

    def _centers(self, places: Array, length: int, scale: Fraction) -> Any:
        """Where each output lies among the inputs."""
        kind, last = self.sampling.coordinates, len(places) - 1
        if kind in ("align_corners", "tf_crop_and_resize"):
            start, end = self.region
            if last < 1:
                return places + (0 if kind == "align_corners" else (start + end) / 2 * (length - 1))
            return start * (length - 1) + places * (end - start) * (length - 1) / last
        # One division, at the end, keeps a center that falls on a pixel exactly there.
        over, under = scale.denominator, scale.numerator
        if kind == "asymmetric" or (kind == "pytorch_half_pixel" and last < 1):
            return places * over / under
        if kind == "tf_half_pixel_for_nn":
            return (places + 0.5) * over / under
        margin = (length * under - len(places) * over) / 2 if kind == "half_pixel_symmetric" else 0
        return (margin + (places + 0.5) * over - under / 2) / under


@blame_call("resize")
def resize(
    x: Value,
    sizes: Mapping[int, DimLike] | None = None,
    scales: Mapping[int, float] | None = None,
    regions: Mapping[int, tuple[float, float]] | None = None,
    **sampling: Any,
) -> Value:
    """Resample the axes that `sizes` or `scales` name. Other keywords are fields of `Sampling`.

    An axis in both takes its length from `sizes` and its coordinates from `scales`. `regions` gives
    (start, end), as fractions, for the coordinates "tf_crop_and_resize".
    """
    how = Sampling(**sampling)
    options: tuple[Any, ...] = (sizes, scales, regions)
    for given in options:
        require_type(given, Mapping | None, "sizes, scales and regions as dicts by axis")
    lengths, factors, crops = (
        {normalize_axis(axis, x.ndim): item for axis, item in (given or {}).items()}
        for given in options
    )
    is_cropped = how.coordinates == "tf_crop_and_resize"
    y = x if how.mode == "nearest" else widened(x)
    if how.mode != "nearest" and not dtypes.is_float(x.dtype):
        y = x.astype("float64")
    resampled: dict[int, Taps] = {}
    for axis in {*lengths, *factors}:
        length, scale = x.shape[axis], _as_ratio(factors[axis]) if axis in factors else None
        region = tuple(crops.get(axis, (0, 1))) if is_cropped else (0, 1)
        new_length = dims.as_dim(lengths[axis]) if axis in lengths else _scaled(length, scale or 1)
        if new_length != length or scale not in (None, 1) or region != (0, 1):
            dtype = y.dtype if dtypes.is_float(y.dtype) else dtypes.FLOAT32
            resampled[axis] = Taps(how, length, new_length, scale, region, dtype)
    y = repeated(y, {axis: taps.repeats or 1 for axis, taps in resampled.items()}, each=True)
    masks = []
    for axis, taps in sorted(resampled.items(), key=_cheapest_order):
        if taps.repeats:
            continue
        indices, weights, inside = x.builder.apply(taps, ())
        column = [taps.new_length, *[1] * (x.ndim - axis - 1)]
        weights = weights.reshape([taps.count, *column])
        if not isinstance(taps.count, int) or taps.count > _MOST_FUSED_TAPS:
            y = (gather(y, indices, axis) * weights).sum(axis)
        elif how.mode == "nearest":
            (y,) = _neighbours(y, taps, indices, axis)
        else:
            neighbours = enumerate(_neighbours(y, taps, indices, axis))
            terms = (neighbour * weights[tap] for tap, neighbour in neighbours)
            y = functools.reduce(operator.add, terms)
        masks.append(inside.reshape(column))
    if is_cropped and masks:
        y = where(
            functools.reduce(operator.and_, masks),
            y,
            like(y, x.builder.constant(how.extrapolation_value, dtypes.FLOAT64)),
        )
    is_rounded = dtypes.is_float(y.dtype) and not dtypes.is_float(x.dtype)
    return (round(y) if is_rounded else y).astype(x.dtype)


def _cheapest_order(item: tuple[int, Taps]) -> tuple[bool, int]:
    """Inner axes are the slowest to gather along, so they come when the tensor is smallest."""
    axis, taps = item
    shrinks = dims.is_nonnegative(taps.length - taps.new_length)
    return not shrinks, axis if shrinks else -axis


def _as_ratio(scale: float) -> Fraction:
    """The simple fraction that a float32 scale stands for: 10 * 0.7 must give 7, not 6."""
    if not 0 < scale < 2**31:
        raise ArgumentError(f"expected a positive scale, found {scale}")
    candidates = (Fraction(float(scale)).limit_denominator(2**bits) for bits in range(200))
    return next(ratio for ratio in candidates if np.float32(float(ratio)) == np.float32(scale))


def _scaled(length: Dim, scale: Fraction | int) -> Dim:
    return length * scale.numerator // scale.denominator


def _neighbours(y: Value, taps: Taps, indices: Value, axis: int) -> list[Value]:
    """What each tap reads. Evenly spaced entries are a view."""
    if not taps.is_symbolic:
        sources = taps.reference()[0]
        steps = np.unique(np.diff(sources))
        if len(steps) == 1 and (step := int(steps[0])) > 0:
            return [views.slice(y, int(row[0]), int(row[-1]) + 1, step, axis) for row in sources]
    return [gather(y, indices[tap], axis) for tap in range(*TensorDesc([taps.count]).static_shape)]
