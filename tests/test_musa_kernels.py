"""The kernels that MUSA and CUDA share: how many launches they take, and their rarer paths."""

import functools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st
from scipy import special

import backends
import opgraph as og
from backends import count
from opgraph import ops
from random_graphs import random_graphs
from support import assert_close, assert_same, noise, run
from workloads import WORKLOADS

pytestmark = backends.only("musa")

on_gpu = functools.partial(run, backend="musa")


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def normalized(x):
    x = x - x.mean(-1, keepdims=True, dtype=np.float64)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)


@settings(max_examples=150)
@given(random_graphs, st.booleans())
def test_random_graphs_agree_with_numpy(graph, optimize):
    note(str(graph.model))
    program = graph.model.compile(backend="musa", optimize=optimize)
    note(str(program.graph))
    graph.check(program.run(graph.feeds))


@pytest.mark.parametrize("shape", [(2, 2), (70, 1024), (5, 70_001)])
def test_the_gelu_pipeline_is_one_launch(standin, shape):
    arrays = [noise(*shape, seed=seed) for seed in range(4)]
    x = sum(array.astype(np.float64) for array in arrays)
    y = on_gpu(lambda a, b, c, d: ops.gelu((a + b) + (c + d)), *arrays)
    assert_close(y, x * special.ndtr(x), 2e-6)
    assert count("musa", "launch") == 1


# Rows in one tile, with one pack a thread and with two; swept by a block; and split among blocks.
@pytest.mark.parametrize(
    "shape, launches", [((7, 33), 1), ((100, 768), 1), ((14, 5001), 1), ((2, 50_000), 3)]
)
def test_softmax_and_norms_take_their_neighbours_along(standin, shape, launches):
    x, residual, weight = noise(*shape), noise(*shape, seed=1), noise(shape[1])
    wide = x.astype(np.float64) + residual
    y = on_gpu(lambda x, r: ops.softmax((x + r) * 0.5) * shape[1], x, residual)
    assert_close(y, special.softmax(wide * 0.5, -1) * shape[1])
    assert count("musa", "launch") == launches

    def block(x, residual):
        return [ops.relu(ops.layer_norm(x + residual, weight, weight)), x + residual]

    y, summed = on_gpu(block, x, residual)
    assert_close(y, np.maximum(normalized(wide) * weight + weight, 0))
    assert_same(summed, x + residual)
    assert count("musa", "launch") == 2 * launches


@pytest.mark.parametrize(
    "name, launches", [("deep-250x32", 250), ("ranker-1", 410), ("minilm-1x16", 95)]
)
def test_small_workloads_take_few_launches(standin, name, launches):
    model, feeds = WORKLOADS[name]()
    found = og.load(model).compile("musa").run(feeds)
    assert count("musa", "launch") == launches
    for output, expected in og.load(model).compile().run(feeds).items():
        assert_close(found[output], expected, 1e-4)


@pytest.mark.parametrize("shape, axis", [((300_001,), 0), ((9001, 9), 0), ((2, 40_000), 1)])
def test_long_reductions_are_shared_among_blocks(standin, shape, axis):
    x, whole = noise(*shape) + 3, integers(-(2**62), 2**62, *shape)
    mean, highest = on_gpu(lambda x: [x.mean(axis), x.max(axis)], x)
    assert_close(mean, x.mean(axis, dtype=np.float64), 1e-6)
    assert_same(highest, x.max(axis))
    standin.clear_calls()
    assert_same(on_gpu(lambda x: x.sum(axis), whole), whole.sum(axis))
    assert count("musa", "launch") == 2


def test_a_scan_of_many_tiles_has_levels(standin):
    x = integers(-(2**31), 2**31, 1024 * 1024 + 5, dtype=np.int32)
    assert_same(on_gpu(ops.cumsum, x), np.cumsum(x, dtype=np.int32))
    assert count("musa", "launch") == 5


def test_results_do_not_depend_on_the_order_of_threads(standin):
    def mixed(x, rows, updates):
        return [x.sum(), ops.cumsum(x), ops.scatter(x, rows, updates, combine="add")]

    arrays, results = (noise(4, 9000), integers(-4, 4, 20), noise(20, 9000)), []
    for order in ("forward", "reversed"):
        standin.set(order=order)
        results.append([y.tobytes() for y in on_gpu(mixed, *arrays)])
    assert results[0] == results[1]


@pytest.mark.parametrize("length", [16, 17, 1000])
@pytest.mark.parametrize("by_element", [False, True])
def test_a_scatter_takes_duplicates_in_order_and_writes_nothing_after_a_bad_index(
    length, by_element
):
    indices = integers(-9, 9, length, *[3] * by_element)
    data, updates = noise(9, 3), noise(length, 3) * 1000
    place = (indices, np.arange(3)) if by_element else indices
    scatter = ops.scatter_elements if by_element else ops.scatter
    replaced, added = data.copy(), data.copy()
    replaced[place] = updates
    np.add.at(added, place, updates)
    assert_same(on_gpu(scatter, data, indices, updates), replaced)
    assert_same(on_gpu(functools.partial(scatter, combine="add"), data, indices, updates), added)

    model = og.Model()
    state = model.state("state", data.shape)
    model.update(state, scatter(state, model.input("i", indices.shape, "int64"), updates))
    program = model.compile("musa")
    kept, indices.flat[-1] = program.new_state(), 9
    with pytest.raises(og.ExecutionError, match=r"\[-9, 9\), found 9"):
        program.run({"i": indices}, state=kept)
    assert not kept["state"].numpy().any()


