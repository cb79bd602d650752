"""Which CNNL calls a node becomes, and that opgraph's meaning survives them."""

import gc
import os
import re

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, special

import backends
import opgraph as og
from minilm import minilm
from opgraph import ops
from random_graphs import random_graphs
from support import assert_close, assert_same, awkward_values, build, f32, noise, run

pytestmark = backends.only("mlu")


def launched(standin):
    """The launches since the calls were last cleared, without their prefixes and versions."""
    calls = [call for call in standin.calls() if backends.is_call("mlu", "launch", call)]
    return " ".join(re.sub(r"^cnnl|^cnrtInvoke|Forward|_v\d|(Ex|BCast_v2)$", "", c) for c in calls)


X, W, ROW, IMAGE = noise(2, 3, 64), noise(64, 64), noise(64), noise(1, 3, 6, 6)
KERNEL, TABLE, INDEX = noise(4, 3, 3, 3), noise(5, 4), np.array([4, -5, 2])
CENTERED = X - X.mean(-1, keepdims=True)
CONVOLVED = np.array([[signal.correlate(IMAGE[0], each, "valid")[0] for each in KERNEL]])
TILES = IMAGE.reshape(1, 3, 3, 2, 3, 2)
COARSE = {
    "matmul": (X, lambda x: x @ W, X @ W, "MatMul"),
    "linear and gelu": (
        X,
        lambda x: ops.gelu(ops.linear(x, W, ROW)),
        (X @ W.T + ROW) * special.ndtr(X @ W.T + ROW),
        "MatMul Kernel",
    ),
    "scores": (X, lambda x: x @ x.transpose(0, 2, 1), X @ X.swapaxes(1, 2), "BatchMatMul"),
    "softmax": (X, lambda x: ops.softmax(x, 1), special.softmax(X, 1), "Softmax"),
    "log_softmax": (X, ops.log_softmax, special.log_softmax(X, -1), "Softmax"),
    "layer_norm": (
        X,
        lambda x: ops.layer_norm(x, ROW),
        CENTERED / np.sqrt(X.var(-1, keepdims=True) + 1e-5) * ROW,
        "LayerNorm",
    ),
    "rms_norm": (X, ops.rms_norm, X / np.sqrt((X * X).mean(-1, keepdims=True) + 1e-5), "RmsNorm"),
    "conv": (IMAGE, lambda x: ops.conv(x, KERNEL), CONVOLVED, "Copy Convolution Copy"),
    "conv and pool": (
        IMAGE,
        lambda x: ops.avg_pool(ops.relu(ops.conv(x, KERNEL)), 2),
        CONVOLVED.clip(0).reshape(1, 4, 2, 2, 2, 2).mean((3, 5)),
        "Copy Convolution Kernel Pooling Copy",
    ),
    "max_pool": (
        IMAGE,
        lambda x: ops.max_pool(x, 2),
        TILES.max((3, 5)),
        r".*Pooling .*Pooling .*SelectV2.*",
    ),
    "sum": (X, lambda x: x.sum((0, 2)), X.sum((0, 2)), "Reduce"),
    "cumsum": (X, ops.cumsum, X.cumsum(-1), "Cumsum"),
    "gather": (TABLE, lambda x: ops.gather(x, INDEX), TABLE[INDEX], "IndexSelect"),
    "reversal": (X, lambda x: x[..., ::-1], X[..., ::-1], "Flip"),
    "tanh": (X, ops.tanh, np.tanh(X), "Activation"),
}


@pytest.mark.parametrize("name", COARSE)
def test_the_calls_of_an_op(standin, name):
    x, function, expected, calls = COARSE[name]
    assert_close(run(function, x, backend="mlu"), expected, 3e-5)
    assert re.fullmatch(calls, launched(standin)), launched(standin)


def test_the_calls_are_those_of_the_installed_release(standin):
    assert_close(run(lambda x: ops.sqrt(x / W[0]), X * X * W[0], backend="mlu"), abs(X))
    is_first = os.environ.get("STANDIN_MLU_VARIANT") == "1"
    expected = {"cnnlDiv_v2", "cnnlSqrt_v2"} if is_first else {"cnnlDiv_v3", "cnnlSqrt"}
    assert expected <= set(standin.calls())


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_without_the_kernel_cnnl_computes_the_gelu_that_was_asked_for(standin, approximate):
    x = np.linspace(-4, 4, 81)
    inner = np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)
    gate = special.ndtr(x) if approximate == "none" else special.expit(2 * inner)
    found = run(lambda x: ops.gelu(x, approximate), f32([*x, -np.inf]), backend="mlu", bang=False)
    assert_close(found, [*x * gate, 0], 2e-6)
    assert launched(standin) == "Maximum Activation"


@pytest.mark.parametrize(
    "function, x, expected",
    [
        (lambda x: x @ W, X, X.astype(float) @ W),
        (lambda x: x @ x.transpose(0, 2, 1), X, X.astype(float) @ X.swapaxes(1, 2)),
        (lambda x: ops.conv(x, KERNEL), IMAGE, CONVOLVED),
    ],
)
def test_tf32_is_used_only_when_asked_for(standin, monkeypatch, function, x, expected):
    def error(**options):
        found = run(function, x, backend="mlu", **options)
        return np.linalg.norm(found - expected) / np.linalg.norm(expected)

    assert error() < 1e-6 < 1e-5 < error(enable_tf32=True) < 1e-2
    monkeypatch.setenv("OPGRAPH_ENABLE_TF32", "1")
    assert error(enable_tf32=False) < 1e-6 < 1e-5 < error()


