"""The telemetry log's settings, its file, and the processes that write it."""

import json
import os
import resource
from collections import Counter

import numpy as np
import pytest

import opgraph as og
from backends import only
from broken_backends import Breaker
from opgraph import ops, telemetry
from plugins import Site
from support import assert_close, build, noise

X = noise(2, 8)
SCRIPT = """
import multiprocessing, os, sys
import numpy as np, opgraph as og
model = og.Model()
model.output("y", og.ops.exp(model.input("x", (2,))))
program = model.compile(sys.argv[1])
def run(): program.run({"x": np.ones(2, np.float32)})
run()
"""


@pytest.fixture(autouse=True)
def stopped():
    yield
    telemetry.stop()


@pytest.fixture
def run():
    model, feeds = build(ops.exp, X)
    program = model.compile()
    return lambda: assert_close(program.run(feeds)["y0"], np.exp(X))


def events_of(text):
    return [json.loads(line) for line in text.splitlines()]


def test_variables_start_a_log_that_forked_children_continue(tmp_path):
    forks = """
worker = multiprocessing.get_context("fork").Process(target=run)
worker.start(); worker.join()
if not (child := os.fork()):
    run(); run(); os._exit(0)
os.waitpid(child, 0)
run(); run()
"""
    variables = {"ENABLED": "true", "LOG_PATH": "log", "FLUSH_MS": 3_600_000}
    site = Site(tmp_path, **{f"OPGRAPH_TELEMETRY_{key}": v for key, v in variables.items()})
    done = site.python("-c", SCRIPT + forks, "cpu")
    events = events_of((tmp_path / "log").read_text())
    launches = Counter(e["process_id"] for e in events if e["event_type"] == "kernel_launch")
    assert sorted(launches.values()) == [1, 2, 3]
    closed = []
    for process, count in launches.items():
        own = [event for event in events if event["process_id"] == process]
        assert [event["correlation_id"] for event in own] == [*range(len(own))]
        assert {event["thread_id"] for event in own} == {process}
        if own[-1]["event_type"] == "telemetry_stop":
            assert f"Events logged: {len(own) - 1}, Events dropped: 0" in done.stderr
            closed.append(count)
    assert sorted(closed) == [1, 3]


@only("musa")[0]
def test_a_backends_variables_are_for_it_alone(vendor, tmp_path):
    site, prefix = Site(tmp_path, MUSA_TELEMETRY_ENABLED=1), "[MUSA_TELEMETRY] "
    assert site.python("-c", SCRIPT, "cpu").stderr == ""
    *lines, last = site.python("-c", SCRIPT, vendor).stderr.splitlines()
    events = [json.loads(line.removeprefix(prefix)) for line in lines if line.startswith(prefix)]
    assert last == f"[MUSA Telemetry] Shutdown. Events logged: {len(events) - 1}, Events dropped: 0"
    assert {"memcpy_h2d", "kernel_launch"} < {event["event_type"] for event in events}


def test_the_path_stderr_is_no_file(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    with telemetry.start("stderr"):
        pass
    assert capfd.readouterr().err.startswith('[OPGRAPH_TELEMETRY] {"timestamp_ns"')
    assert not os.listdir()


@pytest.mark.parametrize("name", ["missing/log", ".", "pipe"])
def test_an_unwritable_path_fails_at_once_and_ends_no_log(name, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    telemetry.start(tmp_path / "good")
    with pytest.raises(og.ArgumentError, match=f"log that can be written, found '{tmp_path}"):
        telemetry.start(tmp_path / name)
    assert telemetry.is_on()


def test_bad_variables_fail_the_first_compile(monkeypatch, tmp_path):
    monkeypatch.setenv("OPGRAPH_TELEMETRY_ENABLED", "1")
    monkeypatch.setenv("OPGRAPH_TELEMETRY_LOG_PATH", str(tmp_path))
    with pytest.raises(og.ArgumentError, match="Is a directory"):
        build(ops.exp, X)[0].compile()
    monkeypatch.setenv("OPGRAPH_TELEMETRY_BUFFER_SIZE", "many")
    with pytest.raises(og.ArgumentError, match="OPGRAPH_TELEMETRY_BUFFER_SIZE, found 'many'"):
        build(ops.exp, X)[0].compile()
    assert not telemetry.is_on()


def test_an_existing_log_is_kept_even_if_cut_off(tmp_path):
    log = tmp_path / "log"
    log.write_text('{"old": 1}\n{"cut')
    with telemetry.start(log):
        pass
    old, cut, first, *_ = log.read_text().splitlines()
    assert (old, cut, json.loads(first)["event_type"]) == ('{"old": 1}', '{"cut', "telemetry_start")


def test_a_full_disk_fails_no_run_and_is_counted(run, tmp_path, caplog):
    log, limits = tmp_path / "log", resource.getrlimit(resource.RLIMIT_FSIZE)
    telemetry.start(log)
    telemetry.flush()
    resource.setrlimit(resource.RLIMIT_FSIZE, (log.stat().st_size + 1000, limits[1]))
    try:
        for _ in range(5):
            run()
        telemetry.flush()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    run()
    logged, dropped = telemetry.stop()
    *lines, last = log.read_text().splitlines()
    whole = [json.loads(line) for line in lines if line.count("{") == line.count("}")]
    assert json.loads(last)["metadata"] == {"events_logged": logged, "events_dropped": dropped}
    assert len(whole) == logged
    assert dropped == whole[-1]["correlation_id"] + 1 - logged > 0
    assert f"dropped {dropped} event(s)" in caplog.text


def test_a_reader_that_stalls_and_leaves_holds_up_no_run(run, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    telemetry.start(tmp_path / "pipe", buffer_size=10)
    for _ in range(300):
        run()
    assert events_of(os.read(reader, 1 << 20).decode())[0]["event_type"] == "telemetry_start"
    os.close(reader)
    assert telemetry.stop().dropped > 300


def test_memory_that_a_kernel_takes_unreported_is_seen(vendor, standin, monkeypatch, tmp_path):
    breaker, taken = Breaker(monkeypatch, vendor), []
    breaker.kernels(lambda run, _: (taken.append(breaker.device.allocate(1 << 20)), run()))
    model, feeds = build(lambda x: ops.Exp()(x, name="greedy"), X)
    with telemetry.start(tmp_path / "log", watch_memory=True):
        model.compile(vendor, capture=False).run(feeds)
    for address in taken:
        breaker.device.release(address, 1 << 20)
    (change,) = (each for each in telemetry.events() if each["event_type"] == "device_memory")
    assert change["node_name"] == "greedy"
    assert change["metadata"]["taken_bytes"] >= 1 << 20
