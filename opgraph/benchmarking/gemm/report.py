"""A sweep's results, as JSON and as text."""

from __future__ import annotations

import json
import math
from typing import Any

import attrs

from opgraph import __version__
from opgraph.benchmarking.gemm.accuracy import Error
from opgraph.benchmarking.gemm.cliffs import neighbours
from opgraph.benchmarking.gemm.sweep import Row, Sweep
from opgraph.benchmarking.summary import figure
from opgraph.benchmarking.timing import summarize
from opgraph.formatting import format_bytes, table
from opgraph.ir import dtypes
from opgraph.ir.text import printable

_TITLES = (
    *("rows", "inner", "columns", "dtype", "mode", "ms", "GFLOP/s", "roofline", "bound by"),
    *("workspace", "max error", "of bound", "verdict"),
)
_NUMERIC = (0, 1, 2, 5, 6, 7, 9, 10, 11)


def has_passed(sweep: Sweep) -> bool:
    """Every product ran, and is only rounded unless its mode asks for less. Cliffs do not count."""
    exact_mode = next(iter(sweep.subjects[0].device.backend.precision_modes))
    return not any(
        row.failure
        or (row.error and row.error.beyond and row.mode == exact_mode)
        or (row.expected_error and row.expected_error.beyond)
        for row in sweep.rows
    )


def as_json(sweep: Sweep, cases: int) -> str:
    """`cases` is how many shapes and dtypes there were to measure."""
    is_complete = len(sweep.rows) == cases * len(sweep.subjects)
    device = sweep.subjects[0].device
    report = {
        "opgraph": __version__,
        "device": device.name,
        "precision": sweep.subjects[0].precision,
        "properties": device.backend.properties,
        "modes": {subject.mode: subject.options for subject in sweep.subjects},
        "seed": None if sweep.given else sweep.seed,
        "complete": is_complete,
        "passed": is_complete and has_passed(sweep),
        "peaks": [
            {"dtype": dtype.name, "mode": mode, "gflops": peak / 1e9}
            for (dtype, mode), peak in sweep.peaks.items()
        ],
        "bandwidths": [
            {"bytes": size, "gb_per_second": rate / 1e9} for size, rate in sweep.bandwidths.items()
        ],
        "results": [_record(sweep, row) for row in sweep.rows],
    }
    return json.dumps(report, indent=2, default=str) + "\n"


def as_text(sweep: Sweep) -> str:
    measured = [row for row in sweep.rows if row.error]
    has_neighbours = any(neighbours(row.shape) for row in measured)
    subject = sweep.subjects[0]
    heading = [f"Matrix products on {subject.device.name}, {subject.precision} precision"]
    heading += [
        f"  peak in {dtype}, mode {mode}: {peak / 1e9:,.1f} GFLOP/s"
        for (dtype, mode), peak in sweep.peaks.items()
    ]
    if rates := sweep.bandwidths:
        ends = dict.fromkeys([max(rates, key=rates.__getitem__), max(rates)])
        spans = (f"{rates[size] / 1e9:,.1f} GB/s over {format_bytes(size)}" for size in ends)
        heading.append(f"  bandwidth: {', '.join(spans)}")
    blocks = ["\n".join(heading)]
    if measured:
        blocks.append(table([_TITLES, *(_cells(_record(sweep, r)) for r in measured)], _NUMERIC))
    for title, describe in [
        ("Cliffs", _cliffs),
        ("Errors beyond rounding", _excess),
        ("Against the expected output", _comparison),
        ("Failed", lambda row: [row.failure] if row.failure else []),
    ]:
        lines = [
            printable(f"  {row.shape} {row.dtype} {row.mode}: {line}")
            for row in sweep.rows
            for line in describe(row)
        ]
        if lines:
            blocks.append("\n".join([title, *lines]))
        elif describe is _cliffs and sweep.probes_cliffs and has_neighbours:
            blocks.append("No cliff was found.")
    return "\n\n".join(blocks)


def _record(sweep: Sweep, row: Row) -> dict[str, Any]:
    record = {**row.shape._asdict(), "dtype": row.dtype.name, "mode": row.mode}
    if row.error:
        limit, cause = sweep.roofline_of(row).limit(row.shape, row.dtype)
        found = [{**c.neighbour._asdict(), "time_per_flop": c.ratio} for c in row.found_cliffs]
        record |= {
            "runs": len(row.times),
            "time_ms": summarize([time * 1e3 for time in row.times]),
            "gflops": row.shape.flops / row.seconds / 1e9,
            "roofline_share": row.shape.flops / row.seconds / limit,
            "bound_by": cause,
            "workspace_bytes": row.workspace_bytes,
            "error": _error_record(row, row.error),
            "cliffs": found if sweep.probes_cliffs else None,
        }
    if row.expected_error and row.differences:
        record["expected"] = {
            "differing": row.differences[0],
            "largest_difference": _finite(row.differences[1]),
            "error": _error_record(row, row.expected_error),
        }
    return record | {"failure": row.failure}


def _error_record(row: Row, error: Error) -> dict[str, Any]:
    figures = {name: _finite(value) for name, value in attrs.asdict(error).items()}
    return figures | {"verdict": _verdict(row, error)}


def _finite(value: float) -> float | str:
    """JSON has no number for infinity."""
    return value if math.isfinite(value) else str(value)


def _verdict(row: Row, error: Error) -> str:
    if not error.beyond:
        return "rounding" if error.largest else "exact"
    return "beyond rounding" if dtypes.is_float(row.dtype) else "wrong"


def _cells(record: dict[str, Any]) -> list[object]:
    error = record["error"]
    return [
        *(record[title] for title in _TITLES[:5]),
        figure(record["time_ms"]["p50"]),
        f"{record['gflops']:,.1f}",
        f"{record['roofline_share']:.0%}",
        record["bound_by"],
        format_bytes(record["workspace_bytes"]),
        f"{float(error['largest']):.1e}",
        f"{float(error['over_bound']):,.2f}",
        error["verdict"] + (", cliff" if record["cliffs"] else ""),
    ]


def _cliffs(row: Row) -> list[str]:
    return [f"{c.neighbour} takes {c.ratio:.2f}x the time per FLOP" for c in row.found_cliffs]


def _excess(row: Row) -> list[str]:
    if not (row.error and row.error.beyond):
        return []
    count = row.shape.rows * row.shape.columns
    return [f"{row.error.beyond} of {count} elements; {row.error.relative:.1e} in relative norm"]


def _comparison(row: Row) -> list[str]:
    if not (row.error and row.expected_error and row.differences):
        return []
    differing, largest = row.differences
    sides = {"the result": row.error, "the expected output": row.expected_error}
    wrong = " and ".join(name for name, error in sides.items() if error.beyond)
    count = f"{differing} of {row.shape.rows * row.shape.columns} elements differ"
    cause = f"rounding does not explain {wrong}" if wrong else "both are the product, rounded"
    return [f"{count}, by up to {largest:.1e}; {cause}"]
