"""Feeds, outputs, binding, state and concurrency."""

import gc
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from support import assert_close, assert_same, build, f32, noise


@pytest.fixture(params=["cold", "warm"])
def double(request):
    """A warm program first tries its native fast path, so each case runs both ways."""
    model = og.Model()
    model.output("y", model.input("x", ("rows", 3)) * 2)
    program = model.compile()
    if request.param == "warm":
        program.run({"x": np.ones((2, 3), np.float32)})
    return program


X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize(
    "feed",
    [
        X.tolist(),
        X.astype(int).tolist(),
        X.astype(np.float64),
        X.astype(">f4"),
        np.asfortranarray(X),
        X[::-1, ::-1],
        np.broadcast_to(f32(4), (2, 3)),
        np.frombuffer(X.tobytes(), np.float32).reshape(2, 3),
        np.frombuffer(b"." + X.tobytes(), np.float32, offset=1).reshape(2, 3),
        np.zeros((0, 3)),
        X[:1],
        og.Tensor(X),
        memoryview(X),
    ],
)
def test_feeds_in_any_form(double, feed):
    assert_same(double.run({"x": feed})["y"], np.asarray(feed, np.float32) * 2)


def test_scalars_and_both_spellings_of_int64():
    model = og.Model()
    model.output("y", model.input("x", (), "int64") + 1)
    program = model.compile()
    for feed in (4, np.int8(4), np.array(4), np.array(4, np.longlong), np.uint64(4)):
        assert_same(program.run({"x": feed})["y"], np.array(5))


def test_outputs_come_in_the_order_given():
    model = og.Model()
    x = model.input("x", [1])
    for name in "zam":
        model.output(name, x)
    program = model.compile()
    assert list(program.run({"x": f32([1])})) == list(program.run({"x": f32([1])})) == list("zam")


def test_out_receives_the_result(double):
    for target in (np.empty_like(X), np.empty((3, 2), np.float32).T, og.Tensor(np.empty_like(X))):
        assert double.run({"x": X}, out={"y": target})["y"] is target
        assert_same(np.asarray(target), X * 2)


def test_out_may_overlap_a_feed():
    model, feeds = build(lambda x: x[::-1] + x, np.arange(5000.0))
    program = model.compile()
    program.run(feeds)
    program.run(feeds, out={"y0": feeds["x0"]})
    assert (feeds["x0"] == 4999).all()


@pytest.mark.parametrize("count", [3, 70])  # the executor sorts many, and tries each pair of few
def test_any_overlap_among_arrays_is_found(count):
    def results(x, z):
        return [z[k % 6 :][: k % 4] + x[k % 8] * (k + 2) for k in range(count)]

    random = np.random.default_rng(count)
    model, feeds = build(results, noise(8), noise(8))
    program, pool = model.compile(), np.empty(8 * count + 16, np.float32)
    for _ in range(150):
        starts = random.permutation(count + 2) * 8
        moved, onto = random.integers(count), random.choice([random.integers(count), -2, -1])
        starts[moved] = np.clip(starts[onto] + random.integers(-3, 8), 0, len(pool) - 8)
        out = {f"y{k}": pool[starts[k] :][: k % 4] for k in range(count)}
        for name, start in zip(feeds, starts[count:], strict=True):
            feeds[name] = pool[start:][:8]
        pool[:] = np.arange(len(pool))
        expected = [each.tolist() for each in results(*feeds.values())]
        written = [starts[k] + i for k in range(count) for i in range(k % 4)]
        if len(set(written)) < len(written):
            with pytest.raises(og.ArgumentError, match="not to share memory"):
                program.run(feeds, out=out)
        else:
            assert [each.tolist() for each in program.run(feeds, out=out).values()] == expected


