"""Every operation that a backend can be given, with its tolerance and the numbers to try it on."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opgraph import ops
from opgraph.ir import dtypes
from opgraph.ir.dtypes import Array, DType
from opgraph.ir.graph import Node
from opgraph.ops.elementwise import ANY, FLOATS, NUMBERS
from opgraph.ops.views import ExpectShape
from opgraph.testing import attending, decoder_families, families, narrow
from opgraph.testing.case import Row
from opgraph.testing.families import LARGE, ODD, plain
from opgraph.testing.tolerances import (
    CANCELLING,
    EXACT,
    FORMULA,
    FUNCTION,
    QUOTIENT,
    SUM,
    Tolerance,
)
from opgraph.testing.values import awkward, between, factors, quarters, whole, with_negatives

_EVERY_DTYPE = tuple(dtypes.KINDS)
_EVERY_WIDTH = ("int8", "float16", "float32", "int64")
_MODEL_FLOATS = ("float16", "bfloat16", "float32")
_POSITIVE, _UNIT = between(0.01, 9), between(-0.99, 0.99)


def _each(operation: ops.Elementwise, tolerance: Tolerance = EXACT, **options: Any) -> Row:
    family = families.elementwise
    return Row(operation.name, operation, operation.kinds, family, tolerance, **options)


def _floats_among(sizes: Sequence[float]) -> Callable[[DType], Array]:
    return lambda dtype: with_negatives(sizes, dtype) if dtypes.is_float(dtype) else awkward(dtype)


def _above_minus_infinity(dtype: DType) -> Array:
    """At -inf the usual formula of a gated activation gives NaN, where the limit is 0."""
    special = awkward(dtype)
    return np.asarray(special[special.astype(dtypes.FLOAT64) != -np.inf])


# Libraries differ in how far they reduce a huge angle or quotient, and no model relies on it.
_ANGLES = _floats_among([0, 1e-4, 0.5, 1, 3, 25, 300, np.inf])
_DIVISIONS: dict[str, Any] = {
    "draw": quarters,
    "special": _floats_among([0, 0.25, 1, 2, 2.5, 7, 300]),
}


def _views(x: ops.Value) -> list[ops.Value]:
    parts = ops.split(ExpectShape(ODD)(x), [30, 7], 1)
    windows = ops.Windows(1, 3, stride=2, dilation=4)(x)
    return [*parts, windows, x[2], x[:, -1], x[::-2, 3::5], x.T.reshape(-1)]


def _concat(a: ops.Value, b: ops.Value) -> list[ops.Value]:
    return [ops.concat([a, b[:, :0], b[:, :3], a], 1), ops.concat([b, a]), ops.tile(a, [2, 3])]


def _orders(x: ops.Value) -> list[ops.Value]:
    return [ops.sort(x), ops.argsort(x, 0), ops.argmax(x, 0), ops.argmin(x, last=True)]


def _sizes(x: ops.Value) -> ops.Value:
    (length,) = x.builder.apply(ops.Sizes(ODD[1], x.dtype), ())
    return x * length + ops.arange(x, ODD[1], dtype=x.dtype)


def _chain(a: ops.Value, b: ops.Value, c: ops.Value) -> list[ops.Value]:
    """Each node rounds, fused or not, so this is exact."""
    product = a * b
    return [ops.where(product > c, product + c, ops.maximum(a - c, b)) * a, product]


def _row_chain(x: ops.Value, weight: ops.Value) -> list[ops.Value]:
    shifted = x - x.max(-1, keepdims=True)
    return [shifted * weight, ops.minimum(shifted, weight).min(-1)]


def _epilogue(x: ops.Value, weight: ops.Value, bias: ops.Value, skip: ops.Value) -> ops.Value:
    return ops.gelu(x @ weight + bias + skip)


def _pool(kind: Any, x: ops.Value, **options: Any) -> Any:
    return ops.Pool(kind, **options)(x)


def _nested(*inputs: ops.Value) -> Any:
    nodes = [Node(ops.Add(), ["a", "b"], ["sum"]), Node(ops.Multiply(), ["sum", "a"], ["y"])]
    return ops.GraphOperation("nested", ["a", "b"], ["y"], nodes)(*inputs)


ROWS = (
    _each(ops.Copy(), shaped=_EVERY_DTYPE),
    Row("views", _views, ANY, plain(ODD)),
    Row("concat", _concat, ANY, plain(ODD, ODD)),
    Row("cast", ops.cast, ANY, families.casts),
    Row("bitcast", ops.bitcast, NUMBERS, families.bitcasts, draw=whole(0, 128)),
    Row("where", ops.where, ANY, families.choice, shaped=_EVERY_WIDTH),
    _each(ops.add, shaped=_EVERY_WIDTH),
    *map(_each, (ops.subtract, ops.multiply, ops.negative, ops.abs, ops.sign, ops.relu)),
    *map(_each, (ops.maximum, ops.minimum, ops.Clip(), ops.floor, ops.ceil, ops.round)),
    *map(_each, (ops.equal, ops.not_equal, ops.less, ops.less_equal)),
    *map(_each, (ops.greater, ops.greater_equal)),
    *map(_each, (ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor, ops.bitwise_not)),
    *(_each(shift, draw=whole(0, 8)) for shift in (ops.left_shift, ops.right_shift)),
    *(_each(op, **_DIVISIONS) for op in (ops.floor_divide, ops.trunc_divide, ops.mod, ops.fmod)),
    _each(ops.divide, QUOTIENT),
    *(_each(root, QUOTIENT, draw=_POSITIVE) for root in (ops.sqrt, ops.rsqrt)),
    _each(ops.power, FORMULA, draw=between(0.1, 4), special=_floats_among([0, 0.5, 1, 2, 3, 7])),
    *(_each(op, FUNCTION) for op in (ops.exp, ops.expm1, ops.erf, ops.tanh, ops.sigmoid)),
    *(_each(op, FUNCTION) for op in (ops.atan, ops.sinh, ops.cosh, ops.asinh)),
    *(_each(op, FUNCTION, draw=_POSITIVE) for op in (ops.log, ops.log1p)),
    *(_each(op, FUNCTION, draw=_UNIT) for op in (ops.asin, ops.acos, ops.atanh)),
    *(_each(op, FUNCTION, special=_ANGLES) for op in (ops.sin, ops.cos, ops.tan)),
    _each(ops.acosh, FUNCTION, draw=between(1, 9)),
    _each(ops.erfc, FORMULA),
    _each(ops.silu, FORMULA, special=_above_minus_infinity),
    _each(ops.Gelu(), CANCELLING, special=_above_minus_infinity),
    _each(ops.Gelu("tanh"), CANCELLING, special=_above_minus_infinity),
    Row("swiglu", ops.swiglu, FLOATS, families.halves, FORMULA),
    Row("sum", ops.sum, NUMBERS, families.reduction, SUM, shaped=_EVERY_WIDTH),
    Row("mean", ops.mean, FLOATS, families.reduction, SUM),
    Row("prod", ops.prod, NUMBERS, families.reduction, FORMULA, factors),
    Row("max", ops.max, ANY, families.reduction),
    Row("min", ops.min, ANY, families.reduction),
    Row("cumsum", ops.cumsum, NUMBERS, families.scan, SUM),
    Row("cumprod", ops.cumprod, NUMBERS, families.scan, FORMULA, factors),
    Row("argsort", ops.argsort, ANY, families.ordering),
    Row("sort", _orders, ANY, plain(ODD)),
    Row("softmax", ops.softmax, FLOATS, families.softmax, FORMULA),
    Row("log_softmax", ops.log_softmax, FLOATS, families.softmax, CANCELLING),
    Row("layer_norm", ops.layer_norm, FLOATS, families.norm, CANCELLING),
    Row("rms_norm", ops.rms_norm, FLOATS, families.norm, FORMULA),
    Row("rotary", ops.rotary, FLOATS, decoder_families.rotary, CANCELLING, quarters),
    Row(
        "rotary_tables", ops.rotary_tables, ("integer",), decoder_families.rotary_tables, CANCELLING
    ),
    Row("sample", ops.sample, FLOATS, decoder_families.sampling, CANCELLING),
    Row("batch_norm", ops.batch_norm, FLOATS, families.batch_norm, CANCELLING),
    Row("attention", attending.attend, FLOATS, attending.attention, CANCELLING, _UNIT),
    Row("write_cache", ops.write_cache, FLOATS, attending.cache_writes),
    Row("reshape_and_cache", ops.reshape_and_cache, FLOATS, attending.slot_writes),
    Row("matmul", ops.matmul, NUMBERS, families.matmul, SUM, shaped=_MODEL_FLOATS),
    Row("linear", ops.linear, NUMBERS, families.linear, SUM, shaped=_MODEL_FLOATS),
    *narrow.ROWS,
    Row("grouped_matmul", ops.grouped_matmul, FLOATS, decoder_families.grouped_matmul, SUM),
    Row("conv", ops.conv, NUMBERS, families.convolution, SUM),
    Row("max_pool", ops.max_pool, NUMBERS, families.pooling),
    *(
        Row(f"{kind}_pool", functools.partial(_pool, kind), FLOATS, families.pooling, SUM)
        for kind in ("sum", "mean", "padded_mean")
    ),
    Row("resize", lambda x: ops.resize(x, {0: 8, 1: 20}, mode="linear"), FLOATS, plain(ODD), SUM),
    Row("gather", ops.gather, ANY, families.indexed, shaped=_EVERY_WIDTH),
    Row("from_start", lambda x: ops.indexing.FromStart()(x, 5), ("integer",), plain(ODD)),
    Row("in_range", ops.caching.InRange("slot", 90), ("integer",), plain(ODD), draw=whole(0, 90)),
    Row("gather_elements", ops.gather_elements, ANY, families.indexed),
    # Atomic updates come in any order, so these numbers must combine exactly.
    Row("scatter", ops.scatter, ANY, families.indexed, draw=quarters),
    Row("scatter_elements", ops.scatter_elements, ANY, families.indexed, draw=quarters),
    Row("sizes", _sizes, NUMBERS, plain(ODD)),
    Row("nested", _nested, NUMBERS, plain(ODD, ODD)),
    Row("chain", _chain, NUMBERS, plain(LARGE, LARGE[1:], (LARGE[0], 1))),
    Row("row_chain", _row_chain, NUMBERS, plain(ODD, ODD[1:])),
    Row(
        "epilogue",
        _epilogue,
        FLOATS,
        plain((13, 9), (9, 70), (70,), (13, 70)),
        CANCELLING,
        quarters,
    ),
)
