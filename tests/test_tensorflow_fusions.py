"""The patterns that TensorFlow plugins fuse one by one come out of the general passes."""

import itertools
import math

import numpy as np
import pytest
import scipy.special

import opgraph as og
from opgraph import ops
from opgraph.compiler.pipeline import optimize
from opgraph.compiler.target import Target
from support import assert_close, assert_same, f32, noise, run
from tensorflow_graphs import Graph

X, CUBE, W, B = noise(5, 8), noise(3, 4, 8), noise(8, 6), noise(6)
GAMMA, BETA, GATE = noise(8), noise(8, seed=1), noise(5) > 0
GELU = X * scipy.special.ndtr(X)
PATTERNS = []


def pattern(*steps):
    """The function builds a graph and returns its expected result. `steps` start the plan's."""
    return lambda function: (
        PATTERNS.append(pytest.param(function, steps, id=function.__name__)) or function
    )


def relu(x):
    return np.maximum(x, 0)


def standardized(x, eps=1e-3):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps)


@pattern("matmul+fused<add relu>")
def linear_activation(g):
    g.Relu(g.BiasAdd(g.MatMul(g.fed(X), W), B))
    return relu(X @ W + B)


@pattern("matmul+fused<add>")
def matmul_bias_add(g):
    g.AddV2(g.MatMul(g.fed(X), W.T.copy(), transpose_b=True), B[None])
    return X @ W + B


def expanded_tensordot(g, x, weight, free, summed, result):
    shape = g.Shape(x)
    kept = g.GatherV2(shape, free, 0)
    sizes = g.Pack(g.Prod(kept, [0]), g.Prod(g.GatherV2(shape, summed, 0), [0]))
    product = g.MatMul(g.Reshape(g.Transpose(x, free + summed), sizes), weight)
    return g.Reshape(product, g.ConcatV2(kept, result, 0))


@pattern("matmul")
def tensordot(g):
    expanded_tensordot(g, g.fed(CUBE), W, [0, 1], [2], [6])
    return CUBE @ W


@pattern("matmul+fused<add relu>", "matmul+fused<add add>")
def tensordot_bias_in_a_residual_block(g):
    x = g.fed(CUBE)
    hidden = g.Relu(g.BiasAdd(expanded_tensordot(g, x, W, [0, 1], [2], [6]), B))
    g.AddV2(g.BiasAdd(expanded_tensordot(g, hidden, W.T.copy(), [0, 1], [2], [8]), BETA), x)
    return relu(CUBE @ W + B) @ W.T + BETA + CUBE


@pattern("matmul+fused<add>")
def tensordot_over_two_axes(g):
    g.BiasAdd(expanded_tensordot(g, g.fed(CUBE.reshape(3, 4, 2, 4)), W, [0, 1], [2, 3], [6]), B)
    return CUBE @ W + B


@pattern("matmul+fused<add tanh>")
def reshape_matmul(g):
    g.Tanh(g.Reshape(g.BiasAdd(g.MatMul(g.Reshape(g.fed(CUBE), [-1, 8]), W), B), [-1, 4, 6]))
    return np.tanh(CUBE @ W + B)


@pattern("copy", "matmul")
def concat_matmul(g):
    g.MatMul(g.ConcatV2(g.fed(X[:, :3].copy()), g.fed(X[:, 3:].copy()), 1), W)
    return X @ W


@pattern("fused<add relu>", "matmul")
def bias_add_relu_matmul(g):
    g.MatMul(g.Relu(g.BiasAdd(g.fed(X), BETA)), W)
    return relu(X + BETA) @ W


