"""`opgraph bench`: its flags, its report, and what it does with bad input."""

import itertools
import os
import re
import signal
import subprocess
import sys
import tracemalloc
from datetime import datetime
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
import scipy.stats

import bench_support
import opgraph as og
from bench_support import DENSE, OUTER, read_json, write_frozen, write_onnx, write_spec
from opgraph.benchmarking import report, subject, timing
from opgraph.runtime import host_memory
from opgraph.runtime.backend import backend_class, library_path
from opgraph.runtime.program import Program
from support import assert_close

bench = bench_support.bench


def statuses(ran):
    return [(result.get("batch_size"), result["status"]) for result in ran.results]


def test_the_defaults_and_the_report_are_the_original_runners(bench, tmp_path):
    ran = bench("--spec", write_spec())
    assert re.fullmatch(r"runner_out/\d{8}_\d{6}", str(ran.path.parent.relative_to(tmp_path)))
    defaults = {
        "bs": "1024",
        "unknown_dim": 1,
        "seed": 2026,
        "warmup": 3,
        "run_iters": 10,
        "strict": True,
        "allow_soft_placement": True,
        "log_device_placement": False,
        "musa_optimizer": True,
        "out_root": "runner_out",
        "pb": None,
        "device": "cpu",
    }
    assert defaults.items() <= ran.report["args"].items()
    counts = {"total_specs": 1, "bs_values": [1024], "total_runs": 1, "ok": 1, "failed": 0}
    assert ran.report["summary"] == {**counts, "complete": True}
    (result,) = ran.results
    shared = {"spec_path": str(tmp_path / "meta_graph_7.spec"), "pb_path": None}
    shared |= {"batch_size": 1024, "status": "ok", "error_core": None}
    assert (shared | {"num of outputs": 1, "error": None}).items() <= result.items()
    (output,) = result["outputs"]
    assert (output["name"], output["optype"], output["dtype"]) == ("y:0", "Mul", "float32")
    assert output["shape_in_graph"] == [None, 2]
    assert result["graph_dump"]["files"] == {}
    times = result["timing_ms"]
    assert (times["warmup"], times["run_iters"], len(times["all"])) == (3, 10, 10)
    averages = {"average_time_ms": times["average"], "trimmed_avg_ms": times["trimmed_avg"]}
    assert ran.report["average_time_summary"] == [{**shared, **averages, "timing_ms": times}]
    assert len(ran.runs) == 1 + 3 + 10
    assert str(ran.path) in ran.out
    assert ran.err == ""


def test_the_first_run_and_the_warm_up_stay_out_of_the_statistics(bench, monkeypatch):
    steady = [7, 1, 90, 3, 4, 12, 6, 2, 8, 30, 10]
    costs, clock, real = iter([500, 200, 100, *steady]), [0], Program.run

    def run(program, feeds):
        clock[0] += next(costs)
        return real(program, feeds)

    monkeypatch.setattr(Program, "run", run)
    monkeypatch.setattr(timing, "perf_counter", lambda: clock[0] / 1000)
    ran = bench(write_onnx(), "--bs", 50, "--warmup", 2, "--run_iters", 11)
    (result,) = ran.results
    expected = {"average": 173 / 11, "trimmed_avg": scipy.stats.trim_mean(steady, 0.1)}
    expected |= {"min": 1, "max": 90, "p50": 7, "p90": 30, "p95": 60, "all": steady}
    for name, value in expected.items():
        assert result["timing_ms"][name] == pytest.approx(value), name
    assert result["first_run_ms"] == pytest.approx(500)
    assert result["samples_per_second"] == pytest.approx(50 * 11 / 0.173)
    header, row = (line.split() for line in ran.out.split("\n\n")[2].splitlines())
    assert header[2:6] == ["first", "run", "average", "trimmed"]
    assert (row[0], row[2:5], row[10]) == ("50", ["500", "15.7", "9.11"], "3,179")


