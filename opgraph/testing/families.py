"""The shapes and values that each kind of operation is tried on."""

from __future__ import annotations

from collections.abc import Iterator

import attrs
import numpy as np

from opgraph import ops
from opgraph.ir import dtypes
from opgraph.ir.dtypes import Array, DType
from opgraph.testing import values
from opgraph.testing.case import Family, Row, Variant, shaped, variant
from opgraph.testing.tolerances import Tolerance
from opgraph.testing.values import Random, Sizes

Variants = Iterator[Variant]

ODD = (5, 37)
LARGE = (131, 523)
"""Enough for several blocks, tiles and threads, with a tail in each."""
LONG = (3, 4099)
VERY_DEEP = 33_001
HIGH_RANK = (2, 1, 2, 3, 1, 2, 2, 2, 3)


def elementwise(row: Row, dtype: DType) -> Variants:
    count = row.function.arity if isinstance(row.function, ops.Elementwise) else 1
    yield variant("ordinary", *[ODD] * count)
    yield variant("awkward", *values.combinations(row.special(dtype), count))
    yield shaped("scalar", *[()] * count)
    yield shaped("large", *[LARGE] * count)
    yield shaped("high_rank", HIGH_RANK, *[(2, 1, 3, 2, 1, 2, 1, 3)] * (count - 1))
    if count > 1:
        yield shaped("broadcast", (3, 1, 5), *[(7, 1)] * (count - 1))
        yield shaped("scalar_first", (), *[ODD] * (count - 1))
        yield Variant("scalar_constant", [ODD, *[()] * (count - 1)], feeds=1, is_about_shape=True)


def choice(row: Row, dtype: DType) -> Variants:
    def mask(*shape: int) -> Random:
        return Random(shape, dtype="bool")

    special = row.special(dtype)
    yield variant("ordinary", mask(*ODD), ODD, ODD)
    yield variant("awkward", np.array([[False], [True]]), special, special[::-1].copy())
    yield shaped("scalar", mask(), (), ())
    yield shaped("large", mask(*LARGE), LARGE, LARGE)
    yield shaped("broadcast", mask(3, 1, 1), (7, 1), (5,))


def casts(row: Row, dtype: DType) -> Variants:
    yield variant("ordinary", ODD, dtype="float16" if dtype == dtypes.FLOAT32 else "float32")
    yield shaped("large", LARGE, dtype="int32")
    special = row.special(dtype)
    if dtypes.is_float(dtype):
        ends = [2.0**bits for bits in (7, 8, 15, 16, 31, 32, 63, 64)]
        ties = [1 + odd * 2.0**-bits for bits in (8, 11) for odd in (1, 3)]
        special = np.concatenate([special, values.with_negatives([*ends, *ties, 1e-10], dtype)])
    for name in dtypes.KINDS:
        if name != dtypes.name_of(dtype):
            yield variant(f"to_{name}", special, dtype=name)


def bitcasts(row: Row, dtype: DType) -> Variants:
    for name, kind in dtypes.KINDS.items():
        other = dtypes.as_dtype(name)
        if other != dtype and other.itemsize == dtype.itemsize and kind != "bool":
            yield variant(f"to_{name}", ODD, dtype=name)


def _poisoned_rows(dtype: DType) -> Array:
    """Ones, with a NaN at each place in turn, and then with infinities."""
    rows = np.ones((43, 40))
    np.fill_diagonal(rows, np.nan)
    rows[40:42, 7], rows[41:, 30] = np.inf, -np.inf
    return rows.astype(dtype)


def _sparse_rows(dtype: DType) -> Array:
    """Too deep for a backend's kernel for small products, yet with too few terms to hide TF32."""
    rows = np.zeros((2, VERY_DEEP))
    rows[:, ::4099] = 1 + 2**-12
    return rows.astype(dtype)


def _awkward_rows(row: Row, dtype: DType) -> Array:
    if dtypes.is_float(dtype):
        return _poisoned_rows(dtype)
    return np.stack(values.combinations(row.special(dtype), 2), axis=-1)


def reduction(row: Row, dtype: DType) -> Variants:
    yield variant("ordinary", ODD, axis=-1, keepdims=True)
    yield variant("awkward", _awkward_rows(row, dtype), axis=-1)
    yield variant("long", LONG, axis=-1)
    yield variant("first_axis", (261, 19), axis=0)
    yield variant("nothing", (3, 0), axis=-1)
    if dtypes.is_float(dtype):  # a 16-bit total stops growing long before the end
        yield variant("ones", np.ones(LONG, dtype), axis=-1)
    yield shaped("all_axes", (3, 5, 7))
    yield shaped("two_axes", (3, 5, 7, 2), axis=(0, 2), keepdims=True)
    yield shaped("one_element", (5, 1), axis=-1)
    yield shaped("scalar", ())
    yield shaped("large", LARGE, axis=-1)
    yield shaped("high_rank", HIGH_RANK, axis=(2, 6))