@pattern("fused")
def layer_norm_by_batch_norm(g):
    x = g.fed(CUBE)
    shape = g.Shape(x)
    rows = g.Mul(g.StridedSlice(shape, [0], [1], [1], shrink_axis_mask=1), 4)
    ones, zeros, empty = g.Fill(g.Pack(rows), 1.0), g.Fill(g.Pack(rows), 0.0), f32([])
    image = g.Reshape(x, g.Pack(1, rows, 8, 1))
    y = g.FusedBatchNormV3(image, ones, zeros, empty, empty, epsilon=1e-3, data_format=b"NCHW")
    g.AddV2(g.Mul(g.Reshape(y, shape), GAMMA), BETA)
    return standardized(CUBE) * GAMMA + BETA


def moments(g, x):
    mean = g.Mean(x, [-1], keep_dims=True)
    return mean, g.Mean(g.SquaredDifference(x, g.StopGradient(mean)), [-1], keep_dims=True)


@pattern("fused")
def layer_norm_by_moments(g):
    x = g.fed(CUBE)
    mean, variance = moments(g, x)
    factor = g.Mul(g.Rsqrt(g.AddV2(variance, 1e-3)), GAMMA)
    g.AddV2(g.Mul(x, factor), g.Sub(BETA, g.Mul(mean, factor)))
    return standardized(CUBE) * GAMMA + BETA


@pattern("fused")
def normalize(g):
    x = g.fed(X)
    mean, variance = moments(g, x)
    g.RealDiv(g.Sub(x, mean), g.Maximum(g.Minimum(g.Sqrt(variance), 1.0), 0.8), name="normalized")
    return (X - X.mean(-1, keepdims=True)) / X.std(-1, keepdims=True).clip(0.8, 1)


@pattern("fused")
def layer_norm_by_normalize(g):
    expected = normalize(g)
    g.AddV2(g.Mul("normalized", GAMMA), BETA)
    return expected * GAMMA + BETA


@pattern("fused")
def clip(g):
    g.Maximum(g.Minimum(g.fed(X), 0.5), -0.25)
    return X.clip(-0.25, 0.5)


@pattern("fused")
def sigmoid_calibration(g):
    s, expected = g.Sigmoid(g.fed(X)), scipy.special.expit(X)
    g.RealDiv(s, g.AddV2(s, g.Mul(3.0, g.Sub(1.0, s))))
    return expected / (expected + 3 * (1 - expected))


@pattern("copy")
def token_mixer(g):
    g.Reshape(g.Transpose(g.Reshape(g.fed(CUBE), [-1, 4, 2, 4]), [0, 2, 1, 3]), [-1, 2, 16])
    return CUBE.reshape(3, 4, 2, 4).swapaxes(1, 2).reshape(3, 2, 16)


@pattern("matmul")
def heads_that_are_split_and_stacked(g):
    parts = g.Split(2, g.fed(CUBE), num_split=2)
    heads = g.Pack(parts, f"{parts}:1")
    g.BatchMatMulV2(heads, heads, adj_y=True)
    expected = np.stack(np.split(CUBE, 2, 2))
    return expected @ expected.swapaxes(2, 3)


@pattern("copy")
def heads_that_join_the_batch(g):
    parts = g.Split(2, g.fed(CUBE), num_split=4)
    g.ConcatV2(*(f"{parts}:{i}" for i in range(4)), 0)
    return np.concatenate(np.split(CUBE, 4, 2))


@pattern("gelu")
def gelu_by_erf(g):
    x = g.fed(X)
    g.Mul(g.Mul(0.5, x), g.AddV2(1.0, g.Erf(g.RealDiv(x, math.sqrt(2)))))
    return GELU


@pattern("gelu")
def gelu_by_erfc(g):
    x = g.fed(X)
    g.Mul(g.Mul(0.5, x), g.Erfc(g.Mul(g.Neg(x), math.sqrt(0.5))))
    return GELU


@pattern("fused")
def erfc_of_the_other_sign_is_no_gelu(g):
    x = g.fed(X)
    g.Mul(g.Mul(0.5, x), g.Erfc(g.Mul(x, math.sqrt(0.5))))
    return X - GELU