@pytest.mark.parametrize(
    "flags, batches, runs",
    [
        (["--bs", " 8, 1,8,32,"], [8, 1, 32], 14),
        (["--bs", 2, "--warmup", -1, "--run_iters", 0], [2], 2),
        (["--single", 4], [4], 5 * 24),
        (["--single", 4, "--repeat", 2, "--run_iters", 3], [4], 2 * 7),
        (["--all", "--repeat", 1], [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096], 24),
    ],
)
def test_batches_and_counts(bench, flags, batches, runs):
    ran = bench(write_onnx(), *flags)
    assert statuses(ran) == [(batch, "ok") for batch in batches]
    assert [len(run.feeds["x"]) for run in ran.runs] == np.repeat(batches, runs).tolist()
    assert [row["batch_size"] for row in ran.report["average_time_summary"]] == sorted(batches)


def test_repeats_are_averaged(bench):
    ran = bench(write_onnx(), "--single", 2, "--repeat", 3)
    times, repeats = ran.results[0]["timing_ms"], ran.results[0]["repeats_ms"]
    rounds = np.reshape(times["all"], (3, 20))
    assert [each["average"] for each in repeats] == pytest.approx(rounds.mean(1))
    assert times["trimmed_avg"] == pytest.approx(scipy.stats.trim_mean(rounds, 0.1, 1).mean())
    assert "averages of the repeats" in ran.out


@pytest.mark.parametrize("device", ["cpu:0", "/device:CPU:0", "/CPU:0"])
def test_the_cpu_takes_its_options_and_ignores_the_musa_plugin(bench, device):
    flags = ["--musa-plugin", "absent.so", "--convert_script", "absent.py", "--out_root", "a/b"]
    ran = bench(
        write_onnx(), "--device", device, "--threads", 1, "--option", "isa=baseline", *flags
    )
    found = ran.report["device"]
    assert (found["name"], found["precision"]) == ("cpu:0", "full")
    assert (found["properties"]["threads"], found["properties"]["isa"]) == (1, "baseline")
    assert ran.path.parents[1] == Path("a/b").absolute()


@pytest.mark.parametrize(
    "words, status", [("1 true T Yes y ON", 1), ("0 False f no N off", 0)], ids=["true", "false"]
)
def test_strict_takes_every_boolean_word(bench, words, status):
    Path("empty.onnx").touch()
    for word in words.split():
        assert bench("empty.onnx", "--strict", word, status=status).report["summary"]["failed"] == 1


@pytest.mark.parametrize(
    "flags, message",
    [
        ("", "one of MODEL, --spec and --spec_dir, found 0"),
        ("--spec model.onnx --spec_dir .", "found 2"),
        ("--spec absent.spec", "absent.spec does not exist"),
        ("--spec_dir empty", "under empty, found none"),
        ("--spec_dir . --pb model.onnx", "--pb only with one .spec"),
        ("--spec meta_graph_7.spec --pb absent.pb", "none at absent.pb"),
        ("model.onnx --bs 0", "batch sizes of 1 or more"),
        ("model.onnx --bs 1,x", "found '1,x'"),
        ("model.onnx --bs 1 --all", "at most one of"),
        ("model.onnx --seed -1", "0 or more for --seed"),
        ("model.onnx --repeat 0", "1 or more for --repeat"),
        ("model.onnx --device /device:TPU:0", "installed backend .* found 'tpu'"),
        ("model.onnx --option speed=9", "speed"),
        ("model.onnx --option name=x", "found .name"),
        ("model.onnx --option threads=1 --threads 2", "found ..threads"),
        ("model.onnx --option fallback=x", "options of the backend"),
        ("model.onnx --feeds model.onnx", "expected an .npz file"),
    ],
)
def test_a_bad_command_does_no_work_whatever_strict_says(bench, flags, message):
    write_onnx(), write_spec(), Path("empty").mkdir()
    ran = bench(*flags.split(), "--strict", "false", status=1)
    assert re.fullmatch(f"opgraph: error: .*{message}.*\n", ran.err)
    assert not Path("runner_out").exists()


@pytest.mark.parametrize("flags", ["--strict maybe", "--warmup x", "--size N", "--fast"])
def test_a_malformed_command_exits_with_2(bench, flags):
    with pytest.raises(SystemExit, match="2"):
        bench(write_onnx(), *flags.split())


