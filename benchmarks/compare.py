"""Time opgraph beside ONNX Runtime and OpenVINO, and print a Markdown table.

Every engine and thread count is a contestant of its own; see rounds.py.
"""

import argparse
import os
import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from engines import ENGINES, IN_BFLOAT16
from limits import Limits
from real_models import EXPORTED, TOLERANCE, relative_error
from rounds import Contestant, Task, format_time, save_workload, saved_feeds, speed_up, take_turns
from workloads import WORKLOADS, exported

PEERS = [name for name in ENGINES if name != "opgraph"]
TASK = "run"
BFLOAT16_TOLERANCE = 2e-2


def load(engine: str, path: Path, threads: int) -> dict[str, Task]:
    run, outputs = (ENGINES | IN_BFLOAT16)[engine](str(path), threads)
    call = partial(run, saved_feeds(path))
    return {TASK: Task(call, lambda: outputs(call()))}


def compare(name: str, folder: Path, options: argparse.Namespace) -> tuple[float, str]:
    """The speed-up over the faster float32 peer, and the workload's row."""
    model, feeds = WORKLOADS[name]() if name in WORKLOADS else exported(name, options.exports)
    path = folder / "workload.onnx"
    save_workload(path, model, feeds)
    own, *narrow_peers = IN_BFLOAT16 if options.bfloat16 else ["opgraph"]
    entries = [(peer, threads) for peer in PEERS + narrow_peers for threads in {1, options.threads}]
    field: dict[tuple[str, int], Contestant] = {}
    try:
        for engine, threads in [(own, options.threads), *entries]:
            field[engine, threads] = Contestant(partial(load, engine, path, threads))
            field[engine, threads].wait_until_loaded()
        results = {entry: contestant.results(TASK) for entry, contestant in field.items()}
        take_turns(list(field.values()), options.rounds, options.seconds)
    finally:
        for contestant in field.values():
            contestant.close()
    exact = [arrays for (engine, _), arrays in results.items() if engine in PEERS]
    error = float(np.max([relative_error(results[own, options.threads], each) for each in exact]))
    if not error < (BFLOAT16_TOLERANCE if options.bfloat16 else TOLERANCE):
        raise SystemExit(f"{name}: the outputs differ from a peer's by {error:.1e}")
    seconds = {entry: contestant.seconds(TASK) for entry, contestant in field.items()}
    ours = field[own, options.threads]

    def beside(peers: list[str]) -> tuple[float, list[str]]:
        best = [min([(peer, 1), (peer, options.threads)], key=seconds.get) for peer in peers]
        rival = field[min(best, key=seconds.get)]
        low, middle, high = speed_up(ours.rounds[TASK], rival.rounds[TASK])
        times = [f"{format_time(seconds[peer, threads])} ({threads})" for peer, threads in best]
        return middle, [*times, f"{middle:.2f}x", f"{low:.2f} to {high:.2f}"]

    middle, cells = beside(PEERS)
    cells = [name, format_time(ours.seconds(TASK)), *cells, f"{error:.0e}"]
    cells += beside(narrow_peers)[1] if narrow_peers else []
    return middle, f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of: {' '.join(WORKLOADS)}")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--seconds", type=float, default=0.25, help="for each engine in a round")
    parser.add_argument(
        "--exports",
        type=Path,
        metavar="FOLDER",
        help=f"where export_models.py wrote; adds: {' '.join(EXPORTED)}",
    )
    parser.add_argument(
        "--bfloat16", action="store_true", help="run opgraph in that precision, and OpenVINO too"
    )
    options = parser.parse_args()
    available = [*WORKLOADS, *EXPORTED] if options.exports else list(WORKLOADS)
    if unknown := set(options.workloads) - set(available):
        parser.error(f"no such workload: {', '.join(unknown)}")
    names = options.workloads or available
    for name in names:
        if name in EXPORTED and not (options.exports / f"{name}.onnx").is_file():
            parser.error(f"no {name}.onnx in {options.exports}: run export_models.py")
    own, *narrow_peers = IN_BFLOAT16 if options.bfloat16 else ["opgraph"]
    titles = ["Workload", own, *PEERS, "Speed-up", "Quartiles", "Error"]
    titles += [*narrow_peers, "Speed-up", "Quartiles"] if narrow_peers else []
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    speed_ups, peaks, bandwidths = {}, [], []
    with tempfile.TemporaryDirectory() as folder:
        limits = Limits(Path(folder), options.threads)
        for name in names:
            speed_ups[name], row = compare(name, Path(folder), options)
            print(row, flush=True)
            peaks.append(limits.gigaflops())
            bandwidths.append(limits.gigabytes_per_second())
    print()
    for title, group in [("Geometric mean", WORKLOADS), ("Geometric mean of exports", EXPORTED)]:
        if ratios := [speed_ups[name] for name in group if name in speed_ups]:
            print(f"{title}: {statistics.geometric_mean(ratios):.2f}x")
    print(f"FMA peak: {min(peaks):.0f} to {max(peaks):.0f} GFLOP/s on {options.threads} threads")
    print(f"Memory read bandwidth: {min(bandwidths):.0f} to {max(bandwidths):.0f} GB/s")


if __name__ == "__main__":
    main()
