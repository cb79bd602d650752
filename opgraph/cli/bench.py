"""Benchmark ONNX and TensorFlow graphs, with the flags and the report of tf_musa_runner."""

from __future__ import annotations

import argparse
import logging
import os
import re
from pathlib import Path

from opgraph.benchmarking.feeds import read_feeds
from opgraph.benchmarking.files import find_models, is_spec
from opgraph.benchmarking.measuring import give_memory_back, measure_file
from opgraph.benchmarking.plot import latency_svg
from opgraph.benchmarking.report import Report
from opgraph.benchmarking.request import DEFAULT_BATCH, Request
from opgraph.benchmarking.summary import summarize_file
from opgraph.cli.flags import add_backend_options, add_precision, backend_options, named_size
from opgraph.cli.progress import progress_line
from opgraph.errors import ArgumentError, OpGraphError
from opgraph.formatting import format_bytes
from opgraph.ir.text import printable
from opgraph.runtime import program
from opgraph.runtime.backend import library_variable
from opgraph.runtime.host_memory import host_use

_BOOLEANS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "on"), True),
    **dict.fromkeys(("0", "false", "f", "no", "n", "off"), False),
}
_SWITCHES = {
    "--strict": (True, "exit with 1 if a run fails"),
    "--allow_soft_placement": (True, "move the nodes that the device declines to the CPU"),
    "--log_device_placement": (False, "print each node's device"),
    "--musa_optimizer": (True, "optimise the graph, on any device"),
}
_ALL_BATCHES = [1 << power for power in range(13)]
_OWN_KEYWORDS = {"backend", "optimize", "fallback", "skip", "keep", "verify", "memory", "precision"}
_QUIET = logging.NullHandler()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("model").add_argument
    add("model", nargs="?", type=Path, metavar="MODEL", help="an .onnx, .spec, .pb or .pbtxt file")
    add("--spec", type=Path, metavar="FILE", help="the same as MODEL")
    add("--spec_dir", type=Path, metavar="FOLDER", help="every .spec and .onnx file under it")
    add("--pb", type=Path, metavar="FILE", help="the frozen graph that holds a spec's weights")
    add("--input", action="append", metavar="NODE", help="a TensorFlow input; may be repeated")
    add("--output", action="append", metavar="NODE", help="a TensorFlow output; may be repeated")
    add("--convert_script", default="convert_spec_to_pb.py", metavar="FILE", help="not used")

    add = parser.add_argument_group("feeds").add_argument
    add("--bs", metavar="N,...", help=f"batch sizes (default: {DEFAULT_BATCH})")
    add("--single", metavar="N", help="one batch size, with 5 repeats of 20 runs")
    add("--all", action="store_true", help="batch sizes 1, 2, 4 ... 4096, likewise")
    add("--unknown_dim", type=int, default=1, metavar="N", help="other open sizes (default: 1)")
    add("--size", type=named_size, action="append", metavar="NAME=N", help="one open size")
    add("--feeds", type=Path, metavar="FILE", help="an .npz file with some or all of the inputs")
    add("--seed", type=int, default=2026, metavar="N", help="for random values (default: 2026)")

    add = parser.add_argument_group("measuring").add_argument
    add("--warmup", type=int, default=3, metavar="N", help="runs after the first (default: 3)")
    add("--run_iters", type=int, metavar="N", help="timed runs (default: 10)")
    add("--repeat", type=int, metavar="N", help="cold starts at each batch size (default: 1)")
    add("--check", action="store_true", help="compare the outputs with the numpy reference")
    add("--profile", action="store_true", help="time each step, and write a Perfetto trace")
    add("--out_root", type=Path, default="runner_out", metavar="FOLDER", help="default: runner_out")

    add = parser.add_argument_group("device").add_argument
    add("--device", default="cpu", help="such as ascend:1 or /device:MUSA:0 (default: cpu)")
    add("--threads", type=int, metavar="N", help="for the CPU (default: all usable cores)")
    add_precision(add)
    add("--plugin", type=Path, metavar="FILE", help="the library of the device's backend")
    add("--musa-plugin", default="auto", metavar="FILE", help="the same, but ignored on the CPU")
    add_backend_options(parser)
    for flag, (default, purpose) in _SWITCHES.items():
        text = f"{purpose} (default: {str(default).lower()})"
        parser.add_argument(flag, type=_boolean, default=default, metavar="BOOL", help=text)