def along_axis(row: Row, dtype: DType) -> Variants:
    yield variant("ordinary", ODD)
    yield variant("long", LONG)
    yield shaped("first_axis", (19, 3, 5), axis=0)
    yield shaped("vector", (9,))
    yield shaped("one_element", (5, 1))
    yield shaped("large", LARGE)
    yield shaped("high_rank", HIGH_RANK)


def scan(row: Row, dtype: DType) -> Variants:
    yield from along_axis(row, dtype)
    yield variant("awkward", _awkward_rows(row, dtype))
    yield shaped("exclusive_reverse", ODD, exclusive=True, reverse=True)


def ordering(row: Row, dtype: DType) -> Variants:
    yield from along_axis(row, dtype)
    special = np.tile(row.special(dtype), 3)
    for label, descending in (("ascending", False), ("descending", True)):
        yield variant(f"awkward_{label}", special, descending=descending)
        yield variant(f"ties_{label}", Random((3, 300), values.whole(0, 4)), descending=descending)
    yield Variant("top_k", [ODD], {"k": 4}, ops.top_k)
    yield Variant("bottom_k", [LONG], {"k": 70, "largest": False}, ops.top_k, is_about_shape=True)


def softmax(row: Row, dtype: DType) -> Variants:
    yield from along_axis(row, dtype)
    masked = np.zeros((4, 1100))
    masked[0], masked[1, :1050], masked[2], masked[3, 5] = -np.inf, -np.inf, -6e4, 6e4
    yield variant("masked", masked.astype(dtype))
    yield variant("awkward", _poisoned_rows(dtype))


def norm(row: Row, dtype: DType) -> Variants:
    has_bias = row.function is ops.layer_norm

    def affine(*shape: int) -> list[Random]:
        return [Random(shape, values.between(-1, 1))] * (1 + has_bias)

    yield variant("ordinary", ODD, *affine(ODD[-1]))
    yield variant("long", LONG, *affine(LONG[-1]))
    yield variant("bare", ODD)
    yield variant("eps", Random(ODD, values.between(-0.02, 0.02)), *affine(ODD[-1]), eps=1e-3)
    yield variant("large_squares", Random((2, 512), values.between(-8000, 8000)), *affine(512))
    yield variant("nan", _poisoned_rows(dtype)[:40], *affine(40))
    if has_bias and dtype.itemsize >= 4:
        # Scaling before centring costs an epsilon of the mean; squaring first costs everything.
        offset = (50000 + np.arange(4)[None]).astype(dtype)
        yield Variant("large_mean", [offset, *affine(4)], tolerance=Tolerance(4 * 50000, "one"))
    if dtype.itemsize < 4:
        yield variant("wide_weight", ODD, *(attrs.evolve(a, dtype="float32") for a in affine(37)))
    yield shaped("weight_only", ODD, affine(ODD[-1])[0])
    yield shaped("two_axes", (3, 5, 7), *affine(5, 7), axis=1)
    yield shaped("large", LARGE, *affine(LARGE[-1]))


def batch_norm(row: Row, dtype: DType) -> Variants:
    def operands(*shape: int) -> list[Random]:
        statistics = [Random(shape[1:2], values.between(-1, 1))] * 3
        return [Random(shape), *statistics, Random(shape[1:2], values.between(0.5, 2))]

    yield variant("ordinary", *operands(2, 3, 5, 7), eps=1e-2)
    yield shaped("matrix", *operands(*ODD))


def halves(row: Row, dtype: DType) -> Variants:
    yield variant("ordinary", (5, 74))
    yield shaped("first_axis", (6, 3, 5), axis=0)
    yield shaped("large", (131, 1046))


def _narrower_weights(dtype: DType, left: Sizes, right: Sizes) -> Variants:
    if dtype == dtypes.FLOAT32:
        for name in ("float16", "bfloat16"):
            yield Variant(f"{name}_weight", [left, Random(right, dtype=name)], feeds=1)


def matmul(row: Row, dtype: DType) -> Variants:
    yield variant("ordinary", (7, 19), (19, 37))
    yield variant("square", (64, 64), (64, 64))
    yield variant("deep", (3, 1031), (1031, 5))
    yield variant("nothing", (2, 0), (0, 3))
    yield variant("batched", (2, 3, 5, 7), (2, 3, 7, 9))
    yield Variant("weight", [(13, 70), (70, 67)], feeds=1)
    yield Variant("wide_result", [(7, 19), (19, 37)], function=ops.Matmul(wide_result=True))
    if dtypes.is_float(dtype):
        yield variant("awkward", _poisoned_rows(dtype), np.eye(40, 9).astype(dtype))
    yield from _narrower_weights(dtype, (13, 70), (70, 67))
    yield shaped("broadcast", (2, 1, 5, 7), (3, 7, 9))
    yield shaped("batch_by_matrix", (3, 5, 7), (7, 9))
    yield shaped("matrix_by_batch", (5, 7), (3, 7, 9))
    yield shaped("one_row", (1, 300), (300, 131))
    yield shaped("very_deep", _sparse_rows(dtype), (VERY_DEEP, 8))
    yield shaped("outer", (9, 1), (1, 11))
    yield shaped("vector_left", (19,), (19, 37))
    yield shaped("vector_right", (7, 19), (19,))
    yield shaped("vectors", (19,), (19,))
    yield shaped("large", (131, 300), (300, 261))
    yield Variant("large_weight", [(131, 300), (300, 261)], feeds=1, is_about_shape=True)
    yield shaped("high_rank", HIGH_RANK, (2, 1, 3, 2, 1, 2, 3, 5))


