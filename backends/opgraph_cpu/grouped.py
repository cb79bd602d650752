"""Lowering a grouped product to csrc/cpu/grouped_matmul.c, which runs a matmul for each group."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, cast

import attrs
import numpy as np

import opgraph as og
from opgraph import ops
from opgraph.runtime.backend import ReversiblePacking
from opgraph_cpu import matmul


@attrs.frozen
class Stacked:
    """Each matrix of a stack in its own packing."""

    each: ReversiblePacking

    def packed_desc(self, desc: og.TensorDesc) -> og.TensorDesc:
        packed = self.each.packed_desc(_matrix(desc))
        return og.TensorDesc((desc.shape[0], *packed.shape), packed.dtype)

    def pack(self, weight: matmul.Array, packed: matmul.Array) -> None:
        for matrix, target in zip(weight, packed, strict=True):
            self.each.pack(matrix, target)

    def unpack(self, packed: matmul.Array, desc: og.TensorDesc) -> matmul.Array:
        matrices = [self.each.unpack(matrix, _matrix(desc)) for matrix in packed]
        return np.array(matrices, desc.dtype).reshape(desc.static_shape)


def _matrix(stack: og.TensorDesc) -> og.TensorDesc:
    return og.TensorDesc(stack.shape[1:], stack.dtype)


def declines(x: og.TensorDesc, weights: og.TensorDesc, _: og.TensorDesc) -> str | None:
    return matmul.declines(x, _matrix(weights))


def lower(inputs: Sequence[og.Operand], properties: Mapping[str, Any]) -> og.KernelCall:
    x, weights, _ = inputs
    matrix = og.Operand(_matrix(weights.desc), weights.layout.transposed([1, 2]), weights.is_weight)
    product = ops.FusedMatmul(ops.Matmul(), ops.Fused((), (0,)), 0)
    call = matmul.lower(product, [x, matrix], properties)
    attributes: dict[str, Any] = dict(call.attributes)
    if packing := call.packings.get(1):
        attributes["matrix_bytes"] = packing.packed_desc(matrix.desc).nbytes
    return og.KernelCall(
        "grouped_matmul",
        attributes,
        None,
        {1: Stacked(cast(ReversiblePacking, packing))} if packing else {},
    )
