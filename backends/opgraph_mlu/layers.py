"""Products, norms, convolutions and pools: what CNNL takes, and how to bring a node to that."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import opgraph as og
from opgraph import ops
from opgraph.expansions import Direct, Remedy, direct
from opgraph.expansions.layers import affine, affine_desc, multiply_widened, pad_first
from opgraph.expansions.retyping import computed_as
from opgraph.expansions.shapes import MAX_RANK, multiply_in_three_axes
from opgraph_mlu.corrections import keeping_nan

Value = og.Value

TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
_MAX_POOLED = 3069


def permuted(desc: og.TensorDesc, order: Sequence[int]) -> og.TensorDesc:
    """A bias stays as it is."""
    return og.TensorDesc([desc.shape[i] for i in order], desc.dtype) if desc.rank == 4 else desc


class ChannelsLast(Direct):
    """A convolution or pool whose images and weight are NHWC, which is all that CNNL takes."""

    def output_descs(self, *descs: og.TensorDesc) -> list[og.TensorDesc]:
        (result,) = self.operation.output_descs(*(permuted(desc, TO_NCHW) for desc in descs))
        return [permuted(result, TO_NHWC)]

    def decompose(self, *inputs: Value) -> Value:
        return _transposed(self.operation, inputs, TO_NCHW, TO_NHWC)

    def __str__(self) -> str:
        return f"nhwc<{self.operation}>"


def _transposed(
    operation: og.Operation, inputs: Sequence[Value], there: Sequence[int], back: Sequence[int]
) -> Value:
    result: Value = operation(*(x.transpose(there) if x.ndim == 4 else x for x in inputs))
    return result.transpose(back)


def _channels_last(operation: og.Operation, *inputs: Value) -> Value:
    return _transposed(ChannelsLast(operation), inputs, TO_NHWC, TO_NCHW)


def _max_pool(operation: ops.Pool, x: Value) -> Value:
    largest, x = ChannelsLast(operation), x.transpose(TO_NHWC)
    return keeping_nan(x, largest, largest(x)).transpose(TO_NCHW)


def _complete_norm(operation: ops.LayerNorm | ops.RmsNorm, *inputs: Value) -> Value:
    if any(x.dtype != inputs[0].dtype for x in inputs) and inputs[0].dtype.itemsize < 4:
        return computed_as("float32", operation, *inputs)
    return direct(operation, inputs[0], *affine(operation, inputs)[: 1 + operation.centered])


def _pads_within(slide: Any, most: float) -> bool:
    return all(isinstance(size, int) and 0 <= size <= most for size in (slide.before, slide.after))


def fits(operation: og.Operation, inputs: Sequence[og.TensorDesc]) -> bool:
    """If not, the operation's decomposition runs."""
    x = inputs[0]
    match operation:
        case ops.Reduction():
            is_low = x.rank <= MAX_RANK or operation.is_row_wise(x.rank)
            return is_low and bool(operation.reduced_axes(x.rank))
        case ops.Matmul():
            return x.dtype == inputs[1].dtype and min(x.rank, inputs[1].rank) >= 2
        case ops.LayerNorm() | ops.RmsNorm():
            rank = affine_desc(operation, inputs).rank
            return len(inputs) <= 2 + operation.centered and all(d.rank <= rank for d in inputs[1:])
        case ops.Conv():
            return x.rank == 4
        case ops.Pool():
            slides = operation.slides(x.shape)
            return (
                x.rank == 4
                and operation.kind != "sum"
                and not operation.ceil_mode
                and math.prod(slide.size for slide in slides) <= _MAX_POOLED
                and all(s.dilation == 1 and _pads_within(s, s.size // 2) for s in slides)
            )
    return True


def adaptation(operation: og.Operation, inputs: Sequence[og.TensorDesc]) -> Remedy | None:
    """For a node that fits once its operands are reshaped, padded or completed."""
    x = inputs[0]
    match operation:
        case ops.Matmul() if inputs[1].rank > 2:
            if operation.wide_result and x.dtype.itemsize == 2:
                return multiply_widened
            return multiply_in_three_axes if max(x.rank, inputs[1].rank) > MAX_RANK else None
        case ops.LayerNorm() | ops.RmsNorm():
            wanted = [og.TensorDesc(x.shape[operation.axis :], x.dtype)] * (1 + operation.centered)
            return None if list(inputs[1:]) == wanted else _complete_norm
        case ops.Conv():
            slides = operation.slides(x.shape, inputs[1].shape)
            return _channels_last if all(_pads_within(s, math.inf) for s in slides) else pad_first
        case ops.Pool():
            return _max_pool if operation.kind == "max" else _channels_last
    return None
