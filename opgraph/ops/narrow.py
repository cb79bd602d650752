"""What the compiler makes of weights that it stores narrow, or once for two uses."""

from __future__ import annotations

from typing import ClassVar

import attrs
import numpy as np

from opgraph.errors import ArgumentError, ShapeError
from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc, require_shape
from opgraph.ir.dtypes import Array, DType
from opgraph.ops.indexing import gather
from opgraph.ops.linalg import Matmul, matmul
from opgraph.ops.operation import Operation
from opgraph.ops.value import Value
from opgraph.ops.views import broadcast_to

BLOCK_SIZE = 64


@attrs.frozen
class QuantizedMatmul(Operation):
    """float32 `a` times an int8 matrix [k, n] whose blocks of rows have bfloat16 scales.

    The weight is `steps[k, n] * scales[k // block_size, n]`, with steps of -127 to 127. A kernel
    may also round each such block of a row of `a` to 255 steps.
    """

    block_size: int = BLOCK_SIZE

    operand_count: ClassVar[int] = 3

    def constant_dtype(self, position: int, value: object, peers: object) -> DType:
        return dtypes.as_dtype(("float32", "int8", "bfloat16")[position])

    def output_descs(
        self, a: TensorDesc, steps: TensorDesc, scales: TensorDesc
    ) -> list[TensorDesc]:
        dtypes.require_same(a.dtype, dtypes.FLOAT32)
        _require_blocks(steps, scales, self.block_size)
        return Matmul().output_descs(a, TensorDesc(steps.shape, a.dtype))

    def decompose(self, a: Value, steps: Value, scales: Value) -> Value:
        return matmul(a, _scaled(steps, scales, self.block_size))

    def reference(self, a: Array, steps: Array, scales: Array) -> Array:
        factors = np.repeat(scales.astype(a.dtype), self.block_size, axis=0)[: len(steps)]
        return Matmul().reference(a, steps * factors)


@attrs.frozen
class ByteMatmul(Operation):
    """int32 `a` times an int8 matrix. A kernel may count on the values of `a` fitting 16 bits."""

    operand_count: ClassVar[int] = 2

    def output_descs(self, a: TensorDesc, b: TensorDesc) -> list[TensorDesc]:
        dtypes.require_same(a.dtype, dtypes.as_dtype("int32"))
        dtypes.require_same(b.dtype, dtypes.as_dtype("int8"))
        return Matmul().output_descs(a, TensorDesc(b.shape, a.dtype))

    def decompose(self, a: Value, b: Value) -> Value:
        return matmul(a, b.astype(a.dtype))


@attrs.frozen
class GatherColumns(Operation):
    """`weight.T[indices]`, from a matrix that a product with a left operand of `left` also reads.

    With scales it is a weight of QuantizedMatmul, and the result is float32.
    """

    left: DType = attrs.field(default=dtypes.FLOAT32, converter=dtypes.as_dtype)
    block_size: int = BLOCK_SIZE

    def output_descs(
        self, indices: TensorDesc, weight: TensorDesc, scales: TensorDesc | None = None
    ) -> list[TensorDesc]:
        dtypes.require_kind(indices.dtype, "integer")
        _require_matrix(weight)
        if scales:
            _require_blocks(weight, scales, self.block_size)
        dtype = dtypes.FLOAT32 if scales else weight.dtype
        return [TensorDesc((*indices.shape, weight.shape[0]), dtype)]

    def decompose(self, indices: Value, weight: Value, scales: Value | None = None) -> Value:
        flat = indices.reshape([indices.desc.size])
        columns = gather(weight, flat, 1)
        if scales is not None:
            columns = _scaled(columns, gather(scales, flat, 1), self.block_size)
        return columns.T.reshape([*indices.shape, weight.shape[0]])


def _require_matrix(weight: TensorDesc) -> None:
    if weight.rank != 2:
        raise ShapeError(f"expected a matrix as the weight, found {weight}")


def _require_blocks(steps: TensorDesc, scales: TensorDesc, block_size: int) -> None:
    if not isinstance(block_size, int) or block_size < 1:
        raise ArgumentError(f"expected a block size of 1 or more, found {block_size!r}")
    _require_matrix(steps)
    dtypes.require_same(steps.dtype, dtypes.as_dtype("int8"))
    dtypes.require_same(scales.dtype, dtypes.as_dtype("bfloat16"))
    depth, columns = steps.shape
    require_shape("scales", scales.shape, ((depth + block_size - 1) // block_size, columns))


def _scaled(steps: Value, scales: Value, block_size: int) -> Value:
    blocks, columns = scales.shape
    spread = broadcast_to(scales.astype(dtypes.FLOAT32)[:, None], (blocks, block_size, columns))
    factors = spread.reshape(blocks * block_size, columns)[: steps.shape[0]]
    return steps.astype(dtypes.FLOAT32) * factors
