"""Why a node is not one aclnn call, and what to put in its place."""

from __future__ import annotations

from collections.abc import Sequence

import opgraph as og
from opgraph import ops
from opgraph.expansions import Obstacle, Remedy, arithmetic, indexing, retyping
from opgraph.expansions.layers import multiply_widened
from opgraph.expansions.shapes import MAX_RANK, by_rows, flattened
from opgraph_ascend import attention, calls, layers, rotation
from opgraph_ascend.toolkit import Toolkit


def find_obstacle(
    toolkit: Toolkit, operation: og.Operation, inputs: Sequence[og.TensorDesc]
) -> Obstacle | None:
    """In this order, so that a correction's `Direct` node is one that the device can run."""
    if retyping.is_copy(operation, inputs):
        return None
    if type(operation) is ops.Rotary:
        return rotation.find_obstacle(toolkit, inputs)
    if remedy := _composition(toolkit, operation, inputs):
        return Obstacle("it is built from other operations", remedy)
    if type(operation) is ops.Attention:
        return attention.find_obstacle(toolkit, operation, inputs)
    if (name := calls.call_name(operation)) is None:
        return Obstacle("aclnn has no operator for it")
    if reason := toolkit.lacks(name):
        return Obstacle(reason)
    if obstacle := _by_dtype(toolkit, name, operation, inputs):
        return obstacle
    if not layers.fits(toolkit, operation, inputs):
        return Obstacle(f"aclnn{name} does not take these operands or parameters")
    if remedy := _reshaping(operation, inputs) or _correction(operation, inputs):
        return Obstacle(f"aclnn{name} needs other nodes around it", remedy)
    return None


def _composition(
    toolkit: Toolkit, operation: og.Operation, inputs: Sequence[og.TensorDesc]
) -> Remedy | None:
    """For the nodes that are never their own aclnn op."""
    if not inputs:
        return None
    kind, dtype = type(operation), inputs[0].dtype
    if kind is ops.GatherElements and (toolkit.lacks("Gather") or inputs[0].rank > MAX_RANK):
        return indexing.gather_by_position
    if isinstance(operation, ops.Scatter) and kind in (ops.Scatter, ops.ScatterElements):
        return indexing.scatter_composition(operation, inputs)
    if kind is ops.Argsort and retyping.is_float(dtype):
        return indexing.sort_by_integer_keys
    if isinstance(operation, ops.Matmul) and operation.wide_result and dtype.itemsize == 2:
        return multiply_widened if retyping.is_float(dtype) else None
    return arithmetic.composition(kind, dtype)


def _by_dtype(
    toolkit: Toolkit, name: str, operation: og.Operation, inputs: Sequence[og.TensorDesc]
) -> Obstacle | None:
    dtypes, dtype = toolkit.dtypes(name), inputs[name == "SWhere"].dtype.name
    if isinstance(operation, ops.Cast):
        pair = {dtype, operation.dtype.name}
        if not pair <= dtypes:
            return Obstacle(f"{toolkit.chip} has no bfloat16; use float16 or float32")
        if toolkit.is_first_generation and pair == {"int64", "float32"}:
            return Obstacle(f"{toolkit.chip} converts between int64 and float32 only in 32 bits")
    if dtype not in dtypes:
        reason = f"aclnn{name} is used only for {', '.join(sorted(dtypes))}, not for {dtype}"
        return Obstacle(reason, retyping.remedy(operation, dtype, dtypes))
    if dtype == "float32" and toolkit.rounds_float32(name) and not toolkit.reduced_precision:
        return Obstacle(
            f"aclnn{name} on {toolkit.chip} takes float32 only by rounding it; "
            "allow that with the option reduced_precision=True, or use float16"
        )
    return None


def _reshaping(operation: og.Operation, inputs: Sequence[og.TensorDesc]) -> Remedy | None:
    rank = max(desc.rank for desc in inputs)
    match operation:
        case ops.Elementwise() if rank > MAX_RANK:
            return flattened
        case ops.Reduction() | ops.Scan() | ops.Argsort() if rank > MAX_RANK:
            return by_rows
        case ops.Gather() if type(operation) is ops.Gather:
            data, indices = inputs
            if not indices.rank or data.rank + indices.rank - 1 > MAX_RANK:
                return indexing.gather_in_three_axes
    return layers.adaptation(operation, inputs)


def _correction(operation: og.Operation, inputs: Sequence[og.TensorDesc]) -> Remedy | None:
    """For the aclnn ops whose meaning differs from opgraph's, or is undefined, for some values."""
    is_float = retyping.is_float(inputs[0].dtype)
    match operation:
        case ops.Cast() if is_float and operation.dtype.kind in "iu":
            return retyping.saturate
        case ops.Scatter():
            return indexing.scatter_correction(operation, inputs)
        case ops.SwiGlu():
            return layers.limit_gate
        case ops.LogSoftmax():
            return layers.log_softmax
        case ops.RmsNorm():
            return layers.rms_norm
        case ops.Sign() if not is_float:
            return None
    return arithmetic.CORRECTIONS.get(type(operation))
