"""Products of one input run as one, wherever that loses no epilogue."""

import ml_dtypes
import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from support import assert_close, assert_same, build, noise, run, steps
from workloads import GraphWriter

X = noise(2, 5, 24)
WIDTHS = (24, 8, 9)
W, B = [noise(n, 24) for n in WIDTHS], [noise(n) for n in WIDTHS]
Q, K, V = (X.astype(np.float64) @ w.T for w in W)
SQUARE = noise(24, 24, seed=1)


def products(program):
    kinds = ops.Matmul | ops.FusedMatmul | ops.Linear
    return sum(isinstance(node.operation, kinds) for node in program.graph.nodes)


def projections(x):
    return [ops.linear(x, w, b) for w, b in zip(W, B, strict=True)]


def uneven(x):
    return ops.linear(x, W[0], B[0]) * 0.25, ops.linear(x, W[1]), B[2] + x @ W[2].T


def towers(x):
    return [ops.clip(y, -n, n) for y, n in zip(projections(x), (1, 2, 3), strict=True)]


def gated(x):
    return [ops.silu(ops.linear(x, W[0])) * ops.linear(x, SQUARE)]


def one_has_its_own_epilogue(x):
    return ops.linear(x, W[0]) + x, ops.linear(x, W[1]), ops.linear(x, W[2])


def one_is_also_an_output(x):
    k = ops.linear(x, W[1])
    return ops.linear(x, W[0], B[0]), ops.linear(x, W[2], B[2]), k, k + B[1]


def shared_weight(x):
    return ops.linear(x, W[0]), ops.linear(x, W[1]), ops.linear(-x, W[1])


BIASED = [y + b for y, b in zip((Q, K, V), B, strict=True)]
CASES = {
    projections: (1, BIASED),
    uneven: (1, [BIASED[0] / 4, K, BIASED[2]]),
    towers: (1, [np.clip(y, -n, n) for y, n in zip(BIASED, (1, 2, 3), strict=True)]),
    gated: (1, [Q / (1 + np.exp(-Q)) * (X @ SQUARE.T)]),
    one_has_its_own_epilogue: (2, [Q + X, K, V]),
    one_is_also_an_output: (2, [BIASED[0], BIASED[2], K, BIASED[1]]),
    shared_weight: (3, [Q, K, -K]),
}


def check(function, count, expected, **options):
    model, feeds = build(function, X)
    program = model.compile(verify=True, **options)
    program.plan().check()
    assert products(program) == count
    for found, wanted in zip(program.run(feeds).values(), expected, strict=True):
        assert_close(found, wanted, 1e-4)


@pytest.mark.parametrize("function", CASES)
def test_on_the_cpu(function):
    check(function, *CASES[function])


@pytest.mark.parametrize("function", [projections, gated])
def test_on_a_device(function, vendor):
    check(function, *CASES[function], backend=vendor)


@pytest.mark.parametrize("function", [projections, uneven, towers])
def test_what_follows_is_still_an_epilogue(function):
    assert len(steps(lambda x: [y.sum(0) for y in function(x)], X)) == 4


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.int32])
def test_other_dtypes_give_the_same_numbers(dtype):
    x, *ws = ((array * 3).round().astype(dtype) for array in (X, *W))

    def layers(x):
        return ops.linear(x, ws[0], np.ones(24, dtype)), *(ops.linear(x, w) * 2 for w in ws[1:])

    exact = [x.astype(np.float64) @ w.astype(np.float64).T for w in ws]
    for found, wanted in zip(
        run(layers, x), [exact[0] + 1, 2 * exact[1], 2 * exact[2]], strict=True
    ):
        assert_same(found, wanted.astype(dtype))


def test_an_imported_graph():
    g = GraphWriter()
    x = g.noise("x", 3, 16)
    proto, feeds = g.finish(*(g.Relu(g.dense(x, 16, width)) for width in (4, 5)))
    w0, b0, w1, b1 = (np.frombuffer(c.raw_data, np.float32) for c in proto.graph.initializer)
    program = og.load(proto).compile()
    assert products(program) == 1
    for found, w, b in zip(program.run(feeds).values(), (w0, w1), (b0, b1), strict=True):
        assert_close(found, np.maximum(feeds["x"] @ w.reshape(16, -1) + b, 0))
