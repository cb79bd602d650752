"""Converters for element-wise operators, reductions and products."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from opgraph import ops
from opgraph.errors import ModelFileError
from opgraph.importers.converting import divide, mean, only
from opgraph.importers.onnx.node import CONVERTERS, OnnxNode, converts, dtype_of
from opgraph.ir import dtypes
from opgraph.ir.desc import require_broadcasts_to
from opgraph.ops import Value
from opgraph.ops.composing import like, require_choice, widened

_SAME_NAME = (
    "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Equal Erf Exp Expm1 Floor "
    "Gelu Greater Less Log Log1p Mish Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh "
    "Softplus Softsign Sqrt Tan Tanh Where"
)
_DIRECT: dict[str, Callable[..., Any]] = {
    **{name: getattr(ops, name.lower()) for name in _SAME_NAME.split()},
    "And": ops.bitwise_and,
    "BitwiseAnd": ops.bitwise_and,
    "BitwiseNot": ops.bitwise_not,
    "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor,
    "Div": divide,
    "GreaterOrEqual": ops.greater_equal,
    "HardSigmoid": lambda x, alpha, beta: ops.hard_sigmoid(x, alpha, beta),
    "HardSwish": ops.hard_swish,
    "Identity": lambda x: x,
    "IsNaN": ops.isnan,
    "LeakyRelu": lambda x, alpha: ops.leaky_relu(x, alpha),
    "LessOrEqual": ops.less_equal,
    "MatMul": ops.matmul,
    "MatMulInteger": ops.matmul_integer,
    "Max": lambda *xs: functools.reduce(ops.maximum, xs),
    "Mean": lambda *xs: (functools.reduce(ops.add, map(widened, xs)) / len(xs)).astype(xs[0].dtype),
    "Min": lambda *xs: functools.reduce(ops.minimum, xs),
    "Mod": lambda a, b, fmod: ops.fmod(a, b) if fmod else ops.mod(a, b),
    "Mul": ops.multiply,
    "Neg": ops.negative,
    "Not": ops.bitwise_not,
    "Or": ops.bitwise_or,
    "PRelu": ops.leaky_relu,
    "Sub": ops.subtract,
    "Sum": lambda *xs: functools.reduce(ops.add, xs),
    "Xor": ops.bitwise_xor,
    "BitCast": lambda x, to: ops.bitcast(x, dtype_of(to)),
    # `saturate` and `round_mode` concern only 8-bit floats.
    "Cast": lambda x, to, **_: x.astype(dtype_of(to)),
    "CastLike": lambda x, target, **_: x.astype(target.dtype),
    "Einsum": lambda *xs, equation: ops.einsum(equation, *xs),
}
CONVERTERS.add_plain(_DIRECT)


@converts("BitShift")
def _bit_shift(node: OnnxNode, x: Value, count: Value, *, direction: str) -> Value:
    require_choice("a direction", direction, "LEFT", "RIGHT")
    return x << count if direction == "LEFT" else x >> count


@converts("Clip")
def _clip(node: OnnxNode, x: Value, min: Any = None, max: Any = None) -> Value:
    def bound(given: Any) -> Any:
        if isinstance(given, float):  # an attribute, which may lie beyond float16's range
            given = like(x, x.builder.constant(given, dtypes.FLOAT32))
        return None if given is None else node.scalar(given)

    return ops.clip(x, bound(min), bound(max))


@converts("IsInf")
def _is_inf(node: OnnxNode, x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    low, high = (
        -math.inf if detect_negative else math.nan,
        math.inf if detect_positive else math.nan,
    )
    return (x == low) | (x == high)


@converts("Pow")
def _pow(node: OnnxNode, x: Value, exponent: Value) -> Value:
    if dtypes.is_float(x.dtype) and x.dtype.itemsize < exponent.dtype.itemsize < 8:
        return (widened(x) ** like(widened(x), exponent)).astype(x.dtype)
    if dtypes.is_float(x.dtype) or not dtypes.is_float(exponent.dtype):
        return x ** like(x, exponent)
    return (x.astype("float64") ** exponent.astype("float64")).astype(x.dtype)


@converts("Gemm")
def _gemm(
    node: OnnxNode,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float,
    beta: float,
    **t: int,
) -> Value:
    if b.ndim != 2 or (a.ndim != 2 and node.version < 29):
        raise ModelFileError(f"expected two matrices, found {a.desc} and {b.desc}")
    y: Value = ops.Matmul(wide_result=a.dtype.itemsize < 4)(
        ops.swapaxes(a, -1, -2) if t["transA"] and a.ndim > 1 else a, b.T if t["transB"] else b
    )
    if not dtypes.is_float(a.dtype) and not (alpha.is_integer() and beta.is_integer()):
        y = y.astype("float64")

    def scaled(x: Value, factor: float) -> Value:
        return x if factor == 1 else x * (factor if dtypes.is_float(x.dtype) else int(factor))

    y = scaled(y, alpha)
    if c is not None and beta != 0:
        require_broadcasts_to("C", c.shape, y.shape)
        y = y + scaled(like(y, c), beta)
    return y.astype(a.dtype)


def _in_floats(function: Callable[..., Value]) -> Callable[..., Value]:
    def reduce(x: Value, axes: Any, keepdims: bool) -> Value:
        wide = widened(x) if dtypes.is_float(x.dtype) else x.astype("float64")
        return function(wide, axes, keepdims).astype(x.dtype)

    return reduce


_REDUCTIONS: dict[str, Callable[..., Value]] = {
    "ReduceL1": lambda x, *where: abs(x).sum(*where),
    "ReduceL2": _in_floats(ops.vector_norm),
    "ReduceLogSum": _in_floats(lambda x, *where: ops.log(x.sum(*where))),
    "ReduceLogSumExp": _in_floats(ops.logsumexp),
    "ReduceMax": ops.max,
    "ReduceMean": mean,
    "ReduceMin": ops.min,
    "ReduceProd": ops.prod,
    "ReduceSum": ops.sum,
    "ReduceSumSquare": lambda x, *where: (widened(x) * widened(x)).sum(*where).astype(x.dtype),
}


@converts(*_REDUCTIONS)
def _reduce(
    node: OnnxNode, x: Value, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0
) -> Value:
    chosen = [] if axes is None else node.numbers(axes)
    return _REDUCTIONS[node.op_type](
        x, chosen if chosen or noop_with_empty_axes else None, bool(keepdims)
    )


@converts("ArgMax", "ArgMin")
def _arg_extreme(
    node: OnnxNode, x: Value, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Value:
    function = ops.argmax if node.op_type == "ArgMax" else ops.argmin
    return function(x, axis, bool(keepdims), bool(select_last_index))


@converts("CumSum", "CumProd")
def _cumulative(node: OnnxNode, x: Value, axis: Value, *, exclusive: int, reverse: int) -> Value:
    function = ops.cumsum if node.op_type == "CumSum" else ops.cumprod
    return function(x, node.number(axis), bool(exclusive), bool(reverse))


@converts("TopK")
def _top_k(
    node: OnnxNode, x: Value, k: Any, *, axis: int, largest: int = 1, sorted: int = 1
) -> Any:
    return ops.top_k(x, only(node.dims(k)), axis, bool(largest))
