"""What the passes make of a graph. That results are kept is the random graphs' job."""

import itertools
import math

import attrs
import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from support import assert_close, assert_same, build, f32, noise, operations, run, steps

X, WEIGHT, BIAS = noise(4, 8), noise(8), noise(8, seed=1)
ROOT2, SCALE = math.sqrt(2), math.sqrt(2 / math.pi)


@pytest.mark.parametrize(
    "form, function",
    [
        ("none", lambda x: x * (ops.erf(x / ROOT2) + 1) * 0.5),
        ("none", lambda x: 0.5 * x * (1 + ops.erf(x * 0.70710678))),
        ("none", lambda x: x * (0.5 * (1 + ops.erf(x / 1.4142135)))),
        ("none", lambda x: x * (0.5 + 0.5 * ops.erf(x / ROOT2))),
        ("none", lambda x: (1 + ops.erf(x / ROOT2)) * x / 2),
        ("tanh", lambda x: 0.5 * x * (1 + ops.tanh(SCALE * (x + 0.044715 * x**3)))),
        ("tanh", lambda x: 0.5 * x * (1 + ops.tanh(x * SCALE * (1 + 0.044715 * x * x)))),
    ],
)
def test_gelu_is_recognised(form, function):
    assert operations(function, X) == [ops.Gelu(form)]
    assert operations(lambda x: function(x * 3) * 2, X)[1:] == [ops.Gelu(form), ops.Multiply()]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * (ops.erf(x / 1.41) + 1) * 0.5,
        lambda x: x * (ops.erf(x / ROOT2) + 1) * 0.51,
        lambda x: x * (ops.erf(-x / ROOT2) + 1) * 0.5,
        lambda x: x * (ops.erf(x / ROOT2) + 1) * np.full((1, 1, 1), 0.5),
        lambda x: [gate := ops.erf(x / ROOT2), x * (gate + 1) * 0.5],
    ],
)
def test_what_only_resembles_gelu_is_kept(function):
    assert ops.Erf() in operations(function, X)


def standardized(x, eps=1e-3, axes=-1):
    centered = x - x.mean(axes, keepdims=True)
    return centered / ops.sqrt((centered**2).mean(axes, keepdims=True) + eps)


def inverse_rms(x):
    return ops.rsqrt((x * x).mean(-1, keepdims=True) + 1e-3)


EPS = float(np.float32(1e-3))


@pytest.mark.parametrize(
    "expected, function",
    [
        ([ops.LayerNorm(EPS)], standardized),
        ([ops.LayerNorm(EPS, -2)], lambda x: standardized(x, axes=(0, 1))),
        ([ops.LayerNorm(EPS)], lambda x: BIAS + WEIGHT * standardized(x)),
        ([ops.LayerNorm(EPS), ops.Multiply()], lambda x: standardized(x) * noise(4, 1)),
        ([ops.RmsNorm(EPS)], lambda x: x * inverse_rms(x) * WEIGHT),
        ([ops.RmsNorm(EPS)], lambda x: x * (1 / ops.sqrt((x**2).mean(-1, keepdims=True) + 1e-3))),
    ],
)
def test_norms_are_recognised(expected, function):
    assert operations(function, X) == expected
    assert_close(run(function, X), run(function, X, optimize=False))


def test_a_norm_over_a_leading_axis_is_not_recognised():
    assert ops.Sqrt() in operations(lambda x: standardized(x, axes=0), X)


def test_constants_fold_and_dead_and_common_nodes_go():
    def function(x):
        ops.log(x)
        scale = ops.exp(x.builder.constant(WEIGHT) * 2)
        return ops.tanh(x + 1) * scale - ops.tanh(x + 1)

    assert [op.name for op in operations(function, X)] == ["add", "tanh", "multiply", "subtract"]


def test_zeros_of_either_sign_are_different_constants():
    found = run(lambda x: [1 / (x * 0.0), 1 / (x * -0.0)], f32(1))
    assert found == [np.inf, -np.inf]


def test_folding_does_not_grow_the_weights():
    column = noise(1000, 1)

    def function(x):
        return x + x.builder.constant(column) * column.T

    assert build(function, f32(1))[0].compile().weight_bytes < 3 * column.nbytes


def test_a_chain_with_branches_broadcasts_and_norms_is_one_step():
    def function(x, y):
        h = ops.where(x > 0, x * WEIGHT, y.astype("float32"))
        return h, ops.softmax(ops.gelu(ops.layer_norm(h + x)))

    assert len(steps(function, X, np.ones((4, 8), np.int16))) == 1


