"""The shipped conformance suite passes sound backends, and says what ails broken ones."""

import functools
import json
import operator
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import opgraph as og
from broken_backends import Breaker
from opgraph import ops
from opgraph.cli import main
from opgraph.runtime._native import ffi, lib
from opgraph.testing import check_backend
from opgraph.testing.table import ROWS
from opgraph_cpu import CpuBackend

ADD = "add/float32/ordinary"
ABSTRACT = {
    "ArgExtreme",
    "CacheWrite",
    "Binary",
    "ByElement",
    "Comparison",
    "Elementwise",
    "Indexed",
    "Norm",
    "PlanConstant",
}
ABSTRACT |= {"Reduction", "SameType", "Scan", "View", "_Product"}


@pytest.fixture
def breaker(monkeypatch):
    return Breaker(monkeypatch)


def assert_fails(name, says, backend="cpu"):
    report = check_backend(backend, only=name)
    assert [(result.name, result.status) for result in report.results] == [(name, "failed")]
    assert re.search(says, report.results[0].detail), report.results[0].detail
    assert not report.passed


def test_the_cpu_conforms(isa):
    report = check_backend("cpu", isa=isa)
    assert report.passed, str(report)
    assert {result.status for result in report.results} == {"passed", "not offered"}
    assert max(map(len, str(report).splitlines())) <= 100


def subclasses(kind):
    return {each for child in kind.__subclasses__() for each in (child, *subclasses(child))}


def test_every_operation_has_a_row():
    used = {"GraphOperation", "CopyRows"}  # spliced away by "nested"; scheduled for "concat"
    used |= {"WindowProduct", "ByteMatmul"}  # made of float cases of "conv"; by `matmul_integer`
    for row in ROWS:
        model, _ = next(row.cases()).build()
        for graph in (model.graph, model.compile().graph):
            used |= {type(node.operation).__name__ for node in graph.nodes}
    built_in = {
        kind.__name__
        for kind in subclasses(og.Operation)
        if kind.__module__.startswith("opgraph.ops.") and not kind.has_effects  # no backend's job
    }
    assert built_in - ABSTRACT - used == set()


def test_cases_have_names_of_their_own():
    names = [case.name for row in ROWS for case in row.cases()]
    assert len(set(names)) == len(names)


def product(a, b):
    """The CPU's product, as another class than Matmul."""
    return ops.FusedMatmul(ops.Matmul(), ops.Fused((), (0,)), 0)(a, b)


def with_fraction_bits(x, count):
    dropped = 23 - count
    rounded = (ops.bitcast(x, "int32") + (1 << dropped - 1)) & -(1 << dropped)
    return ops.bitcast(rounded, "float32")


def term_by_term(a, b, dtype):
    terms = (a[:, k, None].astype(dtype) * b[k].astype(dtype) for k in range(a.shape[1]))
    return functools.reduce(operator.add, terms).astype(a.dtype)


def through(dtype, function):
    return lambda *inputs: function(*(x.astype(dtype) for x in inputs)).astype(inputs[0].dtype)


def total(x):
    return ops.cumsum(x)[..., -1:]


def squares_first(x, weight, bias):
    mean = x.mean(-1, keepdims=True)
    return (x - mean) * ops.rsqrt((x * x).mean(-1, keepdims=True) - mean * mean) * weight + bias


WRONG_ARITHMETIC = [
    ("subtract/float32/ordinary", ops.Subtract, lambda a, b: b + -a),
    ("subtract/int64/awkward", ops.Subtract, through("float64", lambda a, b: a + -b)),
    ("sum/int32/ordinary", ops.Sum, through("float32", total)),
    ("relu/float32/awkward", ops.Relu, lambda x: ops.where(x > 0, x, 0)),
    ("round/float16/awkward", ops.Round, lambda x: ops.floor(x + 0.5)),
    ("sigmoid/float32/awkward", ops.Sigmoid, lambda x: ops.tanh(x / 2) / 2 + 0.5),
    ("exp/float64/ordinary", ops.Exp, through("float32", lambda x: ops.expm1(x) + 1)),
    ("layer_norm/float32/large_mean", ops.LayerNorm, squares_first),
    *(
        (f"gelu/{dtype}/ordinary", ops.Gelu, through("float32", lambda x: x * tanh_gate(x)))
        for dtype in ("float32", "float16", "bfloat16")
    ),
    *(
        (
            "matmul/float32/square",
            ops.Matmul,
            lambda *ab, bits=bits: product(*(with_fraction_bits(x, bits) for x in ab)),
        )
        for bits in (10, 13)
    ),
    *(
        (f"matmul/{dtype}/ordinary", ops.Matmul, functools.partial(term_by_term, dtype=dtype))
        for dtype in ("float16", "bfloat16")
    ),
]


