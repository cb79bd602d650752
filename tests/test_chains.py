"""Float32 instructions that pass their values on in registers, on every shape of tile."""

import numpy as np
import pytest
from scipy import special

from opgraph import ops
from support import FLOATS, assert_close, assert_same, awkward_values, build, noise, run

WIDTHS = [1, 3, 8, 13, 16, 27, 33, 64, 70, 129, 200, 391, 5000]


def arithmetic(lib, x, row, column, y):
    """Values are used twice, wait their turn, and come as first and as second arguments."""
    paired = (x + row) * (y * column) + (row + y)
    bounded = lib.clip(column - paired / 3, -1.5, row)
    return lib.where(x < y, bounded, lib.sign(x) * lib.maximum(abs(paired), column)), paired


@pytest.mark.parametrize("rows", [1, 2, 7, 300])
def test_broadcasts_and_gaps_between_rows(rows, isa):
    def between_others(lib, wide, row, column, y):
        first, second = arithmetic(lib, wide[:, 1:-1], row, column, y)
        return (ops.concat if lib is ops else np.concatenate)([column, first, column, second], 1)

    for width in WIDTHS:
        arrays = noise(rows, width + 2), noise(width), noise(rows, 1), noise(rows, width)
        found = run(lambda *values: between_others(ops, *values), *arrays, isa=isa)
        assert_same(found, between_others(np, *arrays))


def test_transposed_operands_fall_back_to_single_instructions(isa):
    x, row, column, y = noise(70, 50), noise(70), noise(50, 1), noise(50, 70)
    found = run(lambda v, *others: arithmetic(ops, v.T, *others), x, row, column, y, isa=isa)
    for array, expected in zip(found, arithmetic(np, x.T, row, column, y), strict=True):
        assert_same(array, expected)


def test_more_operands_and_instructions_than_one_chain_holds(isa):
    def spread(*rows):
        total, results = rows[0], []
        for row in rows[1:]:
            results.append(total := row - total * row)
        return results

    arrays = [noise(40, 21), *(noise(21, seed=seed) for seed in range(22))]
    for found, expected in zip(run(spread, *arrays, isa=isa), spread(*arrays), strict=True):
        assert_same(found, expected)


@pytest.mark.parametrize("curve", [ops.log, ops.sigmoid, ops.tanh, ops.gelu, ops.exp])
def test_a_curves_bits_ignore_its_neighbours_and_its_chain(curve, isa):
    plain = abs(noise(1001)) * 9
    mixed = plain.copy()
    mixed[::7] = np.resize(awkward_values(FLOATS[2]), len(mixed[::7]))
    alone = run(curve, plain, isa=isa)
    chained = run(lambda x, one: curve(x * one) * one, mixed, np.ones(1, np.float32), isa=isa)
    assert_same(chained[mixed == plain], alone[mixed == plain])


@pytest.mark.parametrize("offset", [0, 1], ids=["aligned", "unaligned"])
def test_outputs_that_bypass_the_caches(offset):
    x = noise(2**22 + 77)
    model, feeds = build(lambda v: (v * v + v) * 3, x)
    storage = np.zeros(x.size + 32, np.float32)
    start = -storage.ctypes.data % 64 // 4 + offset
    model.compile().run(feeds, out={"y0": storage[start : start + x.size]})
    assert_same(storage, np.pad((x * x + x) * 3, (start, 32 - start)))


def test_rows_that_bypass_the_caches_may_start_anywhere_in_a_line():
    x, row = noise(4099, 1027), noise(1027)
    assert_same(run(lambda v, w: (v * w + w) * v, x, row), (x * row + row) * x)


MERGED = {
    "scale_and_add": lambda lib, x, y, z: (x * y + z) * x,
    "clip": lambda lib, x, y, z: lib.clip(x + x, y, z) - x,
    "choose_below": lambda lib, x, y, z: lib.where(x < y, z - x, x),
    "scale_below": lambda lib, x, y, z: lib.where(x < y, z * x, x),
    "multiply_maximum": lambda lib, x, y, z: lib.maximum(x, y) * (x - z),
    "divide_by_size_plus": lambda lib, x, y, z: x / (y + abs(x)) - z,
    "a part with another use": lambda lib, x, y, z: ((part := x * y) + z) / part,
    "a choice of another value": lambda lib, x, y, z: lib.where(x < y, z * x, z),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("formula", MERGED.values(), ids=MERGED)
def test_merged_instructions_round_each_step(formula, isa):
    values = np.concatenate([awkward_values(FLOATS[2]), noise(5)])
    triples = [grid.reshape(len(values), -1) for grid in np.meshgrid(*[values] * 3, indexing="ij")]
    y, x, z = triples
    for arrays in [(x, y, z), (x, y[:, :1], z), (x, z, y[:, :1]), (x, y[:, :1], y[::-1, :1])]:
        found = run(lambda *given: formula(ops, *given), *map(np.copy, arrays), isa=isa)
        assert_same(found, formula(np, *arrays))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("width", [1, 15, 16, 37, 256, 2500])
def test_softmax_and_its_logarithm_in_one_pass_with_their_sums(width, isa):
    x = noise(9, width) * 4
    x[1], x[2, ::2], x[3, 1::2], x[4, -1], x[5, 0], x[6] = 3, 50, -np.inf, 45, np.nan, -np.inf
    below = x.astype(np.float64) - x.max(-1, keepdims=True)
    rest = np.sort(np.exp(below))[:, :-1].sum(-1, keepdims=True)
    for operation, expected in [
        (ops.softmax, special.softmax(below, -1)),
        (ops.log_softmax, below - np.log1p(rest)),
    ]:
        fused, apart = (run(operation, x, isa=isa, skip=skip) for skip in ([], ["fuse"]))
        assert_same(fused, apart)
        np.testing.assert_allclose(fused, expected, 1e-5)


def test_log_softmax_reads_a_difference_that_was_written_transposed(isa):
    x = noise(5, 1100)
    found, _ = run(lambda v: (ops.log_softmax(v), (v - v.max(-1, keepdims=True)).T), x, isa=isa)
    assert_close(found, special.log_softmax(x.astype(np.float64), -1))


@pytest.mark.parametrize("rows", [1, 5, 47, 200])
def test_small_products_with_epilogues(rows, isa):
    for depth, width in [(16, 16), (27, 27), (256, 5), (3, 100)]:
        x, y, w, bias = noise(rows, depth), noise(rows, width), noise(depth, width), noise(width)
        found = run(lambda a, b, w=w, c=bias: ops.relu(a @ w + c) * b, x, y, isa=isa, threads=1)
        assert_close(found, np.maximum(x.astype(np.float64) @ w + bias, 0) * y, 1e-4)


@pytest.mark.parametrize("width", [15, 16, 37, 768, 1101])
def test_a_sum_has_the_same_bits_in_one_pass_with_its_terms(width, isa):
    def statistics(x, y):
        joined = x + y
        centered = joined - joined.mean(-1, keepdims=True)
        shifted = x + (centered * centered).mean(-1, keepdims=True)
        return (shifted * shifted).mean(-1, keepdims=True) + (x * y).sum(
            -1, keepdims=True
        ), centered

    x, y = noise(50, width) + 3, noise(width)
    fused, apart = (run(statistics, x, y, isa=isa, skip=skip) for skip in ([], ["fuse"]))
    exact = statistics(x.astype(np.float64), y)
    for found, same, expected in zip(fused, apart, exact, strict=True):
        assert_same(found, same)
        assert_close(found, expected, 1e-4)
