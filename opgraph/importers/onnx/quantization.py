"""Converters for linear quantisation."""

from __future__ import annotations

from typing import Any

from opgraph import ops
from opgraph.importers.onnx.node import OnnxNode, converts, dtype_of
from opgraph.ir import dtypes
from opgraph.ops import Value


def _require_known_granularity(node: OnnxNode, scale: Value) -> None:
    """A vector of one scale is for the whole tensor, and a longer one for an axis."""
    if scale.ndim == 1:
        node.static(scale.shape[0])


@converts("QuantizeLinear")
def _quantize(
    node: OnnxNode,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    _require_known_granularity(node, scale)
    x = x.astype(
        dtype_of(precision)
        if precision
        else scale.dtype
        if dtypes.is_float(scale.dtype)
        else "float64"
    )
    dtype = zero.dtype if zero is not None else dtype_of(output_dtype) if output_dtype else "uint8"
    return ops.quantize(x, scale, 0 if zero is None else zero, dtype, axis, block_size)


@converts("DequantizeLinear")
def _dequantize(
    node: OnnxNode,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    _require_known_granularity(node, scale)
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    return ops.dequantize(x, scale, 0 if zero is None else zero, dtype, axis, block_size)


@converts("DynamicQuantizeLinear")
def _dynamic_quantize(node: OnnxNode, x: Value) -> Any:
    return ops.dynamic_quantize(x)
