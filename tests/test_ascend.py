"""Which aclnn calls a node becomes, and that opgraph's meaning survives them."""

import ml_dtypes
import numpy as np
import pytest
from scipy import signal, special

import backends
import opgraph as og
from opgraph import ops
from support import (
    DTYPES,
    FLOATS,
    assert_close,
    assert_same,
    awkward_values,
    build,
    f32,
    noise,
    run,
)

pytestmark = backends.only("ascend")

ASCEND = {"backend": "ascend"}
DATA_MOVES = {"InplaceCopy", "Flip"}


def launched(standin):
    """The second phases since the calls were last cleared."""
    names = [call for call in standin.calls() if call.startswith("aclnn")]
    return [name.removeprefix("aclnn") for name in names if not name.endswith("WorkspaceSize")]


def normalized(x, centered=True):
    x = x.astype(np.float64)
    x = x - x.mean(-1, keepdims=True) * centered
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)


def convolved(x, weight, before=0, after=0):
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *[(before, after)] * (x.ndim - 2)])
    return np.array([[signal.correlate(a, w, "valid")[0] for w in weight.astype(float)] for a in x])


def tiles(x):
    return x.reshape(*x.shape[:2], 3, 2, 3, 2)


X, IMAGE, W, ROW = noise(2, 3, 8), noise(2, 3, 6, 6), noise(8, 8), noise(8)
HALF, KERNEL, CHANNEL = IMAGE.astype(np.float16), noise(4, 3, 3, 3, dtype=np.float16), abs(noise(3))
COARSE = {
    "matmul": (X, lambda x: x @ W, X @ W, "Matmul"),
    "linear": (X, lambda x: ops.linear(x, W, ROW), X @ W.T + ROW, "Addmm"),
    "matmul and bias": (X, lambda x: ROW + x @ W, X @ W + ROW, "Addmm"),
    "bias down the rows": (W, lambda x: x @ W + ROW[:, None], W @ W + ROW[:, None], "Matmul Add"),
    "transposed product": (X, lambda x: x @ x.transpose(0, 2, 1), X @ X.swapaxes(1, 2), "Matmul"),
    "gelu": (X, ops.gelu, X * special.ndtr(X), "Maximum GeluV2"),
    "swiglu": (
        X,
        ops.swiglu,
        X[..., :4] * special.expit(X[..., :4]) * X[..., 4:],
        "Maximum SwiGlu",
    ),
    "softmax": (X, lambda x: ops.softmax(x, 1), special.softmax(X, 1), "Softmax"),
    "log_softmax": (
        X,
        ops.log_softmax,
        special.log_softmax(X, -1),
        "LogSoftmax LtTensor SWhere Exp ReduceSum Neg Log1p",
    ),
    "layer_norm": (
        X,
        lambda x: ops.layer_norm(x, ROW, ROW),
        normalized(X) * ROW + ROW,
        "LayerNorm",
    ),
    "bare layer_norm": (X, ops.layer_norm, normalized(X), "LayerNorm"),
    "rms_norm": (X, lambda x: ops.rms_norm(x, ROW), normalized(X, False) * ROW, "RmsNorm Sub Sub"),
    "batch_norm": (
        X,
        lambda x: ops.batch_norm(x, CHANNEL, -CHANNEL, 2 * CHANNEL, 3 * CHANNEL, eps=0),
        ((X.T - 2 * CHANNEL[:, None]) / np.sqrt(3 * CHANNEL[:, None]) - 1).T * CHANNEL[:, None],
        "BatchNorm",
    ),
    "sum of two axes": (IMAGE, lambda x: x.sum((0, 2)), IMAGE.sum((0, 2)), "ReduceSum"),
    "conv": (
        HALF,
        lambda x: ops.conv(x, KERNEL, padding=1),
        convolved(HALF, KERNEL, 1, 1),
        "Convolution",
    ),
    "unevenly padded conv": (
        HALF,
        lambda x: ops.conv(x, KERNEL, padding=[(0, 2), (0, 2)]),
        convolved(HALF, KERNEL, 0, 2),
        "Convolution",
    ),
    "float32 conv": (
        IMAGE,
        lambda x: ops.conv(x, f32(KERNEL)),
        convolved(IMAGE, KERNEL),
        "Convolution",
    ),
    "max_pool": (IMAGE, lambda x: ops.max_pool(x, 2), tiles(IMAGE).max((3, 5)), "MaxPool"),
    "avg_pool": (IMAGE, lambda x: ops.avg_pool(x, 2), tiles(IMAGE).mean((3, 5)), "AvgPool2d"),
}


