"""Log-softmax along rows, with one pass for its sum."""

from __future__ import annotations

from typing import Any

import numpy as np

from opgraph import ops
from opgraph.ir.dtypes import Array

_SHORTEST_ROW = 16


class ExpSumLessOne(ops.Reduction):
    """sum(exp(x)) - 1, without cancellation where some x is 0."""

    def reduce(self, x: Array, **where: Any) -> Any:
        return np.where(x == 0, 0, np.exp(x)).sum(**where) + ((x == 0).sum(**where) - 1)


def expand(operation: ops.LogSoftmax, x: ops.Value) -> ops.Value | None:
    is_short = isinstance(x.shape[-1], int) and x.shape[-1] < _SHORTEST_ROW
    if is_short or x.dtype.itemsize > 4 or operation.axis % x.ndim != x.ndim - 1:
        return None
    wide = x.astype("float32")
    shifted = wide - wide.max(-1, keepdims=True)
    rest: ops.Value = ExpSumLessOne(-1, keepdims=True)(shifted)
    return (shifted - ops.log1p(rest)).astype(x.dtype)
