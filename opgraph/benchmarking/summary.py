"""The text that `opgraph bench` prints for one file."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from opgraph.benchmarking.report import Result
from opgraph.formatting import format_bytes, shorten, table
from opgraph.ir.text import printable

_NAMES_SHOWN = 6


def figure(value: float) -> str:
    """At least three digits, and no exponent."""
    decimals = 2 - math.floor(math.log10(value)) if value > 0 else 0
    return f"{value:,.{max(decimals, 0)}f}"


def _steady(name: str) -> Callable[[Result], str]:
    return lambda result: figure(result["timing_ms"][name])


_COLUMNS: dict[str, Callable[[Result], str]] = {
    "plan": lambda result: figure(result["plan_ms"]),
    "first run": lambda result: figure(result["first_run_ms"]),
    "average": _steady("average"),
    "trimmed": _steady("trimmed_avg"),
    **{name: _steady(name) for name in ("min", "p50", "p90", "p95", "max")},
    "samples/s": lambda result: figure(result["samples_per_second"]),
    "host": lambda result: format_bytes(result["memory"]["host_bytes"]),
    "pool": lambda result: format_bytes(result["memory"]["pool_bytes"]),
}


def summarize_file(results: Sequence[Result]) -> str:
    """`results` are those of one file."""
    timed = [result for result in results if "memory" in result]
    lines = [printable(str(results[0]["spec_path"]))]
    lines += _indented(_facts(next((r for r in results if "compile_ms" in r), results[0])))
    if placed := next((result["placement"] for result in results if "placement" in result), None):
        lines += ["", table([("node", "op", "device"), *([*row.values()] for row in placed)])]
    if timed:
        rows = [[_batch(result), *(cell(result) for cell in _COLUMNS.values())] for result in timed]
        lines += ["", table([["batch", *_COLUMNS], *rows], range(len(_COLUMNS) + 1))]
    for result in timed:
        if "profile" in result:
            lines += ["", *_profile(result)]
    # The same remark or failure is made once, for all the batches that it concerns.
    remarks: dict[str, list[str]] = {}
    for result in results:
        for remark in _remarks(result):
            remarks.setdefault(remark, []).append(_batch(result) if "batch_size" in result else "")
    if remarks:
        lines.append("")
    for remark, batches in remarks.items():
        subject = f"batch {', '.join(dict.fromkeys(batches))}: " if all(batches) else ""
        lines += _indented((subject + remark).split("\n"))
    return "\n".join(lines)


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {printable(line)}" for line in lines]


def _listed(items: Sequence[str]) -> str:
    hidden = len(items) - _NAMES_SHOWN
    return ", ".join(items[:_NAMES_SHOWN]) + (f" and {hidden} more" if hidden > 0 else "")


def _batch(result: Result) -> str:
    return str(result["batch_size"]) if result.get("is_batched", True) else "fixed"


def _facts(result: Result) -> Iterator[str]:
    if "load_ms" not in result:
        return
    compiled = f", compiled in {figure(result['compile_ms'])} ms" if "compile_ms" in result else ""
    yield f"loaded in {figure(result['load_ms'])} ms{compiled}"
    weights = result["weights"]
    if count := weights["variables_from_pb"]:
        yield f"{count} variable(s) have their values from {result['pb_path']}"
    if count := weights["variables_from_seed"]:
        yield f"{count} variable(s) have no values, and were filled from --seed {weights['seed']}"
    if len(sizes := result.get("sizes", {})) > 1:
        named = [f"{name}={size}" for name, size in sizes.items()]
        yield f"sizes at batch {_batch(result)}: {_listed(named)}"
    if limits := result.get("index_limits"):
        yield "indices: " + _listed([f"{name} in [0, {size})" for name, size in limits.items()])
    if masks := result.get("masks"):
        yield f"all ones: {_listed(masks)}"
    if not result.get("is_batched", True):
        yield "the file or the flags fix every first dimension, so the batch size changes nothing"
    if moved := result.get("moved_nodes"):
        yield f"{len(moved)} node(s) moved to the CPU, with {result['host_copies']} copies a run:"
        yield from (f"  {each['node']}: {each['reason']}" for each in moved)


def _profile(result: Result) -> list[str]:
    profile = result["profile"]
    total = profile["total_ms"]
    rows = [
        (figure(s["ms"]), f"{s['ms'] / total:.1%}", s["op"], shorten(", ".join(s["nodes"]), 60))
        for s in profile["slowest"]
        if total
    ]
    return [
        f"  batch {_batch(result)}: the slowest of {profile['steps']} step(s), {figure(total)} ms",
        table([("ms", "share", "op", "nodes"), *rows], right=(0, 1)),
        *_indented([f"trace: {profile['trace_path']}"]),
    ]


def _remarks(result: Result) -> Iterator[str]:
    if len(repeats := result.get("repeats_ms", ())) > 1:
        yield "averages of the repeats: " + ", ".join(figure(each["average"]) for each in repeats)
    for kind, word in (("nan", "NaN"), ("infinite", "infinity")):
        counts = result.get("non_finite", {})
        if names := [name for name, count in counts.items() if count[kind]]:
            is_random = result["weights"]["variables_from_seed"]
            cause = "; the random weights may be the cause" if is_random else ""
            yield f"warning: outputs hold {word}: {_listed(names)}{cause}"
    if result["status"] != "ok":
        is_expected = not result["error"].startswith("Traceback")
        yield f"failed: {result['error' if is_expected else 'error_core']}"
    elif rows := result.get("check"):
        if empty := [row["name"] for row in rows if not row["finite_values"]]:
            yield f"warning: the check has no finite value to compare in {_listed(empty)}"
        if errors := [row["error"] for row in rows if row["finite_values"]]:
            yield f"outputs match the reference, with a relative error of {max(errors):.2g}"
