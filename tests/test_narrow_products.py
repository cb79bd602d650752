"""The CPU's products with 16-bit and 8-bit weights, on every instruction set."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from conftest import PRODUCT_ISAS
from opgraph import ops
from support import assert_same, build, noise, run

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
# Every tile's height and width, short groups and blocks of terms, and more than one block deep.
EDGES = [
    *itertools.product([1, 2, 3, 4, 5, 6], [67], [7, 245]),
    *[(1, 1, 1), (2, 2, 24), (13, 64, 33), (1, 3201, 150), (20, 3201, 150), (290, 130, 200)],
]

pytestmark = pytest.mark.parametrize("isa", PRODUCT_ISAS)


def integers(limit, *shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-limit, limit + 1, shape).astype(dtype)


def quantized(depth, columns):
    """Steps, scales, and the weight that they stand for."""
    steps = integers(127, depth, columns, dtype=np.int8)
    scales = (2.0 ** integers(1, -(-depth // 64), columns)).astype(BFLOAT16)
    return steps, scales, steps * np.repeat(scales.astype(np.float64), 64, axis=0)[:depth]


@pytest.mark.parametrize(
    "left, right", [("f4", "f2"), ("f2", "f2"), ("f4", BFLOAT16), (BFLOAT16, BFLOAT16)], ids=str
)
def test_16_bit_weights_at_every_edge(left, right, isa):
    for rows, depth, columns in EDGES:
        a, b, bias = integers(7, rows, depth), integers(7, depth, columns), integers(9, columns)
        found = run(
            lambda x, w=b, c=bias: ops.relu(ops.Matmul(wide_result=True)(x, w.astype(right)) + c),
            a.astype(left),
            isa=isa,
            threads=3,
        )
        assert_same(found, np.maximum(a @ b + bias, 0))


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16], ids=str)
def test_16_bit_weights_round_no_activation(dtype, isa):
    a, weight = noise(9, 601), noise(90, 601, dtype=dtype)
    found = run(lambda x: ops.linear(x, weight), a, isa=isa)
    assert_same(found, run(ops.matmul, a, weight.T.astype(np.float32), isa=isa))


def test_every_float16_weight_widens_exactly(isa):
    weight = np.arange(1 << 16, dtype=np.uint16).view(np.float16)[None]
    found = run(lambda x: x @ weight, np.ones((1, 1), np.float32), isa=isa)
    np.testing.assert_array_equal(found, weight.astype(np.float32))


@pytest.mark.parametrize("dtype", ["float32", BFLOAT16], ids=str)
def test_an_odd_depth_reads_nothing_of_the_next_row(dtype, isa):
    a, b = integers(7, 2, 3, 10).astype(dtype), integers(7, 9, 20).astype(BFLOAT16)
    a[..., 9] = np.nan
    found = run(lambda x: (x[:, :2, :9] @ b).astype("float32"), a, isa=isa)
    exact = a[:, :2, :9].astype(np.float32) @ b.astype(np.float32)
    assert_same(found, exact.astype(dtype).astype(np.float32))


def test_int8_weights_at_every_edge(isa):
    """Each block of `a` is whole steps of a power of two, so rounding it changes nothing."""
    for rows, depth, columns in EDGES:
        a, bias = integers(3, rows, depth), integers(9, columns)
        a[:, ::64] = np.where(a[:, ::64] < 0, -127, 127)
        a[:, 64:128] *= 2
        steps, scales, weight = quantized(depth, columns)

        def layer(x, w=steps, s=scales, c=bias):
            return ops.relu(ops.QuantizedMatmul()(x, w, s) + c)

        expected = np.maximum(a @ weight + bias, 0).astype(np.float32)
        assert_same(run(layer, a, isa=isa, threads=3), expected)
        assert_same(run(layer, a, steps, scales, isa=isa, threads=3), expected)


def test_int8_rounds_each_block_of_a_row_to_its_own_steps(isa):
    a = noise(2, 200, 5) * np.repeat(np.float32([1e-3, 1, 0, 30]), 64)[:200, None]
    steps, scales, weight = quantized(200, 70)
    found = run(lambda x: ops.QuantizedMatmul()(x.transpose(0, 2, 1), steps, scales), a, isa=isa)
    blocks = np.split(a.transpose(0, 2, 1).astype(np.float64), [64, 128, 192], axis=-1)
    sizes = [np.abs(block).max(-1, keepdims=True) / 127 + 1e-300 for block in blocks]
    rounded = np.concatenate([np.rint(x / s) * s for x, s in zip(blocks, sizes, strict=True)], -1)
    assert np.abs(found - rounded @ weight).max() < 1e-6 * np.abs(found).max()


def test_int8_keeps_zeros_and_spreads_nan_only_along_its_row(isa):
    a = np.zeros((5, 100), np.float32)
    a[1, 70], a[2, 3], a[3], a[4, 5] = np.nan, np.inf, 1e-44, 1e35
    steps, scales, weight = quantized(100, 20)
    found = run(lambda x: ops.QuantizedMatmul()(x, steps, scales), a, isa=isa)
    assert not found[0].any()
    assert not np.isfinite(found[1:3]).any()
    assert np.abs(found[3]).max() < 1e-38
    np.testing.assert_allclose(found[4], 1e35 * weight[5], rtol=1e-6)


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_a_row_has_the_same_bits_alone_and_on_any_threads(precision, isa):
    a, weight = noise(50, 3300), noise(3300, 140)

    def product(rows, threads):
        model, feeds = build(lambda x: x @ weight, a[:rows])
        return model.compile(precision=precision, isa=isa, threads=threads).run(feeds)["y0"]

    whole = product(50, 1)
    for rows, threads in [(50, 5), (1, 2)]:
        assert_same(product(rows, threads), whole[:rows])


@pytest.mark.parametrize("dtypes", [("uint8", "int8"), ("int8", "uint8")])
@pytest.mark.parametrize("shape", [(1, 3, 200), (13, 1601, 37), (140, 64, 130), (5, 99, 1)])
def test_products_of_bytes_are_exact(shape, dtypes, isa):
    (rows, depth, columns), random = shape, np.random.default_rng(shape)
    a, a_zero = (random.integers(0, 256, s).astype(dtypes[0]) for s in ((rows, depth), rows))
    b, b_zero = (random.integers(0, 256, s).astype(dtypes[1]) for s in ((depth, columns), columns))
    left, right = a.astype(np.int32), b.astype(np.int32)
    assert_same(run(lambda x: ops.matmul_integer(x, b), a, isa=isa), left @ right)
    expected = (left - a_zero[:, None]) @ (right - b_zero)
    assert_same(run(lambda x: ops.matmul_integer(x, b, a_zero, b_zero), a, isa=isa), expected)
    assert_same(run(lambda x, y: ops.matmul_integer(x, y, a_zero, b_zero), a, b, isa=isa), expected)
