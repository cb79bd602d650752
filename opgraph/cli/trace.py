"""Check a telemetry log for leaks, races and bad data, search it, or export it to Perfetto."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import attrs

from opgraph.cli.trace_report import event_table, write_report
from opgraph.errors import ArgumentError
from opgraph.tracing import backtrace
from opgraph.tracing.analysis import analyse
from opgraph.tracing.events import Event
from opgraph.tracing.reader import Log
from opgraph.tracing.timeline import export

FOUND_SOMETHING = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", metavar="LOG", type=Path, help="a log, or saved stderr that has one")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--address", metavar="0xADDRESS", help="list the events of any buffer with this byte")
    add("--tensor", metavar="ID", type=int, help="list the events of this tensor")
    add("--time", metavar=("START", "END"), nargs=2, type=int, help="list those between two ns")
    add("--perfetto", metavar="FILE", type=Path, help="write a trace for ui.perfetto.dev")
    parser.add_argument(
        "--limit",
        metavar="N",
        type=int,
        help="list at most N events (default: 10 of an address, 20 of a tensor, all of a time)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def run(options: argparse.Namespace) -> int:
    log = Log(options.log)
    if (events := _search(log, options)) is not None:
        lines = map(json.dumps, events) if options.json else [event_table(events)]
        for line in lines:
            print(line)
        return 0
    if options.limit is not None:
        raise ArgumentError("expected --address, --tensor or --time with --limit")
    if options.perfetto:
        if options.perfetto.exists() and options.perfetto.samefile(options.log):
            raise ArgumentError("expected a new file for --perfetto, found the log itself")
        export(log, options.perfetto)
        return 0
    analysis = analyse(log)
    if options.json:
        lines_skipped = {"other_lines": log.other_lines, "damaged_lines": log.damaged_lines}
        fields = attrs.asdict(analysis, recurse=False) | lines_skipped
        print(json.dumps(fields, indent=2, default=lambda each: attrs.asdict(each, recurse=False)))
    else:
        print(write_report(log, analysis))
    return FOUND_SOMETHING if analysis.findings else 0


def _search(log: Log, options: argparse.Namespace) -> list[Event] | None:
    limit = {} if options.limit is None else {"limit": options.limit}
    if options.address is not None:
        return backtrace.by_address(log, options.address, **limit)
    if options.tensor is not None:
        return backtrace.by_tensor_id(log, options.tensor, **limit)
    if options.time is not None:
        return backtrace.by_time(log, options.time[0], options.time[1], **limit)
    return None