@pytest.mark.parametrize(
    "function, reference, values",
    [
        (ops.log, np.log, [-1, -0.0, 0, 1e-30, np.inf]),
        (ops.log1p, np.log1p, [-2, -1, -0.9999999, -1e-25, 1e-25, 1e11, 3e38]),
        (ops.sin, np.sin, [999, 1001, -31416, 131071]),
        (ops.cos, np.cos, [999, 1001, -31416, 131071]),
        (ops.sinh, np.sinh, [-89.4, -89, 88.1, 89, 90]),
        (ops.cosh, np.cosh, [-89.4, -89, 88.1, 89, 90]),
        (ops.asinh, np.arcsinh, [-3e38, 2e18, 2e19, np.inf]),
        (ops.acosh, np.arccosh, [-3e38, 2e18, 2e19, np.inf]),
    ],
)
def test_values_outside_the_domain_of_a_call(function, reference, values):
    x = f32([*values, np.nan])
    with np.errstate(all="ignore"):
        expected = f32(reference(x.astype(float)))
    np.testing.assert_allclose(run(function, x, backend="mlu"), expected, 5e-6)


def test_powers_outside_the_domain_of_the_call():
    base = f32([1, np.inf, -1, -1, 0.5, -2, 1 + 2**-23, np.nan, 2])
    exponent = f32([np.nan, 0, np.inf, 2**30, 1e30, 1e30, 2**25, 0, -np.inf])
    with np.errstate(all="ignore"):
        expected = f32(base.astype(float) ** exponent)
    np.testing.assert_allclose(run(ops.power, base, exponent, backend="mlu"), expected, 5e-6)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_long_integers_are_exact_across_tiles_and_tasks(dtype):
    limits = np.iinfo(dtype)
    a = np.random.default_rng(0).integers(limits.min, limits.max, (257, 21), dtype)
    b = np.resize(awkward_values(np.dtype(dtype)), 21)
    found = run(lambda a, b: [a * b - 1, a // b, a < b], a, b, backend="mlu", tasks=2)
    with np.errstate(all="ignore"):
        for result, expected in zip(found, [a * b - 1, a // b, a < b], strict=True):
            assert_same(result, expected)


def test_a_large_uint64_is_rounded_once():
    x = np.array([2**63 + 2**39, 2**63 + 2**39 + 1, 2**64 - 1, 5], np.uint64)
    found = run(lambda x: x.astype("float32"), x, backend="mlu")
    assert found.tolist() == [2**63, 2**63 + 2**40, 2**64, 5]


@pytest.mark.parametrize(
    "function, x, reason",
    [
        (lambda x: x + x, np.ones(3), "no float64 arithmetic; cast to float32"),
        (lambda x: x.astype("float16"), np.ones(3), "only through float32, which rounds"),
        (lambda x: x.astype("float64"), np.arange(3), "only through float32, which rounds"),
        (lambda x: x % 0.1, ROW, r"rounds the quotient first; write floor\(a / b\)"),
        (lambda x: x @ x, np.eye(2, dtype=np.int32), "only for bfloat16, float16, float32, not"),
        (ops.prod, np.arange(1, 4), "only for float32, int32, not for int64"),
    ],
)
def test_a_declined_node_says_why_and_can_fall_back(function, x, reason):
    with pytest.raises(og.UnsupportedError, match=reason):
        run(function, x, backend="mlu")
    assert_same(run(function, x, backend="mlu", fallback="cpu"), run(function, x))


def test_each_queue_has_a_handle_of_its_own(standin):
    model, feeds = build(lambda x: x @ W, X)
    program = model.compile("mlu", capture=False)
    pending = [program.run_async(feeds) for _ in range(3)]
    for each in pending:
        assert_close(each.wait()["y0"], X @ W, 3e-5)
    counts = standin.counts()
    assert counts["cnnlSetQueue"] == counts["cnrtQueueCreate"] >= 3


def test_a_failing_pool_setup_leaks_nothing(standin):
    model, feeds = build(lambda x: ops.avg_pool(x, 2), IMAGE)
    (first := model.compile("mlu")).plan()
    (last_question,) = [call for call in standin.calls() if "PoolingWorkspaceSize" in call]
    program = model.compile("mlu")
    gc.collect()
    before = standin.live()
    standin.fail_call(1, last_question)
    with pytest.raises(og.BackendError, match=f"{last_question} failed with code"):
        program.plan()
    gc.collect()
    assert standin.live() == before
    for each in (first, program):
        assert_close(each.run(feeds)["y0"], TILES.mean((3, 5)))


def test_bfloat16_data_may_be_converted_and_multiplied():
    x = X.astype(ml_dtypes.bfloat16)
    found = run(lambda x: ops.linear(x, W.astype(x.dtype), ROW.astype(x.dtype)), x, backend="mlu")
    weight, bias = (each.astype(x.dtype).astype(float) for each in (W, ROW))
    assert_close(found, x.astype(float) @ weight.T + bias, 2**-8)


# What docs/mlu.md lists as declined on every chip.
DECLINED = (
    r"float64|rounds the quotient|bfloat16, float16, float32, not for u?int|not for u?int(32|64)$"
)


@settings(max_examples=settings().max_examples // 2)
@given(random_graphs, st.booleans(), st.booleans())
def test_random_graphs_agree_with_numpy(graph, optimize, bang):
    graph.check_unless_declined(DECLINED, backend="mlu", optimize=optimize, bang=bang)


@pytest.mark.parametrize("source", ["onnx", "composed"])
def test_minilm_keeps_its_coarse_ops_whole(source):
    nodes = [str(node.operation).lower() for node in minilm(source)[0].compile("mlu").graph.nodes]
    counts = [
        sum(name in node for node in nodes) for name in ("norm", "softmax", "fused<add gelu>")
    ]
    assert counts == [13, 6, 6]