def tanh_gate(x):
    return ops.sigmoid(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x * x * x))


@pytest.mark.parametrize("name, kind, function", WRONG_ARITHMETIC)
def test_wrong_arithmetic_fails(breaker, name, kind, function):
    breaker.compute(kind, function)
    assert_fails(name, r"^on \w+\[.*: y0\[[\d, ]+\]: expected .*, found .* elements are wrong")


@pytest.mark.parametrize(
    "only, kind, function",
    [
        (
            ["matmul/*float16/square", "matmul/float32/square"],
            ops.Matmul,
            functools.partial(term_by_term, dtype="float32"),
        ),
        ("sigmoid/float32", ops.Sigmoid, lambda x: 1 / (1 + ops.exp(-x))),
        ("gelu/float32", ops.Gelu, lambda x: x * (0.5 + 0.5 * ops.erf(x * 0.5**0.5))),
    ],
)
def test_other_honest_arithmetic_passes(breaker, only, kind, function):
    breaker.compute(kind, function)
    report = check_backend("cpu", only=only)
    assert {result.status for result in report.results} == {"passed"}, str(report)


def zeroing(pick):
    def launch(run, buffers):
        run()
        pick(buffers)[...] = 0

    return launch


def blending(run, buffers):
    """Adds 0 times the old output, as a product with beta = 0 might."""
    old = buffers.output.view(np.float32).copy()
    run()
    buffers.output.view(np.float32)[...] += 0 * old


def keeping_the_maximum(run, buffers):
    old = buffers.workspace[:4].view(np.float32)
    run()
    np.fmax(buffers.output.view(np.float32), old, out=buffers.output.view(np.float32))


@pytest.mark.parametrize(
    "launch, says",
    [
        (zeroing(lambda b: b.past_output[:1]), "outside an output of 740 bytes, .* byte 740"),
        (zeroing(lambda b: b.before_output), "outside an output .* byte -1"),
        (zeroing(lambda b: b.inputs[1][8:12]), "to or around an input .* byte 8"),
        (zeroing(lambda b: b.past_workspace), "outside the workspace"),
        (lambda run, buffers: None, r"y0\[0, 0\]: .* found nan"),
        (blending, "found nan"),
        (keeping_the_maximum, "other old bytes"),
    ],
)
def test_misused_memory_fails(breaker, launch, says):
    breaker.kernels(launch, extra_workspace=256)
    assert_fails(ADD, says)


def test_writes_into_the_stated_padding_pass(breaker, monkeypatch):
    breaker.kernels(zeroing(lambda buffers: buffers.past_output[:32]))
    monkeypatch.setattr(breaker.device, "padding", 32)
    assert check_backend("cpu", only=ADD).passed
    monkeypatch.setattr(breaker.device, "padding", 31)
    assert_fails(ADD, "outside an output")


def test_a_stale_binding_fails(breaker):
    first = {}

    def bind(real, kernel, binding, pointers, count):
        own = ffi.new("void *[]", [pointers[i] for i in range(count)])
        return real(kernel, binding, first.setdefault(kernel, own))

    breaker.kernels(bind=bind)
    assert_fails(ADD, "at new addresses")
    assert_fails("binding/new_addresses", "run 2")


def short_copy(real, device, to, source, size, direction, stream):
    return real(
        device, to, source, size - (direction == lib.OG_DEVICE_TO_DEVICE), direction, stream
    )


def lost_queued_copy(real, *arguments):
    return lib.OG_OK if arguments[-1] else real(*arguments)


def swapped_sizes(real, device, free, total):
    return real(device, total, free)


NO_TEXT = ffi.new("char[]", b"")


@pytest.mark.parametrize(
    "name, slot, function, says",
    [
        ("memory/facts", "memory_info", swapped_sizes, "free <= total"),
        ("memory/blocking_copies", "copy", short_copy, "the download"),
        ("memory/queued_copies", "copy", lost_queued_copy, r"the download\[1\]"),
        ("memory/out_of_memory", "allocate", lambda *_: lib.OG_FAILED, "expected OutOfMemoryError"),
        ("errors/unknown_kernel", "last_error", lambda _: NO_TEXT, "the backend's reason"),
        ("errors/unknown_device", "last_error", lambda _: NO_TEXT, "the backend's reason"),
    ],
)
def test_a_broken_slot_fails(breaker, name, slot, function, says):
    breaker.slot(slot, function)
    assert_fails(name, says)


