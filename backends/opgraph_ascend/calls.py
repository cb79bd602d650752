"""The aclnn call for an operation, with the attributes that csrc/ascend reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import opgraph as og
from opgraph import ops
from opgraph.expansions.layers import bits_when_empty
from opgraph.expansions.retyping import is_copy
from opgraph_ascend import attention, rotation
from opgraph_ascend.toolkit import Toolkit

_SAME_NAME = (
    *(ops.Abs, ops.Add, ops.BitwiseNot, ops.Cast, ops.Ceil, ops.Floor, ops.FloorDivide, ops.Round),
    *(ops.Maximum, ops.Minimum, ops.Sign, ops.LeftShift, ops.RightShift, ops.Sqrt, ops.Rsqrt),
    *(ops.Erf, ops.Exp, ops.Expm1, ops.Log, ops.Log1p, ops.Relu, ops.Sigmoid, ops.Silu),
    *(ops.Sin, ops.Cos, ops.Tan, ops.Asin, ops.Acos, ops.Atan),
    *(ops.Sinh, ops.Cosh, ops.Tanh, ops.Asinh, ops.Acosh, ops.Atanh),
    *(ops.Mean, ops.Cumsum, ops.Cumprod, ops.Matmul, ops.SwiGlu, ops.Softmax, ops.LogSoftmax),
    *(ops.LayerNorm, ops.RmsNorm, ops.BatchNorm),
)
_NAMES: dict[type, str] = {
    **{kind: kind.__name__ for kind in _SAME_NAME},
    ops.Subtract: "Sub",
    ops.Multiply: "Mul",
    ops.Divide: "Div",
    ops.Negative: "Neg",
    ops.Fmod: "FmodTensor",
    ops.Power: "PowTensorTensor",
    ops.Equal: "EqTensor",
    ops.NotEqual: "NeTensor",
    ops.Less: "LtTensor",
    ops.LessEqual: "LeTensor",
    ops.Greater: "GtTensor",
    ops.GreaterEqual: "GeTensor",
    ops.BitwiseAnd: "BitwiseAndTensor",
    ops.BitwiseOr: "BitwiseOrTensor",
    ops.BitwiseXor: "BitwiseXorTensor",
    ops.Where: "SWhere",
    ops.Gelu: "GeluV2",
    ops.Sum: "ReduceSum",
    ops.Prod: "ProdDim",
    ops.Max: "Amax",
    ops.Min: "Amin",
    ops.Argsort: "Sort",
    attention.FlashAttention: attention.CALL,
    ops.Gather: "GatherV2",
    ops.GatherElements: "Gather",
    ops.Linear: "Addmm",
    ops.FusedMatmul: "Addmm",
    ops.Conv: "Convolution",
    rotation.WideRotary: rotation.CALL,
}


def call_name(operation: og.Operation) -> str | None:
    """Without "aclnn"."""
    if type(operation) is ops.Scatter:
        return "InplaceIndexCopy" if operation.combine == "replace" else "InplaceScatter"
    if type(operation) is ops.Pool:
        return "MaxPool" if operation.kind == "max" else "AvgPool2d"
    return _NAMES.get(type(operation))


def lower(
    toolkit: Toolkit, operation: og.Operation, inputs: Sequence[og.TensorDesc]
) -> og.KernelCall:
    if is_copy(operation, inputs):
        return og.KernelCall("InplaceCopy", {"may_flip": not toolkit.lacks("Flip")})
    name, x = call_name(operation), inputs[0]
    assert name is not None
    attributes = _attributes(operation, inputs)
    if name in ("Matmul", "Addmm", "Convolution"):
        # KEEP_DTYPE is 0, and ALLOW_FP32_DOWN_PRECISION is 1.
        attributes |= {"cube_math_type": toolkit.reduced_precision, "has_bias": len(inputs) == 3}
    if isinstance(operation, ops.Reduction | ops.Pool):
        attributes["bits_when_empty"] = bits_when_empty(operation, x)
    return og.KernelCall(name, attributes)


def _attributes(operation: og.Operation, inputs: Sequence[og.TensorDesc]) -> dict[str, Any]:
    x = inputs[0]
    match operation:
        case ops.Gelu():
            return {"approximate": operation.approximate == "tanh"}
        case rotation.WideRotary():
            return {"mode": int(operation.interleaved)}
        case ops.Reduction():
            return {"axes": operation.reduced_axes(x.rank)}
        case ops.Scan():
            return {"axis": x.rank - 1}
        case ops.Argsort():
            return {"axis": x.rank - 1, "descending": bool(operation.descending)}
        case ops.Gather() | ops.Softmax() | ops.SwiGlu():
            return {"axis": operation.axis % x.rank}
        case ops.Scatter():
            reduce = ("replace", "add", "multiply").index(operation.combine)
            return {"axis": operation.axis % x.rank, "reduce": reduce}
        case ops.LayerNorm() | ops.RmsNorm() | ops.BatchNorm():
            return {"epsilon": float(operation.eps)}
        case ops.Linear() | ops.FusedMatmul():
            transposed = isinstance(operation, ops.Linear) and bool(operation.transpose_weight)
            return {"transposed": transposed, "bias_axis": x.rank - 1}
        case attention.FlashAttention():
            return {"scale": operation.scale, "has_mask": len(inputs) == 4}
        case ops.Conv():
            slides = operation.slides(x.shape, inputs[1].shape)
            fixed = {"groups": operation.groups, "output_padding": [0] * len(slides)}
            return {**_window(slides), **fixed, "bias_axis": 1}
        case ops.Pool():
            counts_padding = operation.kind == "padded_mean"
            return {**_window(operation.slides(x.shape)), "counts_padding": counts_padding}
    return {}


def _window(slides: Sequence[Any]) -> dict[str, Any]:
    fields = {"size": "size", "stride": "stride", "dilation": "dilation", "padding": "before"}
    return {name: [getattr(slide, field) for slide in slides] for name, field in fields.items()}
