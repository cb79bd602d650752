"""Show whether each installed backend is usable, and if not, why and what to do."""

from __future__ import annotations

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile

import numpy as np

from opgraph import __version__
from opgraph.cli.examination import BROKEN, STATUS
from opgraph.errors import ArgumentError
from opgraph.formatting import table
from opgraph.ir.text import printable
from opgraph.runtime.backend import installed_backends

LAST_WORDS = 12  # lines of a dead process's output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="backends (default: all)")
    parser.add_argument(
        "--timeout",
        type=int,
        default=120,
        metavar="SECONDS",
        help="how long to wait for each backend (default: 120)",
    )


def run(options: argparse.Namespace) -> int:
    """Returns 1 if a backend is broken. An SDK or a device that is merely absent is no failure."""
    installed = installed_backends()
    if unknown := [name for name in options.names or ["cpu"] if name not in installed]:
        known = ", ".join(installed) or "none; reinstall opgraph"
        raise ArgumentError(f"expected an installed backend ({known}), found {unknown[0]!r}")
    if not 0 < options.timeout <= 86400:
        raise ArgumentError(f"expected a timeout of 1 to 86400 seconds, found {options.timeout}")
    print(f"opgraph {__version__}, Python {platform.python_version()}, numpy {np.__version__}")
    print(f"{printable(sys.executable)} on {platform.platform()}", flush=True)
    statuses = []
    for name in dict.fromkeys(options.names or installed):
        facts = _examine_apart(name, options.timeout)
        statuses.append(facts.pop(STATUS))
        print(f"\n{printable(name)}: {statuses[-1]}\n{_table(facts)}", flush=True)
    return int(BROKEN in statuses)


def _examine_apart(name: str, timeout: int) -> dict[str, str]:
    """In a process of its own, since a native library can crash or hang whoever loads it."""
    # Files and not pipes: an SDK prints what it likes, and its daemons would hold a pipe open.
    with (
        tempfile.NamedTemporaryFile("r") as report,
        tempfile.TemporaryFile("w+", errors="replace") as output,
    ):
        arguments = ["-P", "-X", "faulthandler", "-m", "opgraph.cli.examination", name, report.name]
        try:
            ending = _ending(
                subprocess.run(
                    [sys.executable, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                    timeout=timeout,
                ).returncode
            )
        except subprocess.TimeoutExpired:
            ending = f"it gave no answer within {timeout} s"
        facts: dict[str, str] = dict(map(json.loads, report))
        if ending is None and STATUS in facts:
            return facts
        output.seek(0)
        return facts | {
            STATUS: BROKEN,
            "problem": ending or "it ended the process",
            "output": _last_words(output.read()),
            "fix": "check the driver, then rebuild the backend or send this report to its authors",
        }


def _ending(status: int) -> str | None:
    if status < 0:
        return f"it crashed the process: {signal.strsignal(-status)}"
    return f"it ended the process with status {status}" if status else None


def _last_words(output: str) -> str:
    """What was printed last, and of a crash's stack only the innermost frames."""
    before, marker, stack = output.partition("Fatal Python error")
    lines = [*before.splitlines()[-LAST_WORDS:], *(marker + stack).splitlines()[:5]]
    return "\n".join(filter(None, lines))


def _table(facts: dict[str, str]) -> str:
    return table(
        [
            ("" if number else label, part)
            for label, text in facts.items()
            for number, part in enumerate(text.splitlines())
        ]
    )
