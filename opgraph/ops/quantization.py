"""Linear quantisation: real = (quantised - zero_point) * scale."""

from __future__ import annotations

from typing import Any

from opgraph.ir import dtypes
from opgraph.ir.desc import normalize_axis
from opgraph.ir.dtypes import DTypeLike
from opgraph.ir.origin import blame_call
from opgraph.ops.composing import as_tensor, like, require_tensor, widened
from opgraph.ops.elementwise import clip, maximum, minimum, where
from opgraph.ops.indexing import gather
from opgraph.ops.linalg import Linear, linear
from opgraph.ops.maths import round
from opgraph.ops.narrow import ByteMatmul
from opgraph.ops.sizes import arange
from opgraph.ops.value import Value

_EXACT_INT8_TERMS = 2**24 // 128**2


def _aligned(x: Value, parameter: Any, axis: int, block_size: int) -> Value:
    """A scale or zero point for the tensor, for each index of `axis`, or for blocks along it."""
    given: Value = parameter if isinstance(parameter, Value) else x.builder.constant(parameter)
    if given.desc.size == 1:
        return given.reshape(())
    axis = normalize_axis(axis, x.ndim)
    if block_size:
        return gather(given, arange(x, x.shape[axis]) // block_size, axis)
    return given.reshape([x.shape[axis], *[1] * (x.ndim - axis - 1)])


@blame_call("quantize")
def quantize(
    x: Value,
    scale: Any,
    zero_point: Any = 0,
    dtype: DTypeLike = "uint8",
    axis: int = 1,
    block_size: int = 0,
) -> Value:
    """round(x / scale) + zero_point, saturated. Both may vary along `axis`, also in blocks."""
    dtypes.require_kind(dtypes.as_dtype(dtype), "integer")
    steps = widened(round(x / like(x, _aligned(x, scale, axis, block_size))))
    return (steps + like(steps, _aligned(x, zero_point, axis, block_size))).astype(dtype)


@blame_call("dequantize")
def dequantize(
    x: Value,
    scale: Any,
    zero_point: Any = 0,
    dtype: DTypeLike = "float32",
    axis: int = 1,
    block_size: int = 0,
) -> Value:
    """(x - zero_point) * scale, with the options of `quantize`."""
    dtypes.require_kind(x.dtype, "integer")
    zero = like(widened(x), _aligned(x, zero_point, axis, block_size))
    wide = dtypes.accumulator_of(dtypes.as_dtype(dtype))
    if x.dtype.itemsize <= 2 and dtypes.is_float(wide):  # exact either way, and faster in floats
        steps = x.astype(wide) - zero.astype(wide)
    else:
        steps = centered(x, zero).astype(wide)
    return (steps * like(steps, _aligned(x, scale, axis, block_size))).astype(dtype)


def dynamic_quantize(x: Value) -> tuple[Value, Value, Value]:
    """`x` as uint8 over its own range widened to hold 0, with the scale and zero point."""
    low, high = minimum(x.min(), 0), maximum(x.max(), 0)
    scale = where(high == low, 1, (high - low) / 255)
    zero_point = round(clip(-low / scale, 0, 255)).astype("uint8")
    return quantize(x, scale, zero_point), scale, zero_point


def centered(x: Value, zero_point: Any) -> Value:
    """x - zero_point in at least 32 bits."""
    wide = widened(x)
    return wide if zero_point is None else wide - like(wide, zero_point)


@blame_call("matmul_integer")
def matmul_integer(a: Value, b: Any, a_zero_point: Any = None, b_zero_point: Any = None) -> Value:
    """(a - a_zero_point) @ (b - b_zero_point) in int32. A vector is by row of a, column of b."""
    b = b if isinstance(b, Value) else a.builder.constant(b)
    for operand in (a, b):
        dtypes.require_kind(operand.dtype, "integer")
    if a_zero_point is not None:
        a_zero_point = like(a, a_zero_point)
        if a_zero_point.ndim == 1 and a.ndim > 1:
            a_zero_point = a_zero_point[:, None]
    left = centered(a, a_zero_point)
    if a.dtype.itemsize > 1 or b.dtype.itemsize > 1 or b.ndim != 2:
        return left @ centered(b, b_zero_point)
    # The zero point comes off the sums, so that b stays one byte wide.
    shift = None if b_zero_point is None else like(left, b_zero_point)
    if shift is not None and set(shift.shape[:-1]) - {1}:
        return left @ centered(b, shift)
    if b.dtype.kind == "u":
        b, shift = (b - 128).astype("int8"), like(left, -128) if shift is None else shift - 128
    sums: Value = ByteMatmul()(left, b)
    return sums if shift is None else sums - left.sum(-1, keepdims=True) * shift


@blame_call("dequantizing_linear")
def dequantizing_linear(
    x: Value, weight: Any, scale: Any, bias: Any = None, dtype: DTypeLike = "float32"
) -> Value:
    """(x @ weight.T + bias) * scale, for int8 x and weight [out, in], and an int32 bias."""
    weight = as_tensor(require_tensor(x), weight)
    dtypes.require_same(x.dtype, weight.dtype, dtypes.as_dtype("int8"))
    dtypes.require_kind(dtypes.as_dtype(dtype), "float")
    Linear().output_descs(x.desc, weight.desc)
    terms: list[Value] = []
    # Few devices multiply integers, and float32 is exact for this many terms.
    for start in range(0, max(weight.desc.static_shape[1], 1), _EXACT_INT8_TERMS):
        a, b = (each[..., start : start + _EXACT_INT8_TERMS] for each in (x, weight))
        terms.append(linear(a.astype("float32"), b.astype("float32")).astype("int32"))
    if bias is not None:
        terms.append(as_tensor(x, bias))
        dtypes.require_kind(terms[-1].dtype, "integer")
    sums = sum((term.astype("int32") for term in terms[1:]), terms[0])
    wide = sums.astype(dtypes.accumulator_of(dtypes.as_dtype(dtype)))
    return (wide * like(wide, scale)).astype(dtype)
