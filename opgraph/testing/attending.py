"""The shapes and masks that attention and the cache writes are tried on."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from opgraph import ops
from opgraph.ir import dtypes
from opgraph.ir.dtypes import DType, float_limits
from opgraph.testing.case import Row, shaped, variant
from opgraph.testing.families import Variants
from opgraph.testing.tolerances import Tolerance
from opgraph.testing.values import Random, whole


def attend(q: ops.Value, k: ops.Value, v: ops.Value, *extras: ops.Value, **options: Any) -> Any:
    """`ops.attention`, with `given` naming the extra operands."""
    named: dict[str, Any] = dict(zip(options.pop("given", "").split(), extras, strict=True))
    return ops.attention(q, k, v, **named, **options)


def attention(row: Row, dtype: DType) -> Variants:
    """A matrix unit rounds the weights to a 16-bit dtype before they meet the values."""
    units = float(float_limits(dtype).eps) / float(float_limits(dtypes.FLOAT32).eps)
    tolerance = Tolerance(row.tolerance.units + units / 2, "one") if dtype.itemsize < 4 else None
    return (attrs.evolve(each, tolerance=tolerance) for each in _attention_variants(dtype))


def _attention_variants(dtype: DType) -> Variants:
    def operands(queries: int, keys: int, size: int = 16) -> list[Random]:
        return [Random((2, 4, queries, size)), *[Random((2, 2, keys, size))] * 2]

    few, mask = operands(5, 37), Random((2, 1, 5, 37), dtype="bool")
    yield variant("ordinary", *few)
    yield variant("causal", *operands(19, 19), causal=True, scale=0.2)
    yield variant("mask", *few, mask, given="mask")
    yield shaped("bias", *few, (4, 1, 37), given="bias")
    yield shaped("lengths", *few, np.array([0, 30], np.int32), given="lengths")
    yield shaped("decode", *operands(1, 70), np.array([3, 68]), given="position", causal=True)
    yield shaped("window", *operands(37, 40), window=7)
    yield shaped("value_size", (1, 3, 9, 5), (1, 3, 11, 5), (1, 3, 11, 21))
    yield shaped("no_keys", *operands(3, 0))
    yield shaped("large", *operands(70, 300, 32), causal=True, window=200)
    pages, table = Random((6, 4, 2, 16)), Random((2, 5), whole(0, 6), "int32")
    yield shaped(
        "paged", few[0], pages, pages, table, np.array([20, 7]), given="block_table lengths"
    )
    if dtype == dtypes.FLOAT32:
        for name in ("float16", "bfloat16"):
            yield variant(f"{name}_cache", few[0], *[Random(few[1].shape, dtype=name)] * 2)


def cache_writes(row: Row, dtype: DType) -> Variants:
    cache, new = (2, 3, 11, 8), (2, 3, 4, 8)
    yield variant("by_row", cache, new, Random((2,), whole(0, 8), "int32"))
    yield shaped("one_position", cache, new, np.array(7))


def slot_writes(row: Row, dtype: DType) -> Variants:
    yield variant("ordinary", (5, 4, 3, 8), (7, 3, 8), Random((7,), whole(0, 20), "int32"))
