"""Converters for element-wise ops, reductions and products."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opgraph import ops
from opgraph.errors import ModelFileError
from opgraph.importers.converting import Converter, divide, mean, only
from opgraph.importers.tensorflow.node import CONVERTERS, TensorFlowNode, converts, require_rank
from opgraph.ir import dtypes
from opgraph.ops import Value
from opgraph.ops.composing import rounded_once, widened
from opgraph.ops.views import expect_shape

_DEFAULT_SLOPE = float(np.float32(0.2))  # attributes are float32, also on a float64 op


def _square(x: Value) -> Value:
    return x * x


def _is_float(x: Value) -> bool:
    return dtypes.is_float(x.dtype)


def _truncate_divide(a: Value, b: Value) -> Value:
    quotient = divide(a, b)
    if not _is_float(a):
        return quotient
    return ops.where(quotient < 0, ops.ceil(quotient), ops.floor(quotient))


def _has_sign_bit(x: Value) -> Value:
    return (x < 0) | (1 / x < 0)


@rounded_once
def _atan2(y: Value, x: Value) -> Value:
    x = widened(x)
    is_left = _has_sign_bit(x)
    # Both 0 / 0 and inf / inf have an angle.
    unit = ops.where(y == 0, y, ops.sign(y))
    angle = ops.atan(ops.where(abs(y) == abs(x), ops.where(is_left, -unit, unit), y / x))
    return ops.where(is_left, ops.where(_has_sign_bit(y), angle - math.pi, angle + math.pi), angle)


def _shift_count(count: Value) -> Value:
    return ops.clip(count, 0, 8 * count.dtype.itemsize - 1)


def _equality(function: Converter) -> Converter:
    """Shapes that do not broadcast are always an error here."""
    return lambda a, b, incompatible_shape_error=True: function(a, b)


_SAME_NAME = (
    "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Log Log1p "
    "Maximum Minimum Reciprocal Relu Rsqrt Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan "
    "Tanh"
)
_COMPARISONS: dict[str, Converter] = {
    "Equal": _equality(ops.equal),
    "Greater": ops.greater,
    "GreaterEqual": ops.greater_equal,
    "IsFinite": lambda x: abs(x) < math.inf,
    "IsInf": ops.isinf,
    "IsNan": ops.isnan,
    "Less": ops.less,
    "LessEqual": ops.less_equal,
    "LogicalAnd": ops.logical_and,
    "LogicalNot": ops.logical_not,
    "LogicalOr": ops.logical_or,
    "NotEqual": _equality(ops.not_equal),
}
PREDICATES = (*_COMPARISONS, "All", "Any")
"""The ops whose results are bool."""

CONVERTERS.add_plain(
    {
        **{name: getattr(ops, name.lower()) for name in _SAME_NAME.split()},
        **_COMPARISONS,
        "AddN": lambda x, *xs: functools.reduce(ops.add, (expect_shape(y, x.shape) for y in xs), x),
        "AddV2": ops.add,
        "Atan2": _atan2,
        "BitwiseAnd": ops.bitwise_and,
        "BitwiseOr": ops.bitwise_or,
        "BitwiseXor": ops.bitwise_xor,
        "ClipByValue": lambda x, low, high: ops.maximum(ops.minimum(x, high), low),
        "Div": divide,
        "DivNoNan": lambda a, b: ops.where(b == 0, 0, a / b),
        "Einsum": lambda *xs, equation: ops.einsum(equation, *xs),
        # The rounded quotient is floored, so 1 // 0.1 is 10, where numpy gives 9.
        "FloorDiv": lambda a, b: ops.floor(a / b) if _is_float(a) else a // b,
        "FloorMod": ops.mod,
        "Inv": ops.reciprocal,
        "Invert": ops.bitwise_not,
        "LeakyRelu": lambda x, alpha=_DEFAULT_SLOPE: ops.leaky_relu(x, alpha),
        "LeftShift": lambda x, count: x << _shift_count(count),
        "LogSoftmax": ops.log_softmax,
        "Mod": ops.fmod,
        "Mul": ops.multiply,
        "MulNoNan": lambda a, b: ops.where(b == 0, 0, a * b),
        "Neg": ops.negative,
        "Pow": ops.power,
        "RealDiv": divide,
        "Relu6": lambda x: ops.clip(x, 0, 6),
        "RightShift": lambda x, count: x >> _shift_count(count),
        "Rint": ops.round,
        "Round": lambda x: ops.round(x) if _is_float(x) else x,
        "SelectV2": ops.where,
        "Softmax": ops.softmax,
        "Square": _square,
        "SquaredDifference": lambda a, b: _square(a - b),
        "Sub": ops.subtract,
        "TruncateDiv": _truncate_divide,
        "TruncateMod": ops.fmod,
        "Xdivy": lambda a, b: ops.where(a == 0, 0, a / b),
        "Xlog1py": lambda a, b: ops.where(a == 0, 0, a * ops.log1p(b)),
        "Xlogy": lambda a, b: ops.where(a == 0, 0, a * ops.log(b)),
    }
)


@converts("Cast")
def _cast(node: TensorFlowNode, x: Value, *, Truncate: bool = False) -> Value:  # noqa: N803
    result = x.astype(node.types["DstT"])
    if Truncate and _is_float(x) and _is_float(result):
        raise ModelFileError("expected a cast that rounds, found Truncate")
    return result


@converts("Bitcast")
def _bitcast(node: TensorFlowNode, x: Value) -> Value:
    return ops.bitcast(x, node.types["type"])


@converts("Select")
def _select(node: TensorFlowNode, condition: Value, a: Value, b: Value) -> Value:
    """Nothing broadcasts, but a scalar picks a whole tensor and a vector picks rows."""
    if condition.ndim == 1 and a.ndim > 1:
        rows = expect_shape(condition, a.shape[:1])
        condition = ops.expand_dims(rows, range(1, a.ndim))
    elif condition.ndim:
        condition = expect_shape(condition, a.shape)
    return ops.where(condition, a, expect_shape(b, a.shape))


_REDUCTIONS: dict[str, Callable[..., Value]] = {
    "All": ops.all,
    "Any": ops.any,
    "EuclideanNorm": ops.vector_norm,
    "Max": ops.max,
    "Mean": mean,
    "Min": ops.min,
    "Prod": ops.prod,
    "Sum": ops.sum,
}


@converts(*_REDUCTIONS)
def _reduce(node: TensorFlowNode, x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    return _REDUCTIONS[node.op_type](x, node.numbers(axes), keep_dims)


@converts("ArgMax", "ArgMin")
def _arg_extreme(node: TensorFlowNode, x: Value, axis: Value) -> Value:
    """NaN is passed over, where numpy would pick it."""
    function, worst = (
        (ops.argmax, -math.inf) if node.op_type == "ArgMax" else (ops.argmin, math.inf)
    )
    x = ops.where(ops.isnan(x), worst, x) if _is_float(x) else x
    return function(x, node.number(axis)).astype(node.types.get("output_type", "int64"))


@converts("Cumsum", "Cumprod")
def _cumulative(
    node: TensorFlowNode, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False
) -> Value:
    return (ops.cumsum if node.op_type == "Cumsum" else ops.cumprod)(
        x, node.number(axis), exclusive, reverse
    )


@converts("TopKV2")
def _top_k(node: TensorFlowNode, x: Value, k: Value) -> Any:
    values, indices = ops.top_k(x, only(node.dims(k)))
    return values, indices.astype(node.types.get("index_type", "int32"))


@converts("MatMul")
def _matmul(
    node: TensorFlowNode,
    a: Value,
    b: Value,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Value:
    require_rank(2, a, b)
    return _batch_matmul(node, a, b, adj_x=transpose_a, adj_y=transpose_b)


@converts("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def _batch_matmul(
    node: TensorFlowNode, a: Value, b: Value, *, adj_x: bool = False, adj_y: bool = False
) -> Value:
    require_rank(2, a, b, or_more=True)
    if node.op_type == "BatchMatMul":  # the first version does not broadcast
        b = expect_shape(b, (*a.shape[:-2], *b.shape[-2:]))
    if dtype := node.types.get("Tout"):
        a, b = a.astype(dtype), b.astype(dtype)
    return (ops.swapaxes(a, -1, -2) if adj_x else a) @ (ops.swapaxes(b, -1, -2) if adj_y else b)
