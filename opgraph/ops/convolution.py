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
from opgraph.ops.composing import like, widened
from opgraph.ops.linalg import Matmul
from opgraph.ops.operation import SameType
from opgraph.ops.shaping import pad
from opgraph.ops.value import Value
from opgraph.ops.windows import (
    Slide,
    channels_first,
    channels_last,
    frozen_option,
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
        if weight.shape[:2] == (self.groups, 1) and self.groups > 1:
            sums = _depthwise(_windows(channels_last(x), slides), weight, slides)
        else:
            sums = self._by_products(channels_last(x), weight, slides)
        if bias is not None:
            sums = sums + like(sums, bias)
        return channels_first(sums.astype(x.dtype))

    def _by_products(self, x: Value, weight: Value, slides: Sequence[Slide]) -> Value:
        groups, rank = self.groups, x.ndim - 1
        outputs, depth = weight.shape[0], product(weight.shape[1:])
        right = channels_last(weight).reshape(groups, outputs // groups, depth).transpose(0, 2, 1)
        if groups > 1:  # groups first, so that neighbouring taps of one lie side by side
            x = x.reshape([*x.shape[:-1], groups, weight.shape[1]])
            x = x.transpose([rank, *range(rank), rank + 1])
        windows, channel = _windows(x, slides), x.ndim - 1
        lead = windows.shape[channel - rank : channel]
        windows = windows.transpose([*range(channel), *range(channel + 1, windows.ndim), channel])
        left = windows.reshape(groups, product(lead), depth)
        if groups == 1:  # in the result's own shape, so that what follows can be its epilogue
            left, right = left.reshape([*lead, depth]), right[0]
        multiply = Matmul(wide_result=weight.dtype != dtypes.accumulator_of(weight.dtype))
        sums: Value = multiply(left, right)
        return sums if groups == 1 else sums.transpose(1, 0, 2).reshape([*lead, outputs])


def _windows(x: Value, slides: Sequence[Slide]) -> Value:
    """From [..., *lengths, channels] to [..., *counts, channels, *sizes]."""
    by_axis = dict(enumerate(slides, x.ndim - len(slides) - 1))
    x = pad(x, {axis: (slide.before, slide.after) for axis, slide in by_axis.items()})
    for axis, slide in by_axis.items():
        x = slide.windows(axis)(x)
    return x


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
