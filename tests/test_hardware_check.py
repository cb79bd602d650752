"""The hardware check's control flow and verdicts. Every time here is made up."""

import json
import os
import sys
from argparse import Namespace
from functools import partial
from unittest import mock

import numpy as np
import pytest

import device_checks
import device_timings
import hardware_check
import opgraph as og
from device_checks import SANITIZERS, Outcome
from device_engines import COPY_BYTES, load_opgraph
from opgraph.testing import check_backend
from rounds import Contestant, WithdrawnError, save_workload, take_turns
from support import assert_close
from workloads import WORKLOADS

ONE_CASE = "--only=add/float32/ordinary"
CLEAN = "echo '========= ERROR SUMMARY: 0 errors'"
# The command that the tool wraps, on the CPU; and only the report that it would leave.
RUN_SUITE = f'{sys.executable} -m opgraph check-backend cpu "$report" {ONE_CASE}'
CONFORMS = """echo '{"verdict": "cuda:0 conforms: 1 passed"}' > "${report#*=}" """


@pytest.fixture
def run(tmp_path):
    def main(*arguments):
        path = tmp_path / "report.json"
        status = hardware_check.main([*arguments, f"--report={path}"])
        report = json.loads(path.read_text())
        return status, {check["name"]: check["status"] for check in report["checks"]}, report

    return main


@pytest.fixture
def install_sanitizer(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(script):
        program = tmp_path / "compute-sanitizer"
        find_report = "for word; do case $word in --report=*) report=$word;; esac; done"
        program.write_text(f"#!/bin/sh\nPATH={os.defpath}\n{find_report}\n{script}\n")
        program.chmod(0o755)

    return install


def test_steps_run_in_order_and_are_recorded(run):
    status, checks, report = run("cpu", ONE_CASE, "--steps", "sanitizers", "conformance", "build")
    assert status == 0
    assert [*checks.items()] == [
        ("doctor", "passed"),
        ("conformance", "passed"),
        ("sanitizers", "not run"),
    ]
    doctor, conformance, _ = (check["details"] for check in report["checks"])
    assert "cpu: usable" in doctor["output"]
    assert conformance["report"]["results"][0]["name"] == "add/float32/ordinary"
    assert {target["status"] for target in report["targets"]} == {"not measured"}


def test_a_suite_that_fails_fails_the_check(run):
    status, checks, _ = run("cpu", "--only=nothing", "--steps", "conformance")
    assert (status, checks) == (1, {"conformance": "failed"})


def test_nothing_runs_without_an_sdk(run, tmp_path, monkeypatch):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    status, checks, _ = run("ascend")
    assert (status, checks["doctor"]) == (1, "failed")
    assert checks.keys() <= {"build", "doctor"}


def test_a_library_older_than_its_source_is_built_again(tmp_path, monkeypatch):
    library, source = tmp_path / "_kernels.so", tmp_path / "csrc" / "kernel.cpp"
    source.parent.mkdir()

    class Card(og.VendorBackend):
        name, sdk, _installed_library = "card", mock.Mock(), staticmethod(lambda: library)

    monkeypatch.setattr(device_checks, "backend_class", lambda _: Card)
    monkeypatch.setattr(og, "get_include", lambda: tmp_path / "include")
    for path, modified, is_needed in [(source, 1, True), (library, 2, False), (source, 3, True)]:
        path.touch()
        os.utime(path, (modified, modified))
        assert device_checks.needs_build("card") == is_needed


def test_an_absent_sanitizer_is_no_pass(run, install_sanitizer):
    assert run("--steps", "sanitizers")[:2] == (1, dict.fromkeys(SANITIZERS, "not run"))


def test_each_tool_has_its_own_verdict(run, install_sanitizer):
    install_sanitizer(f"""case $2 in
        memcheck) {RUN_SUITE}; {CLEAN};;
        racecheck) {CONFORMS}; echo '========= RACECHECK SUMMARY: 2 hazards displayed';;
        synccheck) {CONFORMS}; echo '========= ERROR SUMMARY: 3 errors'; exit 1;;
        initcheck) echo '========= Error: Device not supported'; exit 1;;
    esac""")
    status, checks, report = run("--steps", "sanitizers")
    assert (status, [*checks.values()]) == (1, ["passed", "failed", "failed", "not run"])
    assert "3 errors" in report["checks"][2]["summary"]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (f"{CONFORMS}; {CLEAN}", "passed"),
        (f"{CONFORMS}; {CLEAN}; exit 1", "failed"),
        (CONFORMS, "failed"),
        (CLEAN, "failed"),
    ],
    ids=["clean", "status", "no summary", "no suite"],
)
def test_a_pass_needs_the_word_of_tool_and_suite(run, install_sanitizer, script, expected):
    install_sanitizer(script)
    status, checks, _ = run("--steps", "sanitizers")
    assert (status, checks) == (expected == "failed", dict.fromkeys(SANITIZERS, expected))


