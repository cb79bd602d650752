"""Lowering a lookup in a product's weight to the kernel of csrc/cpu/columns.c."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import opgraph as og
from opgraph import ops
from opgraph_cpu import matmul


def lower(
    operation: ops.GatherColumns, inputs: Sequence[og.Operand], properties: Mapping[str, Any]
) -> og.KernelCall:
    """It asks for the product's own packings, so the two share their memory."""
    _, *weights = inputs
    descs = [weight.desc for weight in weights]
    attributes, packings = {"block": operation.block_size}, []
    is_packed = all(weight.is_weight for weight in weights) and 0 not in descs[0].shape
    if is_packed:
        left = og.TensorDesc((1, descs[0].shape[0]), operation.left)
        packings = matmul.packings(left, descs, properties)
    for prefix, panels in zip(("", "scale_"), packings, strict=False):
        attributes |= {f"{prefix}width": panels.width, f"{prefix}group": panels.group}
        attributes[f"{prefix}flip"] = panels.flip
    return og.KernelCall("columns", attributes, packings=dict(enumerate(packings, 1)))


def declines(inputs: Sequence[og.TensorDesc]) -> str | None:
    _, weight, *scales = inputs
    is_integer = not scales and weight.dtype.kind in "iub"
    return "it reads integers only with their scales" if is_integer else None