def linear(row: Row, dtype: DType) -> Variants:
    yield variant("ordinary", (7, 19), (37, 19), (37,))
    yield variant("nothing", (2, 0), (3, 0), (3,))
    yield Variant("weight", [(2, 13, 70), (67, 70), (67,)], feeds=1)
    yield from _narrower_weights(dtype, (13, 70), (67, 70))
    yield shaped("no_bias", (7, 19), (37, 19))
    yield shaped("untransposed", (7, 19), (19, 37), (37,), transpose_weight=False)
    yield shaped("bias_by_row", (9, 9), (9, 9), (9, 1))
    yield shaped("vector", (19,), (37, 19), (37,))


def convolution(row: Row, dtype: DType) -> Variants:
    image = (2, 4, 9, 11)
    yield variant("ordinary", image, (5, 4, 3, 3), (5,), padding=1)
    yield Variant("weight", [image, (5, 4, 3, 2), (5,)], {"stride": 2}, feeds=1)
    yield shaped("no_bias", image, (5, 4, 1, 1))
    yield shaped("dilated", image, (5, 4, 2, 3), stride=(2, 1), dilation=(1, 2), padding=(1, 2))
    yield shaped("uneven_padding", image, (5, 4, 3, 3), padding=((0, 2), (1, 0)))
    yield shaped("grouped", image, (6, 2, 3, 3), (6,), groups=2)
    yield shaped("depthwise", image, (4, 1, 3, 3), (4,), padding="same", groups=4)
    yield shaped("one_axis", (2, 3, 37), (5, 3, 4), (5,), stride=3)
    yield shaped("three_axes", (1, 2, 5, 6, 7), (3, 2, 2, 3, 2), (3,))
    yield shaped("large", (1, 19, 33, 35), (37, 19, 3, 3), (37,), padding=1)


def pooling(row: Row, dtype: DType) -> Variants:
    image = (2, 3, 9, 11)
    yield variant("ordinary", image, size=3, stride=2, padding=1)
    if dtypes.is_float(dtype):
        yield variant("awkward", _poisoned_rows(dtype)[None, None], size=2)
    yield shaped("ceil_mode", image, size=(2, 4), stride=(2, 3), padding=(0, 1), ceil_mode=True)
    yield shaped("dilated", image, size=2, stride=1, dilation=2)
    yield shaped("uneven_padding", image, size=3, padding=((0, 2), (1, 0)))
    yield shaped("whole_image", image, size=image[2:])
    yield shaped("one_axis", (2, 3, 37), size=4, stride=3)
    yield shaped("three_axes", (1, 2, 5, 6, 7), size=2)
    yield shaped("large", (2, 19, 45, 47), size=3, stride=2)


def indexed(row: Row, dtype: DType) -> Variants:
    """Indices are drawn from both ends of the axis, and many of them more than once."""
    scatters, by_element = "scatter" in row.name, "elements" in row.name

    def operands(data: Sizes, picked: Sizes, axis: int, kind: str = "int64") -> list[Random]:
        selected = (*data[:axis], *picked, *data[axis + 1 :])
        if by_element:
            picked = selected = (*data[:axis], int(np.prod(picked)), *data[axis + 1 :])
        indices = Random(picked, values.whole(-data[axis], data[axis]), kind)
        return [Random(data), indices, *[Random(selected)] * scatters]

    yield variant("ordinary", *operands((11, 7), (2, 9), 0), axis=0)
    yield variant("last_axis", *operands(ODD, (50,), 1, "int32"), axis=1)
    yield shaped("middle_axis", *operands((3, 5, 7), (4,), 1), axis=1)
    yield shaped("one_index", *operands(ODD, (), 0), axis=0)
    yield shaped("no_index", *operands(ODD, (0,), 0), axis=0)
    yield shaped("large", *operands(LARGE, (140,), 0), axis=0)
    yield shaped("high_rank", *operands(HIGH_RANK, (4,), 3), axis=3)
    for kind in ("int8", "uint16", "uint64"):
        yield shaped(f"{kind}_indices", *operands(ODD, (9,), 1, kind), axis=1)
    if by_element:
        data, *others = operands(ODD, (9,), 1)
        yield shaped("fewer_rows", data, *(attrs.evolve(o, shape=(3, 9)) for o in others), axis=1)
    if scatters:
        data, indices, _ = operands(ODD, (3,), 0)
        yield shaped("scalar_update", data, indices, (), axis=0)
        for combine in ("add", "multiply", "maximum", "minimum") * (dtype != dtypes.BOOL):
            yield variant(combine, *operands((11, 7), (18,), 0), axis=0, combine=combine)


def plain(*shapes: Sizes) -> Family:
    """One variant, with operands of these shapes."""
    return lambda row, dtype: [variant("ordinary", *shapes)]