@pattern("gelu_tanh")
def gelu_by_tanh(g):
    x, scale = g.fed(X), math.sqrt(2 / math.pi)
    curve = g.Tanh(g.Mul(scale, g.AddV2(x, g.Mul(0.044715, g.Pow(x, 3.0)))))
    g.Mul(g.Mul(0.5, x), g.AddV2(1.0, curve))
    return 0.5 * X * (1 + np.tanh(scale * (X + 0.044715 * X**3)))


@pattern("fused")
def shifted_affine_map(g):
    x = g.fed(X)
    g.AddV2(g.Mul(g.Select(g.fed(GATE), x, g.ZerosLike(x)), GAMMA), BETA)
    return X * GATE[:, None] * GAMMA + BETA


@pattern("fused")
def cascade_of_gated_affine_steps(g):
    x, expected = g.fed(X), X
    for step in range(4):
        gate = noise(5, seed=step) > 0
        ours, theirs = [g.AddV2(g.Mul(x, GAMMA), BETA), x], [expected * GAMMA + BETA, expected]
        polarity = (-1) ** step
        x = g.Select(g.fed(gate), *ours[::polarity])
        expected = np.where(gate[:, None], *theirs[::polarity])
    return expected


@pattern("fused")
def prelu(g):
    x = g.fed(X)
    g.AddV2(g.Relu(x), g.Mul(g.Neg(GAMMA), g.Relu(g.Neg(x))))
    return relu(X) - GAMMA * relu(-X)


@pattern("matmul+fused<add relu>")
def convolution_with_batch_norm(g):
    y = g.Conv2D(g.fed(CUBE[None]), W[None, None], strides=[1, 1, 1, 1], padding=b"SAME")
    g.Relu(g.FusedBatchNormV3(y, B, B + 1, B - 1, B * B, epsilon=0.5, is_training=False))
    return relu((CUBE[None] @ W - (B - 1)) / np.sqrt(B * B + 0.5) * B + B + 1)


@pytest.mark.parametrize(("build", "steps"), PATTERNS)
def test_pattern(build, steps):
    graph = Graph()
    expected = build(graph)
    program = og.load(graph.proto).compile()
    found = program.plan(batch=len(graph.feeds["n0:0"])).steps
    assert len(found) == len(steps), found
    assert all(map(str.startswith, found, steps)), found
    assert_close(*program.run(graph.feeds).values(), expected)


def test_the_layer_norm_of_keras_reaches_a_backend_whole():
    class TakesAll(Target):
        def declines(self, operation, inputs):
            return None

    graph = Graph()
    layer_norm_by_moments(graph)
    (node,) = optimize(og.load(graph.proto).graph, TakesAll(), skip=()).nodes
    assert isinstance(node.operation, ops.LayerNorm)


@pytest.mark.parametrize(
    "work",
    [
        lambda rows: rows + noise(12, 8),
        lambda rows: rows + noise(12, 1),
        lambda rows: noise(12, 12) @ rows,
        lambda rows: ops.softmax(rows, 0),
        lambda rows: ops.layer_norm(rows, axis=0),
    ],
)
def test_work_that_tells_rows_apart_stays_flat(work):
    def function(x):
        return work(x.reshape(12, 8)).reshape(3, 4, 8)

    assert_close(run(function, CUBE), run(function, CUBE, optimize=False))


@pytest.mark.parametrize("join", ["concat", "stack"])
@pytest.mark.parametrize("order", [(0, 1), (1, 0), (0, 0), (0, 1, 0), (1,)])
def test_joining_the_parts_of_a_split(join, order):
    x, theirs = noise(2, 4, 6), {"concat": np.concatenate, "stack": np.stack}[join]
    for cut, axis in itertools.product(range(3), range(-1, 3)):

        def function(x, cut=cut, axis=axis):
            parts = ops.split(x, 2, cut)
            return getattr(ops, join)([parts[i] for i in order], axis)

        assert_same(run(function, x), theirs([np.split(x, 2, cut)[i] for i in order], axis))
