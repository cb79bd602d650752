"""What the telemetry log says of each way to run."""

import gc
import json
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opgraph as og
from broken_backends import Breaker
from custom_op import Median
from opgraph import ops, telemetry
from opgraph.cli import main
from opgraph.tracing.analysis import analyse
from opgraph.tracing.reader import Log
from support import build, noise

X, W = noise(2, 8), noise(8, 8)
ALWAYS = {"timestamp_ns", "event_type", "correlation_id", "device_id", "stream_id", "thread_id"}


@pytest.fixture
def log(tmp_path):
    yield tmp_path / "log.jsonl"
    telemetry.stop()


def read(log):
    """Its events, once they are known to be numbered, in order of time, and counted."""
    events = [json.loads(line) for line in log.read_text().splitlines()]
    assert all(event.keys() >= ALWAYS for event in events)
    assert [event["correlation_id"] for event in events] == [*range(len(events))]
    times = [event["timestamp_ns"] for event in events]
    assert times == sorted(times)
    assert events[-1]["metadata"]["events_logged"] == len(events) - 1
    assert_tensors_live_when_used(events)
    return events


def assert_tensors_live_when_used(events):
    live, seen = {}, set()
    for event in events:
        if event["event_type"] == "tensor_allocate":
            assert event["tensor_id"] not in seen
            seen.add(event["tensor_id"])
            live[event["tensor_id"]] = event
        elif event["event_type"] == "tensor_free":
            assert live.pop(event["tensor_id"])["memory_addr"] == event["memory_addr"]
        elif event["event_type"] == "kernel_launch":
            assert live.keys() >= {*event["input_tensor_ids"], *event["output_tensor_ids"]}
    assert [event for event in live.values() if "run_id" in event] == []


def of(events, event_type, **metadata):
    kind = (event for event in events if event["event_type"] == event_type)
    return [event for event in kind if metadata.items() <= event.get("metadata", {}).items()]


def two_layers(names=("first", "second")):
    model = og.Model("layers")
    hidden = ops.Matmul()(model.input("x", X.shape), W, name=names[0])
    model.output("y", ops.Matmul()(hidden, W + 1, name=names[1]))
    return model


def test_a_run_names_its_nodes_and_tensors(log):
    program, y = two_layers().compile(), np.empty_like(X)
    program.run({"x": X})  # so that the log starts under the fast path
    with telemetry.start(log):
        program.run({"x": X}, out={"y": y})
    events = read(log)
    tensors = {event["tensor_id"]: event for event in of(events, "tensor_allocate")}
    first, second = of(events, "kernel_launch")
    assert [(each["node_name"], each["op_name"]) for each in (first, second)] == [
        ("first", "matmul"),
        ("second", "matmul"),
    ]
    assert first["metadata"]["location"].startswith(__file__)
    feed, weight = map(tensors.get, first["input_tensor_ids"])
    assert (feed["memory_addr"], feed["memory_size"]) == (hex(X.ctypes.data), X.nbytes)
    assert (feed["node_name"], weight["metadata"]["role"]) == ("x", "weight")
    assert first["output_tensor_ids"] == second["input_tensor_ids"][:1]
    assert tensors[second["output_tensor_ids"][0]]["memory_addr"] == hex(y.ctypes.data)
    hidden = tensors[first["output_tensor_ids"][0]]
    assert hidden["metadata"]["desc"] == "float32[2, 8]"
    address = int(hidden["memory_addr"], 16)
    assert any(
        0 <= address - int(block["memory_addr"], 16) < block["memory_size"]
        for block in of(events, "block_allocate", purpose="arena")
    )


