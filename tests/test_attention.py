"""Attention and its caches, against the definition in float64."""

import math

import ml_dtypes
import numpy as np
import pytest

import opgraph as og
from attending import (
    assert_refused,
    attend,
    by_definition,
    check_dense_cache,
    check_paged_cache,
    dense_decoder,
    operands,
    paged_decoder,
    poisoned_state,
)
from opgraph import ops
from support import assert_close, assert_same, build, f32, noise, run


def some_of(*shape):
    return noise(*shape) > -0.5


ALIBI = f32(-(0.5 ** np.arange(1, 5))[:, None, None] * np.arange(300)[::-1])
CASES = {
    "plain": (operands(29, 45), {}),
    "odd_sizes": (operands(7, 131, size=5, heads=3, shared=1, value_size=21), {"scale": -0.7}),
    "wide_heads": (operands(2, 20, size=300, batch=1), {}),
    "causal": (operands(150, 150, batch=1), {"causal": True}),
    "more_queries_than_keys": (operands(40, 9), {"causal": True}),
    "continued": (operands(20, 300), {"causal": True, "position": np.array([120, 7], np.uint8)}),
    "decode": (operands(1, 700, 64, 9, 3), {"causal": True, "position": np.array([650, 2])}),
    "decode_window": (operands(1, 700), {"causal": True, "window": 300, "position": np.array(500)}),
    "sliding": (operands(170, 200, batch=1), {"causal": True, "window": 37}),
    "both_ways": (operands(50, 50), {"window": 4}),
    "lengths": (operands(5, 150), {"lengths": np.array([0, 133], np.int32)}),
    "left_padding": (operands(5, 300), {"mask": np.arange(300) >= [[[[200]]], [[[300]]]]}),
    "mask_by_head": (operands(9, 37), {"mask": some_of(4, 9, 37), "causal": True}),
    "mask_by_query": (operands(9, 37), {"mask": some_of(9, 1), "bias": noise(2, 1, 1, 1)}),
    "alibi": (operands(3, 300), {"bias": ALIBI, "causal": True}),
    "infinite_bias": (operands(4, 300), {"bias": f32(np.where(np.tri(4, 300, -1), 0, -np.inf))}),
    "bias_under_a_mask": (
        operands(20, 20),
        {
            "mask": np.tri(20, dtype=bool),
            "bias": f32(np.where(np.tri(20), 1, [np.inf, np.nan] * 10)),
        },
    ),
    "late_keys_only": (operands(1, 400), {"bias": f32(np.where(np.arange(400) > 390, 0, -np.inf))}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_kernel_follows_the_definition(case, isa):
    arrays, options = CASES[case]
    assert_close(attend(*arrays, {"isa": isa}, **options), by_definition(*arrays, **options))


@pytest.mark.parametrize("case", CASES)
def test_the_decomposition_follows_the_definition(case):
    arrays, options = CASES[case]
    wide = [x.astype(np.float64) for x in arrays]  # which the kernel declines
    assert_close(attend(*wide, **options), by_definition(*arrays, **options), 1e-12)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_storage_is_computed_on_in_float32(dtype, isa):
    q, k, v = operands(9, 150, size=40, dtype=dtype)
    expected = by_definition(q, k, v, causal=True)
    assert_close(attend(f32(q), k, v, {"isa": isa}, causal=True), expected)
    rounded = attend(q, k, v, {"isa": isa}, causal=True)
    assert rounded.dtype == dtype
    assert_close(rounded, expected, float(ml_dtypes.finfo(dtype).eps) / 2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize(
    "options",
    [
        {"lengths": np.array([170, 170]), "mask": np.arange(300) >= 30},
        {"mask": np.tile((np.arange(300) >= 30) & (np.arange(300) < 170), (4, 1, 1))},
        {"causal": True, "window": 100, "position": np.array([150, 130])},
    ],
)
def test_keys_that_no_query_sees_have_no_effect(options, queries, dtype):
    q, k, v = operands(queries, 300, dtype=dtype)
    expected = by_definition(q, k, v, **options)
    for x in (k, v):
        x[:, :, :30], x[:, :, 170:] = np.inf, np.nan
    assert_close(attend(q, k, v, **options), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "options",
    [{"causal": True, "position": -1}, {"bias": f32(np.where(np.tri(4, k=-1), 0, -np.inf))}],
)
def test_a_query_that_sees_nothing_gives_zeros_beside_a_nan(options, dtype):
    q, k, v = operands(4, 4, dtype=dtype)
    v[:, :, 0] = np.nan
    found = attend(q, k, v, **options)
    assert (found[:, :, 0] == 0).all() and np.isnan(found[:, :, 1:]).all()


def test_finite_values_need_no_clearing():
    arrays = operands(9, 20, dtype=np.float64)
    options = {"causal": True, "position": np.array([-2, 5]), "window": 4}
    found = attend(*arrays, assume_finite=True, **options)
    assert_close(found, by_definition(*arrays, **options), 1e-12)


@pytest.mark.parametrize("fed", [False, True])
def test_paged_attention_with_alibi(fed):
    q, k, v = operands(1, 12, batch=3)
    lengths, bias = np.array([12, 1, 7]), ALIBI[:, 0, :12]
    caches = [x.swapaxes(1, 2).reshape(9, 4, 2, 16) for x in (k, v)]

    def paged(q, keys, values, fed_bias):
        table = np.arange(9).reshape(3, 3)
        return ops.paged_attention(q, keys, values, table, lengths, bias=fed_bias if fed else bias)

    expected = by_definition(q, k, v, lengths=lengths, bias=bias[:, None])
    assert_close(run(paged, q[:, :, 0], *caches, bias), expected[:, :, 0])


@pytest.mark.parametrize("poisoned", range(3))
def test_a_nan_that_is_seen_comes_through(poisoned, isa):
    arrays = operands(2, 300)
    arrays[poisoned][1, 1, 1, 3] = np.nan
    expected = by_definition(*arrays)
    assert np.isnan(expected).any()
    assert_close(attend(*arrays, {"isa": isa}), expected)


def test_scores_far_from_zero_keep_their_weights():
    q, k, v = f32([[[[1]]]]), f32([[[[-7e4], [-7e4]]]]), f32([[[[1], [3]]]])
    assert attend(q, k, v).item() == attend(-q, k, v).item() == 2


@pytest.mark.parametrize("case", ["causal", "decode"])
def test_threads_do_not_change_a_bit(case):
    arrays, options = CASES[case]
    assert_same(*(attend(*arrays, {"threads": threads}, **options) for threads in (1, 5)))


@pytest.mark.parametrize("batch", [2, 20])  # threads share the parts of few rows, and not of many
def test_the_rest_of_a_batch_does_not_change_a_bit(batch):
    q, k, v = operands(1, 700, batch=batch)
    lengths = np.resize([200, 700, 90], batch)
    together = attend(q, k, v, lengths=lengths)
    assert_close(together, by_definition(q, k, v, lengths=lengths))
    for row in (slice(0, 1), slice(1, 2)):
        assert_same(together[row], attend(q[row], k[row], v[row], lengths=lengths[row]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_last_position_there_is_sees_every_key(dtype):
    arrays = operands(3, 5, dtype=dtype)
    found = attend(*arrays, causal=True, position=np.array(2**63 - 1))
    assert_close(found, by_definition(*arrays))


def test_heads_are_read_and_written_where_they_lie():
    def layer(x):
        q, k, v = (p.reshape(2, 9, -1, 8).transpose(0, 2, 1, 3) for p in ops.split(x, sizes, 2))
        return ops.attention(q, k, v, causal=True).transpose(0, 2, 1, 3).reshape(2, 9, 32)

    x, sizes = noise(2, 9, 64), [32, 16, 16]
    heads = (p.reshape(2, 9, -1, 8).transpose(0, 2, 1, 3) for p in np.split(x, [32, 48], 2))
    expected = by_definition(*heads, causal=True).transpose(0, 2, 1, 3).reshape(2, 9, 32)
    assert_close(run(layer, x), expected)
    assert len(build(layer, x)[0].compile().plan().steps) == 1


def test_memory_does_not_grow_with_the_square_of_the_length():
    model = og.Model()
    x = model.input("x", (1, 8, "tokens", 64))
    model.output("y", ops.attention(x, x, x, causal=True))
    assert model.compile(threads=2).plan(tokens=32768).arena_bytes < 2**20


@pytest.mark.parametrize("queries", [1, 11])
def test_a_paged_cache_reads_like_a_dense_one(queries, isa):
    q, k, v = operands(queries, 315, size=24)
    table = np.random.default_rng(0).permutation(90).reshape(2, 45)
    pages = [np.zeros((90, 7, 2, 24), np.float32) for _ in range(2)]
    for paged, dense in zip(pages, (k, v), strict=True):
        paged[table] = dense.transpose(0, 2, 1, 3).reshape(2, 45, 7, 2, 24)
    lengths = np.array([315, 150])
    options = {"lengths": lengths, "position": lengths - queries, "causal": True, "window": 200}
    found = attend(q, *pages, {"isa": isa}, block_table=table, **options)
    assert_close(found, by_definition(q, k, v, **options))


@pytest.mark.parametrize("window", [None, 9])
@pytest.mark.parametrize("value", [1, np.nan])
def test_packed_prompts_are_independent_tokens(window, value):
    """Lengths run on from one sequence to the next, and only the tables tell them apart."""
    tables = np.random.default_rng(0).permutation(90).reshape(3, 30)
    rows = np.repeat([0, 1, 2, 0], [150, 20, 3, 2])
    lengths = np.concatenate([np.arange(170), [30, 30, 29, 7, 8]])
    q, k, v = noise(175, 4, 16), noise(90, 6, 2, 16), noise(90, 6, 2, 16, seed=1)
    v[tables[0, 12], 3] = value
    dense = (x[tables[rows]].reshape(175, 180, 2, 16).transpose(0, 2, 1, 3) for x in (k, v))
    options = {"lengths": lengths, "position": lengths - 1, "window": window}
    expected = by_definition(q[:, :, None], *dense, **options)[:, :, 0]
    found = run(lambda *x: ops.paged_attention(*x, window=window), q, k, v, tables[rows], lengths)
    assert_close(found, expected)


@pytest.mark.parametrize("check", [check_dense_cache, check_paged_cache])
@pytest.mark.parametrize("optimize", [True, False])
def test_caches_serve_and_survive_bad_input(check, optimize):
    check("cpu", optimize=optimize)


@pytest.mark.parametrize("check", [check_dense_cache, check_paged_cache])
def test_caches_on_devices(check, vendor):
    check(vendor)


@pytest.mark.parametrize(
    ("model", "sizes"),
    [(dense_decoder, {"batch": 2, "capacity": 4096}), (paged_decoder, {})],
)
def test_decoding_copies_no_cache(model, sizes):
    assert "copy" not in model().compile().plan(tokens=1, **sizes).steps


def cache_copies(backend, is_paged, dtype, assume_finite):
    """How many times over one decoding step writes out as many elements as a full cache has."""
    model, keys, heads, size = og.Model(), 4096, 2, 128
    q, *new = (model.input(name, ("tokens", heads, size), dtype) for name in "qkv")
    shape = (keys // 16, 16, heads, size) if is_paged else (1, heads, keys, size)
    caches = [model.state(f"{name}_cache", shape, dtype) for name in "kv"]
    if is_paged:
        slots = model.input("slots", ("tokens",), "int64")
        table = model.input("table", ("tokens", keys // 16), "int64")
        written = [ops.reshape_and_cache(*pair, slots) for pair in zip(caches, new, strict=True)]
        y = ops.paged_attention(q, *written, table, slots + 1, assume_finite=assume_finite)
    else:
        at = model.input("position", (), "int64")
        q, *new = (x.transpose(1, 0, 2)[None] for x in (q, *new))
        written = [ops.write_cache(*pair, at) for pair in zip(caches, new, strict=True)]
        y = ops.attention(q, *written, causal=True, position=at, assume_finite=assume_finite)
    for pair in zip(caches, written, strict=True):
        model.update(*pair)
    model.output("y", y)
    plan = model.compile(backend).plan(tokens=1)
    sizes = [
        math.prod(plan.geometry(place)[0])
        for launch in plan.launches
        for place in launch.step.outputs
        if place.buffer.kind != "state" or launch.step.operation.overwrites is None
    ]
    if backend != "ascend":  # whose stand-in asks for room to copy any view, transposed keys too
        sizes += [kernel.workspace_bytes // np.dtype(dtype).itemsize for kernel in plan.kernels]
    return sum(count // (keys * heads * size) for count in sizes)


@pytest.mark.parametrize("is_paged", [False, True])
@pytest.mark.parametrize(
    ("dtype", "assume_finite"), [("float32", True), ("float16", True), ("float32", False)]
)
def test_decoding_makes_only_the_documented_copies(backend, is_paged, dtype, assume_finite):
    gathered, cleared = 2 * is_paged, not assume_finite
    widened = 2 * (dtype == "float16" and backend == "mlu")
    has_kernel = backend == "cpu" or (is_paged and backend in ("musa", "cuda"))
    expected = 0 if has_kernel else gathered + cleared + widened
    assert cache_copies(backend, is_paged, dtype, assume_finite) == expected


def check_full_cache_behind_experts(backend):
    """The check of a layer's experts needs its write, which must still wait for later checks."""
    model = og.Model()
    x, position = model.input("x", (1, 1, 1, 8)), model.input("position", (), "int64")
    for capacity in (8, 4):
        cache = model.state(f"cache{capacity}", (1, 1, capacity, 8))
        written = ops.write_cache(cache, x, position)
        model.update(cache, written)
        x = ops.attention(x, written, written, causal=True, position=position)
        x = ops.mixture_of_experts(x, *ops.top_k_gating(x, 2), noise(8, 6, 8), noise(8, 8, 3))
    model.output("y", x)
    program, feeds = model.compile(backend), {"x": noise(1, 1, 1, 8), "position": 5}
    assert_refused(program, feeds, poisoned_state(program, backend), "the cache is full")


def test_experts_do_not_delay_a_check():
    check_full_cache_behind_experts("cpu")


def test_experts_do_not_delay_a_check_on_devices(vendor):
    check_full_cache_behind_experts(vendor)


@pytest.mark.parametrize("later_steps", range(4))
def test_fusion_does_not_delay_a_check(later_steps):
    """The sum reads the lengths, as their check does, but it also needs the written cache."""
    model = og.Model()
    x, lengths = model.input("x", (2, 1, 1, 8)), model.input("lengths", (2,), "int64")
    cache = model.state("cache", (2, 1, 8, 8))
    written = ops.write_cache(cache, x, 1)
    model.update(cache, written)
    model.output("y", ops.attention(x, written, written, lengths=lengths))
    total = lengths + ops.argmax(written.reshape(2, 64), -1)
    for _ in range(later_steps):
        total = ops.gather(total, [1, 0])
    model.output("total", total)
    program, feeds = model.compile(), {"x": noise(2, 1, 1, 8), "lengths": [2, 99]}
    assert_refused(program, feeds, poisoned_state(program, "cpu"), "length out of range")


def shaped(q=(2, 4, 3, 8), k=(2, 2, 5, 8), v=(2, 2, 5, 8), **options):
    model = og.Model()
    return ops.attention(*map(model.input, "qkv", (q, k, v)), **options)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"q": (4, 3, 8)}, og.ShapeError, r"expected queries \[batch, heads, queries, size\]"),
        ({"q": (2, 3, 3, 8)}, og.ShapeError, "key heads that divide the 3 query heads"),
        ({"k": (2, 2, 5, 7)}, og.ShapeError, "keys of the queries' size 8"),
        ({"v": (2, 2, 6, 8)}, og.ShapeError, "expected values of shape"),
        ({"mask": np.zeros((3, 5))}, og.DTypeError, "an additive one is a bias"),
        ({"bias": np.ones((3, 5), bool)}, og.DTypeError, "a bias of floats"),
        ({"mask": np.ones((2, 5), bool)}, og.ShapeError, "a mask that broadcasts"),
        ({"lengths": [1, 2, 3]}, og.ShapeError, r"lengths that broadcasts to \[2\]"),
        ({"position": 1.5}, og.DTypeError, "integer"),
        ({"window": 0}, og.ArgumentError, "a window of 1"),
        ({"scale": np.nan}, og.ArgumentError, "a finite number"),
        ({"block_table": [[0], [1]]}, og.ArgumentError, "lengths with a block table"),
    ],
)
def test_bad_operands_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        shaped(**arguments)
