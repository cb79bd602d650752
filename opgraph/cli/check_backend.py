"""Check a backend against the numpy reference, print what it supports, and write a report."""

from __future__ import annotations

import argparse
import json
import re
import shutil
import sys
from typing import Any

from opgraph.errors import ArgumentError

_CLEAR_LINE = "\r\x1b[K"
_OWN_KEYWORDS = {"backend", "only", "report", "progress"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("backend", metavar="NAME[:INDEX]", help="such as cpu or ascend:1")
    parser.add_argument(
        "--only",
        metavar="PATTERN",
        action="append",
        default=[],
        help="run just these checks, such as matmul, '*/float16' or streams; may be repeated",
    )
    parser.add_argument(
        "--option",
        metavar="NAME=VALUE",
        type=_option,
        action="append",
        default=[],
        help="an option of the backend, such as isa=avx2; may be repeated",
    )
    parser.add_argument(
        "--report", metavar="PATH", help="the JSON file to write (default: opgraph-NAME.json)"
    )


def run(options: argparse.Namespace) -> int:
    from opgraph.testing import check_backend  # other subcommands need not build its tables

    path = options.report or "opgraph-" + re.sub(r"[^\w.-]", "-", options.backend) + ".json"
    given = dict(options.option)
    if reserved := given.keys() & _OWN_KEYWORDS:
        raise ArgumentError(f"expected options of the backend, found {sorted(reserved)}")
    progress = _show_progress if sys.stderr.isatty() else None
    try:
        report = check_backend(
            options.backend, only=options.only, report=path, progress=progress, **given
        )
    finally:
        if progress:
            print(end=_CLEAR_LINE, file=sys.stderr, flush=True)
    print(f"{report}; see {path}")
    return 0 if report.passed else 1


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, found {text!r}")
    try:
        return name, json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return name, value


def _show_progress(done: int, total: int, name: str) -> None:
    line = f"{done}/{total} {name}"[: shutil.get_terminal_size().columns - 1]
    print(end=_CLEAR_LINE + line, file=sys.stderr, flush=True)
