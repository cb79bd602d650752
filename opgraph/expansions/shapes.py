"""Running an op on fewer axes than its operands have."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from opgraph import ops
from opgraph.ops import Value

MAX_RANK = 8
"""The most axes that vendors' libraries take."""


def merged(x: Value, *cuts: int) -> Value:
    """`x` with one axis for each run of axes between `cuts`."""
    runs = zip((None, *cuts), (*cuts, None), strict=True)
    sizes: Sequence[Any] = x.shape
    return x.reshape([math.prod(sizes[start:stop]) for start, stop in runs])


def flat(x: Value) -> Value:
    return merged(x)


def flattened(operation: Any, *inputs: Value) -> Value:
    shape = operation.infer_shape([x.desc for x in inputs])[0].shape
    result: Value = operation(*(flat(ops.broadcast_to(x, shape)) for x in inputs))
    return result.reshape(shape)


def by_rows(operation: Any, x: Value) -> Value:
    shape = operation.infer_shape([x.desc])[0].shape
    if isinstance(operation, ops.Reduction):
        operation = type(operation)((-1,), keepdims=True)
    result: Value = operation(merged(x, -1))
    return result.reshape(shape)


def multiply_in_three_axes(operation: ops.Matmul, a: Value, b: Value) -> Value:
    shape = operation.infer_shape([a.desc, b.desc])[0].shape
    a, b = (merged(ops.broadcast_to(x, (*shape[:-2], *x.shape[-2:])), -2, -1) for x in (a, b))
    return (a @ b).reshape(shape)
