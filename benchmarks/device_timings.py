"""The timing step of the hardware check, with its table and the speed targets."""

import contextlib
import importlib.metadata
import statistics
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import opgraph as og
from device_checks import FAILED, NOT_RUN, PASSED, Outcome, capture, last_line
from device_engines import COPY, COPY_BYTES, EAGER, ENGINES, NUMPY, OURS, RESIDENT
from real_models import TOLERANCE, download_minilm, relative_error
from rounds import (
    Contestant,
    WithdrawnError,
    format_time,
    save_workload,
    saved_feeds,
    speed_up,
    take_turns,
)
from workloads import WORKLOADS

MODES = (RESIDENT, NUMPY)
STREAMING, BANDWIDTH_SHARE = "gelu-4096x4096", 0.85
LAUNCH_BOUND, SPEED_UP = ("deep-250x32", "ranker-1", "minilm-1x16"), 2.0

# Whatever a stand-in's libraries are called, they are links to this file.
STAND_IN_LIBRARY = "/libstandin.so"
LIST_MAPPINGS = "import opgraph, sys; opgraph.Context(sys.argv[1]); print(*open('/proc/self/maps'))"


def obstacle(device: str) -> Outcome | None:
    """Why the device cannot be timed, judged by what a process has loaded once it is open."""
    status, output = capture([sys.executable, "-c", LIST_MAPPINGS, device])
    if status:
        return Outcome("timings", FAILED, last_line(output))
    if STAND_IN_LIBRARY in output:
        return Outcome("timings", NOT_RUN, "the SDK is a stand-in, whose timings mean nothing")
    return None


def timings(options: Namespace) -> Iterator[Outcome]:
    if refusal := obstacle(options.device):
        yield refusal
        return
    names, minilm = options.workloads, options.minilm
    if not minilm and (needy := [name for name in names if name.startswith("minilm")]):
        try:
            minilm = download_minilm()
        except OSError as error:
            summary = "MiniLM could not be downloaded; give its file with --minilm"
            yield from (Outcome(name, NOT_RUN, summary, {"error": str(error)}) for name in needy)
            names = [name for name in names if name not in needy]
    for start in range(0, len(names), options.together):
        yield from time_group(names[start : start + options.together], minilm, options)


def time_group(names: Sequence[str], minilm: Path | None, options: Namespace) -> Iterator[Outcome]:
    """They compile side by side, since that is most of the cost. Then each is timed alone."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        paths = {name: Path(folder, f"{name}.onnx") for name in names}
        fields: dict[str, dict[str, Contestant]] = {name: {} for name in names}
        absent: dict[str, dict[str, str]] = {name: {} for name in names}
        for name, path in paths.items():
            arguments = [minilm] if name.startswith("minilm") else []
            save_workload(path, *WORKLOADS[name](*arguments))
            for engine in (OURS, *options.peers):
                load = partial(ENGINES[engine], options.device, path, name == STREAMING)
                fields[name][engine] = stack.enter_context(contextlib.closing(Contestant(load)))
        deadline = time.monotonic() + options.compile_limit
        for name, field in fields.items():
            for engine, contestant in list(field.items()):
                try:
                    contestant.wait_until_loaded(max(0, deadline - time.monotonic()))
                except WithdrawnError as error:
                    absent[name][engine] = str(error)
                    field.pop(engine).close()
        for name, field in fields.items():
            for engine, reason in absent[name].items():
                status = FAILED if engine == OURS else NOT_RUN
                summary = reason.partition("\n")[0][:200]
                yield Outcome(f"{name} {engine}", status, summary, {"error": reason})
            if OURS in field:
                try:
                    yield measure(name, paths[name], field, options)
                except WithdrawnError as error:
                    yield Outcome(name, FAILED, str(error))


def measure(name: str, path: Path, field: dict[str, Contestant], options: Namespace) -> Outcome:
    take_turns(list(field.values()), options.rounds, options.seconds)
    # Checked afterwards, so that the results come from the same replays that were timed.
    feeds = saved_feeds(path)
    expected = list(og.load(path).compile("cpu").run(feeds).values())
    errors = {
        f"{engine} {mode}": relative_error(contestant.results(mode), expected)
        for engine, contestant in field.items()
        for mode in MODES
    }
    if wrong := [f"{who} by {error:.1e}" for who, error in errors.items() if not error < TOLERANCE]:
        return Outcome(name, FAILED, f"results differ from the CPU backend's: {', '.join(wrong)}")
    details = {
        "errors": errors,
        "bytes": sum(array.nbytes for array in [*feeds.values(), *expected]),
        "rounds": {engine: dict(contestant.rounds) for engine, contestant in field.items()},
    }
    return Outcome(name, PASSED, f"within {max(errors.values()):.0e} of the CPU backend", details)


def measured(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    return {o.name: o.details for o in outcomes if o.name in WORKLOADS and o.status == PASSED}


def timing_rows(outcomes: Sequence[Outcome]) -> Iterator[list[str]]:
    """Beside a peer's time is opgraph's speed-up over it, and the quartiles of that."""
    for mode in MODES:
        for name, details in measured(outcomes).items():
            cells = dict.fromkeys(ENGINES, NOT_RUN)
            for engine, rounds in details["rounds"].items():
                cells[engine] = format_time(statistics.median(rounds[mode]))
                if engine != OURS:
                    low, middle, high = speed_up(details["rounds"][OURS][mode], rounds[mode])
                    cells[engine] += f", {middle:.2f}x ({low:.2f} to {high:.2f})"
            yield [name, mode, *cells.values()]


def targets(outcomes: Sequence[Outcome]) -> Iterator[dict[str, Any]]:
    """Each is judged on resident tensors, where no transfer hides the kernels."""
    workloads = measured(outcomes)
    share, note = None, ""
    if details := workloads.get(STREAMING):
        rounds = details["rounds"]
        copy = min(statistics.median(tasks[COPY]) for tasks in rounds.values() if COPY in tasks)
        ceiling = 2 * COPY_BYTES / copy  # read and written, as the workload's bytes are counted
        achieved = details["bytes"] / statistics.median(rounds[OURS][RESIDENT])
        share, note = achieved / ceiling, f"{achieved / 1e9:.0f} of {ceiling / 1e9:.0f} GB/s"
    yield judged(f"{STREAMING}: share of copy bandwidth", BANDWIDTH_SHARE, share, note)
    for name in LAUNCH_BOUND:
        ratio, rounds = None, workloads.get(name, {}).get("rounds", {})
        if EAGER in rounds:
            ratio = speed_up(rounds[OURS][RESIDENT], rounds[EAGER][RESIDENT])[1]
        yield judged(f"{name}: speed-up over eager", SPEED_UP, ratio)


def judged(name: str, goal: float, found: float | None, note: str = "") -> dict[str, Any]:
    status = "not measured" if found is None else "met" if found >= goal else "missed"
    return {"name": name, "goal": goal, "found": found, "status": status, "note": note}


def peer_versions() -> dict[str, str]:
    installed = importlib.metadata.distributions()
    return {d.name: d.version for d in installed if d.name.startswith(("torch", "triton"))}
