"""Bringing products, norms, convolutions and pools to the form that a library takes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import attrs
import numpy as np

from opgraph import ops
from opgraph.expansions.obstacle import direct
from opgraph.ir.desc import TensorDesc
from opgraph.ops import Value


def multiply_widened(_: ops.Matmul, a: Value, b: Value) -> Value:
    """For float32 sums of 16-bit floats, which a library may round to 16 bits on the way."""
    return a.astype("float32") @ b.astype("float32")


def pad_first(operation: ops.Conv, x: Value, weight: Value, *bias: Value) -> Value:
    slides = operation.slides(x.shape, weight.shape)
    padded = ops.pad(x, {axis: (s.before, s.after) for axis, s in enumerate(slides, 2)})
    result: Value = attrs.evolve(operation, padding=0)(padded, weight, *bias)
    return result


def affine_desc(operation: ops.LayerNorm | ops.RmsNorm, inputs: Sequence[TensorDesc]) -> TensorDesc:
    x = inputs[0]
    is_uniform = all(desc.dtype == x.dtype for desc in inputs)
    return TensorDesc(x.shape[operation.axis :], x.dtype if is_uniform else "float32")


def affine(operation: ops.LayerNorm | ops.RmsNorm, inputs: Sequence[Value]) -> list[Value]:
    """A weight and a bias of the same shape and dtype, whether or not the node has them."""
    desc = affine_desc(operation, [x.desc for x in inputs])
    given = [x.astype(desc.dtype) for x in inputs[1:]]
    return [ops.full(inputs[0], desc.shape, x, desc.dtype) for x in [*given, *(1, 0)[len(given) :]]]


def complete_layer_norm(operation: ops.LayerNorm, *inputs: Value) -> Value:
    return direct(operation, inputs[0], *affine(operation, inputs))


def bits_when_empty(operation: ops.Reduction | ops.Pool, x: TensorDesc) -> int:
    """The result over no elements, as the signed integer with the same bits."""
    if isinstance(operation, ops.Pool):
        value = {"max": -math.inf, "mean": math.nan}.get(operation.kind, 0)
    else:
        with np.errstate(all="ignore"):
            value = type(operation)().reference(np.empty(0, x.dtype)).item()
    return int(np.asarray(value, x.dtype).view(f"i{x.dtype.itemsize}"))