def test_outputs_may_interleave():
    model, feeds = build(lambda x: (x + 1, x * 2), np.arange(3.0))
    both = np.zeros((3, 2))
    model.compile().run(feeds, out={"y0": both[:, 0], "y1": both[:, 1]})
    assert both.tolist() == [[1, 0], [2, 2], [3, 4]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_a_bound_program_follows_its_arrays(double, dtype, order):
    x, y = np.zeros((2, 3), dtype, order), np.zeros((2, 3), np.float32, order)
    bound = double.bind({"x": x}, out={"y": y})
    for value in (1, 7):
        x[...] = X * value
        double.run({"x": np.ones((50, 3))})
        assert bound.run()["y"] is y
        assert_same(y, X * value * 2)


def test_binding_never_writes_to_a_feed(double):
    frozen = X.copy()
    frozen.flags.writeable = False

    class Wrapper:
        def __array__(self, dtype=None, copy=None):
            return frozen

    assert_same(double.bind({"x": Wrapper()})()["y"], X * 2)


def test_a_bound_program_outlives_everything_else():
    bound = (
        build(lambda x: ops.relu(x @ np.eye(3)), X)[0]
        .compile(memory=og.MemoryManager())
        .bind({"x0": X})
    )
    gc.collect()
    assert_same(bound()["y0"], X)


def test_cancel_stops_a_run_between_steps():
    class Pause(og.Operation):
        def infer_shape(self, descs):
            return descs

        def reference(self, x):
            if not paused.is_set():
                paused.set()
                resumed.wait(30)
            return x

    paused, resumed = threading.Event(), threading.Event()
    model, feeds = build(lambda x: ops.relu(Pause()(x)), X)
    bound = model.compile().bind(feeds)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(bound.run)
        paused.wait(30)
        bound.cancel()
        resumed.set()
        with pytest.raises(og.ExecutionError, match=r"relu.*cancelled"):
            running.result()
    assert_same(bound.run()["y0"], X)


def test_profile_times_each_step():
    model, feeds = build(lambda x: ops.exp(x) @ x.T, X)
    names, seconds = zip(*model.compile().profile(feeds), strict=True)
    assert names == ("exp", "matmul")
    assert min(seconds) > 0


def layers():
    model = og.Model()
    x = model.input("x", ("rows", 64))
    for seed in range(3):
        x = ops.layer_norm(x + ops.gelu(x @ noise(64, 64, seed=seed)))
    model.output("y", x)
    return model


def test_a_warm_run_allocates_only_its_outputs():
    program, feeds = layers().compile(memory=og.MemoryManager()), {"x": noise(500, 64)}
    program.run(feeds)
    before = program.memory.stats()
    tracemalloc.start()
    y = program.run(feeds)["y"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert y.nbytes <= peak < y.nbytes + 2000
    assert program.memory.stats() == before


def test_a_large_output_is_reused_only_once_its_last_view_is_gone():
    model = og.Model()
    model.output("y", ops.broadcast_to(model.input("x", []), [3000, 3000]))
    program = model.compile()
    corner = program.run({"x": f32(1)})["y"][:2, :2]
    address = corner.ctypes.data
    second = program.run({"x": f32(2)})["y"]
    assert (corner.sum(), second.mean()) == (4, 2)
    del corner
    third = program.run({"x": f32(3)})["y"]
    assert (third.ctypes.data, third.mean(), second.mean()) == (address, 3, 2)


def test_shapes_share_one_arena_and_a_bounded_cache():
    program = layers().compile(memory=og.MemoryManager())
    weights = program.memory.stats().used
    for rows in [*range(200), 150, 151, 0]:
        program.run({"x": noise(rows, 64)})
    cache = program.plan_cache_info()
    assert (cache.hits, cache.misses, cache.currsize) == (0, 201, 128)
    largest = max(program.plan(rows=rows).arena_bytes for rows in range(200))
    assert program.memory.stats().used == weights + largest
    program.trim()
    assert program.memory.stats().used == weights


def test_shapes_that_come_back_run_in_the_arena_as_it_has_grown():
    model, weight = og.Model(), noise(8, 8)
    model.output("y", ops.exp(model.input("x", ("rows", 8))) @ weight)
    program = model.compile(memory=og.MemoryManager())
    for seed, rows in enumerate([2, 3, 2, 40_000, 3, 2, 40_000]):
        x = noise(rows, 8, seed=seed)
        assert_close(program.run({"x": x})["y"], np.exp(x.astype(np.float64)) @ weight, 1e-4)
    with pytest.raises(og.DTypeError, match="complex"):
        program.run({"x": np.ones((2, 8), np.complex64)})


def test_memory_returns_when_a_program_is_dropped():
    memory = og.MemoryManager()
    y = layers().compile(memory=memory).run({"x": noise(9, 64)})["y"]
    assert memory.stats().used == 0
    assert memory.trim() > 0
    assert np.isfinite(y).all()


@pytest.mark.parametrize("is_on", [False, True])
def test_compiling_leaves_the_collector_as_it_was(is_on):
    broken = og.Model()
    broken.output("y", ops.broadcast_to(broken.input("x", []), ["undefined"]))
    (gc.enable if is_on else gc.disable)()
    try:
        layers().compile()
        with pytest.raises(og.GraphError, match="undefined"):
            broken.compile()
        assert gc.isenabled() == is_on
    finally:
        gc.enable()


def test_many_threads_share_a_program():
    program = layers().compile(threads=2)
    feeds = [{"x": noise(rows, 64)} for rows in (1, 7, 300, 301)]
    expected = [program.run(feed)["y"].tobytes() for feed in feeds]
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda feed: program.run(feed)["y"].tobytes(), feeds * 200))
    assert found == expected * 200