WAYS = {
    "run": lambda program: lambda: program.run({"x": X}),
    "bind": lambda program: program.bind({"x": X}).run,
    "timed": lambda program: program.bind({"x": X}).time,
    "queued": lambda program: lambda: program.run_async({"x": X}).wait(),
    "resident": lambda program: lambda: program.run({"x": X}, resident=True),
    "profile": lambda program: lambda: program.profile({"x": X}),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_run_is_logged(backend, way, log):
    run = WAYS[way](two_layers().compile(backend))
    run()
    with telemetry.start(log):
        for _ in range(3):
            run()
    events = read(log)
    assert [event["node_name"] for event in of(events, "kernel_launch")] == ["first", "second"] * 3
    assert len(of(events, "run_end", status="ok")) == 3
    assert len(of(events, "memcpy_h2d")) == (0 if backend == "cpu" else 3)
    assert not {each.kind for each in analyse(Log(log)).findings} - {"fragmentation"}


def test_a_replay_lists_its_kernels(vendor, log):
    bound = two_layers().compile(vendor, capture=True).bind({"x": X})
    with telemetry.start(log):
        captured = [bound.run() and bound.is_captured for _ in range(3)]
    events = read(log)
    assert len(of(events, "graph_replay")) == sum(captured) > 0
    assert len(of(events, "kernel_launch")) == 6


def test_a_copy_stream_is_ordered_by_events(vendor, log):
    program = two_layers().compile(vendor, copy_stream=True, capture=False)
    with telemetry.start(log):
        program.run({"x": X})
        program.trim()
        gc.collect(1)
    events = read(log)
    kinds = ("memcpy_h2d", "event_record", "event_wait", "kernel_launch", "memcpy_d2h")
    queued = [event for event in events if event["event_type"] in kinds]
    copy, compute = queued[0]["stream_id"], queued[3]["stream_id"]
    assert copy != compute
    assert [(each["event_type"], each["stream_id"]) for each in queued] == [
        ("memcpy_h2d", copy),
        ("event_record", copy),
        ("event_wait", compute),
        ("kernel_launch", compute),
        ("kernel_launch", compute),
        ("event_record", compute),
        ("event_wait", copy),
        ("memcpy_d2h", copy),
    ]
    assert [each["source_stream_id"] for each in of(events, "event_wait")] == [copy, compute]
    handles = {each["event_handle"] for each in of(events, "event_record")}
    assert handles <= {each["event_handle"] for each in of(events, "event_destroy")}
    (output,) = of(events, "tensor_allocate", role="output")
    assert queued[-1]["metadata"]["src_addr"] == output["memory_addr"]


def test_a_tensor_keeps_its_id_through_copies_and_runs(vendor, log):
    program = two_layers().compile(vendor)
    with telemetry.start(log):
        tensor, twin = (og.Tensor(X).to(vendor) for _ in range(2))
        address = tensor.data_ptr
        twin.copy_from(tensor)
        program.run({"x": tensor})
        tensor.numpy()
        del tensor
    made = of(read(log), "tensor_allocate", role="tensor")
    *_, own = (event["tensor_id"] for event in made if event["memory_addr"] == hex(address))
    assert [event["event_type"] for event in telemetry.backtrace_by_tensor_id(own)][::-1] == [
        "tensor_allocate",
        "memcpy_h2d",
        "memcpy_d2d",
        "kernel_launch",
        "memcpy_d2h",
        "tensor_free",
    ]


def test_a_state_keeps_its_id(backend, log):
    model = og.Model()
    total = model.state("total", X.shape)
    model.update(total, total + model.input("x", X.shape))
    model.output("y", total * 2)
    program = model.compile(backend)
    state, plain = program.new_state(), {"total": np.zeros_like(X)}
    with telemetry.start(log):
        for each in (state, state, plain):
            program.run({"x": X}, state=each)
    events, address = read(log), hex(state["total"].data_ptr)
    (made,) = (each for each in of(events, "tensor_allocate") if each["memory_addr"] == address)
    writers = [
        e for e in of(events, "kernel_launch") if made["tensor_id"] in e["output_tensor_ids"]
    ]
    assert len({event["run_id"] for event in writers}) == 2
    assert len(of(events, "tensor_allocate", role="state")) == 1


def test_the_atb_level_and_its_blocks(backend, log):
    with telemetry.start(log):
        memory = og.MemoryManager(backend)
        block = memory.allocate_block(1000)
        address = hex(memory.get_block_ptr(block))
        context = og.Context(backend, memory=memory)
        context.forward(ops.Matmul(), [context.tensor(X), context.tensor(W)])
        memory.free_block(block)
        del context, memory
        gc.collect(1)
    events = read(log)
    assert [event["op_name"] for event in of(events, "kernel_launch")] == ["matmul"]
    freed = of(events, "block_free", purpose="user")[-1]
    assert freed["memory_addr"] == address
    assert of(events, "segment_allocate", pool=freed["metadata"]["pool"])


def test_host_steps(backend, log):
    model, feeds = build(lambda x: Median()(ops.exp(Median()(x) + x)), X)
    with telemetry.start(log):
        model.compile(backend).run(feeds)
    events = read(log)
    on_host = [each["metadata"].get("host", False) for each in of(events, "kernel_launch")]
    assert (on_host[0], on_host[-1], sum(on_host)) == (True, True, 2)
    assert len(of(events, "run_begin")) == len(of(events, "run_end", status="ok")) == 1


@pytest.mark.parametrize("precision", ["default", "bfloat16"])
def test_a_run_names_its_precision(log, precision):
    model, feeds = build(ops.exp, X)
    with telemetry.start(log):
        model.compile(precision=precision).run(feeds)
    (begin,) = of(read(log), "run_begin")
    assert begin["metadata"]["arithmetic"] == f"{precision} precision"


class Refuses(Median):
    def reference(self, x):
        raise KeyboardInterrupt


@pytest.mark.parametrize(
    "function, error",
    [
        (lambda x, i: ops.exp(ops.gather(x @ W, i)) @ W, og.ExecutionError),
        (lambda x, i: Refuses()(x @ W) + ops.gather(x, i), KeyboardInterrupt),
    ],
)
def test_a_failed_run_is_on_disk_and_frees_its_tensors(backend, function, error, log):
    model, feeds = build(function, X, np.array([7]))
    telemetry.start(log, flush_ms=3_600_000)
    with pytest.raises(error):
        model.compile(backend).run(feeds)
    assert of(map(json.loads, log.read_text().splitlines()), "run_end", status="failed")
    telemetry.stop()
    read(log)


@pytest.mark.parametrize("is_last", [False, True])
def test_an_alarm_fails_its_run_on_disk_and_is_reported_in_lines(backend, is_last, log, capsys):
    model, feeds = build(lambda x: ops.log(-abs(x)) if is_last else ops.log(-abs(x)) @ W, X)
    telemetry.start(log, flush_ms=3_600_000)
    with pytest.raises(og.NumericsError) as raised:
        model.compile(backend, check_numerics=True).run(feeds)
    assert of(map(json.loads, log.read_text().splitlines()), "run_end", status="failed")
    assert main(["trace", str(log)]) == 3
    printed = capsys.readouterr().out
    assert "Findings: 1\n" in printed and textwrap.indent(str(raised.value), "    ") in printed


def test_a_failed_verification_is_on_disk(log, monkeypatch):
    Breaker(monkeypatch).kernels(lambda run, buffers: (run(), buffers.output.fill(0)))
    model, feeds = build(ops.exp, X)
    telemetry.start(log, flush_ms=3_600_000)
    with pytest.raises(og.VerificationError):
        model.compile(verify=True).run(feeds)
    assert of(map(json.loads, log.read_text().splitlines()), "run_end")


@pytest.mark.parametrize("buffer_size", [300, 10_000])
def test_threads_lose_and_mix_nothing(buffer_size, log):
    program = two_layers().compile()
    with telemetry.start(log, buffer_size=buffer_size), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: program.run({"x": X}), range(1000)))
    runs = {}
    for event in of(read(log), "kernel_launch"):
        runs.setdefault((event["run_id"], event["thread_id"]), []).append(event["node_name"])
    assert [*runs.values()] == [["first", "second"]] * 1000