def test_a_product_widens_its_own_operand_through_transposes():
    def function(x, y):
        return x @ y.astype("float32").transpose(1, 0, 2).transpose(0, 2, 1)

    x, y = noise(2, 4, 8), noise(5, 2, 8, dtype=np.float16)
    assert steps(function, x, y) == ["matmul"]
    assert_close(run(function, x, y), x @ y.astype(np.float64).transpose(1, 2, 0))


def test_a_product_takes_its_bias_activation_and_residual():
    weight = noise(8, 8)
    found = steps(lambda x: x + ops.silu(ops.linear(x, weight, BIAS)), X)
    assert found == ["matmul+fused<add silu add>"]


def test_views_launch_nothing():
    def function(x):
        first, second = ops.split(x.reshape(4, 2, 4).transpose(1, 0, 2)[:, ::-1], 2)
        return ops.broadcast_to(first, (3, 4, 4)) + second

    assert steps(function, X) == ["add"]


def test_producers_write_straight_into_a_concat_or_a_transpose():
    assert steps(lambda x: ops.concat([ops.exp(x), x @ noise(8, 3)], 1), X) == ["exp", "matmul"]
    heads = noise(2, 3, 4, 5)
    assert steps(lambda x: -ops.exp(x).transpose(0, 2, 1, 3).reshape(2, 4, 15), heads) == [
        "exp",
        "negative",
    ]


def everything(x):
    ops.log(x)
    h = standardized(x * 1) @ (x.builder.constant(noise(8, 5)) + 1)
    h = ops.relu(h) + ops.relu(h)
    weights = ops.exp(x - x.max(-1, keepdims=True))
    image = ops.conv(x.reshape(1, 2, 4, 4), noise(3, 2, 1, 1))
    image = ops.relu(ops.batch_norm(image, *[1 + noise(3) ** 2] * 4))
    rows = ops.tanh((x.reshape(8, 4) @ noise(4, 3)).reshape(2, 4, 3))
    gelu = h * (ops.erf(h / ROOT2) + 1) * 0.5
    table = noise(64, 8)
    tied = ops.gather(table, (x.T > 0).astype("int64")), ops.linear(x, table)
    siblings = x @ noise(8, 2), x @ noise(8, 6)
    attended = ops.softmax(x @ x.T) @ x
    softmax = weights / weights.sum(-1, keepdims=True)
    first = ops.exp((ops.sin(x) @ noise(8, 7))[:1])
    return attended, gelu, softmax, image, rows, first, *tied, *siblings


@pytest.mark.parametrize("name", og.PASSES)
def test_skipping_a_pass_changes_the_program_and_not_the_result(name):
    model, feeds = build(everything, X)
    full, partial = model.compile(), model.compile(skip=[name])
    assert (full.plan().steps, full.weight_bytes) != (partial.plan().steps, partial.weight_bytes)
    for found, expected in zip(partial.run(feeds).values(), full.run(feeds).values(), strict=True):
        assert_close(found, expected)


def test_a_chain_far_past_the_recursion_and_fusion_limits():
    def chain(x):
        for step in range(3000):
            x = x + step
        return x

    assert run(chain, np.array([0, 1])).tolist() == [4498500, 4498501]


def test_more_inputs_and_outputs_than_one_kernel_takes():
    arrays = [np.full(3, float(i), np.float16) for i in range(100)]
    found = run(lambda *xs: list(itertools.accumulate(xs, ops.maximum)), *arrays)
    assert_same(np.array(found), np.array(arrays))


@attrs.frozen
class Affine(og.Operation):
    scale: float

    def decompose(self, x, shift=None):
        return x * self.scale if shift is None else x * self.scale + shift


class Sorted(og.Operation):
    def __init__(self):
        self.seen = []

    def infer_shape(self, descs):
        return [descs[0], og.TensorDesc(descs[0].shape, "int64")]

    def reference(self, x):
        self.seen.append(x)
        return np.sort(x), np.argsort(x)


def test_a_decomposed_user_op_fuses():
    def function(x):
        return Affine(2)(ops.relu(Affine(3)(x, 1.0)))

    assert steps(function, X) == ["fused<multiply add relu multiply>"]
    assert_same(run(function, X), np.maximum(X * 3 + 1, 0) * 2)


def test_a_numpy_user_op_runs_between_native_steps_and_may_keep_its_arguments():
    operation = Sorted()
    model, _ = build(lambda x: [value + 1 for value in operation((x * 2).T)], X)
    program = model.compile()
    for x in (X, -X):
        values, order = program.run({"x0": x}).values()
        assert_same(values, np.sort(x.T * 2) + 1)
        assert_same(order, np.argsort(x.T) + 1)
    assert_same(operation.seen[0], X.T * 2)


