"""Transposed convolution, as ordinary convolutions whose results are interleaved.

Output `stride * q + r` meets only some taps, so each remainder `r` is a convolution of its own.
No tap is filled in with zeros, which would waste work and turn a distant infinity into a NaN.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgraph.ir.dtypes import Array
from opgraph.ir.origin import blame_call
from opgraph.ops.composing import like
from opgraph.ops.convolution import conv
from opgraph.ops.indexing import concat, gather
from opgraph.ops.shaping import pad
from opgraph.ops.value import Value
from opgraph.ops.views import expect_shape
from opgraph.ops.windows import (
    Slide,
    as_pair,
    channels_first,
    channels_last,
    per_axis,
    slides_of,
    spatial_shape,
)


class _Phase(NamedTuple):
    """Neighbouring remainders along one axis that meet equally many taps, and so run together."""

    remainder: int
    taps: Array  # [taps of each, remainders]
    dilation: int
    padding: tuple[int, int]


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
    y = _interleaved(x, weight, groups, slides, [])
    full = list(map(operator.mul, y.shape[1:-2:2], y.shape[2:-2:2]))
    y = y.reshape([y.shape[0], *full, groups * weight.shape[1]])
    widths = {}
    for i, (slide, (before, after)) in enumerate(zip(slides, crops, strict=True)):
        end = (x.shape[i + 2] - 1) * slide.stride + slide.windows(0).span + extras[i] - after
        widths[i + 1] = (-before, end - full[i])
    y = pad(y, widths)
    return channels_first(y if bias is None else y + expect_shape(like(y, bias), y.shape[-1:]))


def _phases(slide: Slide) -> Iterator[_Phase]:
    size, stride, dilation = slide.size, slide.stride, slide.dilation
    shared = math.gcd(stride, dilation)
    period, spacing = stride // shared, dilation // shared
    distinct, longest = min(size, period), (size - 1) * dilation // stride
    edges = sorted({0, size % period, distinct}) if dilation == 1 else range(distinct + 1)
    for first, end in itertools.pairwise(edges):
        shift, remainder = divmod(first * dilation, stride)
        taps = np.arange(first, size, period)[::-1, None] + np.arange(end - first)
        padding = ((len(taps) - 1) * spacing + shift, longest - shift)
        yield _Phase(remainder, taps, spacing, padding)


def _interleaved(
    x: Value, weight: Value, groups: int, slides: Sequence[Slide], chosen: Sequence[_Phase]
) -> Value:
    """[batch, a quotient and a remainder for each axis, groups, out / groups]."""
    if len(chosen) == len(slides):
        return _convolved(x, weight, groups, chosen)
    slide, axis = slides[len(chosen)], 2 * len(chosen) + 2
    parts, end = [], 0
    for phase in sorted(_phases(slide), key=operator.attrgetter("remainder")):
        part = _interleaved(x, gather(weight, phase.taps, axis), groups, slides, [*chosen, phase])
        parts.append(pad(part, {axis: (phase.remainder - end, 0)}))
        end = phase.remainder + phase.taps.shape[1]
    return pad(concat(parts, axis), {axis: (0, slide.stride - end)})


def _convolved(x: Value, weight: Value, groups: int, phases: Sequence[_Phase]) -> Value:
    """One phase of each axis, whose remainders become output channels."""
    (inputs, outputs), taps, remainders = weight.shape[:2], weight.shape[2::2], weight.shape[3::2]
    weight = weight.reshape([groups, inputs // groups, *weight.shape[1:]])
    order = [0, *range(4, weight.ndim, 2), 2, 1, *range(3, weight.ndim, 2)]
    kernel = weight.transpose(order).reshape([-1, inputs // groups, *taps])
    paddings, dilations = [p.padding for p in phases], [p.dilation for p in phases]
    y = channels_last(conv(x, kernel, None, 1, paddings, dilations, groups))
    y, count = y.reshape([*y.shape[:-1], groups, *remainders, outputs]), len(phases)
    pairs = (axis for i in range(1, count + 1) for axis in (i, i + count + 1))
    return y.transpose([0, *pairs, count + 1, y.ndim - 1])