def test_an_overstated_alignment_fails(breaker, monkeypatch):
    monkeypatch.setattr(breaker.device, "alignment", 1 << 40)
    assert_fails("memory/alignment", "aligned to")


def test_a_launch_cached_by_size_fails(breaker):
    first = []

    def setup(real, device, node, made):
        count = node.input_count + node.output_count
        first.append(ffi.new("og_desc[]", [node.descs[i] for i in range(count)]))
        node.descs = first[0]
        return real(device, node, made)

    breaker.slot("setup", setup)
    assert_fails("binding/one_buffer_two_shapes", r"as float32\[3, 2\]")


def on_the_main_thread_only(run, _):
    if threading.current_thread() is threading.main_thread():
        run()


def writing_before_the_check(run, buffers):
    buffers.output[:4] = 0
    run()


@pytest.mark.parametrize(
    "name, launch, says",
    [
        ("binding/state", lambda *_: None, r"run \d: the (old|new) state"),
        ("threads/run_on_new_thread", on_the_main_thread_only, "on a new thread"),
        ("threads/several_at_once", on_the_main_thread_only, "of thread"),
        ("errors/gather", lambda *_: None, "expected ExecutionError, found no error"),
        ("errors/scatter", writing_before_the_check, r"after the index 9: data\[0, 0\]"),
    ],
)
def test_a_broken_launch_fails(breaker, name, launch, says):
    breaker.kernels(launch)
    assert_fails(name, says)


def in_milliseconds(real, device, start, end, seconds):
    status = real(device, start, end, seconds)
    seconds[0] *= 1000
    return status


@pytest.mark.parametrize(
    "name, slot, function, says",
    [
        ("streams/copy_stream", "wait_event", lambda *_: lib.OG_OK, r"run \d+: y"),
        ("streams/capture", "replay", lambda *_: lib.OG_OK, "run 2: y"),
        ("streams/capture", "begin_capture", lambda *_: lib.OG_FAILED, "plain launches"),
        ("streams/event_timing", "elapsed_seconds", in_milliseconds, "expected 0.02 to"),
    ],
)
def test_a_broken_optional_slot_fails(vendor, standin, monkeypatch, name, slot, function, says):
    assert check_backend(vendor, only=name).passed
    Breaker(monkeypatch, vendor).slot(slot, function)
    assert_fails(name, says, vendor)


def test_one_pinned_buffer_for_all_callers_fails(vendor, standin, monkeypatch):
    breaker = Breaker(monkeypatch, vendor)
    shared = breaker.device.create("allocate_pinned", 1 << 20)
    breaker.device.dispose_with(breaker, "release_pinned", shared)
    breaker.slot("allocate_pinned", lambda _, device, size, made: made.__setitem__(0, shared) or 0)
    breaker.slot("release_pinned", lambda real, device, p: None if p == shared else real(device, p))
    assert_fails("streams/pinned_feeds", r"run \d+: y", vendor)


def test_a_device_that_keeps_released_memory_fails(breaker):
    lost = []

    def release(real, device, pointer, size):
        lost.append(size)
        real(device, pointer, size)

    def memory_info(real, device, free, total):
        status = real(device, free, total)
        free[0] = total[0] - sum(lost)
        return status

    breaker.slot("memory_info", memory_info)
    assert check_backend("cpu", only="leaks/device").passed
    breaker.slot("release", release)
    assert_fails("leaks/device", "16 cycles each lost")


def test_a_block_that_never_returns_to_the_pool_fails(monkeypatch):
    monkeypatch.setattr(og.MemoryManager, "lease", functools.cache(og.MemoryManager.lease))
    assert_fails("leaks/pool", "expected an empty pool")


def test_a_neighbour_that_fills_the_card_is_no_leak(breaker):
    def memory_info(real, device, free, total):
        status = real(device, free, total)
        free[0] = 2**62 - time.perf_counter_ns()  # a gigabyte a second
        return status

    breaker.slot("memory_info", memory_info)
    assert check_backend("cpu", only="leaks/device").passed


def test_a_declined_case_is_no_failure_and_has_the_reason(breaker):
    breaker.decline(lambda op: type(op) is ops.Tanh or op == ops.Cast("int8"))
    report = check_backend("cpu", only=["tanh", "cast/float32", "exp/float16"])
    assert report.passed
    declined = {r.name: r.detail for r in report.results if r.status == "declined"}
    assert declined["tanh/float32/large"] == declined["cast/float32/to_int8"] == "not today"
    rows = {line.split()[-1]: "".join(line.split()[:-1]) for line in str(report).split("\n")[1:4]}
    assert rows == {"cast": "...........~.", "exp": ".........+...", "tanh": ".........----"}


