"""Why a node is not one CNNL call or BANG C kernel, and what to put in its place."""

from __future__ import annotations

from collections.abc import Sequence

import opgraph as og
from opgraph import ops
from opgraph.expansions import Obstacle, Remedy, arithmetic, indexing, retyping
from opgraph.expansions.shapes import MAX_RANK, by_rows, flattened
from opgraph_mlu import calls, casts, chains, integers, layers
from opgraph_mlu.corrections import CORRECTIONS
from opgraph_mlu.device import Device

_REMAINDERS = (ops.FloorDivide, ops.Mod, ops.Fmod)


def find_obstacle(
    device: Device, operation: og.Operation, inputs: Sequence[og.TensorDesc]
) -> Obstacle | None:
    """In this order, so that a correction's `Direct` node is one that the device can run."""
    if not inputs:
        return Obstacle("CNNL has no call for it")
    if retyping.is_copy(operation, inputs) or chains.program_of(device, operation, inputs):
        return None
    if reason := _missing_floats(device, operation, inputs):
        return Obstacle(reason)
    if isinstance(operation, ops.Elementwise) and max(desc.rank for desc in inputs) > MAX_RANK:
        return Obstacle(f"CNNL takes at most {MAX_RANK} axes", flattened)
    if remedy := _composition(operation, inputs):
        return Obstacle("it is built from other operations", remedy)
    if integers.takes(operation, inputs):
        remedy = integers.spreading(operation, inputs)
        return Obstacle("its operands must be broadcast first", remedy) if remedy else None
    if isinstance(operation, ops.Cast):
        obstacle = casts.find_obstacle(inputs[0].dtype, operation.dtype)
    else:
        obstacle = _by_dtype(operation, inputs)
    if obstacle:
        return obstacle
    if not layers.fits(operation, inputs):
        return Obstacle("CNNL does not take these operands or parameters")
    remedy = _adaptation(operation, inputs)
    return Obstacle("CNNL's call needs other nodes around it", remedy) if remedy else None


def _missing_floats(
    device: Device, operation: og.Operation, inputs: Sequence[og.TensorDesc]
) -> str | None:
    replaces = isinstance(operation, ops.Scatter) and operation.combine == "replace"
    if replaces or isinstance(operation, ops.Where | ops.Gather):  # these only move bytes
        return None
    names = {desc.dtype.name for desc in inputs}
    if isinstance(operation, ops.Cast):
        names.add(operation.dtype.name)
    if "bfloat16" in names and not device.is_500_series:
        return f"mtp_{device.isa} has no bfloat16; use float16 or float32"
    if "float64" in names and not isinstance(operation, ops.Cast):
        return "the MLU has no float64 arithmetic; cast to float32"
    return None


def _composition(operation: og.Operation, inputs: Sequence[og.TensorDesc]) -> Remedy | None:
    """For the nodes that are never their own call."""
    kind, x = type(operation), inputs[0]
    if isinstance(operation, ops.Scatter) and kind in (ops.Scatter, ops.ScatterElements):
        return indexing.scatter_composition(operation, inputs)
    if kind is ops.GatherElements and x.rank > MAX_RANK:
        return indexing.gather_by_position
    if not retyping.is_float(x.dtype):
        return integers.composition(kind, x.dtype)
    if kind is ops.Argsort:
        return indexing.sort_by_integer_keys
    return None if kind in _REMAINDERS else arithmetic.composition(kind, x.dtype)


def _by_dtype(operation: og.Operation, inputs: Sequence[og.TensorDesc]) -> Obstacle | None:
    kind, dtype = type(operation), inputs[0].dtype
    if kind in _REMAINDERS and retyping.is_float(dtype):
        return Obstacle("CNNL rounds the quotient first; write floor(a / b) if that will do")
    offered = calls.dtypes(operation) | (integers.DTYPES if kind in integers.FUNCTIONS else set())
    if not offered:
        return Obstacle("CNNL has no call for it")
    if dtype.name in offered:
        return None
    reason = f"CNNL's call is used only for {', '.join(sorted(offered))}, not for {dtype.name}"
    return Obstacle(reason, retyping.remedy(operation, dtype.name, offered))


def _adaptation(operation: og.Operation, inputs: Sequence[og.TensorDesc]) -> Remedy | None:
    if isinstance(operation, ops.Reduction) and inputs[0].rank > MAX_RANK:
        return by_rows
    if isinstance(operation, ops.Scatter):
        return indexing.scatter_correction(operation, inputs)
    correction = CORRECTIONS.get(type(operation)) if retyping.is_float(inputs[0].dtype) else None
    return correction or layers.adaptation(operation, inputs)