@pytest.mark.parametrize("name", COARSE)
def test_a_coarse_op_becomes_its_aclnn_call(standin, name):
    x, function, expected, calls = COARSE[name]
    assert_close(run(function, x, **ASCEND), expected, 2e-3 if x.dtype == np.float16 else 1e-5)
    assert sorted(set(launched(standin)) - DATA_MOVES) == sorted(set(calls.split()))


def test_a_transposed_operand_is_not_copied(standin):
    run(lambda x: x.T @ x, W, **ASCEND)
    assert launched(standin) == ["Matmul"]


def test_a_half_precision_product_is_rounded_before_its_bias():
    a, b = np.array([[2048, 1]], np.float16), np.ones((2, 1), np.float16)
    bias = np.ones(1, np.float16)
    assert run(lambda x: x @ b + bias, a, **ASCEND).item() == 2048
    assert run(lambda x: ops.linear(x, b.T, bias), a, **ASCEND).item() == 2050


@pytest.mark.parametrize(
    "function",
    [lambda a, b: a @ b, lambda a, b: ops.linear(a, b, np.zeros(64, np.float32), False)],
    ids=["matmul", "addmm"],
)
def test_float32_products_keep_their_bits_unless_the_user_opts_out(standin, function):
    a, b = noise(64, 64), noise(64, 64, seed=1)
    exact = a.astype(np.float64) @ b

    def error(**options):
        found = run(function, a, b, **ASCEND, **options)
        return np.linalg.norm(found - exact) / np.linalg.norm(exact)

    assert error() < 1e-6
    assert 1e-5 < error(reduced_precision=True) < 1e-2


def test_a_float32_convolution_is_rounded_only_on_request(standin):
    def error(**options):
        found = run(lambda x: ops.conv(x, f32(KERNEL)), IMAGE, **ASCEND, **options)
        return abs(found - convolved(IMAGE, KERNEL)).max()

    assert error() < 1e-5 < error(reduced_precision=True) < 5e-2


@pytest.mark.parametrize("options", [{"reduced_precision": "no"}, {"threads": 2}])
def test_bad_options_are_refused(options):
    with pytest.raises(og.ArgumentError, match=r"expected .*reduced_precision.* found"):
        run(ops.exp, X, **ASCEND, **options)


@pytest.mark.parametrize(
    ("function", "dtype", "reason"),
    [
        (lambda x: x @ x, "int32", "aclnnMatmul is used only for .* not for int32"),
        (ops.tanh, "float64", "aclnnTanh is used only for .* not for float64"),
        (lambda x: x % x, "uint64", "aclnnFloorDivide is used only for int64, not for uint64"),
    ],
)
def test_what_aclnn_cannot_compute_is_declined(function, dtype, reason):
    with pytest.raises(og.BackendError, match=reason):
        run(function, np.ones((2, 2), dtype), **ASCEND)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_empty_operands_give_identities(dtype):
    model = og.Model()
    x, w = model.input("x", (2, "k"), dtype), model.input("w", ("k", 3), dtype)
    bias = np.array([1, 2, 3], dtype)
    results = [x @ w, ops.linear(x, w, bias, False), x.sum(1), ops.prod(x, 1), x.mean(1), x.max(1)]
    for number, result in enumerate(results):
        model.output(f"y{number}", result)
    found = model.compile(**ASCEND).run({"x": np.ones((2, 0), dtype), "w": np.ones((0, 3), dtype)})
    expected = [np.zeros((2, 3)), [bias] * 2, [0, 0], [1, 1], [np.nan] * 2, [-np.inf] * 2]
    for array, wanted in zip(found.values(), expected, strict=True):
        assert_same(array, np.array(wanted, dtype))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "uint32", "int64", "uint64"])
def test_the_extremes_of_nothing_survive_widening(dtype):
    highest, lowest = run(lambda x: [x.max(), x.min()], np.ones(0, dtype), **ASCEND)
    assert (highest.item(), lowest.item()) == (np.iinfo(dtype).min, np.iinfo(dtype).max)


def test_strides_are_never_taken_from_flags():
    assert_same(
        run(lambda x: ops.relu(x.T), f32([[1, 2], [3, 4]]), **ASCEND), f32([[1, 3], [2, 4]])
    )
    assert run(lambda x: x.T @ x, f32([[1], [2], [3]]), **ASCEND).item() == 14