def test_a_sanitizer_that_is_cut_off_is_no_pass(run, install_sanitizer):
    install_sanitizer("sleep 600")
    _, checks, _ = run("--steps", "sanitizers", "--sanitizer-limit=1")
    assert checks == dict.fromkeys(SANITIZERS, "not run")


def test_the_sanitizers_patterns_select_checks():
    assert check_backend("cpu", only={only for tool in SANITIZERS.values() for only in tool}).passed


def test_a_stand_in_is_not_timed(run, vendor, standin):
    status, checks, report = run(vendor, "--steps", "timings")
    assert (status, checks) == (1, {"timings": "not run"})
    assert "stand-in" in report["checks"][0]["summary"]


def test_minilm_is_skipped_when_it_cannot_be_downloaded(run, monkeypatch):
    monkeypatch.setattr(device_timings, "download_minilm", mock.Mock(side_effect=OSError("away")))
    _, checks, report = run("cpu", "--steps", "timings", "--workloads", "minilm-1x16")
    assert checks == {"minilm-1x16": "not run"}
    assert "--minilm" in report["checks"][0]["summary"]


@pytest.mark.parametrize(
    ("factor", "expected"), [(1, "passed"), (1.001, "failed"), (np.nan, "failed")]
)
def test_a_wrong_result_gets_no_time(vendor, tmp_path, factor, expected):
    path = tmp_path / "gelu.onnx"
    save_workload(path, *WORKLOADS["gelu-2x2"]())
    with mock.patch.dict(os.environ):
        tasks = load_opgraph(vendor, path, with_copy=False)
    contestant = mock.Mock(tasks=[*tasks], rounds={mode: [1.0] * 3 for mode in tasks})
    contestant.results = lambda mode: [output * factor for output in tasks[mode].results()]
    options = Namespace(rounds=3, seconds=1)
    outcome = device_timings.measure("gelu-2x2", path, {"opgraph": contestant}, options)
    assert outcome.status == expected
    assert any(device_timings.timing_rows([outcome])) == (expected == "passed")


def test_a_missed_target_is_reported_and_is_no_failure(run, monkeypatch, capsys):
    def timed(name, ours, eager, **copy):
        rounds = {
            engine: {"resident": [seconds] * 3, "numpy": [9.0] * 3, **copy}
            for engine, seconds in [("opgraph", ours), ("eager", eager)]
        }
        return Outcome(name, "passed", "", {"bytes": COPY_BYTES, "rounds": rounds})

    outcomes = [
        timed("gelu-4096x4096", 1.0, 1.0, copy=[1.8] * 3),
        timed("deep-250x32", 1.0, 2.0),
        timed("ranker-1", 2.0, 3.0),
    ]
    monkeypatch.setitem(hardware_check.STEPS, "timings", lambda _: outcomes)
    status, _, report = run("--steps", "timings")
    assert status == 0
    assert [(target["found"], target["status"]) for target in report["targets"]] == [
        (pytest.approx(0.9), "met"),
        (2.0, "met"),
        (1.5, "missed"),
        (None, "not measured"),
    ]
    assert "3e+03 ms, 1.50x" in capsys.readouterr().out


def test_turns_rotate():
    log = mock.Mock()
    log.a.tasks, log.b.tasks = ["x", "y"], ["z"]
    take_turns([log.a, log.b], 3, 1.0)
    assert "".join(call.args[0] for call in log.mock_calls) == "xyz" + "yzx" + "zxy"


@pytest.mark.parametrize(
    ("load", "reason"), [(partial(int, "x"), "ValueError"), (partial(os._exit, 3), "ended with 3")]
)
def test_a_contestant_that_fails_says_why(load, reason):
    contestant = Contestant(load)
    with pytest.raises(WithdrawnError, match=reason):
        contestant.wait_until_loaded()
    contestant.close()


@pytest.mark.parametrize("name", ["normgelu-1024x768", "ranker-1", "ffn-1", "minilm-1x16"])
def test_torch_forms_match_and_use_the_fused_calls(name):
    torch = pytest.importorskip("torch")
    from torch_form import torch_form

    model, feeds = WORKLOADS[name]()
    module = torch_form(model, feeds)
    found = module([torch.from_numpy(feed) for feed in feeds.values()])
    for output, expected in zip(found, og.load(model).compile().run(feeds).values(), strict=True):
        assert_close(output.numpy(), expected, 1e-4)
    assert not [part for part in ("erf", "mean", "matmul", "softmax") if part in module.code]