def test_plugin_names_the_library_to_load(bench):
    def run(*flags):
        command = [sys.executable, "-m", "opgraph", "bench", write_onnx(), *flags]
        return subprocess.run(command, capture_output=True, text=True)

    Path("mine.so").symlink_to(library_path("cpu"))
    assert run("--plugin", "mine.so").returncode == 0
    (path,) = Path("runner_out").rglob("run_report.json")
    assert read_json(path)["device"]["library"] == str(Path("mine.so").absolute())
    failed = run("--device", "ascend", "--musa-plugin", "absent.so")
    assert failed.returncode == 1
    assert str(Path("absent.so").absolute()) in failed.stderr


@pytest.mark.parametrize("device", ["/device:MUSA:99", "musa:99", "99"])
def test_the_spellings_of_a_musa_card(bench, monkeypatch, device):
    def refuse(name, options):
        raise og.BackendError(f"{name} is absent")

    monkeypatch.setattr(report, "open_with_settings", refuse)
    assert "error: musa:99 is absent" in bench(write_onnx(), "--device", device, status=1).err


def test_variables_come_from_the_seed_and_it_says_so(bench):
    def weight(seed):
        ran = bench(write_spec(), "--bs", 1, "--seed", seed)
        assert f"1 variable(s) have no values, and were filled from --seed {seed}" in ran.out
        assert ran.results[0]["weights"]["variables_from_seed"] == 1
        return (ran.runs[0].outputs["y:0"] / ran.runs[0].feeds["x:0"]).tolist()

    assert weight(1) == weight(1)
    assert not np.allclose(weight(1), weight(2))


@pytest.mark.parametrize(
    "spec, frozen, flags",
    [
        ("a/meta_graph_7.spec", "a/frozen_graph_7.pb", []),
        ("a/META_7.SPEC", "a/frozen_graph_7.pb", []),
        ("a/META_8.SPEC", "other.pb", ["--pb", "other.pb"]),
        ("a/ranker.spec", "a/frozen_graph_ranker.pb", []),
        ("a/meta_graph_7.spec", "frozen_out/meta_graph_7/frozen_graph_7.pb", []),
        ("a/meta_graph_8.spec", "other.pb", ["--pb", "other.pb"]),
    ],
)
def test_a_frozen_graph_supplies_the_weights(bench, spec, frozen, flags):
    write_frozen("a/frozen_graph_8.pb", [9, 9]), write_frozen(frozen, [2, 5])
    ran = bench("--spec", write_spec(spec), "--bs", 3, *flags)
    assert_close(ran.runs[0].outputs["y:0"], ran.runs[0].feeds["x:0"] * [2, 5])
    (result,) = ran.results
    assert result["pb_path"] == str(Path(frozen).absolute())
    assert result["weights"] == {"seed": 2026, "variables_from_seed": 0, "variables_from_pb": 1}
    assert f"values from {result['pb_path']}" in ran.out


def test_a_frozen_graph_runs_alone_with_the_outputs_that_are_named(bench):
    frozen = write_frozen("frozen.pb", [2, 5])
    assert list(bench(frozen).runs[0].outputs) == ["y:0"]
    (run, *_) = bench(frozen, "--input", "x", "--output", "x", "--output", "y").runs
    assert list(run.outputs) == ["x:0", "y:0"]


def test_broken_files_do_not_stop_the_others(bench):
    write_spec("all/a/1.spec"), write_onnx(name="all/z.onnx")
    Path("all/b.spec").write_bytes(Path("all/a/1.spec").read_bytes()[:40])
    write_onnx("(float[N] x) => (float[N] y) { t = Foo(x)\n y = Bar(t) }", "all/c.onnx")
    ran = bench("--spec_dir", "all", "--bs", "1,2", status=1)
    names = [Path(result["spec_path"]).name for result in ran.results]
    assert names == ["1.spec", "1.spec", "b.spec", "c.onnx", "z.onnx", "z.onnx"]
    assert [ran.report["summary"][n] for n in ("total_specs", "ok", "failed")] == [4, 4, 2]
    for result in ran.results[2:4]:
        assert (result["status"], result["error_stage"]) == ("failed", "detect_or_convert_pb")
        assert "timing_ms" not in result
    for text in (ran.results[3]["error_core"], ran.out):
        assert "Foo" in text and "Bar" in text
    assert ran.err == "opgraph: error: 2 of 6 run(s) failed\n"