def heads(x):
    return x.transpose(0, 2, 1, 3)


@pytest.mark.parametrize(
    "left, right, function, kernels",
    [
        ((70, 9), (8, 70), lambda a, b: a.T @ b.T, 0),
        ((9, 100), (70, 20), lambda a, b: a[:, 5:75] @ b[:, 3:11], 0),
        ((2, 3, 4, 70), (70, 5), lambda a, b: a @ b, 0),
        ((4, 70), (3, 70, 5), lambda a, b: a @ b, 0),
        ((2, 3, 4, 70), (2, 1, 70, 5), lambda a, b: a @ b, 0),
        ((1, 70, 3, 4), (1, 70, 3, 5), lambda a, b: a.transpose(0, 2, 3, 1) @ heads(b), 0),
        ((9, 70), (70, 8), lambda a, b: a @ b * 2 + 1, 1),
        ((9, 140), (70, 8), lambda a, b: a[::-1, ::2] @ b, 1),
        ((2, 4, 3, 70), (2, 70, 3, 5), lambda a, b: heads(a) @ heads(b), 2),
        ((2, 1, 4, 70), (3, 70, 5), lambda a, b: a @ b, 2),
    ],
)
def test_blas_takes_views_in_place_where_it_can(standin, left, right, function, kernels):
    a, b = noise(*left), noise(*right, seed=1)
    assert_close(on_gpu(function, a, b), function(a.astype(np.float64), b), 1e-4)
    assert (count("musa", "launch"), standin.counts()["musaLaunchKernel"]) == (kernels + 1, kernels)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_program_of_many_registers_gets_smaller_blocks(standin, dtype):
    def crowded(x):
        terms = [x]
        for _ in range(19):
            terms.append(terms[-1] * x)
        return functools.reduce(lambda a, b: a - b, terms[::-1])

    x = noise(40, 1700, dtype=dtype)
    assert_same(on_gpu(crowded, x), crowded(x))
    assert count("musa", "launch") == 1


def test_a_program_too_large_for_a_launch_runs_node_by_node():
    def chain(x):
        return [x := x * x - 1 for _ in range(19)] + [-x, abs(x)]

    x = np.tanh(noise(2, 1, 2, 2, 3))
    for found, expected in zip(on_gpu(chain, x), chain(x), strict=True):
        assert_same(found, expected)


def test_casts_to_16_bits_round_once():
    above_a_tie = [2**30 + 2**22 + 1, -(2**62 + 2**54 + 1)]
    y = on_gpu(lambda x: x.astype("bfloat16"), np.array(above_a_tie))
    assert_same(y, np.array([2.0**30 + 2**23, -(2.0**62 + 2**55)], ml_dtypes.bfloat16))
    y = on_gpu(lambda x: x.astype("float16"), np.array([1 + 2**-11 + 2**-40]))
    assert_same(y, np.array([1 + 2**-10], np.float16))


def test_a_bitcast_keeps_the_bits_of_a_nan():
    bits = np.array([0x7C01, 0xFE55], np.uint16)
    y = on_gpu(lambda x: ops.bitcast(ops.bitcast(x + 1, "float16"), "int16") - 1, bits)
    assert_same(y, bits.view(np.int16))


def test_a_users_own_class_is_not_taken_for_the_function_of_that_name():
    class Relu(ops.Relu):
        @staticmethod
        def function(x):
            return np.maximum(x, 1)

    assert_same(on_gpu(Relu(), noise(9), fallback="cpu"), np.maximum(noise(9), 1))


def test_one_program_serves_rows_of_any_length():
    model = og.Model()
    x = model.input("x", ("rows", "columns"))
    model.output("top", top := x.max(-1, keepdims=True))
    model.output("y", x - top)
    program = model.compile("musa")
    for shape in [(3, 0), (0, 3), (3, 1), (1, 1025), (300, 5), (1, 20_000)]:
        x = noise(*shape)
        top, y = program.run({"x": x}).values()
        assert_same(top, x.max(-1, keepdims=True, initial=-np.inf))
        assert_same(y, x - top)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64"])
@pytest.mark.parametrize("shape", [(2200, 33), (66, 1024), (3, 24_000)])
def test_large_programs_mix_every_kind_of_operand(dtype, shape):
    def mixed(dense, crossing, padded, row, column):
        x = dense + crossing.T - padded[::-1, 4:] + padded[:, 1:-3] - row + column
        top = x.max(-1, keepdims=True)
        return [top + top, x - top, (x - top + dense).min(-1, keepdims=True)]

    rows, columns = shape
    shapes = [shape, shape[::-1], (rows, columns + 4), (columns,), (rows, 1)]
    arrays = [integers(-9, 9, *sizes, dtype=dtype) for sizes in shapes]
    for found, expected in zip(on_gpu(mixed, *arrays), mixed(*arrays), strict=True):
        assert_same(found, expected)