def test_a_program_may_be_dropped_before_its_events_are_written(log):
    with telemetry.start(log, flush_ms=3_600_000):
        for _ in range(3):
            build(ops.exp, X)[0].compile().run({"x0": X})
            gc.collect(1)
    assert len(of(read(log), "kernel_launch")) == 3


def test_backtraces_over_a_bounded_history(log):
    program = two_layers().compile()
    with telemetry.start(log, buffer_size=200):
        for _ in range(1500):  # more than the ring holds
            program.run({"x": X})
        start = time.monotonic_ns()
        program.run({"x": X})
        end = time.monotonic_ns()
    events = read(log)
    assert telemetry.events() == events[-200:]
    last_run = telemetry.backtrace_by_time(start, end)
    assert (last_run[0], last_run[-1]) == (of(events, "run_begin")[-1], of(events, "run_end")[-1])
    inside = telemetry.backtrace_by_address(X.ctypes.data + X.nbytes - 1, 3)
    assert [each.get("node_name") for each in inside] == [None, "first", "x"]


def test_names_stay_text(log):
    names = ('a "quote" \\ \n</script>', "\x01\x02" + "\0" * 12 + "%s 层 \udc80")
    with telemetry.start(log):
        two_layers(names).compile().run({"x": X})
    assert tuple(event["node_name"] for event in of(read(log), "kernel_launch")) == names


def test_stacks_are_those_of_each_run(log):
    bound = two_layers().compile().bind({"x": X})
    with telemetry.start(log, stack_trace=True):
        bound.run()
        bound.run()
    first, second = (each["metadata"]["stack"][-1] for each in of(read(log), "run_begin"))
    assert first != second
    assert first.startswith(__file__)
    assert second.endswith("in test_stacks_are_those_of_each_run")
