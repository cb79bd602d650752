"""`opgraph bench` on a device."""

import re

import backends
import bench_support
from bench_support import OUTER, read_json, write_onnx
from opgraph.benchmarking import subject

bench = bench_support.bench

pytestmark = backends.only("ascend")

MIXED = """(double[N, 3] x) => (double[N, 2] y) <double[3, 2] w = {1, 2, 3, 4, 5, 6}> {
    negative = Neg(x)
    product = MatMul(negative, w)
    y = Exp(product)
}"""


def test_a_run_on_a_device_is_checked(bench, standin):
    ran = bench(write_onnx(), "--device", "/device:ASCEND:1", "--bs", "1,64", "--check")
    assert ran.out.startswith("ascend:1, full precision")
    assert [result["moved_nodes"] for result in ran.results] == [[], []]
    assert backends.count("ascend", "launch")


def test_the_device_gets_a_models_memory_back_before_the_next(bench, standin, monkeypatch):
    held, real = [], subject.load

    def load(*arguments, **options):
        held.append(standin.device_bytes())
        return real(*arguments, **options)

    monkeypatch.setattr(subject, "load", load)
    write_onnx(name="a.onnx"), write_onnx(name="b.onnx")
    bench(".", "--device", "ascend", "--bs", 4)
    assert held[1] <= held[0]


def test_soft_placement_lists_what_it_moves(bench):
    flags = ["--device", "ascend", "--bs", 4, "--check", "--profile"]
    ran = bench(write_onnx(MIXED), *flags, "--log_device_placement", "true")
    (result,) = ran.results
    (moved,) = result["moved_nodes"]
    assert "'product' (MatMul)" in moved["node"]
    assert ran.out.count(f"{moved['node']}: {moved['reason']}") == 1
    places = {"negative": "ascend:0", "product": "cpu:0", "y": "ascend:0"}
    assert {row["node"]: row["device"] for row in result["placement"]} == places
    assert re.search(r"product +MatMul +cpu:0", ran.out)
    events = read_json(result["profile"]["trace_path"])["traceEvents"]
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert {e["name"]: tracks[e["tid"]] for e in events if e["ph"] == "X"} == places

    (result,) = bench("model.onnx", *flags, "--allow_soft_placement", "no", status=1).results
    assert re.search("cannot run.*'product'.*--allow_soft_placement", result["error_core"])


def test_reduced_precision_is_named(bench):
    option = ["--option", "reduced_precision=true"]
    ran = bench(write_onnx(), "--device", "ascend", *option, "--bs", 4, "--check")
    assert ran.report["device"]["precision"] == "reduced (reduced_precision)"
    assert "reduced (reduced_precision)" in ran.out
    assert ran.results[0]["check"][0]["allowed"] == 0.01


def test_a_batch_too_large_for_the_device_is_refused_without_allocating(bench, standin):
    standin.set(capacity=standin.device_bytes(0) + (32 << 20))
    ran = bench(write_onnx(OUTER), "--device", "ascend", "--bs", "4096,8", status=1)
    assert re.search(r"does not fit on ascend:0.*arena 64", ran.results[0]["error_core"])
    assert ran.results[1]["status"] == "ok"
    assert {len(run.feeds["x"]) for run in ran.runs} == {8}


def test_a_fault_fails_one_batch_only(bench, standin):
    standin.fault_kernel(1)
    ran = bench(write_onnx(), "--device", "ascend", "--bs", "1,2", status=1)
    assert [result["status"] for result in ran.results] == ["failed", "ok"]


def test_an_absent_device_is_an_error(bench):
    ran = bench(write_onnx(), "--device", "ascend:99", "--strict", "false", status=1)
    assert "ascend:99" in ran.err
    assert ran.report is None