def test_a_folder_is_searched_in_any_case_and_without_the_metadata_of_macos(bench):
    write_spec("all/A.SPEC"), write_onnx(name="all/b.Onnx")
    Path("all/._A.spec").write_bytes(b"\0\5\x16\7")
    ran = bench("--spec_dir", "all", "--bs", 1, "--option", "threads=1")
    assert [Path(result["spec_path"]).name for result in ran.results] == ["A.SPEC", "b.Onnx"]


def test_even_an_unforeseen_error_is_only_one_result(bench, monkeypatch):
    monkeypatch.setattr(Program, "run", lambda *_: 1 / 0)
    ran = bench(write_onnx(), "--bs", "1,2", status=1)
    assert statuses(ran) == [(1, "failed"), (2, "failed")]
    assert ran.results[0]["error_stage"] == "run_inference"
    assert ran.results[0]["error"].startswith("Traceback")
    assert "batch 1, 2: failed: ZeroDivisionError" in ran.out


def test_ctrl_c_leaves_a_whole_report_and_so_would_a_kill(bench, monkeypatch):
    real, on_disk = Program.run, []

    def run(program, feeds):
        if len(feeds["x"]) == 2:
            on_disk.extend(map(read_json, Path("runner_out").glob("*/*")))
            os.kill(os.getpid(), signal.SIGINT)
        return real(program, feeds)

    monkeypatch.setattr(Program, "run", run)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        ran = bench(write_onnx(), "--bs", "1,2,3", status=130)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert statuses(ran) == [(1, "ok"), (2, "failed")]
    assert ran.results[1]["error_core"] == "interrupted"
    assert [each["results"] for each in on_disk] == [ran.results[:1]]
    assert not ran.report["summary"]["complete"]
    assert "samples/s" in ran.out


def test_runs_in_one_second_have_folders_of_their_own(bench, monkeypatch):
    monkeypatch.setattr(report, "datetime", type("", (), {"now": lambda: datetime(2026, 1, 2, 3)}))
    folders = [bench(write_onnx(), "--bs", 1).path.parent.name for _ in range(3)]
    assert folders == ["20260102_030000", "20260102_030000_2", "20260102_030000_3"]


def test_a_model_is_given_back_before_the_next_is_loaded(bench, monkeypatch):
    model = onnx.load(write_onnx(DENSE.replace("2] y", "M] y")))
    weight = onnx.numpy_helper.from_array(np.ones((3, 1 << 19), np.float32), "w")
    model.graph.initializer[0].CopyFrom(weight)
    for name in ("model.onnx", "next.onnx"):
        onnx.save(model, name)
    pool, held, real = og.Context().memory, [], subject.load

    def load(*arguments, **options):
        held.append((pool.stats().reserved, tracemalloc.get_traced_memory()[0]))
        return real(*arguments, **options)

    monkeypatch.setattr(subject, "load", load)
    monkeypatch.setattr(Program, "run", lambda *_: {})  # the fixture's would keep the outputs
    tracemalloc.start()
    try:
        ran = bench(".", "--bs", 1)
    finally:
        tracemalloc.stop()
    assert ran.results[0]["memory"]["pool_bytes"] >= 6 << 20
    assert all(np.subtract(held[1], held[0]) < 2 << 20)


def fake_system(monkeypatch, files):
    monkeypatch.setattr(host_memory, "ROOT", Path("system"))
    roomy = {"proc/meminfo": "MemAvailable: 99999999 kB", "proc/self/cgroup": "0::/"}
    for name, text in (roomy | files).items():
        Path("system", name).parent.mkdir(parents=True, exist_ok=True)
        Path("system", name).write_text(str(text))


