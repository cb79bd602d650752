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

pytestmark = backends.only("musa", *backends.CARDS)


@pytest.fixture
def on_gpu(vendor):
    return functools.partial(run, backend=vendor)


@pytest.fixture
def launched(vendor):
    """Checks the launches since the last check, which only a stand-in counts."""

    def check(launches, blas_calls=None):
        if standin := backends.prepare(vendor)[1]:
            assert count(vendor, "launch") == launches
            assert blas_calls in (None, launches - standin.counts()["musaLaunchKernel"])
            standin.clear_calls()

    return check


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def normalized(x):
    x = x - x.mean(-1, keepdims=True, dtype=np.float64)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)


@settings(max_examples=150)
@given(graph=random_graphs, optimize=st.booleans())
def test_random_graphs_agree_with_numpy(vendor, graph, optimize):
    note(str(graph.model))
    program = graph.model.compile(backend=vendor, optimize=optimize)
    note(str(program.graph))
    graph.check(program.run(graph.feeds))


@pytest.mark.parametrize("shape", [(2, 2), (70, 1024), (5, 70_001)])
def test_the_gelu_pipeline_is_one_launch(on_gpu, launched, shape):
    arrays = [noise(*shape, seed=seed) for seed in range(4)]
    x = sum(array.astype(np.float64) for array in arrays)
    y = on_gpu(lambda a, b, c, d: ops.gelu((a + b) + (c + d)), *arrays)
    assert_close(y, x * special.ndtr(x), 2e-6)
    launched(1)


# Rows in one tile, with one pack a thread and with two; swept by a block; and split among blocks.
@pytest.mark.parametrize(
    "shape, launches",
    [((7, 33), 1), ((100, 768), 1), ((3, 2045), 1), ((14, 5001), 1), ((2, 50_000), 3)],
)
def test_softmax_and_norms_take_their_neighbours_along(on_gpu, launched, shape, launches):
    x, residual, weight = noise(*shape), noise(*shape, seed=1), noise(shape[1])
    wide = x.astype(np.float64) + residual
    y = on_gpu(lambda x, r: ops.softmax((x + r) * 0.5) * shape[1], x, residual)
    assert_close(y, special.softmax(wide * 0.5, -1) * shape[1])
    launched(launches)

    def block(x, residual):
        return [ops.relu(ops.layer_norm(x + residual, weight, weight)), x + residual]

    y, summed = on_gpu(block, x, residual)
    assert_close(y, np.maximum(normalized(wide) * weight + weight, 0))
    assert_same(summed, x + residual)
    launched(launches)


@pytest.mark.parametrize(
    "name, launches", [("deep-250x32", 250), ("ranker-1", 406), ("minilm-1x16", 59)]
)
def test_small_workloads_take_few_launches(vendor, launched, name, launches):
    model, feeds = WORKLOADS[name]()
    found = og.load(model).compile(vendor).run(feeds)
    launched(launches)
    for output, expected in og.load(model).compile().run(feeds).items():
        assert_close(found[output], expected, 1e-4)


@pytest.mark.parametrize("shape, axis", [((300_001,), 0), ((9001, 9), 0), ((2, 40_000), 1)])
def test_long_reductions_are_shared_among_blocks(on_gpu, launched, shape, axis):
    x, whole = noise(*shape) + 3, integers(-(2**62), 2**62, *shape)
    assert_same(on_gpu(lambda x: x.sum(axis), whole), whole.sum(axis))
    launched(2)
    mean, highest = on_gpu(lambda x: [x.mean(axis), x.max(axis)], x)
    assert_close(mean, x.mean(axis, dtype=np.float64), 1e-6)
    assert_same(highest, x.max(axis))


def test_a_scan_of_many_tiles_has_levels(on_gpu, launched):
    x = integers(-(2**31), 2**31, 1024 * 1024 + 5, dtype=np.int32)
    assert_same(on_gpu(ops.cumsum, x), np.cumsum(x, dtype=np.int32))
    launched(5)


def test_results_do_not_depend_on_the_order_of_threads(on_gpu, standin):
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
    vendor, on_gpu, length, by_element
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
    program = model.compile(vendor)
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
def test_blas_takes_views_in_place_where_it_can(on_gpu, launched, left, right, function, kernels):
    a, b = noise(*left, dtype=np.float64), noise(*right, seed=1, dtype=np.float64)
    assert_close(on_gpu(function, a, b), function(a, b), 1e-12)
    launched(kernels + 1, blas_calls=1)


@pytest.mark.parametrize("weights", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    "left, right, view",
    [
        ((1, 32), (32, 32), np.s_[...]),
        ((18, 1540), (1540, 44), np.s_[...]),
        ((3, 2051), (2051, 7), np.s_[...]),
        ((5, 72), (72, 25), np.s_[..., 1:]),
        ((5, 4), (4, 3000), np.s_[...]),
        ((700, 16), (16, 16), np.s_[...]),
        ((3, 8, 40), (3, 40, 12), np.s_[...]),
        ((3, 5, 40), (3, 40, 12), np.s_[..., ::-1]),
        ((2, 3, 6, 40), (2, 1, 40, 9), np.s_[...]),
    ],
)
def test_a_small_product_and_its_chain_are_one_launch(on_gpu, launched, weights, left, right, view):
    a, b = integers(-9, 9, *left, dtype=np.float32), integers(-9, 9, *right, dtype=weights)
    expected = np.maximum(a.astype(np.float64) @ b.astype(np.float64)[view] + a[..., :1], 0)
    for stored, axis in ((b, -1), (b.mT.copy(), -2)):

        def layer(a, b, axis=axis):
            return ops.relu(a @ ops.swapaxes(b, axis, -1)[view] + a[..., :1])

        assert_same(on_gpu(layer, a, stored), expected.astype(np.float32))
        launched(1, blas_calls=0)


