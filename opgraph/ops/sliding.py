"""Convolutions and pools of images whose channels are last, for backends with such kernels.

A backend's `expand` makes them, so that the transposes between neighbours can cancel.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import attrs

from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc
from opgraph.ops.convolution import Conv
from opgraph.ops.operation import Operation
from opgraph.ops.pooling import Pool, PoolKind
from opgraph.ops.value import Value
from opgraph.ops.windows import Slide, channels_first, channels_first_order, channels_last


@attrs.frozen
class WindowProduct(Operation):
    """The windows of x [batch, ..., in] times a weight [taps * in / groups, out].

    The sums are not rounded to x's dtype. Like a product, it can have an epilogue.
    """

    slides: tuple[Slide, ...]
    groups: int = 1
    is_depthwise: bool = False
    """Whether each group has one input and one output."""
    is_planar: bool = False
    """Whether x and the result have their channels second instead."""

    operand_count: ClassVar[int] = 2

    def output_descs(self, x: TensorDesc, weight: TensorDesc) -> list[TensorDesc]:
        counts = [*map(Slide.count, self.slides, x.shape[1 + self.is_planar :])]
        rest = (weight.shape[1], *counts) if self.is_planar else (*counts, weight.shape[1])
        return [TensorDesc((x.shape[0], *rest), dtypes.accumulator_of(x.dtype))]

    def decompose(self, x: Value, weight: Value) -> Value:
        x = (x if self.is_planar else channels_first(x)).astype(dtypes.accumulator_of(x.dtype))
        sizes = _sizes(self.slides)
        kernel = weight.T.reshape([weight.shape[1], *sizes, x.shape[1] // self.groups])
        conv = Conv(*_options(self.slides), groups=self.groups)
        sums = conv.decompose(x, channels_first(kernel.astype(x.dtype)))
        return sums if self.is_planar else channels_last(sums)

    def __str__(self) -> str:
        return f"{self.name}<{'x'.join(map(str, _sizes(self.slides)))}>"


@attrs.frozen
class WindowPool(Operation):
    """`Pool` of x [batch, ..., channels], or if it is planar of x [batch, channels, ...]."""

    kind: PoolKind
    slides: tuple[Slide, ...]
    ceil_mode: bool = False
    is_planar: bool = False

    def output_descs(self, x: TensorDesc) -> list[TensorDesc]:
        if self.is_planar:
            return self._pool().output_descs(x)
        shape = [x.shape[axis] for axis in channels_first_order(x.rank)]
        (result,) = self._pool().output_descs(TensorDesc(shape, x.dtype))
        return [TensorDesc((x.shape[0], *result.shape[2:], x.shape[-1]), x.dtype)]

    def decompose(self, x: Value) -> Value:
        if self.is_planar:
            return self._pool().decompose(x)
        return channels_last(self._pool().decompose(channels_first(x)))

    def _pool(self) -> Pool:
        return Pool(self.kind, _sizes(self.slides), *_options(self.slides), self.ceil_mode)

    def __str__(self) -> str:
        return f"{self.name}<{self.kind} {'x'.join(map(str, _sizes(self.slides)))}>"


def _sizes(slides: Sequence[Slide]) -> list[int]:
    return [slide.size for slide in slides]


def _options(slides: Sequence[Slide]) -> tuple[list[int], list[object], list[int]]:
    """The stride, the padding and the dilation."""
    return (
        [slide.stride for slide in slides],
        [(slide.before, slide.after) for slide in slides],
        [slide.dilation for slide in slides],
    )
