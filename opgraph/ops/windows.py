"""Sliding windows over the spatial axes of [batch, channels, ...] tensors.

Convolutions and pools work with the channels last, where windows and products read memory in
order. The transposes around them are views, and those between neighbours cancel.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from opgraph.errors import ShapeError
from opgraph.ir import dims
from opgraph.ir.dims import Dim, Shape
from opgraph.ir.dtypes import Array
from opgraph.ir.layout import Layout
from opgraph.ops.value import Value
from opgraph.ops.views import View

MAX_WINDOW_REACH = 2**32  # kernels multiply it by channels, lines and threads, in 64 bits


@attrs.frozen
class Windows(View):
    """`axis` counts the windows, and a new last axis runs through each."""

    axis: int
    size: int
    stride: int = 1
    dilation: int = 1

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def count(self, length: Dim) -> Dim:
        if dims.is_nonnegative(self.span - length - 1):
            raise ShapeError(f"expected a padded size of at least {self.span}, found {length}")
        return (length - self.span) // self.stride + 1

    def layouts(self, source: Layout) -> Sequence[Layout]:
        starts = source.sliced(self.axis, 0, self.count(source.shape[self.axis]), self.stride)
        step = source.strides[self.axis] * self.dilation
        return [Layout((*starts.shape, self.size), (*starts.strides, step), starts.offset)]

    def reference(self, x: Array) -> Array:
        spans = np.lib.stride_tricks.sliding_window_view(x, self.span, self.axis)
        starts = (slice(None),) * self.axis + (slice(None, None, self.stride),)
        return spans[starts][..., :: self.dilation]


@attrs.frozen
class Slide:
    """How windows move along one spatial axis."""

    size: int
    stride: int = 1
    dilation: int = 1
    before: Dim = 0
    after: Dim = 0

    def __attrs_post_init__(self) -> None:
        if not all(isinstance(n, int) and n > 0 for n in (self.size, self.stride, self.dilation)):
            raise ShapeError(f"expected a fixed, positive size, stride and dilation, found {self}")

    @property
    def reach(self) -> int:
        """The longest of its fixed distances."""
        distances = (self.windows(0).span, self.stride, self.dilation, self.before, self.after)
        return max(abs(each) for each in distances if isinstance(each, int))

    def windows(self, axis: int) -> Windows:
        return Windows(axis, self.size, self.stride, self.dilation)

    def count(self, length: Dim) -> Dim:
        return self.windows(0).count(length + self.before + self.after)


def frozen_option(value: Any) -> Any:
    """Lists as tuples, so that an operation can be hashed."""
    return tuple(map(frozen_option, value)) if isinstance(value, list | tuple) else value


def per_axis(what: str, values: Any, count: int) -> tuple[Any, ...]:
    """One value for all spatial axes, or one for each."""
    values = tuple(values) if isinstance(values, Sequence) else (values,) * count
    if len(values) != count:
        raise ShapeError(f"expected {what} for {count} spatial axes, found {len(values)}")
    return tuple(values)


def as_pair(width: Any) -> tuple[Dim, Dim]:
    before, after = width if isinstance(width, Sequence) else (width, width)
    return dims.as_dim(before), dims.as_dim(after)


def slides_of(lengths: Shape, size: Any, stride: Any, dilation: Any, padding: Any) -> list[Slide]:
    """`padding` is a width, a width or (before, after) for each axis, "same" or "same_lower"."""
    count = len(lengths)
    named = {"a window size": size, "a stride": stride, "a dilation": dilation}
    slides = list(map(Slide, *(per_axis(what, values, count) for what, values in named.items())))
    if isinstance(padding, str):
        if padding not in ("same", "same_lower"):
            raise ShapeError(f"expected widths, 'same' or 'same_lower', found {padding!r}")
        padding = [
            _same(*pair, padding == "same_lower") for pair in zip(slides, lengths, strict=True)
        ]
    widths = map(as_pair, per_axis("padding", padding, count))
    slides = [attrs.evolve(s, before=b, after=a) for s, (b, a) in zip(slides, widths, strict=True)]
    if math.prod(reaches := [slide.reach for slide in slides]) > MAX_WINDOW_REACH:
        found = " by ".join(map(str, reaches))
        raise ShapeError(
            f"expected a window, its stride and its padding within 2**32 places, found {found}"
        )
    return slides


def _same(slide: Slide, length: Dim, extra_before: bool) -> tuple[Dim, Dim]:
    last_start = (length - 1) // slide.stride * slide.stride
    total = dims.maximum(last_start + slide.windows(0).span - length, 0)
    before = (total + extra_before) // 2
    return before, total - before


def spatial_shape(shape: Shape) -> Shape:
    if len(shape) < 3:
        raise ShapeError(f"expected a tensor [batch, channels, ...], found {len(shape)} axes")
    return shape[2:]


def channels_last(x: Value) -> Value:
    return x.transpose([0, *range(2, x.ndim), 1])


def channels_first(x: Value) -> Value:
    return x.transpose(channels_first_order(x.ndim))


def channels_first_order(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))
