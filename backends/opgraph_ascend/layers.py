"""Products, norms, convolutions and pools: what aclnn takes, and how to bring a node to that."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import opgraph as og
from opgraph import ops
from opgraph.expansions import Remedy, direct
from opgraph.expansions.arithmetic import GATE_FLOOR
from opgraph.expansions.layers import affine, affine_desc, complete_layer_norm, pad_first
from opgraph.expansions.shapes import MAX_RANK, multiply_in_three_axes
from opgraph_ascend.toolkit import Toolkit

Value = og.Value

_MAX_PRODUCT_RANK = 6
_MAX_WINDOW, _MAX_STRIDE, _MAX_GROUPS, _MAX_CONVOLVED_SIZE = 255, 63, 65535, 1_000_000


def fits(toolkit: Toolkit, operation: og.Operation, inputs: Sequence[og.TensorDesc]) -> bool:
    """If not, the operation's decomposition runs."""
    x = inputs[0]
    is_uniform = all(desc.dtype == x.dtype for desc in inputs)
    match operation:
        case ops.Reduction():
            axes = operation.reduced_axes(x.rank)
            is_whole = x.rank <= MAX_RANK and (len(axes) == 1 or type(operation) is not ops.Prod)
            return bool(axes) and (is_whole or operation.is_row_wise(x.rank))
        case ops.Matmul():
            return is_uniform and min(x.rank, inputs[1].rank) >= 2
        case ops.Linear():
            outputs = inputs[1].shape[0 if operation.transpose_weight else 1]
            return is_uniform and len(inputs) == 3 and _is_row(inputs[2], outputs)
        case ops.FusedMatmul():
            return _adds_bias(operation, inputs)
        case ops.Softmax() | ops.SwiGlu():
            return x.rank <= MAX_RANK
        case ops.LayerNorm() | ops.RmsNorm():
            is_by_column = all(desc.rank <= x.rank - operation.axis % x.rank for desc in inputs[1:])
            takes_bias = isinstance(operation, ops.LayerNorm)
            return x.rank <= MAX_RANK and is_by_column and len(inputs) <= 2 + takes_bias
        case ops.BatchNorm():
            return is_uniform and x.rank <= MAX_RANK
        case ops.Conv():
            sizes = [size for desc in inputs for size in desc.shape if isinstance(size, int)]
            return (
                x.rank in ((4,) if toolkit.is_first_generation else (3, 4, 5))
                and operation.groups <= _MAX_GROUPS
                and max(sizes) <= _MAX_CONVOLVED_SIZE
                and all(map(_is_small, operation.slides(x.shape, inputs[1].shape)))
            )
        case ops.Pool():
            return (
                x.rank == 4
                and operation.kind != "sum"
                and not operation.ceil_mode
                and all(
                    _is_small(slide)
                    and slide.dilation == 1
                    and _pads_evenly(slide, slide.size // 2)
                    for slide in operation.slides(x.shape)
                )
            )
    return True


def _is_row(bias: og.TensorDesc, length: Any) -> bool:
    return bias.shape[-1:] == (length,) and set(bias.shape[:-1]) <= {1}


def _adds_bias(operation: ops.FusedMatmul, inputs: Sequence[og.TensorDesc]) -> bool:
    """Only in float32: a narrower product is rounded before its bias is added, unlike Addmm's."""
    steps = [
        (type(step.operation), sorted(step.arguments)) for step in operation.epilogue.instructions
    ]
    return (
        steps == [(ops.Add, [0, 1])]
        and all(desc.dtype.name == "float32" for desc in inputs)
        and inputs[1].rank == 2
        and _is_row(inputs[2], inputs[1].shape[1])
    )


def _is_small(slide: Any) -> bool:
    return bool(max(slide.size, slide.dilation) <= _MAX_WINDOW and slide.stride <= _MAX_STRIDE)


def _pads_evenly(slide: Any, most: int) -> bool:
    return (
        isinstance(slide.before, int) and slide.before == slide.after and 0 <= slide.before <= most
    )


def adaptation(operation: og.Operation, inputs: Sequence[og.TensorDesc]) -> Remedy | None:
    """For a node that fits once its operands are reshaped, padded or completed."""
    x = inputs[0]
    match operation:
        case ops.Matmul() if max(x.rank, inputs[1].rank) > _MAX_PRODUCT_RANK:
            return multiply_in_three_axes
        case ops.LayerNorm():  # aclnn makes a missing weight itself, and then refuses to repeat
            wanted = [affine_desc(operation, inputs)] * 2
            return None if list(inputs[1:]) == wanted else complete_layer_norm
        case ops.Conv():
            slides = operation.slides(x.shape, inputs[1].shape)
            return None if all(_pads_evenly(s, _MAX_WINDOW) for s in slides) else pad_first
    return None


def rms_norm(operation: ops.RmsNorm, *inputs: Value) -> Value:
    """aclnnRmsNorm passes an infinity on, where the formula gives NaN."""
    x = inputs[0]
    result = direct(operation, x, affine(operation, inputs)[0])
    return result - (x - x)


def limit_gate(operation: ops.SwiGlu, x: Value) -> Value:
    """A floor under the first half only, since SiLU's formula gives NaN at -inf."""
    half = (x.shape[operation.axis] // 2, *[1] * (x.ndim - 1 - operation.axis % x.ndim))
    floors = ops.concat(ops.full(x, half, floor, x.dtype) for floor in (GATE_FLOOR, -math.inf))
    return direct(operation, ops.maximum(x, floors))


def log_softmax(operation: ops.LogSoftmax, x: Value) -> Value:
    """aclnn's formula loses a result close to 0, so that one is found from the rest of its row."""
    result = direct(operation, x)
    is_top = result > -0.5  # a probability above one half, of which a row has at most one
    rest = ops.where(is_top, 0, ops.exp(result)).sum(operation.axis, keepdims=True)
    return ops.where(is_top, ops.log1p(-rest), result)
