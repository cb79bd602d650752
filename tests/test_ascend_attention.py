"""Which attention Ascend fuses, and that the fused call keeps opgraph's meaning."""

import ml_dtypes
import numpy as np
import pytest

import backends
from attending import attend, by_definition, operands
from support import assert_close, noise

pytestmark = backends.only("ascend")

CALL = "aclnnPromptFlashAttentionV3"
ASCEND = {"backend": "ascend"}


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    ("queries", "options"),
    [
        (5, {"scale": 0.1}),
        (5, {"causal": True, "window": 3}),
        (1, {"causal": True, "position": np.array([8, 2])}),
        (5, {"lengths": np.array([0, 7]), "mask": noise(5, 12) > -1}),
    ],
)
def test_16_bit_attention_is_one_fused_call(standin, dtype, queries, options):
    q, k, v = operands(queries, 12, dtype=dtype)
    expected = by_definition(q, k, v, **options)
    if options.keys() & {"position", "lengths"}:
        k[:, :, 9:] = v[:, :, 9:] = np.nan
    assert_close(attend(q, k, v, ASCEND, **options), expected, float(ml_dtypes.finfo(dtype).eps))
    assert standin.calls().count(CALL) == 1
    assert "aclnnMatmul" not in standin.calls()


def test_paged_attention_is_fused_too(standin):
    q, k, v = operands(1, 12, dtype=np.float16)
    pages = [x.transpose(0, 2, 1, 3).reshape(6, 4, 2, 16)[::-1].copy() for x in (k, v)]
    lengths, table = np.array([11, 6]), np.array([[5, 4, 3], [2, 1, -1]])
    found = attend(q, *pages, ASCEND, block_table=table, lengths=lengths)
    assert_close(found, by_definition(q, k, v, lengths=lengths), 1e-3)
    assert CALL in standin.calls()


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ({"dtype": np.float32}, {}),
        ({"size": 24}, {}),
        ({"value_size": 32}, {}),
        ({"heads": 65, "shared": 1}, {}),
        ({}, {"bias": noise(4, 1, 12)}),
        ({}, {"mask": noise(4, 5, 12) > 0}),
    ],
)
def test_what_the_call_does_not_take_is_decomposed(standin, sizes, options):
    arrays = operands(5, 12, **{"dtype": np.float16} | sizes)
    assert_close(attend(*arrays, ASCEND, **options), by_definition(*arrays, **options), 1e-3)
    assert CALL not in standin.calls()