def run(options: argparse.Namespace) -> None:
    paths, request = _models(options), _request(options)
    _choose_library(options, request.device.partition(":")[0])
    logging.getLogger(program.__name__).addHandler(_QUIET)  # we print the moved nodes ourselves
    arguments = {name: value for name, value in vars(options).items() if name != "command"}
    arguments |= {
        "bs": request.batches and ",".join(map(str, request.batches)),
        "run_iters": request.iterations,
        "repeat": request.repeats,
    }
    report, is_complete = Report(options.out_root, arguments, request, len(paths)), False
    try:
        device = report.device
        print(f"{device['name']}, {device['precision']} precision. Times are in ms.", flush=True)
        for number, path in enumerate(paths, 1):
            if number > 1:
                give_memory_back(request.device)
            prefix = f"file {number} of {len(paths)}, " if len(paths) > 1 else ""
            _bench_file(path, request, report, prefix)
        is_complete = True
    finally:
        report.save(is_complete)
        _conclude(report)
    if report.failures and options.strict:
        raise OpGraphError(f"{report.failures} of {len(report.results)} run(s) failed")


def _bench_file(path: Path, request: Request, report: Report, prefix: str) -> None:
    before = len(report.results)
    try:
        with progress_line() as show:
            measure_file(
                path, request, report, lambda done, total, doing: show(done, total, prefix + doing)
            )
    finally:
        if results := report.results[before:]:
            print(f"\n{summarize_file(results)}", flush=True)


def _conclude(report: Report) -> None:
    passed, peak = len(report.results) - report.failures, host_use()["peak_host_bytes"]
    lines = [f"{passed} ok, {report.failures} failed. Peak host memory: {format_bytes(peak)}"]
    if picture := latency_svg(report.results, report.device["name"]):
        (report.folder / "latency.svg").write_text(picture, "utf-8")
        lines.append(f"Plot: {report.folder / 'latency.svg'}")
    print("", *map(printable, [*lines, f"Report: {report.path}"]), sep="\n", flush=True)


def _models(options: argparse.Namespace) -> list[Path]:
    given = [path for path in (options.model, options.spec, options.spec_dir) if path]
    if len(given) != 1:
        raise ArgumentError(f"expected one of MODEL, --spec and --spec_dir, found {len(given)}")
    paths = find_models(given[0])
    if options.pb and not is_spec(given[0]):
        raise ArgumentError(f"expected --pb only with one .spec file, found it with {given[0]}")
    if options.pb and not options.pb.is_file():
        raise ArgumentError(f"expected a file for --pb, found none at {options.pb}")
    return paths


def _request(options: argparse.Namespace) -> Request:
    for flag, least in (("seed", 0), ("unknown_dim", 1), ("repeat", 1)):
        if (value := getattr(options, flag)) is not None and value < least:
            raise ArgumentError(f"expected {least} or more for --{flag}, found {value}")
    iterations, repeats = (20, 5) if options.all or options.single else (10, 1)
    reserved = _OWN_KEYWORDS if options.threads is None else {*_OWN_KEYWORDS, "threads"}
    return Request(
        device=_device_name(options.device),
        options={
            "threads": options.threads,
            "precision": options.precision,
            "optimize": options.musa_optimizer,
            "fallback": "cpu" if options.allow_soft_placement else None,
            **backend_options(options, reserved),
        },
        weights=options.pb and options.pb.absolute(),
        inputs=options.input,
        outputs=options.output,
        batches=_batches(options),
        sizes=dict(options.size or ()),
        unknown_size=options.unknown_dim,
        seed=options.seed,
        feeds=read_feeds(options.feeds) if options.feeds else {},
        warmup=max(options.warmup, 0),
        iterations=iterations if options.run_iters is None else max(options.run_iters, 1),
        repeats=options.repeat or repeats,
        checks=options.check,
        profiles=options.profile,
        lists_placement=options.log_device_placement,
    )


def _batches(options: argparse.Namespace) -> list[int] | None:
    """None leaves it to the feeds file."""
    texts = [text for text in (options.bs, options.single) if text is not None]
    if len(texts) + options.all > 1:
        raise ArgumentError("expected at most one of --bs, --single and --all")
    if not texts:
        return _ALL_BATCHES if options.all else None if options.feeds else [DEFAULT_BATCH]
    words = [word.strip() for word in texts[0].split(",") if word.strip()]
    if not (words and all(re.fullmatch(r"0*[1-9][0-9]{0,14}", word) for word in words)):
        raise ArgumentError(f"expected batch sizes of 1 or more, as in 1,8,32, found {texts[0]!r}")
    return list(dict.fromkeys(map(int, words)))


def _device_name(text: str) -> str:
    """TensorFlow's spellings too, and graph_runner.sh's bare number of a MUSA card."""
    if text.isdecimal():
        return f"musa:{text}"
    return re.sub("^/(device:)?", "", text.lower())


def _choose_library(options: argparse.Namespace, backend: str) -> None:
    is_used = backend != "cpu" and options.musa_plugin != "auto"
    if library := options.plugin or (is_used and Path(options.musa_plugin)):
        os.environ[library_variable(backend)] = str(library.absolute())


def _boolean(text: str) -> bool:
    if (word := text.strip().lower()) not in _BOOLEANS:
        raise argparse.ArgumentTypeError(f"expected one of {', '.join(_BOOLEANS)}, found {text!r}")
    return _BOOLEANS[word]