SYSTEMS = {
    "machine": {"proc/meminfo": "MemTotal: 99999999 kB\nMemFree: 1 kB\nMemAvailable: 65536 kB"},
    "cgroup2": {
        "proc/self/cgroup": "0::/job/task",
        "sys/fs/cgroup/job/task/memory.max": "max",
        "sys/fs/cgroup/job/memory.max": 100 << 20,
        "sys/fs/cgroup/job/memory.current": 90 << 20,
        "sys/fs/cgroup/job/memory.stat": f"active_file {4 << 20}\ninactive_file {50 << 20}",
    },
    "cgroup1": {
        "proc/self/cgroup": "5:cpu:/\n4:memory:/outside",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": 100 << 20,
        "sys/fs/cgroup/memory/memory.usage_in_bytes": 40 << 20,
        "sys/fs/cgroup/memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {4 << 20}",
    },
}


@pytest.mark.parametrize("system", SYSTEMS)
def test_a_batch_that_cannot_fit_is_refused_before_memory_is_taken(bench, monkeypatch, system):
    fake_system(monkeypatch, SYSTEMS[system])
    ran = bench(write_onnx(OUTER), "--bs", f"8192,{2**24},8", status=1)
    assert statuses(ran) == [(8192, "failed"), (2**24, "failed"), (8, "ok")]
    assert re.search(r"on the host.*arena 256.* MiB.*found 64 MiB", ran.results[0]["error"])
    assert "feeds 192 MiB" in ran.results[1]["error"]
    assert {len(run.feeds["x"]) for run in ran.runs} == {8}


def test_the_reference_must_fit_too(bench, monkeypatch):
    fake_system(monkeypatch, {"proc/meminfo": "MemAvailable: 6000 kB"})
    bench(write_onnx(OUTER), "--bs", 1024)
    assert "reference's tensors 4" in bench("model.onnx", "--bs", 1024, "--check", status=1).out


@pytest.mark.parametrize("batch", [10**12, 10**15 - 1])
def test_an_absurd_batch_is_refused_on_this_machine(bench, batch):
    (result,) = bench(write_onnx(), "--bs", batch, status=1).results
    assert re.search("does not fit on the host|at most 2..48 bytes", result["error_core"])


def test_memory_is_reported_for_each_batch(bench):
    large, small = (r["memory"] for r in bench(write_onnx(OUTER), "--bs", "1024,8").results)
    assert (large["feed_bytes"], large["output_bytes"]) == (4096, 4096)
    assert large["arena_bytes"] >= 4 << 20
    assert large["pool_bytes"] - small["pool_bytes"] > 3 << 20
    assert large["peak_host_bytes"] >= large["host_bytes"] > large["arena_bytes"]


def test_check_compares_with_the_reference(bench, monkeypatch):
    ran = bench(write_onnx(), "--bs", 4, "--check")
    assert "outputs match the reference" in ran.out
    assert ran.results[0]["check"][0]["finite_values"] == 8
    real = Program.run
    for factor, error in ((1.01, pytest.approx(0.01, 1e-3)), (np.nan, None)):
        monkeypatch.setattr(Program, "run", lambda *a, by=factor: {"y": real(*a)["y"] * by})
        (result,) = bench("model.onnx", "--bs", 4, "--check", status=1).results
        assert (result["error_stage"], result["check"][0]["error"]) == ("check", error)
        assert "'y': expected a relative error up to 0.0001" in result["error_core"]


def test_nan_is_a_warning_and_no_proof_of_a_match(bench):
    text = "(float[N] x) => (float[N] y, float[N] z) { t = Neg(x)\n y = Log(t)\n z = Exp(t) }"
    ran = bench(write_onnx(text), "--bs", 5, "--check")
    assert ran.results[0]["non_finite"] == {"y": {"nan": 5, "infinite": 0, "size": 5}}
    assert "warning: outputs hold NaN: y\n" in ran.out
    assert "the check has no finite value to compare in y\n" in ran.out
    assert "warning:" not in bench(write_onnx(), "--check").out


