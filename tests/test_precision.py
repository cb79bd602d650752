"""`precision=`: what is rounded, what is not, and where it is named."""

import ml_dtypes
import numpy as np
import pytest

import opgraph as og
from backends import only
from opgraph import ops
from support import assert_close, assert_same, build, noise, run

HALVES = {"bfloat16": ml_dtypes.bfloat16, "float16": np.float16}
REDUCED = [*HALVES, "int8"]
X, W, B = noise(7, 200), noise(130, 200) / 14, noise(130)
EXACT = X.astype(np.float64) @ W.T + B


def layer(x):
    return ops.linear(x, W, B)


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def rounded(array, precision):
    return array.astype(HALVES[precision]).astype(np.float64)


def check_layer(precision, **options):
    found = run(layer, X, precision=precision, **options)
    assert found.dtype == np.float32
    if precision == "int8":
        assert 1e-3 < error(found, EXACT) < 1e-2
    else:
        assert_close(found, rounded(X, precision) @ rounded(W, precision).T + B)


@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"verify": True}])
@pytest.mark.parametrize("precision", REDUCED)
def test_only_the_operands_are_rounded(precision, options):
    check_layer(precision, **options)


@pytest.mark.parametrize("precision", REDUCED)
def test_on_a_device(precision, vendor):
    check_layer(precision, backend=vendor)


@pytest.mark.parametrize("precision", HALVES)
def test_fed_operands_on_a_context(precision):
    with og.Context(precision=precision) as context:
        (found,) = ops.Linear().forward([X, W, B], context)
        assert_close(found.numpy(), rounded(X, precision) @ rounded(W, precision).T + B)
        assert context.precision == precision


@pytest.mark.parametrize("precision", HALVES)
def test_a_convolution_of_a_linear_layer(precision):
    x, w, kernel = noise(1, 3, 40), noise(6, 40) / 6, noise(2, 3, 1)
    found = run(lambda x: ops.conv(ops.linear(x, w), kernel), x, precision=precision)
    assert_close(found, kernel[..., 0] @ (x @ w.T), 0.05)


@pytest.mark.parametrize("precision", HALVES)
def test_a_convolution(precision):
    x, w = noise(1, 4, 9), noise(5, 4, 3)
    windows = np.lib.stride_tricks.sliding_window_view(rounded(x, precision), 3, 2)
    found = run(lambda x: ops.conv(x, w), x, precision=precision)
    assert_close(found, np.einsum("bilk,oik->bol", windows, rounded(w, precision)))


@pytest.mark.parametrize("precision", HALVES)
def test_the_weights_of_experts(precision):
    experts = noise(2, 200, 9)
    found = run(lambda x: ops.grouped_matmul(x, experts, [3, 4]), X, precision=precision)
    first, second = rounded(experts, precision)
    assert_close(found, np.concatenate([X[:3] @ first, X[3:] @ second]), 1e-4)


@pytest.mark.parametrize("precision", REDUCED)
def test_all_but_products_of_float32_is_as_before(precision):
    def others(x, wide, whole):
        row_wise = ops.softmax(x), ops.layer_norm(x, W[0]), x.sum(0), ops.gelu(x)
        return *row_wise, wide @ W.T, whole @ np.ones((200, 3), np.int32)

    feeds = X, X.astype(np.float64), (X * 9999).astype(np.int32)
    for pair in zip(run(others, *feeds, precision=precision), run(others, *feeds), strict=True):
        assert_same(*pair)


@pytest.mark.parametrize(("precision", "size"), [("bfloat16", 2), ("float16", 2), ("int8", 1)])
def test_a_tied_weight_is_stored_once_and_narrow(precision, size, isa):
    table, ids = noise(1024, 190), np.array([5, -1, 700])
    model, feeds = build(lambda ids: [x := ops.gather(table, ids), ops.linear(x, table)], ids)
    program = model.compile(precision=precision, isa=isa)
    rows, scores = program.run(feeds).values()
    assert size <= program.weight_bytes / table.size < 1.1 * size
    assert error(rows, table[ids]) < 1e-2 and error(scores, table[ids] @ table.T) < 2e-2


@pytest.mark.parametrize("precision", og.PRECISIONS)
@pytest.mark.parametrize("outputs", [2, 40])  # a small weight is folded into float32
def test_a_dequantizing_linear_stays_exact(precision, outputs):
    x, weight = ((noise(*shape) * 20).astype(np.int8) for shape in [(2, 3, 64), (outputs, 64)])
    found = run(lambda x: ops.dequantizing_linear(x, weight, 1.0), x, precision=precision)
    np.testing.assert_array_equal(found, x.astype(int) @ weight.T.astype(int))


def test_each_block_of_int8_has_its_own_scale():
    sizes = np.repeat([1e-20, 0, 1, 1e20], 64)[:200, None]
    weight = (W.T * sizes).astype(np.float32)
    found = run(lambda x: x @ weight, np.eye(200, dtype=np.float32), precision="int8")
    for start in range(0, 200, 64):
        block = slice(start, start + 64)
        assert (abs(found[block] - weight[block]) <= abs(weight[block]).max(0) / 250).all()


@pytest.mark.parametrize(
    ("precision", "value", "says"),
    [("float16", 7e4, "fit float16, found 70000"), ("int8", np.inf, "finite values for int8")],
)
def test_a_weight_that_does_not_fit_is_an_error(precision, value, says):
    weight = W.copy()
    weight[3, 4] = value
    with pytest.raises(og.DTypeError, match=f"'linear_1'.*{says}"):
        run(lambda x: ops.linear(x, weight), X, precision=precision)


def test_it_is_named_and_checked():
    model, _ = build(layer, X)
    for precision in og.PRECISIONS:
        program = model.compile(precision=precision)
        assert program.precision == precision and f"{precision} precision" in repr(program)
    with pytest.raises(og.ArgumentError, match="default, bfloat16, float16, int8; found 'fp8'"):
        model.compile(precision="fp8")


@pytest.mark.parametrize(
    ("switch", "mode", "expected"),
    [("1", "", "float16"), ("on", "BF16", "bfloat16"), ("0", "BF16", "default")],
)
def test_the_variables(monkeypatch, switch, mode, expected):
    monkeypatch.setenv("OPGRAPH_AUTO_MIXED_PRECISION", switch)
    monkeypatch.setenv("OPGRAPH_AMP_MODE", mode)
    model, _ = build(layer, X)
    assert model.compile().precision == og.Context().precision == expected
    assert model.compile(precision="default").precision == "default"


def test_a_bad_mode(monkeypatch):
    monkeypatch.setenv("OPGRAPH_AUTO_MIXED_PRECISION", "1")
    monkeypatch.setenv("OPGRAPH_AMP_MODE", "FP8")
    with pytest.raises(og.ArgumentError, match="FP16 or BF16 in OPGRAPH_AMP_MODE"):
        og.Context()


class TestOnMusa:
    pytestmark = only("musa")

    def test_its_variables_are_its_own(self, monkeypatch):
        monkeypatch.setenv("MUSA_AUTO_MIXED_PRECISION", "1")
        monkeypatch.setenv("MUSA_AMP_MODE", "BF16")
        assert (og.Context("musa").precision, og.Context().precision) == ("bfloat16", "default")
