"""Linear layers whose weight is spread over the ranks of a Group."""

from __future__ import annotations

from typing import Any

import numpy as np

from opgraph.errors import ShapeError
from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc, normalize_axis
from opgraph.ir.lazy import LazyArray, derive
from opgraph.ir.origin import blame_call
from opgraph.mpi import Group
from opgraph.ops.communicating import all_gather, all_reduce
from opgraph.ops.linalg import Linear, Matmul, linear
from opgraph.ops.value import Value


def shard(whole: Any, group: Group, axis: int = 0) -> Any:
    """This rank's part of a tensor, an array or an unread weight, which stays unread."""
    with blame_call("shard"):
        whole = whole if isinstance(whole, Value | LazyArray) else dtypes.as_array(whole)
        axis = normalize_axis(axis, len(whole.shape))
        size = whole.shape[axis]
        if not isinstance(size, int) or size % group.size:
            raise ShapeError(f"expected a fixed size that {group.size} ranks divide, found {size}")
    length = size // group.size
    index = (*[slice(None)] * axis, slice(group.rank * length, (group.rank + 1) * length))
    if not isinstance(whole, LazyArray):
        return whole[index]
    desc = TensorDesc((*whole.shape[:axis], length, *whole.shape[axis + 1 :]), whole.dtype)
    return derive([whole], [desc], lambda array: [np.array(array[index])])[0]


def column_parallel_linear(
    x: Value, weight: Any, group: Group, bias: Any = None, gather: bool = False
) -> Value:
    """This rank's columns of `linear(x, weight, bias)`, or with `gather` all of them.

    The weight and the bias are whole, and the rank keeps only its part.
    """
    part = linear(x, shard(weight, group), None if bias is None else shard(bias, group))
    return all_gather(part, group, -1) if gather else part


def row_parallel_linear(x: Value, weight: Any, group: Group, bias: Any = None) -> Value:
    """`linear` of an input of which each rank has its own columns, as the other layer leaves it.

    The weight is whole, and the rank keeps only its part. Every rank gets the whole result.
    """
    operands = [x, shard(weight, group, 1), *([] if bias is None else [bias])]
    with blame_call("row_parallel_linear"):
        _, part, *biases = x.builder.as_values(Linear(), operands)
        Linear().infer_shape([value.desc for value in (x, part, *biases)])
    # The ranks' sums are not rounded to 16 bits before they are added.
    sums = Matmul(wide_result=x.dtype != dtypes.accumulator_of(x.dtype))(x, part.T)
    total = all_reduce(sums, group)
    return (total + biases[0].astype(total.dtype) if biases else total).astype(x.dtype)