def test_repeated_decompositions_keep_their_own_operands_parameters_and_origins():
    def norm(x, weight, eps):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight

    def cases(x, y):
        return [(x, x, 1e-5), (x, y, 1e-5), (y, x, 1e-5), (y, y, 1e-5), (y, x, 0.5)]

    x, y = noise(3, 8), noise(3, 8, seed=1)
    model, feeds = build(lambda *xy: [ops.rms_norm(*case) for case in cases(*xy)], x, y)
    program = model.compile(optimize=False)
    for found, case in zip(program.run(feeds).values(), cases(x, y), strict=True):
        assert_close(found, norm(*case))
    origins = [program.graph.origins[tensor] for tensor in program.graph.outputs.values()]
    assert origins == [node.origins for node in model.graph.nodes]


def test_an_array_is_captured_when_it_is_used_and_a_tied_one_is_stored_once():
    model, weight = og.Model(), np.ones(100, np.float32)
    x = model.input("x", [100])
    model.output("first", x * weight + weight)
    weight[:] = 5
    model.output("second", x * weight)
    assert len(model.graph.constants) == 2
    outputs = model.compile().run({"x": np.ones(100)})
    assert (outputs["first"][0], outputs["second"][0]) == (2, 5)


@pytest.mark.parametrize(
    "last", [lambda y, c: y * WEIGHT + c, lambda y, c: y * c, lambda y, c: y * y]
)
def test_a_norms_own_tensors_are_not_taken_for_its_weight_or_bias(last):
    def function(x, root):
        centered = x - x.mean(-1, keepdims=True)
        return last(centered / root((centered * centered).mean(-1, keepdims=True) + 0.1), centered)

    assert_close(run(lambda x: function(x, ops.sqrt), X[0]), function(X[0], np.sqrt))


def test_user_ops_merge_only_if_all_that_they_hold_is_equal():
    @attrs.frozen
    class Keyed(og.Operation):
        key: str
        factor: float

        def decompose(self, x):
            return x * self.factor

    class Named(og.Operation):
        def __init__(self, factor):
            self.name, self.factor = "named", factor

        def infer_shape(self, descs):
            return descs

        def reference(self, x):
            return x * self.factor

    def function(x):
        return [
            Keyed("k", 2)(x) + Keyed("k", 3)(x),
            Named(2)(x) + Named(3)(x),
            1 / Named(0.0)(x),
            1 / Named(-0.0)(x),
        ]

    assert run(function, f32(1)) == [5, 5, np.inf, -np.inf]
    assert steps(lambda x: Named(2)(x) + Named(2)(x), X) == ["named", "add"]


def test_folding_copies_what_a_numpy_op_returns():
    scratch = np.zeros(2, np.float32)

    class Square(og.Operation):
        def infer_shape(self, descs):
            return descs

        def reference(self, x):
            return np.square(x, out=scratch)

    def function(x):
        return [Square()(x.builder.constant(f32(pair))) + x for pair in ([1, 2], [3, 4])]

    assert_same(np.array(run(function, f32(0))), f32([[1, 4], [9, 16]]))


def test_numbers_take_the_tensors_dtype_in_user_ops_and_graphs():
    graph = og.GraphOperation("g", "x", "y", [og.Node(ops.Add(), ["x", "c"], "y")], {"c": 2})
    assert_same(run(lambda x: graph(Affine(3)(x, 1)), np.float16([1])), np.float16([6]))


def test_shape_arithmetic_launches_nothing():
    model = og.Model()
    x = model.input("x", ["m", "n"], "int64")
    sizes = ops.stack([model.constant(size) for size in x.shape])
    model.output("y", x * ops.prod(ops.where(sizes == -1, 1, sizes * 2 + 1)))
    program = model.compile()
    assert program.plan(m=2, n=3).steps == ["multiply"]
    assert (program.run({"x": np.ones((2, 3), int)})["y"] == 35).all()


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64"])
@pytest.mark.parametrize("lead", [(1,), (3, 2), (2001,)])
def test_slices_that_meet_in_a_concat_are_one_step(dtype, lead):
    def parts(a, b):
        widths = [x[..., 3 : 3 + width] for width in range(1, 70) for x in (a, b)]
        return [*widths, a[..., ::-1][..., ::-1], b]

    a, b = ((50 * noise(*lead, width)).astype(dtype) for width in (80, 75))
    assert steps(lambda a, b: ops.concat(parts(a, b), -1), a, b) == ["copy_rows"]
    found = run(lambda a, b: ops.concat([*parts(a, b), a[..., ::2], b[::-1]], -1), a, b)
    assert_same(found, np.concatenate([*parts(a, b), a[..., ::2], b[::-1]], -1))
