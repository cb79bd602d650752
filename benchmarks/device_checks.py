"""The steps of the hardware check that time nothing. Each runs the device in other processes."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import opgraph as og
from opgraph.runtime.backend import backend_class, library_variable

PASSED, FAILED, NOT_RUN = "passed", "failed", "not run"
OPGRAPH = [sys.executable, "-m", "opgraph"]

# A kernel of each kind, in every layout. Races and barriers matter only where threads cooperate.
COOPERATING = ["chain", "row_chain", "cumsum", "argsort", "sum", "softmax", "layer_norm"]
OTHERS = ["add", "copy", "gather", "scatter", "linear", "conv", "max_pool"]
RACES = [f"{operation}/float32" for operation in COOPERATING]
ACCESSES = [*RACES, *(f"{operation}/float32" for operation in OTHERS), "chain/float16", "cast/int8"]
# The operations' cases fill every buffer beforehand, so initcheck could find nothing in them.
PLAIN_POOL = ["binding", "streams"]
SANITIZERS = {
    "memcheck": [*ACCESSES, *PLAIN_POOL],
    "racecheck": RACES,
    "synccheck": RACES,
    "initcheck": PLAIN_POOL,
}
CLEAN_SUMMARY = re.compile(r"(ERROR SUMMARY: 0 errors|RACECHECK SUMMARY: 0 hazards)")


class Outcome(NamedTuple):
    name: str
    status: str
    summary: str
    details: Any = None


def capture(command: Sequence[str], timeout: float | None = None) -> tuple[int | None, str]:
    """Its exit status, or None if it ran out of time, and all that it printed."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, process_group=0)
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            if process.returncode is None:  # with its children, which would keep the device busy
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        output.seek(0)
        return status, output.read()


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def needs_build(name: str) -> bool:
    try:
        kind = backend_class(name)
        if not issubclass(kind, og.VendorBackend) or os.environ.get(library_variable(name)):
            return False
        library = kind.library()
    except og.BackendError:  # the build then says what is missing
        return True
    sources = (
        Path(folder, file)
        for root in (library.parent / "csrc", og.get_include())
        for folder, _, files in os.walk(root)
        for file in files
    )
    return any(source.stat().st_mtime > library.stat().st_mtime for source in sources)


def build(options: Namespace) -> Iterator[Outcome]:
    name = options.backend
    if needs_build(name):
        status, output = capture([*OPGRAPH, "build-backend", name])
        summary = output.partition("\n")[0][:200]
        yield Outcome("build", FAILED if status else PASSED, summary, {"output": output})
    _, output = capture([*OPGRAPH, "doctor", name])
    # Its exit status is 0 for a device that is merely absent.
    is_usable = f"{name}: usable" in output.splitlines()
    verdict = re.search(rf"^{re.escape(name)}: .*", output, re.MULTILINE)
    summary = verdict[0] if verdict else last_line(output)
    yield Outcome("doctor", PASSED if is_usable else FAILED, summary, {"output": output})


def check_backend(
    device: str, patterns: Sequence[str], wrapper: Sequence[str] = (), timeout: float | None = None
) -> tuple[int | None, str, dict[str, Any]]:
    """As `capture`, and the suite's own report."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.json")
        command = [*wrapper, *OPGRAPH, "check-backend", device, f"--report={path}"]
        status, output = capture([*command, *(f"--only={only}" for only in patterns)], timeout)
        try:
            return status, output, json.loads(path.read_text())
        except (FileNotFoundError, json.JSONDecodeError):  # it ended before or during a write
            return status, output, {}


def conformance(options: Namespace) -> Iterator[Outcome]:
    status, output, report = check_backend(options.device, options.only)
    summary = report.get("verdict") or last_line(output)
    details = {"output": output, "report": report}
    yield Outcome("conformance", FAILED if status else PASSED, summary, details)


def sanitize(tool: str, program: str, options: Namespace) -> Outcome:
    # The backend reports failed API calls itself, and the suite provokes some.
    wrapper = [program, "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
    if tool == "initcheck":  # outputs come back in one copy, with the gaps between them
        wrapper += ["--check-api-memory-access", "no"]
    status, output, report = check_backend(
        options.device, options.only or SANITIZERS[tool], wrapper, options.sanitizer_limit
    )
    messages = [line.strip("= ") for line in output.splitlines() if line.startswith("=========")]
    findings = [message for message in messages if message not in ("", "COMPUTE-SANITIZER")]
    verdict = report.get("verdict", "the suite did not start")
    outcome = partial(Outcome, tool, details={"output": output, "verdict": verdict})
    if "Device not supported" in output:
        return outcome(NOT_RUN, "compute-sanitizer does not support this device")
    if status is None:
        has_failed = findings or any(row["status"] == FAILED for row in report.get("results", ()))
        summary = f"stopped at --sanitizer-limit; {findings[0] if findings else verdict}"
        return outcome(FAILED if has_failed else NOT_RUN, summary)
    is_clean = status == 0 and CLEAN_SUMMARY.search(output) and " conforms: " in verdict
    summary = f"{findings[-1] if findings else 'no summary from the tool'}; {verdict}"
    return outcome(PASSED if is_clean else FAILED, summary)


def sanitizers(options: Namespace) -> Iterator[Outcome]:
    program = shutil.which("compute-sanitizer")
    if options.backend != "cuda":
        yield Outcome("sanitizers", NOT_RUN, "compute-sanitizer is for the cuda backend")
    elif not program:
        yield from (Outcome(t, NOT_RUN, "compute-sanitizer is not on PATH") for t in SANITIZERS)
    else:
        with ThreadPoolExecutor() as pool:
            yield from pool.map(partial(sanitize, program=program, options=options), SANITIZERS)
