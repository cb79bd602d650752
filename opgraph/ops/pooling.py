"""Pooling, one spatial axis at a time."""

from __future__ import annotations

from typing import Any, ClassVar, Literal

import attrs

from opgraph.ir import dims, dtypes
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dims import Dim, Shape
from opgraph.ops import reductions
from opgraph.ops.composing import require_choice, rounded_once, widened
from opgraph.ops.elementwise import where
from opgraph.ops.operation import Operation
from opgraph.ops.shaping import pad
from opgraph.ops.sizes import arange
from opgraph.ops.value import Value
from opgraph.ops.windows import (
    Slide,
    channels_first,
    channels_last,
    frozen_option,
    slides_of,
    spatial_shape,
)

PoolKind = Literal["max", "sum", "mean", "padded_mean"]


@attrs.frozen
class Pool(Operation):
    """The maximum, sum or mean of each window of x [batch, channels, ...].

    "mean" divides by the real elements in a window, and "padded_mean" counts the padding too.
    With `ceil_mode` a last window may hang over the end, as long as it starts before the padding.
    """

    kind: PoolKind
    size: Any = attrs.field(converter=frozen_option)
    stride: Any = attrs.field(default=None, converter=frozen_option)
    padding: Any = attrs.field(default=0, converter=frozen_option)
    dilation: Any = attrs.field(default=1, converter=frozen_option)
    ceil_mode: bool = False

    coarse: ClassVar[bool] = True

    def slides(self, shape: Shape) -> list[Slide]:
        stride = self.size if self.stride is None else self.stride
        return slides_of(spatial_shape(shape), self.size, stride, self.dilation, self.padding)

    def output_descs(self, x: TensorDesc) -> list[TensorDesc]:
        require_choice("a kind", self.kind, "max", "sum", "mean", "padded_mean")
        if self.kind != "max":
            dtypes.require_kind(x.dtype, "float")
        pairs = zip(self.slides(x.shape), x.shape[2:], strict=True)
        counts = [slide.count(length + self._overhang(slide, length)) for slide, length in pairs]
        return [TensorDesc((*x.shape[:2], *counts), x.dtype)]

    def decompose(self, x: Value) -> Value:
        is_max = self.kind == "max"
        y = channels_last(x if is_max else widened(x))
        for axis, (slide, length) in enumerate(
            zip(self.slides(x.shape), x.shape[2:], strict=True), 1
        ):
            after = slide.after + self._overhang(slide, length)
            y = pad(
                y,
                {axis: (slide.before, after)},
                value=reductions.extremes(y.dtype)[0] if is_max else 0,
            )
            windows = slide.windows(axis)(y)
            y = windows.max(-1) if is_max else windows.sum(-1)
            if "mean" in self.kind:
                counts = self._counts(y, slide, length, after)
                y = y / counts.reshape([*counts.shape, *[1] * (y.ndim - axis - 1)])
        return channels_first(y.astype(x.dtype))

    def _overhang(self, slide: Slide, length: Dim) -> Dim:
        if not self.ceil_mode:
            return 0
        room = slide.before + length + slide.after - slide.windows(0).span
        last = dims.minimum(
            (room + slide.stride - 1) // slide.stride, (slide.before + length - 1) // slide.stride
        )
        return last * slide.stride - room

    def _counts(self, y: Value, slide: Slide, length: Dim, after: Dim) -> Value:
        places = arange(y, -slide.before, length + after)
        if self.kind == "mean":
            counted = (places >= 0) & (places < length)
        else:
            counted = places < length + slide.after
        windows: Value = slide.windows(0)(where(counted, 1, 0))
        return windows.sum(-1).astype(y.dtype)


def max_pool(
    x: Value,
    size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Value:
    """The largest element of each window. The stride defaults to the size. Padding is `conv`'s."""
    result: Value = Pool("max", size, stride, padding, dilation, ceil_mode)(x)
    return result


def avg_pool(
    x: Value,
    size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    count_padding: bool = False,
) -> Value:
    """The mean of each window, with the options of `max_pool`."""
    kind: Any = "padded_mean" if count_padding else "mean"
    result: Value = Pool(kind, size, stride, padding, dilation, ceil_mode)(x)
    return result


@rounded_once
def lp_pool(
    x: Value,
    size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    order: float = 2,
) -> Value:
    """The `order`-norm of each window, with the options of `max_pool`."""
    sums: Value = Pool("sum", size, stride, padding, dilation, ceil_mode)(abs(x) ** order)
    return sums ** (1 / order)
