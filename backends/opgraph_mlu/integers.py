"""Integer arithmetic. CNNL has some in 32 bits; csrc/mlu/integers.mlu has the rest, in 64."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import opgraph as og
from opgraph import ops
from opgraph.expansions import Remedy, arithmetic
from opgraph_mlu.chains import significant

FUNCTIONS = (
    *(ops.Add, ops.Subtract, ops.Multiply, ops.FloorDivide, ops.LeftShift, ops.RightShift),
    *(ops.Maximum, ops.Minimum, ops.Equal, ops.NotEqual),
    *(ops.Less, ops.LessEqual, ops.Greater, ops.GreaterEqual),
)
DTYPES = {"int64", "uint64"}

_ANY_WIDTH: dict[type, Remedy] = {
    ops.BitwiseNot: lambda _, x: x ^ ~np.zeros((), x.dtype),
    ops.Relu: lambda _, x: ops.maximum(x, 0),
    ops.Sign: lambda _, x: (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype),
}
_LONG: dict[type, Remedy] = {
    **_ANY_WIDTH,
    ops.Negative: lambda _, x: 0 - x,
    ops.Abs: lambda _, x: ops.maximum(x, -x),
}


def composition(kind: type, dtype: np.dtype[Any]) -> Remedy | None:
    """For an op that is always built from others in this dtype, which is an integer or bool."""
    is_long = dtype.name in ("uint32", *DTYPES)
    return arithmetic.composition(kind, dtype) or (_LONG if is_long else _ANY_WIDTH).get(kind)


def takes(operation: og.Operation, inputs: Sequence[og.TensorDesc]) -> bool:
    return type(operation) in FUNCTIONS and inputs[0].dtype.name in DTYPES


def spreading(operation: og.Operation, inputs: Sequence[og.TensorDesc]) -> Remedy | None:
    """The kernel broadcasts only a single element."""
    shape = operation.output_descs(*inputs)[0].shape
    is_ready = [significant(desc.shape) in ((), significant(shape)) for desc in inputs]

    def spread(operation: ops.Elementwise, *values: og.Value) -> og.Value:
        pairs = zip(values, is_ready, strict=True)
        return operation(*(x if ready else ops.broadcast_to(x, shape) for x, ready in pairs))

    return None if all(is_ready) else spread
