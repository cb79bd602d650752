"""Packed batches, cache blocks and ATB's other small operators, against plain numpy."""

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from support import assert_close, assert_same, noise, run

LENGTHS = np.array([3, 0, 5, 1], np.int32)
PADDED, CACHE = noise(4, 5, 2), noise(6, 4, 2, 3)
PACKED = np.concatenate([row[:length] for row, length in zip(PADDED, LENGTHS, strict=True)])
TABLE = np.array([[4, -1], [-1, -1], [5, 2], [0, -1]], np.int32)


def then_zeros(x, total):
    return np.concatenate([x, np.zeros((total - len(x), *x.shape[1:]), x.dtype)])


def check_moves(backend):
    def moves(padded, packed, cache, table, lengths):
        return [
            *ops.token_places(lengths, 11),
            ops.pack_tokens(padded, lengths),
            ops.pack_tokens(padded, lengths, 9),
            ops.unpack_tokens(packed, lengths, 6),
            ops.read_paged_cache(cache, table, lengths, 12, starts=[1, 0, 2, 3]),
            ops.copy_blocks(cache, [1, 1, 0], [0, 5, 2]),
            ops.set_slice(cache, cache[:2, :, :, :1] + 1, {0: lengths[0], -1: 2}),
            ops.batch_gather(padded, table[:, :1] % 2, axis=2),
        ]

    copied, changed = CACHE.copy(), CACHE.copy()
    copied[[0, 5, 2]] = CACHE[[1, 1, 0]]
    changed[3:5, :, :, 2:] = CACHE[:2, :, :, :1] + 1
    expected = [
        np.array([0, 0, 0, 2, 2, 2, 2, 2, 3, 3, 3]),
        np.array([0, 1, 2, 0, 1, 2, 3, 4, 0, 1, 2]),
        then_zeros(PACKED, 20),
        PACKED,
        np.stack([then_zeros(row[:n], 6) for row, n in zip(PADDED, LENGTHS, strict=True)]),
        then_zeros(np.concatenate([CACHE[4, 1:], CACHE[5, 2:], CACHE[2, :3], CACHE[0, 3:]]), 12),
        copied,
        changed,
        np.stack([row[:, [first % 2]] for row, first in zip(PADDED, TABLE[:, 0], strict=True)]),
    ]
    found = run(moves, PADDED, PACKED, CACHE, TABLE, LENGTHS, backend=backend)
    for each, wanted in zip(found, expected, strict=True):
        assert_same(each, wanted)


def check_arithmetic(backend):
    random = np.random.default_rng(0)
    x, weight = (random.integers(-128, 128, (n, 2500), np.int8) for n in (3, 4))
    x[0], weight[0] = 127, 127  # an odd sum that no float32 holds
    x[0, 0] = 126
    bias, scale = np.int32([-40_322_000, 5, 0, -9]), np.float32([1, 0.5, 0.25, 2])
    found = run(lambda x: ops.dequantizing_linear(x, weight, scale, bias), x, backend=backend)
    assert_same(found, ((x.astype(int) @ weight.T + bias) * scale).astype(np.float32))

    z = np.linspace(-30, 30, 41)
    as_in_atb = z * np.exp(0.851 * (z - abs(z))) / (1 + np.exp(-1.702 * abs(z)))
    found = run(ops.fast_gelu, np.float32([*z, -np.inf, np.inf]), backend=backend)
    np.testing.assert_allclose(found, [*as_in_atb, 0, np.inf], rtol=1e-5)


def test_on_the_cpu():
    check_moves("cpu")
    check_arithmetic("cpu")


def test_on_a_device(vendor):
    check_moves(vendor)
    check_arithmetic(vendor)


