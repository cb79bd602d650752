"""The GPUs' kernel for one query a row, against the definition in float64."""

import ml_dtypes
import numpy as np
import pytest

import backends
from attending import attend, by_definition, operands
from opgraph import ops
from support import assert_close, assert_same, f32, noise, run, steps

pytestmark = backends.only("musa", *backends.CARDS)

LATE = f32(np.where(np.arange(600) > 590, 0, -np.inf))
CASES = {
    "plain": (operands(1, 257), {}),
    "no_keys": (operands(1, 0), {}),
    "odd_sizes": (operands(1, 131, size=5, heads=3, shared=1, value_size=21), {"scale": -0.7}),
    "wide_heads": (operands(1, 20, size=300, batch=1), {}),
    "one_column": (operands(1, 20, value_size=1), {}),
    "causal": (operands(1, 600), {"causal": True, "position": np.array([512, -1], np.int16)}),
    "last_position": (operands(1, 9), {"causal": True, "position": np.array(2**63 - 1)}),
    "sliding": (operands(1, 600), {"causal": True, "window": 45, "position": np.array(300)}),
    "both_ways": (operands(1, 300), {"window": 4, "position": np.array([254, 310], np.uint16)}),
    "lengths": (operands(1, 300), {"lengths": np.array([0, 256], np.int32)}),
    "left_padding": (operands(1, 300), {"mask": np.arange(300) >= [[[[270]]], [[[300]]]]}),
    "by_head": (operands(1, 37), {"mask": noise(4, 1, 37) > 0, "bias": noise(2, 4, 1, 37)}),
    "narrow_bias": (operands(1, 37), {"bias": noise(37, dtype=np.float16)}),
    "late_keys_only": (operands(1, 600, batch=1), {"bias": LATE}),
    "far_from_zero": ((f32([[[[1]]]]), f32([[[[-7e4], [-7e4]]]]), f32([[[[1], [3]]]])), {}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_kernel_follows_the_definition(vendor, case):
    arrays, options = CASES[case]
    assert_close(attend(*arrays, {"backend": vendor}, **options), by_definition(*arrays, **options))


def test_views_are_read_and_written_where_they_lie(vendor):
    def layer(q, k, v):
        return ops.attention(q[..., ::2], k.transpose(0, 1, 3, 2), v[:, :, ::-1]).transpose(
            1, 0, 2, 3
        )

    q, k, v = noise(2, 4, 1, 32), noise(2, 2, 16, 9), noise(2, 2, 9, 8)
    expected = by_definition(q[..., ::2], k.swapaxes(2, 3), v[:, :, ::-1]).swapaxes(0, 1)
    assert_close(run(layer, q, k, v, backend=vendor), expected)
    assert len(steps(layer, q, k, v, backend=vendor)) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_pages_read_like_a_dense_cache_whatever_is_unseen(vendor, dtype):
    q, k, v = operands(1, 315, size=24, dtype=dtype)
    lengths, table = np.array([315, 150]), np.random.default_rng(0).permutation(90).reshape(2, 45)
    options = {"lengths": lengths, "position": lengths - 1, "window": 200}
    expected = by_definition(q, k, v, **options)
    pages = [np.zeros((90, 7, 2, 24), dtype) for _ in range(2)]
    for paged, dense in zip(pages, (k, v), strict=True):
        dense[0, :, :115], dense[1, :, 150:] = np.inf, np.nan
        paged[table] = dense.transpose(0, 2, 1, 3).reshape(2, 45, 7, 2, 24)
    table[1, 22:] = -1
    for queries in (f32(q), q):
        found = attend(queries, *pages, {"backend": vendor}, block_table=table, **options)
        assert_close(found, expected, max(1e-5, float(ml_dtypes.finfo(found.dtype).eps) / 2))


@pytest.mark.parametrize("poisoned", range(3))
def test_a_nan_that_is_seen_comes_through(vendor, poisoned):
    arrays = operands(1, 300)
    arrays[poisoned][1, 1, -1, 3] = np.nan
    expected = by_definition(*arrays)
    assert np.isnan(expected).any()
    assert_close(attend(*arrays, {"backend": vendor}), expected)


def test_the_rest_of_a_batch_does_not_change_a_bit(vendor):
    arrays, lengths = operands(1, 300), np.array([280, 300])
    together = attend(*arrays, {"backend": vendor}, lengths=lengths)
    alone = attend(*(x[:1] for x in arrays), {"backend": vendor}, lengths=lengths[:1])
    assert_same(together[:1], alone)
