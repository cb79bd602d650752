"""Runs of row-wise steps that take a tile of rows at a time."""

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from support import assert_close, assert_same, build, noise

TABLE, GATE, MIX = noise(50, 13), noise(13, 13), noise(13 * 6 + 2, 9) / 9


def ranker(lib, ids, x):
    gather = ops.gather if lib is ops else lambda table, rows: table[rows]
    parts = [x[:, :1], x[:, 3:4]]
    for k in range(6):
        part = gather(TABLE * (k + 1), ids[:, k]) if k % 2 else x * (k + 1)
        parts.append(part * lib.tanh(part @ (GATE / (k + 3))))
    mixed = (ops.concat if lib is ops else np.concatenate)(parts, 1) @ MIX
    return mixed - mixed.max(-1, keepdims=True), parts[3]


def ranker_program(**options):
    model = og.Model()
    ids, x = model.input("ids", ("batch", 6), "int64"), model.input("x", ("batch", 13), "float32")
    for name, value in zip("yz", ranker(ops, ids, x), strict=True):
        model.output(name, value)
    return model.compile(**options)


def ranker_feeds(batch):
    return {
        "ids": np.random.default_rng(batch).integers(-50, 50, (batch, 6)),
        "x": noise(batch, 13),
    }


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_tiles_give_the_bits_of_whole_steps(threads):
    tiled = ranker_program(threads=threads)
    whole = ranker_program(threads=1, sync_each_node=True)
    for batch in (3001, 1, 577, 130, 0):
        feeds, plan = ranker_feeds(batch), tiled.plan(batch=batch)
        assert plan.check() <= plan.arena_bytes
        if batch > 500:
            assert [(t.first, t.last) for t in plan.tilings] == [(0, len(plan.steps) - 1)]
        found, stepwise = tiled.run(feeds), whole.run(feeds)
        exact = ranker(np, feeds["ids"], feeds["x"].astype(np.float64))
        for name, expected in zip("yz", exact, strict=True):
            assert_same(found[name], stepwise[name])
            assert_close(found[name], expected, 2e-4)


def test_the_first_bad_index_is_reported_whichever_tile_meets_one_first():
    program, feeds = ranker_program(threads=2), ranker_feeds(2000)
    expected = program.run(feeds)
    bad = feeds["ids"].copy()
    bad[0, 5], bad[1999, 1] = 77, 66
    with pytest.raises(og.OpGraphError, match="66"):
        program.run({**feeds, "ids": bad})
    assert_same(program.run(feeds)["y"], expected["y"])


def test_a_profile_still_times_every_step():
    program = ranker_program(threads=2)
    plan = program.plan(batch=2000)
    assert f"steps 0 to {len(plan.steps) - 1} run in tiles" in str(plan)
    times = program.profile(ranker_feeds(2000))
    assert [name for name, seconds in times if seconds > 0] == plan.steps


CROSSINGS = {
    "reversed": lambda h: h[::-1],
    "first row": lambda h: h[:1],
    "one row": lambda h: h[70],
    "transposed": lambda h: h.T,
    "interleaved": lambda h: h.reshape(2, 48, 96).transpose((1, 0, 2)).reshape(96, 96),
    "summed down": lambda h: h.sum(0, keepdims=True),
}


@pytest.mark.parametrize("cross", CROSSINGS.values(), ids=CROSSINGS)
def test_a_step_that_reads_other_rows_waits_for_them(cross):
    weights = [noise(96, 96, seed=seed) / 10 for seed in range(8)]

    def layers(tanh, h):
        skipped = h = tanh(h @ weights[0])
        for k, weight in enumerate(weights[1:]):
            h = tanh(h @ weight) + (cross(h) if k == 3 else h)
        return h + skipped

    x = noise(96, 96)
    model, feeds = build(lambda v: layers(ops.tanh, v), x)
    program = model.compile(threads=4)
    assert len(program.plan().tilings) == 2
    program.plan().check()
    assert_close(program.run(feeds)["y0"], layers(np.tanh, x.astype(np.float64)), 1e-3)


def test_a_lookup_in_an_earlier_result_sees_all_of_it():
    x, weight, ids = noise(600, 32), noise(32, 32) / 6, np.arange(600)[::-1].copy()
    model, feeds = build(lambda v, i: ops.gather(v @ weight @ weight, i) @ weight, x, ids)
    program = model.compile(threads=3)
    assert [(tiling.first, tiling.last) for tiling in program.plan().tilings] == [(0, 1), (2, 3)]
    expected = (x.astype(np.float64) @ weight @ weight)[ids] @ weight
    assert_close(program.run(feeds)["y0"], expected)


def test_large_weights_are_not_read_once_for_each_tile():
    weight = noise(512, 512)
    model, _ = build(lambda v: ops.relu(v @ weight) @ weight, noise(2000, 512))
    assert not model.compile(threads=2).plan().tilings


def branches(lib, x, ids):
    """They share a first step, join in pairs and then in a concat, and one is also a result."""
    gather = ops.gather if lib is ops else lambda table, rows: table[rows]
    shared, parts = lib.tanh(x @ GATE), []
    for k in range(40):
        left, right = shared @ (GATE / (k + 2)), gather(TABLE * k, ids[:, k]) @ (GATE / 50)
        parts.append(lib.tanh(left * right) @ (GATE + k))
    joined = (ops.concat if lib is ops else np.concatenate)(parts, 1)
    return joined @ noise(13 * 40, 3) / 100, parts[17] * 2


@pytest.mark.parametrize("batch", [1, 9])
@pytest.mark.parametrize("threads", [2, 3])
def test_branches_are_shared_among_threads(batch, threads):
    x, ids = noise(batch, 13), np.random.default_rng(0).integers(0, 50, (batch, 40))
    model, feeds = build(lambda *values: branches(ops, *values), x, ids)
    program = model.compile(threads=threads, skip=["siblings"])
    assert "groups of branches" in str(program.plan())
    program.plan().check()
    stepwise = model.compile(threads=1, skip=["siblings"]).run(feeds).values()
    exact = branches(np, x.astype(np.float64), ids)
    for found, same, expected in zip(program.run(feeds).values(), stepwise, exact, strict=True):
        assert_same(found, same)
        assert_close(found, expected, 2e-3)
    ids[0, 39], ids[0, 2] = 77, 66
    with pytest.raises(og.OpGraphError, match="66"):
        program.run(feeds)


def test_steps_are_bound_again_when_a_larger_plan_moves_the_arena():
    program, feeds = ranker_program(threads=1), ranker_feeds(3)
    for batch in (3, 40_000, 3):
        program.run(ranker_feeds(batch))
        program.memory.trim()
    assert_close(program.run(feeds)["y"], ranker(np, feeds["ids"], feeds["x"])[0], 2e-4)
