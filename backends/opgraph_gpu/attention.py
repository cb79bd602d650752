"""Lowering attention to the kernel of csrc/gpu/attention.cu."""

from __future__ import annotations

from typing import Any

import opgraph as og
from opgraph import ops

_MAX_SIZE = 1024


def declines(operation: ops.Attention, q: og.TensorDesc) -> str | None:
    """Several queries share their keys, which two products do better."""
    if operation.literal or q.shape[2] != 1:
        return "its kernel is for decoding, with one query a row"
    if q.dtype.itemsize > 4:
        return "it attends in float32"
    size = q.shape[3]
    fits = isinstance(size, int) and size <= _MAX_SIZE
    return None if fits else f"its kernel takes heads of a fixed size up to {_MAX_SIZE}"


def lower(operation: ops.Attention) -> og.KernelCall:
    attributes: dict[str, Any] = {name: n for n, name in enumerate(operation.extras, 3)}
    attributes["causal"] = bool(operation.causal)
    if operation.window is not None:
        attributes["window"] = int(operation.window)
    if operation.scale is not None:
        attributes["scale"] = float(operation.scale)
    return og.KernelCall("attention", attributes, may_fault=False)
