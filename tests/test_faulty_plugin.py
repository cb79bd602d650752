"""Each planted fault is found and blamed on its node, and correct kernels raise no alarm."""

import json

import numpy as np
import onnx
import pytest

import llama_chat
import opgraph as og
import tiny_llama
import workloads
from broken_backends import Breaker
from faulty_plugin import Faulty
from llama_checkpoint import Checkpoint
from opgraph import ops
from opgraph.compiler.planner import Arena
from opgraph.runtime import plan
from opgraph.tracing.analysis import analyse
from opgraph.tracing.reader import Log
from support import assert_same, build, noise, run

X = noise(4, 8)
CHECKS = {"check_numerics": True, "memory_coloring": True}


def around(backend, fault):
    """The faulty node between sound ones. It can reach a tensor that has long been freed."""

    def function(x):
        large = ops.Exp()(ops.concat([x] * 64), name="large")
        kept = Faulty(backend, "remembers")(large, name="sound")
        small = ops.Tanh()(kept[:4], name="small")
        for _ in range(2):  # so that later tensors settle at the start of the arena
            small = Faulty(backend, "none")(small)
        return ops.sin(Faulty(backend, fault)(small, name="culprit"))

    return function


def findings(log, function, **options):
    model, feeds = build(function, X)
    with og.telemetry.start(log):
        program = model.compile(capture=False, **options)
        for _ in range(2):
            program.run(feeds)
    return [(each.kind, each.node) for each in analyse(Log(log)).findings]


def logged(log, event_type):
    events = map(json.loads, log.read_text().splitlines())
    return [event for event in events if event["event_type"] == event_type]


def test_a_nan(backend, tmp_path):
    log = tmp_path / "log"
    with pytest.raises(og.NumericsError, match=r"^node 'culprit'.* 1 of 32 .* at \[0, 1\]"):
        findings(log, around(backend, "nan"), backend=backend, check_numerics=True)
    (event,) = logged(log, "dirty_data_detected")
    (launch,) = (e for e in logged(log, "kernel_launch") if e["node_name"] == "culprit")
    assert (event["node_name"], event["memory_size"]) == ("culprit", X.nbytes)
    assert [event["tensor_id"]] == launch["output_tensor_ids"]
    assert [(f.kind, f.node) for f in analyse(Log(log)).findings] == [("dirty_data", "culprit")]


@pytest.mark.parametrize(
    "fault, kind, words",
    [
        ("writes_past", "Overrun", r"wrote byte \d+ of tensor 'culprit', which has 128 bytes"),
        ("writes_before", "Overrun", "wrote byte -4 of tensor 'culprit'"),
        ("writes_past_workspace", "Overrun", r"wrote byte \d+ of the workspace"),
        ("reads_past", "Overrun", r"read byte \d+ of tensor 'faulty_2'"),
        ("reads_remembered", "Use-After-Free", "read byte 8188 of tensor '.*', which was freed"),
        ("writes_remembered", "Use-After-Free", "wrote byte 8188 of tensor '.*', which was freed"),
        ("reads_workspace", "Unwritten-Read", "read byte 4 of the workspace"),
        ("stops_short", "Unwritten-Output", "had not written 1 of 32 values of tensor 'culprit'"),
        ("writes_input", "Stray-Access", "wrote byte 0 of tensor 'faulty_2'"),
    ],
)
def test_memory_corruption(backend, fault, kind, words, tmp_path):
    log, kernel = tmp_path / "log", r"the kernel of step \d+, faulty\(float32\[4, 8\]\).*"
    pattern = f"^node 'culprit' .*: {kind}: {kernel} {words}"
    with pytest.raises(og.MemoryCorruptionError, match=pattern):
        findings(log, around(backend, fault), backend=backend, memory_coloring=True)
    (event,) = logged(log, "memory_corruption")
    assert (event["node_name"], event["metadata"]["kind"]) == ("culprit", kind)


@pytest.mark.parametrize(
    "fault, kind, mended",
    [("leak", "leak", "releases"), ("missing_wait", "unordered_use", "waits")],
)
def test_what_the_log_shows(backend, fault, kind, mended, tmp_path):
    assert {*findings(tmp_path / "a", around(backend, fault), backend=backend)} == {
        (kind, "culprit")
    }
    assert findings(tmp_path / "b", around(backend, mended), backend=backend) == []


def test_a_checked_run_leaves_a_clean_log(backend, tmp_path):
    assert findings(tmp_path / "log", around(backend, "none"), backend=backend, **CHECKS) == []


