"""Convolutions, as one matrix product of the windows with the packed weight."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any, ClassVar

import attrs

from opgraph.errors import ShapeError
from opgraph.ir import dims, dtypes
from opgraph.ir.desc import TensorDesc, product, require_shape
from opgraph.ir.dims import Shape
from opgraph.ir.origin import blame_call
from opgraph.ops import views
from opgraph.ops.composing import like, widened
from opgraph.ops.linalg import Matmul
from opgraph.ops.operation import SameType
from opgraph.ops.shaping import flip, pad
from opgraph.ops.value import Value
from opgraph.ops.windows import (
    Slide,
    as_pair,
    channels_first,
    channels_last,
    frozen_option,
    per_axis,
    slides_of,
    spatial_shape,
)


@attrs.frozen
class Conv(SameType):
    """Takes x [batch, in, ...], a weight [out, in / groups, ...] and optionally a bias [out]."""

    stride: Any = attrs.field(default=1, converter=frozen_option)
    padding: Any = attrs.field(default=0, converter=frozen_option)
    dilation: Any = attrs.field(default=1, converter=frozen_option)
    groups: int = 1

    coarse: ClassVar[bool] = True

    def slides(self, x: Shape, weight: Shape) -> list[Slide]:
        return slides_of(spatial_shape(x), weight[2:], self.stride, self.dilation, self.padding)

    def output_descs(
        self, x: TensorDesc, weight: TensorDesc, *bias: TensorDesc
    ) -> list[TensorDesc]:
        dtype = self.common_dtype([x, weight, *bias])
        dtypes.require_kind(dtype, "float", "integer")
        slides = self.slides(x.shape, weight.shape)
        outputs, inputs = weight.shape[:2]
        if (
            self.groups < 1
            or dims.differ(inputs * self.groups, x.shape[1])
            or dims.differ(outputs % self.groups, 0)
        ):
            raise ShapeError(
                f"expected a weight [out, in / groups, ...] for {x} in {self.groups} group(s), "
                f"found {weight}"
            )
        for desc in bias:
            require_shape("a bias", desc.shape, (outputs,))
        return [TensorDesc((x.shape[0], outputs, *map(Slide.count, slides, x.shape[2:])), dtype)]

    def decompose(self, x: Value, weight: Value, bias: Value | None = None) -> Value:
        slides = self.slides(x.shape, weight.shape)
        widths = {axis: (slide.before, slide.after) for axis, slide in enumerate(slides, 1)}
        windows = pad(channels_last(x), widths)
        for axis, slide in enumerate(slides, 1):
            windows = slide.windows(axis)(windows)  # ends as [batch, *counts, channels, *sizes]
        if weight.shape[:2] == (self.groups, 1) and self.groups > 1:
            sums = _depthwise(windows, weight, slides)
        else:
            sums = self._by_products(windows, weight)
        if bias is not None:
            sums = sums + like(sums, bias)
        return channels_first(sums.astype(x.dtype))

    def _by_products(self, windows: Value, weight: Value) -> Value:
        lead, taps = windows.shape[: weight.ndim - 1], weight.shape[2:]
        groups, rank = self.groups, len(lead)
        outputs, depth = weight.shape[0], product(weight.shape[1:])
        multiply = Matmul(wide_result=weight.dtype != dtypes.accumulator_of(weight.dtype))
        right = channels_last(weight).reshape(groups, outputs // groups, depth).transpose(0, 2, 1)
        grouped = windows.reshape([*lead, groups, weight.shape[1], *taps])
        order = [rank, *range(rank), *range(rank + 2, grouped.ndim), rank + 1]
        left = grouped.transpose(order).reshape(groups, product(lead), depth)
        if groups == 1:  # in the result's own shape, so that what follows can be its epilogue
            left, right = left.reshape([*lead, depth]), right[0]
        sums: Value = multiply(left, right)
        return sums if groups == 1 else sums.transpose(1, 0, 2).reshape([*lead, outputs])


def _depthwise(windows: Value, weight: Value, slides: Sequence[Slide]) -> Value:
    """With one channel a group a product would waste its vectors, so this is a sum of shifts."""
    taps = itertools.product(*(range(slide.size) for slide in slides))
    terms = (
        widened(windows[(..., *tap)]) * widened(weight[(slice(None), 0, *tap)]) for tap in taps
    )
    return functools.reduce(operator.add, terms)


def conv(
    x: Value,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Value:
    """Convolve x [batch, in, ...] with a weight [out, in / groups, ...], as PyTorch does.

    `padding` is a width, a width or (before, after) for each axis, "same" or "same_lower".
    """
    operands = [x, weight] if bias is None else [x, weight, bias]
    result: Value = Conv(stride, padding, dilation, groups)(*operands)
    return result


@blame_call("conv_transpose")
def conv_transpose(
    x: Value,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    output_padding: Any = 0,
) -> Value:
    """The gradient of `conv`, with a weight [in, out / groups, ...]. `padding` crops the result."""
    weight = weight if isinstance(weight, Value) else like(x, weight)
    slides = slides_of(spatial_shape(x.shape), weight.shape[2:], stride, dilation, 0)
    crops = map(as_pair, per_axis("padding", padding, len(slides)))
    extras = per_axis("output_padding", output_padding, len(slides))
    widths = []
    for axis, (slide, (before, after), extra) in enumerate(
        zip(slides, crops, extras, strict=True), 2
    ):
        x, weight = _spread(x, axis, slide.stride), flip(weight, axis)
        reach = slide.windows(0).span - 1
        widths.append((reach - before, reach - after + extra - (slide.stride - 1)))
    inputs, outputs, *taps = weight.shape
    swapped = views.swapaxes(weight.reshape([groups, inputs // groups, outputs, *taps]), 1, 2)
    kernel = swapped.reshape([groups * outputs, inputs // groups, *taps])
    return conv(x, kernel, bias, 1, widths, dilation, groups)


def _spread(x: Value, axis: int, stride: int) -> Value:
    """`x` with stride - 1 zeros after each element along `axis`."""
    if stride == 1:
        return x
    spaced = pad(views.expand_dims(x, axis + 1), {axis + 1: (0, stride - 1)})
    return spaced.reshape([*x.shape[:axis], x.shape[axis] * stride, *x.shape[axis + 1 :]])
