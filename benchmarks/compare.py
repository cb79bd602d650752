"""Time opgraph beside ONNX Runtime and OpenVINO, and print a Markdown table.

Every engine and thread count is a contestant of its own; see rounds.py.
"""

import argparse
import os
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from chart import speed_up_chart
from engines import COMPILERS, ENGINES, IN_BFLOAT16
from floors import least_work
from limits import Limits
from real_models import EXPORTED, TOLERANCE, relative_error
from rounds import Contestant, Task, format_time, save_workload, saved_feeds, speed_up, take_turns
from variants import variants
from workloads import WORKLOADS, Workload, exported

PEERS = [name for name in ENGINES if name != "opgraph"]
TASK = "run"
BFLOAT16_TOLERANCE = 2e-2

Entry = tuple[str, int]
"""An engine and its threads."""


def load(engine: str, path: Path, threads: int) -> dict[str, Task]:
    run, outputs = (ENGINES | IN_BFLOAT16 | COMPILERS)[engine](str(path), threads)
    call = partial(run, saved_feeds(path))
    return {TASK: Task(call, lambda: outputs(call()))}


def race(
    path: Path, entries: list[Entry], options: argparse.Namespace
) -> tuple[dict[Entry, list[float]], dict[Entry, list[np.ndarray]]]:
    """The seconds of each entry's rounds, and its outputs."""
    field: dict[Entry, Contestant] = {}
    try:
        for engine, threads in entries:
            field[engine, threads] = Contestant(partial(load, engine, path, threads))
            field[engine, threads].wait_until_loaded()
        results = {entry: contestant.results(TASK) for entry, contestant in field.items()}
        take_turns(list(field.values()), options.rounds, options.seconds)
    finally:
        for contestant in field.values():
            contestant.close()
    return {entry: contestant.rounds[TASK] for entry, contestant in field.items()}, results


def compare(
    name: str, workload: Workload, path: Path, limits: Limits, options: argparse.Namespace
) -> tuple[float, list[str]]:
    """The speed-up over the faster float32 peer, and the workload's row."""
    save_workload(path, *workload)
    own, *narrow_peers = IN_BFLOAT16 if options.bfloat16 else ["opgraph"]
    is_synthetic = name in WORKLOADS and not name.startswith("minilm")
    compilers = list(COMPILERS) if options.compilers and is_synthetic else []
    ours = (own, options.threads)
    entries = [(peer, threads) for peer in PEERS + narrow_peers for threads in {1, options.threads}]
    entries += [(compiler, options.threads) for compiler in compilers]
    rounds, results = race(path, [ours, *entries], options)
    exact = [arrays for (engine, _), arrays in results.items() if engine in PEERS + compilers]
    error = float(np.max([relative_error(results[ours], each) for each in exact]))
    if not error < (BFLOAT16_TOLERANCE if options.bfloat16 else TOLERANCE):
        raise SystemExit(f"{name}: the outputs differ from a peer's by {error:.1e}")
    seconds = {entry: statistics.median(times) for entry, times in rounds.items()}

    def beside(peers: list[str]) -> tuple[float, list[str]]:
        best = [min([(peer, 1), (peer, options.threads)], key=seconds.get) for peer in peers]
        low, middle, high = speed_up(rounds[ours], rounds[min(best, key=seconds.get)])
        times = [f"{format_time(seconds[peer, threads])} ({threads})" for peer, threads in best]
        return middle, [*times, f"{middle:.2f}x", f"{low:.2f} to {high:.2f}"]

    middle, cells = beside(PEERS)
    floor, bound = least_work(*workload).floor(limits)
    cells = [name, format_time(seconds[ours]), f"{format_time(floor)} ({bound})", *cells]
    cells.append(f"{error:.0e}")
    cells += beside(narrow_peers)[1] if narrow_peers else []
    if options.compilers:
        entries = [(compiler, options.threads) for compiler in COMPILERS]
        cells += [format_time(seconds[entry]) if is_synthetic else "" for entry in entries]
    return middle, cells


def parse() -> tuple[argparse.Namespace, dict[str, Callable[[], Workload]]]:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", help=f"the start of any of: {' '.join(WORKLOADS)}")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--rounds", type=int, default=11)
    add("--seconds", type=float, default=0.25, help="for each engine in a round")
    others = parser.add_mutually_exclusive_group().add_argument
    others("--exports", type=Path, metavar="FOLDER", help="time what export_models.py wrote there")
    others("--variants", type=int, metavar="SEED", help="time random relatives of the workloads")
    add("--bfloat16", action="store_true", help="run opgraph in that precision, and OpenVINO too")
    add("--compilers", action="store_true", help="add torch.compile and JAX")
    add("--chart", type=Path, metavar="FILE", help="draw the speed-ups as SVG")
    options = parser.parse_args()
    available = WORKLOADS if options.variants is None else variants(options.variants)
    if options.exports:
        available = {name: partial(exported, name, options.exports) for name in EXPORTED}
    chosen = {}
    for start in options.workloads or available:
        names = [start] if start in available else [n for n in available if n.startswith(start)]
        if not names:
            parser.error(f"expected one of {', '.join(available)}; found {start}")
        chosen |= {name: available[name] for name in names}
    for name in chosen if options.exports else []:
        if not (options.exports / f"{name}.onnx").is_file():
            parser.error(f"no {name}.onnx in {options.exports}: run export_models.py")
    return options, chosen


def main() -> None:
    options, workloads = parse()
    own, *narrow_peers = IN_BFLOAT16 if options.bfloat16 else ["opgraph"]
    titles = ["Workload", own, "Floor", *PEERS, "Speed-up", "Quartiles", "Error"]
    titles += [*narrow_peers, "Speed-up", "Quartiles"] if narrow_peers else []
    titles += COMPILERS if options.compilers else []
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    speed_ups, peaks, bandwidths = {}, [], []
    with tempfile.TemporaryDirectory() as folder:
        limits, path = Limits(Path(folder), options.threads), Path(folder, "workload.onnx")
        for name, make in workloads.items():
            speed_ups[name], cells = compare(name, make(), path, limits, options)
            print(f"| {' | '.join(cells)} |", flush=True)
            peaks.append(limits.gigaflops())
            bandwidths.append(limits.gigabytes_per_second())
    print(f"\nGeometric mean: {statistics.geometric_mean(speed_ups.values()):.2f}x")
    print(f"FMA peak: {min(peaks):.0f} to {max(peaks):.0f} GFLOP/s on {options.threads} threads")
    print(f"Memory read bandwidth: {min(bandwidths):.0f} to {max(bandwidths):.0f} GB/s")
    if options.chart:
        title = "Speed-up over the faster of ONNX Runtime and OpenVINO"
        options.chart.write_text(speed_up_chart(speed_ups, title))


if __name__ == "__main__":
    main()
