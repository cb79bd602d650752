"""CNNL's calls: the dtypes that each is used for, and the attributes that csrc/mlu reads."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import Any

import opgraph as og
from opgraph import ops
from opgraph.expansions.layers import bits_when_empty
from opgraph_mlu.layers import TO_NCHW, permuted

_SINGLE = {"float32"}
_FLOATS = {"float16", "bfloat16", "float32"}
_NUMBERS = _FLOATS | {"int32"}
_INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_EVERY = _FLOATS | _INTEGERS | {"bool", "float64"}

# Narrower than the manual's lists where it limits the range or accuracy of 16-bit floats, or does
# not say that their sums are kept in 32 bits.
_ROWS: list[tuple[Set[str], list[type]]] = [
    (_EVERY, [ops.Where, ops.Gather, ops.GatherElements, ops.Scatter]),
    (_EVERY, [ops.BitwiseAnd, ops.BitwiseOr, ops.BitwiseXor]),
    (
        _NUMBERS,
        [ops.Add, ops.Subtract, ops.Multiply, ops.Maximum, ops.Minimum, ops.Abs, ops.Negative],
    ),
    (_NUMBERS, [ops.Equal, ops.NotEqual, ops.Less, ops.LessEqual, ops.Greater, ops.GreaterEqual]),
    (_FLOATS, [ops.Divide, ops.Sign, ops.Floor, ops.Ceil, ops.Round, ops.Sqrt, ops.Rsqrt]),
    (_FLOATS, [ops.Relu, ops.Gelu, ops.Silu, ops.Sigmoid, ops.Tanh]),
    (_FLOATS, [ops.Matmul, ops.Conv, ops.LayerNorm, ops.RmsNorm]),
    (_SINGLE, [ops.Exp, ops.Expm1, ops.Log, ops.Log1p, ops.Erf, ops.Power]),
    (_SINGLE, [ops.Sin, ops.Cos, ops.Tan, ops.Asin, ops.Acos, ops.Atan]),
    (_SINGLE, [ops.Sinh, ops.Cosh, ops.Asinh, ops.Acosh, ops.Atanh]),
    (_SINGLE, [ops.Mean, ops.LogSoftmax, ops.Pool]),
    (_SINGLE | {"float16"}, [ops.Softmax]),
    (_SINGLE | {"int32"}, [ops.Prod, ops.Cumprod]),
    (_SINGLE | {"int32", "int64"}, [ops.Sum, ops.Cumsum]),
    (_NUMBERS | {"int64"}, [ops.Max, ops.Min]),
    ({"int32", "int64"}, [ops.Argsort]),
]
_DTYPES = {kind: dtypes for dtypes, kinds in _ROWS for kind in kinds}


def dtypes(operation: og.Operation) -> Set[str]:
    """None at all, if CNNL has no call for it."""
    if type(operation) is ops.Scatter and operation.combine != "replace":
        return _SINGLE | {"int32"} if operation.combine == "add" else set()
    return _DTYPES.get(type(operation), set())


def lower(operation: og.Operation, inputs: Sequence[og.TensorDesc]) -> og.KernelCall:
    x, name = inputs[0], operation.name
    attributes: dict[str, Any] = {}
    match operation:
        case ops.Gelu():
            name, attributes = "gelu", {"approximate": operation.approximate == "tanh"}
        case ops.Reduction():
            attributes = {"axes": operation.reduced_axes(x.rank)}
        case ops.Argsort():
            attributes = {"descending": bool(operation.descending)}
        case ops.Gather() | ops.Softmax():
            attributes = {"axis": operation.axis % x.rank}
        case ops.Scatter():
            name = "scatter_add" if operation.combine == "add" else "scatter"
            attributes = {"axis": operation.axis % x.rank, "in_place": True}
        case ops.LayerNorm() | ops.RmsNorm():
            attributes = {"epsilon": float(operation.eps)}
        case ops.Conv():
            slides = operation.slides(*(permuted(desc, TO_NCHW).shape for desc in inputs[:2]))
            attributes = _window(slides) | {"groups": operation.groups, "has_bias": len(inputs) > 2}
        case ops.Pool():
            name = f"{operation.kind}_pool"
            attributes = _window(operation.slides(permuted(x, TO_NCHW).shape))
    if isinstance(operation, ops.Reduction | ops.Pool):
        attributes["bits_when_empty"] = bits_when_empty(operation, x)
    return og.KernelCall(name, attributes)


def _window(slides: Sequence[Any]) -> dict[str, Any]:
    fields = {name: [getattr(s, name) for s in slides] for name in ("size", "stride", "dilation")}
    return fields | {"padding": [width for s in slides for width in (s.before, s.after)]}
