"""The operands of the operations on int8 and tied weights."""

from __future__ import annotations

from collections.abc import Iterator

from opgraph import ops
from opgraph.ir import dtypes
from opgraph.ir.dtypes import DType
from opgraph.ops.narrow import BLOCK_SIZE
from opgraph.testing.case import Row, Variant
from opgraph.testing.tolerances import Tolerance
from opgraph.testing.values import Random, between, whole

_QUANTIZED_SUM = Tolerance(2**16, "terms")
"""A kernel may round the left operand to 8 bits."""


def _blocks(depth: int, columns: int) -> tuple[Random, Random]:
    scales = Random((-(-depth // BLOCK_SIZE), columns), dtype="bfloat16", draw=between(0.01, 1))
    return Random((depth, columns), dtype="int8", draw=whole(-127, 128)), scales


def _products(row: Row, dtype: DType) -> Iterator[Variant]:
    if dtype == dtypes.FLOAT32:
        yield Variant("fed", [(13, 70), *_blocks(70, 37)])
        yield Variant("one_row", [(1, 192), *_blocks(192, 130)], feeds=1)
        yield Variant("batched", [(2, 9, 131), *_blocks(131, 70)], feeds=1)


def _columns(row: Row, dtype: DType) -> Iterator[Variant]:
    indices = Random((3, 5), dtype="int64", draw=whole(-70, 70))
    yield Variant("fed", [indices, (131, 70)])
    yield Variant("weight", [indices, (131, 70)], feeds=1)
    if dtype == dtypes.FLOAT32:
        yield Variant("int8_fed", [indices, *_blocks(131, 70)])
        yield Variant("int8_weight", [indices, *_blocks(131, 70)], feeds=1)


ROWS = (
    Row("quantized_matmul", ops.QuantizedMatmul(), ("float",), _products, _QUANTIZED_SUM),
    Row("gather_columns", ops.GatherColumns(), ("float",), _columns),
)