def test_a_profile_and_a_trace_name_the_nodes(bench):
    write_onnx(name="a/model.onnx"), write_onnx(OUTER, "b/model.onnx")
    ran = bench(".", "--bs", 4, "--profile")
    first, second = (result["profile"] for result in ran.results)
    assert [step["nodes"] for step in read_json(first["steps_path"])] == [["product"], ["y"]]
    events = [e for e in read_json(second["trace_path"])["traceEvents"] if e["ph"] == "X"]
    assert [event["name"] for event in events] == ["square", "y"]
    assert events[1]["ts"] == events[0]["ts"] + events[0]["dur"]
    assert sum(e["dur"] for e in events) == pytest.approx(second["total_ms"] * 1e3, abs=0.01)
    assert "float32[4, 4]" in events[0]["args"]["signature"]
    assert re.search(r"% +matmul +square\n", ran.out)


def test_the_optimizer_can_be_turned_off(bench):
    write_onnx("(float[N] x) => (float[N] y) { t = Neg(x)\n y = Exp(t) }")
    for word, steps in (("true", 1), ("false", 2)):
        (result,) = bench("model.onnx", "--musa_optimizer", word, "--profile").results
        assert result["profile"]["steps"] == steps


def test_the_plot_puts_each_batch_in_its_place(bench, monkeypatch):
    clock, real = [0], Program.run

    def run(program, feeds):
        clock[0] += len(feeds["x"])
        return real(program, feeds)

    monkeypatch.setattr(Program, "run", run)
    monkeypatch.setattr(timing, "perf_counter", lambda: clock[0] / 1000)
    assert not bench(write_onnx(), "--bs", 1).path.with_name("latency.svg").exists()
    picture = ElementTree.parse(
        bench("model.onnx", "--bs", "100,1,10").path.with_name("latency.svg")
    )
    labels = {text.text: text.attrib for text in picture.findall(".//{*}text")}
    for point, batch in zip(picture.findall(".//{*}circle"), (1, 10, 100), strict=True):
        assert point.get("cx") == labels[str(batch)]["x"]
        assert float(point.get("cy")) == pytest.approx(float(labels[f"{batch} ms"]["y"]), abs=5)


def test_names_stay_text_and_a_terminal_gets_a_progress_line(bench, monkeypatch):
    model = onnx.load(write_onnx("(float[N] x) => (float[N] y) { t = Neg(x)\n y = Log(t) }"))
    model.graph.node[1].name = model.graph.node[1].output[0] = "<y>\x1b[31m"
    model.graph.output[0].name = "<y>\x1b[31m"
    onnx.save(model, name := "<a>\x1b[2J好.onnx")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    ran = bench(name, "--bs", "1,2", "--profile", "--log_device_placement", "on")
    lines = ran.err.split("\r\x1b[K")
    assert "0/14 [                    ] <a>\\x1b[2J好.onnx, batch 2: running" in lines
    assert lines[-1] == ""
    assert not any("\x1b" in text for text in itertools.chain(lines, [ran.out]))
    assert "<a>\\x1b" in "".join(
        ElementTree.parse(ran.path.with_name("latency.svg")).getroot().itertext()
    )


def test_every_precision_mode_but_the_first_is_called_reduced(bench, vendor):
    for number, mode in enumerate(backend_class(vendor).precision_modes.values()):
        options = [word for name, value in mode.items() for word in ("--option", f"{name}={value}")]
        ran = bench(write_onnx(), "--device", vendor, "--bs", 1, *options)
        expected = f"reduced ({', '.join(mode)})" if number else "full"
        assert ran.report["device"]["precision"] == expected


def test_a_precision_is_named_and_sets_the_limit_of_the_check(bench):
    ran = bench(write_onnx(OUTER), "--bs", 8, "--check", "--precision", "bfloat16")
    (check,) = ran.results[0]["check"]
    assert ran.out.startswith("cpu:0, bfloat16 precision")
    assert ran.report["device"]["precision"] == "bfloat16"
    assert 1e-4 < check["error"] < check["allowed"] == 5e-2
