"""From ONNX's operators to ours. A converter takes the node's inputs, then its attributes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from opgraph import ops
from opgraph.errors import ModelFileError
from opgraph.ir import dtypes
from opgraph.ops import Value

FIRST_OPSET = 13


def _divide(a: Value, b: Value) -> Value:
    return a / b if dtypes.is_float(a.dtype) else ops.trunc_divide(a, b)


def _reduce_mean(
    x: Value,
    given: Value | None = None,
    *,
    axes: Sequence[int] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    if given is not None:
        if given.name not in given.builder.constants:
            raise ModelFileError("expected constant axes")
        axes = given.builder.constants[given.name].tolist()
    return x.mean(axes if axes or noop_with_empty_axes else None, bool(keepdims))


def _layer_normalization(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    return ops.layer_norm(x, weight, bias, epsilon, axis)


CONVERTERS: dict[str, Callable[..., Any]] = {
    "Abs": ops.abs,
    "Add": ops.add,
    "Clip": ops.clip,
    "Concat": lambda *parts, axis: ops.concat(parts, axis),
    "Div": _divide,
    "Erf": ops.erf,
    "Exp": ops.exp,
    "Gather": ops.gather,
    "Gelu": ops.gelu,
    "LayerNormalization": _layer_normalization,
    "Log": ops.log,
    "MatMul": ops.matmul,
    "Mul": ops.multiply,
    "Pow": ops.power,
    "ReduceMean": _reduce_mean,
    "Relu": ops.relu,
    "Sigmoid": ops.sigmoid,
    "Sign": ops.sign,
    "Softmax": ops.softmax,
    "Sqrt": ops.sqrt,
    "Sub": ops.subtract,
    "Tanh": ops.tanh,
}
