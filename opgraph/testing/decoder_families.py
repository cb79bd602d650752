"""The cases of a language model's rotary embedding, sampling and experts."""

from __future__ import annotations

import numpy as np

from opgraph import ops
from opgraph.ir import dtypes
from opgraph.ir.dtypes import DType
from opgraph.testing import values
from opgraph.testing.case import Row, Variant, shaped, variant
from opgraph.testing.families import LONG, ODD, Variants
from opgraph.testing.values import Random


def rotary(row: Row, dtype: DType) -> Variants:
    def tables(*shape: int, kind: str | None = None) -> list[Random]:
        return [Random(shape, dtype=kind)] * 2

    heads = (2, 5, 3, 16)
    yield variant("ordinary", heads, *tables(2, 5, 1, 8))
    for style in ("interleaved", "quarters"):
        yield variant(style, heads, *tables(5, 1, 8), style=style)
    if dtype.itemsize < 4:
        yield variant("wide_tables", heads, *tables(5, 1, 8, kind="float32"))
    yield shaped("partial", heads, *tables(5, 1, 3))
    yield shaped("heads_first", (2, 3, 5, 64), *tables(5, 32))
    yield shaped("packed_tokens", (67, 9, 128), *tables(67, 1, 64))
    yield shaped("vector", (6,), *tables(3))


def rotary_tables(row: Row, dtype: DType) -> Variants:
    frequencies = ops.rotary_frequencies(16)
    if dtype.itemsize >= 4:
        yield variant("long", Random((3, 5), values.whole(0, 2**30)), frequencies=frequencies)
    yield variant("short", Random((3, 5), values.whole(-100, 100)), frequencies=frequencies)
    if dtype == dtypes.INT64:
        yield variant("fed_frequencies", np.arange(9) * 99_991, frequencies.astype("float32"))


def sampling(row: Row, dtype: DType) -> Variants:
    """Whole weights add up exactly, so that no draw hangs on the order of a sum."""
    wide = dtypes.accumulator_of(dtype)
    uniform = Random(ODD[:1], values.between(0, 1), wide)
    yield variant("ordinary", ODD, uniform, temperature=0.7, top_p=0.9)
    yield variant("top_k", ODD, uniform, top_k=6)
    yield variant("greedy", ODD, uniform, temperature=0)
    if dtype == wide:
        shares = Random((LONG[0], 1), values.between(0, 1))
        k = Random(shares.shape, values.whole(-2000, 3000), "int64")
        weights = Random(LONG, values.whole(0, 9))
        yield Variant("long", [weights, shares, k, shares], function=ops.Draw())


def grouped_matmul(row: Row, dtype: DType) -> Variants:
    def sizes(count: int, most: int) -> Random:
        return Random((count,), values.whole(0, most + 1), "int32")

    def by_weight(x: ops.Value, counts: ops.Value, weights: ops.Value) -> ops.Value:
        return ops.grouped_matmul(x, weights, counts)

    yield variant("ordinary", (21, 19), (3, 19, 37), sizes(3, 7))
    for name in [None, *(["float16", "bfloat16"] if dtype == dtypes.FLOAT32 else [])]:
        operands: list[values.Operand] = [
            (60, 70),
            np.array([0, 19, 1, 0, 40]),
            Random((5, 70, 67), dtype=name),
        ]
        yield Variant(f"{name or 'own'}_weight", operands, function=by_weight, feeds=2)
    yield shaped("no_depth", (4, 0), (2, 0, 3), sizes(2, 2))
    yield shaped("large", (231, 130), (3, 130, 141), np.array([101, 33, 97]))
