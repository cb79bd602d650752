"""`opgraph trace` on the logs of real runs: silent when they are right, and only then."""

import gc
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from opgraph.tracing.analysis import analyse
from opgraph.tracing.reader import Log
from support import noise


class OnHost(og.Operation):
    def infer_shape(self, inputs):
        return inputs

    def reference(self, x):
        return np.cumsum(x, 1)


def layers(has_host_step=False):
    model = og.Model("layers")
    x = model.input("x", ("rows", 16))
    total = model.state("total", (16,), "float32")
    hidden = ops.Matmul()(x, noise(16, 16), name="first")
    hidden = OnHost()(hidden) if has_host_step else hidden
    y = ops.softmax(hidden @ noise(16, 16, seed=1) + x)
    model.update(total, total + y.sum(0))
    model.output("y", y)
    return model


def exercise(backend, **options):
    """Every way to run, with new shapes, shared state, resident tensors, threads and a failure."""
    options["memory"] = og.MemoryManager(backend)
    feeds = [{"x": noise(rows, 16)} for rows in (2, 2, 2, 2, 300, 5)]
    for has_host_step in (False, True):
        program = layers(has_host_step).compile(backend, **options)
        shared = program.new_state()
        for each in feeds:
            program.run(each, state=shared)
        states = (shared, shared, program.new_state(), program.new_state())
        pending = [program.run_async(feeds[0], state=state, resident=True) for state in states]
        for run in reversed(pending):
            np.asarray(program.run({"x": run.wait()["y"]}, state=shared)["y"])
        bound = program.bind(feeds[0], state=shared)
        for _ in range(3):
            bound.run()
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda each, p=program: p.run(each, state=p.new_state()), feeds))
    model = og.Model("lookup")
    model.output("y", ops.Gather(0)(model.input("x", (4,)), model.input("i", (1,), "int64")))
    with pytest.raises(og.ExecutionError):
        model.compile(backend, **options).run({"x": noise(4), "i": np.array([9])})


def logged(path, function, *arguments, **options):
    with og.telemetry.start(path, buffer_size=10**6):
        function(*arguments, **options)
        gc.collect(1)
    return read(path)


def read(path):
    """Without the shared pools, in which other tests may have left holes."""
    events = list(Log(path))
    for each in events:
        if each["event_type"] == "segment_allocate" and "before_start" in each["metadata"]:
            each["event_type"] = "custom"
    return events


def assert_silent(events):
    result = analyse(events)
    assert (result.findings, result.dropped, result.failed_runs) == ([], 0, 1)
    rng = random.Random(0)
    for kind in result.events:
        assert analyse(each for each in events if each["event_type"] != kind).findings == [], kind
    for _ in range(10):
        start, length, cut = rng.randrange(len(events)), rng.randint(1, 50), rng.randrange(400)
        assert analyse(events[:start] + events[start + length : len(events) - cut]).findings == []


def test_correct_runs_on_the_cpu_raise_no_alarm(tmp_path):
    assert_silent(logged(tmp_path / "log", exercise, "cpu"))


@pytest.mark.parametrize("copy_stream", [False, True])
def test_correct_runs_on_a_device_raise_no_alarm(tmp_path, vendor, copy_stream):
    assert_silent(logged(tmp_path / "log", exercise, vendor, copy_stream=copy_stream))


@pytest.mark.parametrize(
    "lacks, kind", [("event_wait", "unordered_use"), ("event_record", "wait_without_record")]
)
def test_a_real_log_without_its_ordering_blames_the_reader(tmp_path, vendor, lacks, kind):
    program = layers().compile(vendor, copy_stream=True)
    events = logged(tmp_path / "log", program.run, {"x": noise(2, 16)}, state=program.new_state())
    next(each for each in events if each["event_type"] == lacks)["event_type"] = "custom"
    finding = analyse(events).findings[0]
    assert (finding.kind, finding.node) == (kind, "first")
    assert finding.location.startswith(__file__)


def test_a_pool_with_holes_agrees_with_its_own_figures(tmp_path):
    with og.telemetry.start(tmp_path / "log"):
        memory = og.MemoryManager()
        blocks = [memory.allocate_block(60_000) for _ in range(60)]
        for block in blocks[::2]:
            memory.free_block(block)
    stats, result = memory.stats(), analyse(read(tmp_path / "log"))
    share = 1 - stats.largest_free / (stats.reserved - stats.used)
    fragmentation, leak = result.findings
    assert f"is {share:.0%} fragmented" in fragmentation.message
    assert (leak.kind, leak.count) == ("leak", 30)


def test_a_block_that_is_older_than_the_log_is_no_leak(tmp_path):
    memory = og.MemoryManager()
    memory.allocate_block(100)
    events = logged(tmp_path / "log", memory.allocate_block, 5000)
    assert [(each.kind, each.count) for each in analyse(events).findings] == [("leak", 1)]