def test_declining_everything_does_not_pass(breaker):
    breaker.decline(lambda op: type(op) is not ops.Copy)
    assert not check_backend("cpu", only="add").passed
    assert_fails("binding/state", "every backend to add float32")


def test_a_declined_copy_does_not_pass_by_running_on_the_host(breaker):
    breaker.decline(lambda op: type(op) in (ops.Copy, ops.CopyRows))
    assert {r.status for r in check_backend("cpu", only="views/float32").results} == {"declined"}


def test_refusing_only_at_setup_fails(monkeypatch):
    monkeypatch.setattr(CpuBackend, "lower", lambda *_: og.KernelCall("absent"))
    assert_fails(ADD, r"^BackendError: node 'add_1' \(add\): .*no kernel called 'absent'")


def test_the_command_prints_a_verdict_and_writes_a_report(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/ada")
    monkeypatch.setattr(CpuBackend, "diagnose", classmethod(lambda _: {"SDK": "at /home/ada/sdk"}))
    options = ["--option", "threads=1", "--option", "isa=baseline"]
    assert main(["check-backend", "cpu:0", "--only", ADD, "--only", "memory/facts", *options]) == 0
    printed = capsys.readouterr()
    assert printed.out.endswith("\ncpu:0 conforms: 2 passed; see opgraph-cpu-0.json\n")
    assert not printed.err
    written = json.loads(Path("opgraph-cpu-0.json").read_text())
    about = written["about"]
    assert about["options"] == {"threads": 1, "isa": "baseline"}
    assert about["properties"]["isa"] == "baseline"
    assert about["diagnosis"] == {"SDK": "at ~/sdk"}
    assert about["versions"]["opgraph"] == og.__version__
    assert [result["name"] for result in written["results"]] == [ADD, "memory/facts"]
    assert written["verdict"] == "cpu:0 conforms: 2 passed"


def test_a_terminal_gets_a_progress_line(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    main(["check-backend", "cpu", "--only", "exp/float16", "--report", str(tmp_path / "report")])
    lines = capsys.readouterr().err.split("\r\x1b[K")
    assert lines == [
        "",
        "0/2 [                    ] exp/float16/ordinary",
        "1/2 [##########          ] exp/float16/awkward",
        "",
    ]


def test_the_command_shows_each_failing_operation_and_exits_with_1(breaker, tmp_path, capsys):
    breaker.kernels(lambda run, buffers: None)
    only = ["--only", "copy", "--only", "tanh/float32/large"]
    assert main(["check-backend", "cpu", *only, "--report", str(tmp_path / "report")]) == 1
    assert re.search(
        r"(?s)F +copy\n.*FAILED tanh/float32/large\n  on float32\[131, 523\].* more\n\ncpu:0 FAILS",
        capsys.readouterr().out,
    )


@pytest.mark.parametrize(
    "arguments, says",
    [
        (["absent"], "expected an installed backend"),
        (["cpu:7"], "cpu:7"),
        (["cpu", "--only", "matmull"], "expected a pattern that matches a check"),
        (["cpu", "--option", "colour=red"], "colour"),
        (["cpu", "--option", "only=add"], "expected options of the backend"),
        (["cpu", "--option", "fallback=cpu"], "expected no fallback"),
        (["cpu", "--report", "absent/report.json"], "absent/report.json"),
    ],
)
def test_a_bad_command_is_one_line(arguments, says, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["check-backend", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert says in line
    assert not list(tmp_path.iterdir())


def test_a_crash_leaves_a_report_that_names_the_case(tmp_path):
    script = """
import os, sys
from opgraph.testing import check_backend
from opgraph_cpu import CpuBackend
lower = CpuBackend.lower
CpuBackend.lower = lambda own, op, *rest: os._exit(9) if op.name == "exp" else lower(own, op, *rest)
check_backend("cpu", only=["add/int8", "exp"], report=sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "report"]).returncode == 9
    written = json.loads((tmp_path / "report").read_text())
    assert [(result["name"], result["status"]) for result in written["results"]][-2:] == [
        ("add/int8/constants", "passed"),
        ("exp/float16/ordinary", "crashed"),
    ]
    assert written["verdict"] == "unfinished: the process ended in exp/float16/ordinary"
