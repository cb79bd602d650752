"""Check a backend against the numpy reference, print what it supports, and write a report."""

from __future__ import annotations

import argparse
import re

from opgraph.cli.flags import add_backend_options, backend_options
from opgraph.cli.progress import progress_line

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
    add_backend_options(parser)
    parser.add_argument(
        "--report", metavar="PATH", help="the JSON file to write (default: opgraph-NAME.json)"
    )


def run(options: argparse.Namespace) -> int:
    from opgraph.testing import check_backend  # other subcommands need not build its tables

    path = options.report or "opgraph-" + re.sub(r"[^\w.-]", "-", options.backend) + ".json"
    given = backend_options(options, _OWN_KEYWORDS)
    with progress_line() as progress:
        report = check_backend(
            options.backend, only=options.only, report=path, progress=progress, **given
        )
    print(f"{report}; see {path}")
    return 0 if report.passed else 1
