"""Check a backend on its hardware: build, conformance, sanitizers, and timings beside PyTorch.

It exits with 1 if a check failed or none passed. A missed speed target is only reported.
"""

import argparse
import json
import math
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import opgraph as og
from device_checks import FAILED, PASSED, Outcome, build, conformance, sanitizers
from device_engines import ENGINES, OURS, PEERS
from device_timings import peer_versions, targets, timing_rows, timings
from workloads import WORKLOADS

STEPS = {"build": build, "conformance": conformance, "sanitizers": sanitizers, "timings": timings}


def at_least(minimum: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not minimum <= (value := type(minimum)(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"expected at least {minimum}, found {text}")
        return value

    return number


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add, peers = parser.add_argument, [engine for engine in ENGINES if engine != OURS]
    together = max(1, len(os.sched_getaffinity(0)) // len(ENGINES))
    add("device", nargs="?", default="cuda", metavar="BACKEND[:INDEX]", help="default: cuda")
    add("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    add("--report", type=Path, help="default: opgraph-hardware-BACKEND.json")
    add("--only", action="append", default=[], metavar="PATTERN", help="as for check-backend")
    add("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), metavar="NAME")
    add("--peers", nargs="*", choices=peers, default=peers)
    add("--minilm", type=Path, metavar="FILE", help="onnx/model.onnx of Xenova/all-MiniLM-L6-v2")
    add("--rounds", type=at_least(3), default=7)
    add("--seconds", type=at_least(0.001), default=0.08, help="of each turn in a round")
    add("--together", type=at_least(1), default=together, help="workloads that compile at once")
    add("--compile-limit", type=at_least(1.0), default=150, help="seconds for such a group")
    add("--sanitizer-limit", type=at_least(1.0), default=90, help="seconds for the four tools")
    options = parser.parse_args(arguments)
    options.backend = options.device.partition(":")[0]
    options.peers = list(dict.fromkeys(options.peers))
    options.report = options.report or Path(f"opgraph-hardware-{options.backend}.json")
    if options.backend not in PEERS:
        parser.error(f"expected one of {', '.join(PEERS)}, found {options.backend!r}")
    if options.minilm:
        try:
            og.load(options.minilm)
        except og.OpGraphError as error:
            parser.error(f"--minilm: {error}")
    if options.report.is_dir() or not options.report.parent.is_dir():
        parser.error(f"expected a file in an existing folder for --report, found {options.report}")
    return options


def write_report(options: argparse.Namespace, outcomes: Sequence[Outcome], verdict: str) -> None:
    report = {
        "verdict": verdict,
        "options": vars(options),
        "peer_versions": peer_versions(),
        "targets": list(targets(outcomes)),
        "checks": [outcome._asdict() for outcome in outcomes],
    }
    options.report.write_text(json.dumps(report, indent=1, default=str) + "\n")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Markdown, which also lines up in a terminal."""
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    widths[-1] = len(headings[-1])
    print()
    for row in (headings, ["-" * width for width in widths], *rows):
        print(f"| {' | '.join(map(str.ljust, row, widths))} |")


def print_summary(outcomes: Sequence[Outcome]) -> None:
    print_table(["Check", "Status", "Summary"], (outcome[:3] for outcome in outcomes))
    if not (rows := list(timing_rows(outcomes))):
        return
    print_table(["Workload", "Tensors", *ENGINES], rows)
    print("Beside a peer's time is opgraph's speed-up over it, with the quartiles of the rounds.")
    rows = []
    for target in targets(outcomes):
        found = "" if target["found"] is None else f"{target['found']:.3f}"
        rows.append([target["name"], str(target["goal"]), found, target["status"], target["note"]])
    print_table(["Target", "Goal", "Found", "Status", "Note"], rows)


def main(arguments: Sequence[str] | None = None) -> int:
    options, outcomes = parse(arguments), list[Outcome]()
    for step in (step for step in STEPS if step in options.steps):
        # A run that is cut off still leaves all that it had found.
        write_report(options, outcomes, f"unfinished: in {step}")
        for outcome in STEPS[step](options):
            outcomes.append(outcome)
            write_report(options, outcomes, f"unfinished: in {step}")
            print(f"{outcome.name}: {outcome.status}", flush=True)
            if outcome.status == FAILED and "output" in (outcome.details or {}):
                print(outcome.details["output"][:4000], flush=True)
        if step == "build" and any(outcome.status == FAILED for outcome in outcomes):
            break  # the rest would fail for the same reason, or check an old library
    counts = Counter(outcome.status for outcome in outcomes)
    verdict = ", ".join(f"{count} {status}" for status, count in counts.items())
    write_report(options, outcomes, verdict)
    print_summary(outcomes)
    print(f"\n{options.device}: {verdict}; see {options.report}")
    return int(FAILED in counts or PASSED not in counts)


if __name__ == "__main__":
    sys.exit(main())