def test_sizes_can_be_data_and_host_inputs_can_be_sizes():
    model = og.Model()
    x, keep = model.input("x", ["n"]), model.host_input("keep")
    model.output("head", x[:keep] / x.shape[0])
    model.output("grid", x.reshape(model.host_input("shape", 2)))
    program = model.compile()
    for keep, shape in [(2, [2, 3]), (5, np.array([6, 1]))]:
        outputs = program.run({"x": X.ravel(), "keep": keep, "shape": shape})
        assert_close(outputs["head"], X.ravel()[:keep] / 6)
        assert_same(outputs["grid"], X.reshape(shape))


def test_a_named_size_of_one_broadcasts():
    model = og.Model()
    x, y = model.input("x", ["m"]), model.input("y", ["n"])
    model.output("sum", x + y)
    model.output("spread", ops.broadcast_to(x, y.shape))
    outputs = model.compile().run({"x": [5], "y": [1, 2, 3]})
    assert [array.tolist() for array in outputs.values()] == [[6, 7, 8], [5, 5, 5]]


def cache_model():
    model = og.Model()
    cache = model.state("cache", ("batch", 4, 2))
    entry, position = model.input("entry", ("batch", 1, 2)), model.input("position", [1], "int64")
    written = ops.scatter(cache, position, entry, axis=1)
    model.update(cache, written)
    model.output("total", written.sum(1))
    return model


def test_a_cache_is_written_in_place_and_belongs_to_the_caller():
    program = cache_model().compile()
    assert {"copy", "copy_rows"}.isdisjoint(program.plan(batch=1).steps)
    first, second = program.new_state(batch=1), program.new_state(batch=1)
    for position in range(3):
        feeds = {"entry": f32([[[1, position]]]), "position": np.array([position])}
        total = program.run(feeds, state=first)["total"]
    assert total.tolist() == [[3, 3]]
    assert first["cache"].numpy().tolist() == [[[1, 0], [1, 1], [1, 2], [0, 0]]]
    assert program.run(feeds, state=second)["total"].tolist() == [[1, 2]]


def test_a_bad_position_leaves_the_cache_as_it_was():
    program = cache_model().compile()
    state = program.new_state(batch=1)
    with pytest.raises(og.ExecutionError, match="found 4"):
        program.run({"entry": [[[1, 1]]], "position": [4]}, state=state)
    assert not state["cache"].numpy().any()


def test_states_are_read_before_and_change_together():
    model = og.Model()
    a, b, c, fixed = (model.state(name, [3], "int64") for name in ("a", "b", "c", "fixed"))
    model.update(a, b)
    model.update(b, a[::-1])
    model.update(c, ops.scatter(c, [0], 9))
    model.output("old", c[1::-1])
    model.output("edited", ops.scatter(fixed, [1], 9))
    state = {name: np.arange(3) + 3 * i for i, name in enumerate(["a", "b", "c", "fixed"])}
    outputs = model.compile().run({}, state=state)
    assert [array.tolist() for array in outputs.values()] == [[7, 6], [9, 9, 11]]
    assert [a.tolist() for a in state.values()] == [[3, 4, 5], [2, 1, 0], [9, 7, 8], [9, 10, 11]]


def test_fusion_does_not_move_a_read_of_the_cache_after_its_write():
    model = og.Model()
    cache, key = model.state("cache", (4, 2)), model.input("key", [2])
    scores = cache @ key[:, None]
    model.update(cache, ops.scatter(cache, [0], key))
    model.output("y", scores * 0.5)
    assert {"copy", "copy_rows"}.isdisjoint(model.compile().plan().steps)


def test_weights_and_an_arena_that_fit_a_limit_together_do_fit():
    model = og.Model()
    model.output("y", (model.input("x", ["n", 256]) @ noise(256, 256)).sum(0))
    program = model.compile(memory=og.MemoryManager(limit=4 << 20))
    assert program.run({"x": np.zeros((3000, 256))})["y"].shape == (256,)