@pytest.mark.parametrize("weights, launches", [(np.float32, 1), (ml_dtypes.bfloat16, 2)])
def test_a_product_too_deep_for_a_block_goes_to_blas(on_gpu, launched, weights, launches):
    a, b = integers(-3, 4, 2, 70_000, dtype=np.float32), integers(-3, 4, 70_000, 8, dtype=weights)
    assert_same(on_gpu(ops.matmul, a, b), a @ b.astype(np.float32))
    launched(launches, blas_calls=1)


def test_the_fault_word_is_fetched_once_a_kernel_on_the_stream_could_write_it(vendor, standin):
    def copies(operation, *inputs):
        pack = og.VariantPack(inputs, [context.empty(x.desc)])
        block = context.memory.allocate_block(operation.setup(pack, context))
        standin.clear_calls()
        operation.execute(pack, context.memory.get_block_ptr(block), context)
        context.synchronize()
        context.memory.free_block(block)
        return count(vendor, "queued copy")

    with og.Context(vendor) as context:
        x, order, relu = context.tensor(noise(3)), context.tensor(np.arange(3)), ops.Relu()
        assert [copies(relu, x), copies(ops.Gather(0), x, order), copies(relu, x)] == [0, 1, 1]


def crowded(x, registers):
    terms = [x]
    for _ in range(registers - 1):
        terms.append(terms[-1] * x)
    return functools.reduce(lambda a, b: a - b, terms[::-1])


@pytest.mark.parametrize("dtype, most", [(np.float32, 13), (np.float64, 6)])
def test_a_program_is_fused_only_if_its_blocks_fill_a_warp(on_gpu, launched, standin, dtype, most):
    x = noise(4, 1700, dtype=dtype)
    for registers, launches in ((most, 1), (most + 1, 2 * most)):
        assert_same(
            on_gpu(functools.partial(crowded, registers=registers), x), crowded(x, registers)
        )
        launched(launches)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_as_on_cuda_a_program_of_many_registers_gets_smaller_blocks(
    vendor, on_gpu, launched, standin, monkeypatch, dtype
):
    backend = og.Context(vendor).device.backend
    limits = {"max_registers": 55, "max_wide_registers": 55}
    monkeypatch.setattr(backend, "properties", {**backend.properties, **limits})
    x = noise(40, 1700, dtype=dtype)
    assert_same(on_gpu(functools.partial(crowded, registers=20), x), crowded(x, 20))
    launched(1)


def test_a_program_too_large_for_a_launch_runs_node_by_node(on_gpu):
    def chain(x):
        return [x := x * x - 1 for _ in range(19)] + [-x, abs(x)]

    x = np.tanh(noise(2, 1, 2, 2, 3))
    for found, expected in zip(on_gpu(chain, x), chain(x), strict=True):
        assert_same(found, expected)


def test_casts_to_16_bits_round_once(on_gpu):
    above_a_tie = [2**30 + 2**22 + 1, -(2**62 + 2**54 + 1)]
    y = on_gpu(lambda x: x.astype("bfloat16"), np.array(above_a_tie))
    assert_same(y, np.array([2.0**30 + 2**23, -(2.0**62 + 2**55)], ml_dtypes.bfloat16))
    y = on_gpu(lambda x: x.astype("float16"), np.array([1 + 2**-11 + 2**-40]))
    assert_same(y, np.array([1 + 2**-10], np.float16))


def test_a_bitcast_keeps_the_bits_of_a_nan(on_gpu):
    bits = np.array([0x7C01, 0xFE55], np.uint16)
    y = on_gpu(lambda x: ops.bitcast(ops.bitcast(x + 1, "float16"), "int16") - 1, bits)
    assert_same(y, bits.view(np.int16))


def test_a_users_own_class_is_not_taken_for_the_function_of_that_name(on_gpu):
    class Relu(ops.Relu):
        @staticmethod
        def function(x):
            return np.maximum(x, 1)

    assert_same(on_gpu(Relu(), noise(9), fallback="cpu"), np.maximum(noise(9), 1))


def test_one_program_serves_rows_of_any_length(vendor):
    model = og.Model()
    x = model.input("x", ("rows", "columns"))
    model.output("top", top := x.max(-1, keepdims=True))
    model.output("y", x - top)
    program = model.compile(vendor)
    for shape in [(3, 0), (0, 3), (3, 1), (1, 1025), (300, 5), (1, 20_000)]:
        x = noise(*shape)
        top, y = program.run({"x": x}).values()
        assert_same(top, x.max(-1, keepdims=True, initial=-np.inf))
        assert_same(y, x - top)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64"])
@pytest.mark.parametrize("shape", [(2200, 33), (66, 1024), (3, 24_000)])
def test_large_programs_mix_every_kind_of_operand(on_gpu, dtype, shape):
    def mixed(dense, crossing, padded, row, column):
        x = dense + crossing.T - padded[::-1, 4:] + padded[:, 1:-3] - row + column
        top = x.max(-1, keepdims=True)
        return [top + top, x - top, (x - top + dense).min(-1, keepdims=True)]

    rows, columns = shape
    shapes = [shape, shape[::-1], (rows, columns + 4), (columns,), (rows, 1)]
    arrays = [integers(-9, 9, *sizes, dtype=dtype) for sizes in shapes]
    for found, expected in zip(on_gpu(mixed, *arrays), mixed(*arrays), strict=True):
        assert_same(found, expected)