def test_one_buffer_in_two_shapes_gets_two_executors():
    sums = run(lambda x: [x.reshape(n, -1).sum(1) for n in (2, 3)], f32(range(6)), **ASCEND)
    assert [array.tolist() for array in sums] == [[3, 12], [1, 5, 9]]


VIEWS = {
    "unaligned": ((5, 7), lambda x: x[1:, 3:]),
    "reversed": ((5, 7), lambda x: x[::-1, 5::-2]),
    "twelve axes": ((2,) * 12, lambda x: x.transpose(list(range(12))[::-1])),
    "twelve reversed axes": ((2,) * 12, lambda x: x[(slice(None, None, -1), slice(None)) * 6]),
}


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float64"])
@pytest.mark.parametrize("name", VIEWS)
def test_any_view_is_copied_into_any_part_of_a_concat(name, dtype):
    shape, view = VIEWS[name]
    x = (abs(noise(*shape)) * 40).astype(dtype)
    axes = (0, -1)
    found = run(lambda x: [ops.concat([view(x), view(x + x)], a) for a in axes], x, **ASCEND)
    for array, axis in zip(found, axes, strict=True):
        assert_same(array, np.concatenate([view(x), view(x + x)], axis))


def test_a_result_inside_a_concat_leaves_its_neighbour_alone():
    def function(x):
        later = -x
        return ops.concat([later + 1, later])

    x = noise(32)
    assert_same(run(function, x, **ASCEND), np.concatenate([1 - x, -x]))


def test_ops_take_more_axes_than_aclnn():
    x, index = noise(*[2] * 10), np.array([1, 1, 0])
    found = run(
        lambda x: [x * x[:, :1], x.max((1, 4)), ops.cumsum(x), x @ x, x[:, index]], x, **ASCEND
    )
    expected = [x * x[:, :1], x.max((1, 4)), x.cumsum(-1), x @ x, x[:, index]]
    for array, wanted in zip(found, expected, strict=True):
        assert_close(array, wanted)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_gates_and_norms_keep_their_limits(dtype):
    x = np.array([-np.inf, np.inf, np.nan, -1000], dtype)
    for gate in (ops.gelu, ops.silu, lambda x: ops.gelu(x, "tanh")):
        assert_same(run(gate, x, **ASCEND), np.array([0, np.inf, np.nan, 0], dtype))
    x = np.array([-np.inf, 32, 1, -1000], dtype)
    assert_same(run(ops.swiglu, x, **ASCEND), np.array([0, -32000], dtype))
    assert_same(run(ops.rms_norm, x, **ASCEND), np.array([np.nan, 0, 0, 0], dtype))


def test_log_softmax_keeps_a_result_close_to_zero():
    found = run(ops.log_softmax, f32([0, -30]), **ASCEND)
    np.testing.assert_allclose(found, [-np.exp(-30), -30], 1e-5)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_sorts_are_stable_with_nan_last(dtype):
    x = np.tile(awkward_values(dtype), 2)
    expected = np.argsort(x.astype(np.float64) if dtype in FLOATS else x, kind="stable")
    assert_same(run(ops.argsort, x, **ASCEND), expected)


@pytest.mark.parametrize("combine", ["replace", "add", "multiply", "maximum", "minimum"])
def test_duplicate_indices_combine_in_order(combine):
    data, index, updates = noise(3, 4), np.array([2, -2, 0, 2, 0, 3]), noise(3, 6)
    updates[0, 1] = np.nan
    expected = data.copy()
    for place, column in zip(index, updates.T, strict=True):
        merge = getattr(np, combine, lambda _, new: new)
        expected[:, place] = merge(expected[:, place], column)
    found = run(lambda *inputs: ops.scatter(*inputs, 1, combine), data, index, updates, **ASCEND)
    assert_close(found, expected)


def test_a_single_cache_row_is_written_without_a_sort(standin):
    model, feeds = build(ops.scatter, np.zeros((4, 8), np.float32), np.array([-1]), W[:1])
    assert_same(model.compile(**ASCEND).run(feeds)["y0"], np.vstack([f32([[0] * 8] * 3), W[:1]]))
    assert "InplaceIndexCopy" in launched(standin)
    assert "Sort" not in launched(standin)