@pytest.mark.parametrize(
    "fault, whose", [("writes_past", "output 'y0'"), ("writes_input", "input")]
)
def test_the_callers_arrays_are_guarded_and_spared(backend, fault, whose):
    x, memory = X.copy(), np.zeros(2 * X.size, np.float32)
    model, feeds = build(Faulty(backend, fault), x)
    out = {"y0": memory[: X.size].reshape(X.shape)}
    with pytest.raises(og.MemoryCorruptionError, match=f"wrote byte .* of {whose}"):
        model.compile(backend, memory_coloring=True).run(feeds, out=out)
    assert_same(x, X)
    assert not memory[X.size :].any()


def test_a_write_to_a_feed_that_the_step_does_not_use():
    def function(x):
        return Faulty("cpu", "writes_remembered")(Faulty("cpu", "remembers")(x) * 2, name="culprit")

    with pytest.raises(og.MemoryCorruptionError, match=r"'culprit'.*wrote byte 124 of input 'x0'"):
        run(function, X, memory_coloring=True)


def test_a_planner_that_reuses_memory_too_early(monkeypatch):
    monkeypatch.setattr(plan, "plan_arena", lambda lives: Arena([0] * len(lives), 1 << 16))
    model, feeds = build(lambda x: ((x @ noise(8, 8)) @ noise(8, 8)) @ noise(8, 8), X)
    with pytest.raises(og.MemoryCorruptionError, match=r"^node 'matmul_2'.*Unwritten-Read"):
        model.compile(memory_coloring=True).run(feeds)


def test_new_memory_holds_ab_and_freed_memory_cd(monkeypatch):
    outputs, seen = [], []

    def launch(run, buffers):
        outputs.append(buffers.output)
        seen.append([set(output.tobytes()) for output in outputs])
        run()

    Breaker(monkeypatch).kernels(launch)
    first, second, third = noise(8, 16), noise(16, 12), noise(12, 2)
    run(lambda x: x @ first @ second @ third, X, memory_coloring=True)
    assert seen[0] == [{0xAB}]
    assert (seen[4][0], seen[4][-1]) == ({0xCD}, {0xAB})  # each kernel runs twice


def test_a_pools_blocks_are_coloured_and_a_write_after_free_is_found(backend):
    context = og.Context(backend, memory_coloring=True)
    assert set(context.empty(og.TensorDesc((5,), "uint8")).numpy()) == {0xAB}
    pool, found = og.MemoryManager(backend, memory_coloring=True), np.zeros(100, np.uint8)
    for reuse in (lambda: pool.allocate_block(8), pool.trim):
        block = pool.allocate_block(100)
        address = pool.get_block_ptr(block)
        pool.free_block(block)
        pool.device.download(address, found)
        assert set(found) == {0xCD}
        pool.device.upload(address + 40, np.zeros(1, np.uint8))
        with pytest.raises(og.MemoryCorruptionError, match=f"Free: byte 40 of block {block} "):
            reuse()
        assert pool.stats().used == 0


@pytest.mark.parametrize("byte", [0xAB, 0xCD, 0xFD, 0xFF])
def test_data_that_holds_a_colour_is_no_alarm(backend, byte):
    x = np.full(X.nbytes, byte, np.uint8).view(np.float32).reshape(X.shape)
    copy = Faulty(backend, "none")
    found = run(lambda x: copy(copy(x).T), x, backend=backend, memory_coloring=True)
    assert found.tobytes() == x.tobytes()


@pytest.mark.parametrize(
    "workload",
    [
        lambda: workloads.norm_gelu(5, 48),
        lambda: workloads.deep(3, 32),
        lambda: workloads.ranker(3, features=4),
        lambda: workloads.ffn(3, 24, 40),
    ],
    ids=["normgelu", "deep", "ranker", "ffn"],
)
def test_workloads_raise_no_alarm(backend, workload, tmp_path):
    proto, feeds = workload()
    onnx.save(proto, tmp_path / "model.onnx")
    model = og.load(tmp_path / "model.onnx")
    checked, plain = model.compile(backend, **CHECKS), model.compile(backend)
    assert [*map(str, checked.graph.nodes)] == [*map(str, plain.graph.nodes)]
    for name, found in checked.run(feeds).items():
        assert_same(found, plain.run(feeds)[name])


def test_a_llama_raises_no_alarm(backend, tmp_path):
    folder, prompt = tiny_llama.write(tmp_path, np.float32), [5, 17, 3]
    program = llama_chat.build_model(Checkpoint(folder)).compile(backend, **CHECKS)
    assert list(llama_chat.generate(program, prompt, 2)) == tiny_llama.greedy(folder, prompt, 2)