def test_frequencies_may_differ_by_sequence():
    def dynamic_ntk(frequencies, lengths):
        sequences, positions = ops.token_places(lengths, 9)
        return ops.rotary_tables(positions, ops.gather(frequencies, sequences))[1]

    rates = abs(noise(4, 3))
    angles = [np.outer(range(n), row) for row, n in zip(rates, LENGTHS, strict=True)]
    assert_close(run(dynamic_ntk, rates, LENGTHS), np.sin(np.concatenate(angles)))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, n: ops.pack_tokens(x, n), "0 to 4, .*found 5"),
        (lambda x, n: ops.pack_tokens(x, n - 1), "found -1"),
        (lambda x, n: ops.pack_tokens(x, n // 2, 2), "0 to 2, .*found 3"),
        (lambda x, n: ops.unpack_tokens(x, n, 5), "0 to 4, .*found 5"),
        (lambda x, n: ops.read_paged_cache(x, TABLE % 4 - 1, n, 9), "block index .*found -1"),
        (lambda x, n: ops.read_paged_cache(x, TABLE % 4, n, 9, 4), "0 to 8 keys.*found 9"),
        (lambda x, n: ops.set_slice(x, x[:2], {0: n[0]}), r"\[0, 4\), found 4"),
        (lambda x, n: ops.set_slice(x, x[0], {0: 0}), "values of 4 axes"),
        (lambda x, n: ops.dequantizing_linear(x, np.ones((2, 3), np.int8), 1), "int8"),
    ],
)
def test_bad_lengths_and_places_are_named(function, message):
    with pytest.raises(og.OpGraphError, match=message):
        run(function, CACHE[:4], LENGTHS)


def test_blocks_are_copied_in_place_or_not_at_all():
    model = og.Model("fork")
    cache, moves = model.state("cache", CACHE.shape), model.input("moves", (2, "n"), "int32")
    model.update(cache, ops.copy_blocks(cache, moves[0], moves[1]))
    model.output("count", moves.sum())
    program, state = model.compile(), {"cache": CACHE.copy()}
    with pytest.raises(og.ExecutionError, match=r"block index out of range.*found 6"):
        program.run({"moves": [[1, 1], [0, 6]]}, state=state)
    assert_same(state["cache"], CACHE)
    program.run({"moves": [[1], [0]]}, state=state)
    assert_same(state["cache"], CACHE[[1, 1, 2, 3, 4, 5]])
    assert not any("copy" in step for step in program.plan(n=1).steps)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_residual_and_its_norm_are_one_step(dtype):
    x, skip, weight, bias = (noise(*s).astype(dtype) for s in [(3, 40), (3, 40), (40,), (40,)])
    total = (x + skip).astype(np.float64)
    centered = total - total.mean(-1, keepdims=True)
    forms = {
        lambda *both: ops.add_rms_norm(*both, weight, 1e-3, weight_offset=1): (
            total / np.sqrt((total**2).mean(-1, keepdims=True) + 1e-3) * (1 + weight.astype(float))
        ),
        lambda *both: ops.add_layer_norm(*both, weight, bias): (
            centered / np.sqrt(total.var(-1, keepdims=True) + 1e-5) * weight + bias
        ),
    }
    for form, expected in forms.items():
        model = og.Model("norm")
        normed, added = form(model.input("x", x.shape, dtype), model.input("skip", x.shape, dtype))
        model.output("normed", normed)
        model.output("sum", added)
        program, feeds = model.compile(), {"x": x, "skip": skip}
        assert_close(program.run(feeds)["normed"], expected, 8 * np.finfo(dtype).eps)
        assert_same(program.run(feeds)["sum"], x + skip)
        assert len(program.profile(feeds)) == 1


def test_swiglu_of_a_merged_product_adds_one_step():
    model = og.Model("mlp")
    model.output("y", ops.swiglu(ops.linear(model.input("x", ("rows", 8)), noise(32, 8))))
    assert len(model.compile().profile({"x": noise(3, 8)})) == 2


@pytest.mark.parametrize("sequences", [0, 2])
def test_a_batch_without_tokens_gives_zeros(sequences):
    lengths, table = np.zeros(sequences, np.int32), np.zeros((sequences, 0), np.int32)
    packed = run(lambda *x: ops.pack_tokens(*x, 3), noise(sequences, 0, 2), lengths)
    assert_same(packed, np.zeros((3, 2), np.float32))
    padded = run(lambda *x: ops.unpack_tokens(*x, 3), noise(0, 2), lengths)
    assert_same(padded, np.zeros((sequences, 3, 2), np.float32))
    entries = run(lambda *x: ops.read_paged_cache(*x, 5), CACHE, table, lengths)
    assert_same(entries, np.zeros((5, 2, 3), np.float32))
