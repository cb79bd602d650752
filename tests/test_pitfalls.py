"""Faults that other runtimes have shipped, each as a small case."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opgraph as og
import support
from opgraph import ops
from support import assert_close, assert_same, build, f32, noise

IDENTITY = np.eye(2, dtype=np.float32)


@pytest.fixture(params=[True, False], ids=["optimised", "plain"])
def run(request, isa):
    return lambda function, *arrays: support.run(function, *arrays, isa=isa, optimize=request.param)


def spelled_out_norm(x, axis=-1, eps=0.0, keepdims=True):
    centered = x - x.mean(axis, keepdims)
    return centered / ops.sqrt((centered**2).mean(axis, keepdims) + eps)


def test_an_intermediate_that_is_an_output_survives_fusion(run):
    def both(x):
        gate = ops.sigmoid(2 * x)
        return gate, x * gate

    assert_close(np.array(run(both, f32([1, -1]))), [[0.8808, 0.1192], [0.8808, -0.1192]], 1e-4)


def test_an_activation_is_not_folded_into_a_product_with_another_reader(run):
    assert_same(run(lambda x: (h := x @ IDENTITY) + ops.relu(h), f32([[-1, 2]])), f32([[-1, 4]]))


def test_scaling_one_use_of_a_shared_weight_leaves_the_other(run):
    weight, one = f32([[2]]), f32([[1]])
    assert_same(
        np.array(run(lambda x, z: [(x @ weight) * 3, z @ weight], one, one)), f32([[[6]], [[2]]])
    )


def test_a_norm_over_another_axis_stays_on_that_axis(run):
    x = f32([[1, 2], [3, 6]])
    assert_close(run(lambda v: spelled_out_norm(v, axis=0), x), [[-1, -1], [1, 1]])
    centered = x - x.mean(-1)
    expected = centered / np.sqrt((centered**2).mean(-1))
    assert_close(run(lambda v: spelled_out_norm(v, keepdims=False), x), expected)


def test_a_recognised_norm_keeps_its_epsilon(run):
    assert_close(
        run(lambda x: spelled_out_norm(x, eps=1e-3), f32([0, 0.02])), [-0.3015, 0.3015], 1e-4
    )


def test_a_column_bias_is_not_taken_for_a_row_bias(run):
    assert_same(
        run(lambda x: x @ IDENTITY + f32([[10], [20]]), IDENTITY), f32([[11, 10], [20, 21]])
    )


def test_a_mask_may_pad_on_the_left(run):
    def attend(scores, keep):
        return ops.softmax(ops.where(keep, scores, -np.inf)) @ f32([1, 2, 4])

    assert_close(run(attend, f32([0, 0, 0]), np.array([False, True, True])), 3)


def test_lossy_cast_pairs_are_kept(run):
    assert_same(run(lambda x: x.astype("int32").astype("float32"), f32([1.7, -0.4])), f32([1, 0]))
    found = run(lambda x: x.astype("float16").astype("float32"), f32([1e-10, 7e4]))
    assert_same(found, f32([0, np.inf]))


@pytest.mark.parametrize(
    "function, expected",
    [(ops.trunc_divide, -3), (ops.floor_divide, -4), (ops.mod, 1), (ops.fmod, -1)],
)
def test_integer_signs_agree_between_folding_and_running(run, function, expected):
    found = run(lambda x: [function(x, 2), function(x.builder.constant(-7), 2)], np.array(-7))
    assert found == [expected, expected]


@pytest.mark.parametrize("norm", [ops.layer_norm, lambda x: spelled_out_norm(x, eps=1e-5)])
def test_a_norm_survives_a_large_mean(run, norm):
    for value, width in [(3000, 256), (3000.1, 771)]:
        assert_same(run(norm, np.full(width, value, np.float32)), np.zeros(width, np.float32))
    assert_close(run(norm, f32([0, 1, 2, 3]) + 50000), [-1.3416, -0.4472, 0.4472, 1.3416], 1e-4)


def test_float16_accumulates_in_float32(run):
    x = np.full(512, 8000, np.float16)
    assert_same(run(ops.rms_norm, x), np.ones_like(x))
    assert run(ops.mean, x) == 8000
    ones = np.ones(4096, np.float16)
    assert run(lambda v: [v.sum(), v @ v], ones) == [4096, 4096]


def test_softmax_of_masked_rows(run):
    found = run(ops.softmax, f32([[-np.inf, -np.inf], [-7e4, -7e4], [-np.inf, 3]]))
    assert_same(found, f32([[np.nan, np.nan], [0.5, 0.5], [0, 1]]))


@pytest.mark.parametrize("form", ["none", "tanh"])
def test_gelu_tails(run, form):
    x, expected = np.tile(f32([-14, 12, 40, -np.inf, np.inf]), 15), [0, 12, 40, 0, np.inf] * 15
    assert_close(run(ops.Gelu(form), x), expected, 1e-12)


def test_sigmoid_of_very_negative_logits_keeps_its_digits(run):
    np.testing.assert_allclose(run(ops.sigmoid, f32([-19, -25])), [5.603e-9, 1.389e-11], 2e-4)


def test_nan_is_not_swallowed(run):
    assert np.isnan(
        run(lambda x: [ops.relu(x), ops.relu(x @ IDENTITY)], f32([np.nan, np.nan]))
    ).all()
    for length in range(1, 41):
        x = np.where(np.eye(length), np.nan, noise(length, length))
        assert np.isnan(run(lambda v: [v.max(1), v.min(1), v.max(0), v.min(0)], x)).all()


def test_a_float32_product_keeps_all_its_bits(run):
    a, b = noise(64, 64), noise(64, 64, seed=1)
    exact = a.astype(np.float64) @ b
    assert np.linalg.norm(run(ops.matmul, a, b) - exact) < 1e-6 * np.linalg.norm(exact)


def test_integers_never_pass_through_floats(run):
    assert run(ops.sum, np.int32([16777216, 1])) == 16777217
    ids = np.int64([2**53, 2**53 + 1])
    equal, rest = run(lambda x: [x == 2**53 + 1, x % 10], ids)
    assert (equal.tolist(), rest.tolist()) == ([False, True], [2, 3])


def test_where_broadcasts_its_condition_along_the_last_axis(run):
    found = run(ops.where, np.array([True, False]), np.ones((2, 2)), np.zeros((2, 2)))
    assert found.tolist() == [[1, 0], [1, 0]]


def test_the_last_element_is_a_scalar(run):
    assert_same(run(lambda x: x[-1], f32([5, 6, 7])), f32(7))


def test_a_bad_embedding_index_is_an_error(run):
    def lookup(ids):
        return ops.gather(f32([10, 20, 30]), ids)

    assert run(lookup, np.array(-1)) == 30
    with pytest.raises(og.ExecutionError, match=r"gather.*\[-3, 3\), found 3"):
        run(lookup, np.array(3))


def test_empty_operands(run):
    a, b = np.zeros((2, 0), np.float32), np.zeros((0, 3), np.float32)
    assert_same(run(ops.matmul, a, b), np.zeros((2, 3), np.float32))
    assert_same(run(lambda x: x @ b + f32([1, 2, 3]), a), f32([[1, 2, 3]] * 2))
    assert run(ops.sum, a) == 0


def test_a_buffer_is_not_reused_while_it_or_a_view_is_needed(run):
    x = f32([1, -2])
    assert_same(run(lambda v: (b := -v) + ops.relu(b), x), f32([-1, 4]))
    assert_same(run(lambda v: (b := -v).reshape(1, 2) + ops.relu(b), x), f32([[-1, 4]]))


def test_dirty_memory_does_not_reach_a_result(isa):
    context = og.Context(isa=isa, memory=og.MemoryManager())
    block = context.memory.allocate_block(1 << 20)
    pointer = context.memory.get_block_ptr(block)
    support.memory_at(pointer, 1 << 20)[:] = 0xFF  # NaN
    y = np.full((5, 7), np.nan, np.float32)
    pack = og.VariantPack([np.ones((5, 3), np.float32), np.ones((3, 7), np.float32)], [y])
    ops.Matmul().execute(pack, pointer, context)
    assert (y == 3).all()


@pytest.mark.parametrize("function", [lambda x: x * 1, lambda x: x, lambda x: x.reshape(2)])
def test_outputs_alias_nothing(function):
    x = f32([1, 2])
    model, feeds = build(lambda v: [function(v), function(v), v.builder.constant(x)], x)
    program = model.compile()
    first = program.run(feeds)
    for number, array in enumerate(first.values()):
        array += 10 * (number + 1)
    later = program.run({"x0": f32([5, 6])})
    assert x.tolist() == later["y2"].tolist() == [1, 2]
    assert [array.tolist() for array in first.values()] == [[11, 12], [21, 22], [31, 32]]


def test_transposed_feeds(run):
    assert_same(run(ops.relu, f32([[1, 2], [3, 4]]).T), f32([[1, 3], [2, 4]]))
    assert_same(run(ops.relu, f32([[1, 2, 3]]).T), f32([[1], [2], [3]]))


def test_one_address_seen_in_two_shapes():
    model = og.Model()
    model.output("y", model.input("x", ("m", "n")).sum(1))
    program, x = model.compile(), np.arange(6, dtype=np.float32)
    assert program.run({"x": x.reshape(2, 3)})["y"].tolist() == [3, 12]
    assert program.run({"x": x.reshape(3, 2)})["y"].tolist() == [1, 5, 9]


def threaded_product():
    model, feeds = build(ops.matmul, noise(200, 300), noise(300, 200))
    program = model.compile(threads=2)
    return program, feeds, program.run(feeds)["y0"]


def test_a_program_runs_on_another_thread():
    program, feeds, expected = threaded_product()
    with ThreadPoolExecutor(1) as pool:
        assert_same(pool.submit(program.run, feeds).result()["y0"], expected)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_the_same_result_on_new_threads():
    program, feeds, expected = threaded_product()

    def child():
        before = len(os.listdir("/proc/self/task"))
        assert_same(program.run(feeds)["y0"], expected)
        assert len(os.listdir("/proc/self/task")) == before + 1

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
