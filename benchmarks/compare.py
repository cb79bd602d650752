"""Time opgraph beside ONNX Runtime and OpenVINO, and print a Markdown table.

Every engine and thread count has its own process. They take turns, a short round each, and all
but one are stopped meanwhile, so that no engine's spinning threads slow another.
"""

import argparse
import multiprocessing
import os
import signal
import statistics
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from engines import ENGINES
from limits import Limits
from real_models import EXPORTED, TOLERANCE, relative_error
from workloads import WORKLOADS, exported

PEERS = [name for name in ENGINES if name != "opgraph"]


def serve(engine: str, path: Path, threads: int, connection: Connection) -> None:
    feeds = dict(np.load(path.with_suffix(".npz")))
    run, outputs = ENGINES[engine](str(path), threads)
    connection.send(outputs(run(feeds)))
    while seconds := connection.recv():
        start, calls = time.perf_counter(), 0
        while time.perf_counter() - start < seconds / 4:  # to win back the caches
            run(feeds)
            calls += 1
        batch, samples = max(1, calls // 8), []
        while time.perf_counter() - start < seconds or len(samples) < 3:
            before = time.perf_counter()
            for _ in range(batch):
                run(feeds)
            samples.append((time.perf_counter() - before) / batch)
        connection.send(statistics.median(samples))


class Contestant:
    def __init__(self, engine: str, path: Path, threads: int) -> None:
        self.engine, self.threads = engine, threads
        self.rounds: list[float] = []
        spawn = multiprocessing.get_context("spawn")
        self._connection, theirs = spawn.Pipe()
        self._process = spawn.Process(target=serve, args=(engine, path, threads, theirs))
        self._process.start()
        theirs.close()
        self.outputs = self._receive_and_stop()

    @property
    def seconds(self) -> float:
        return statistics.median(self.rounds)

    def play_round(self, seconds: float) -> None:
        os.kill(self._process.pid, signal.SIGCONT)
        self._connection.send(seconds)
        self.rounds.append(self._receive_and_stop())

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def _receive_and_stop(self) -> Any:
        answer = self._connection.recv()
        os.kill(self._process.pid, signal.SIGSTOP)
        return answer


def format_time(seconds: float) -> str:
    return f"{seconds * 1e6:.3g} us" if seconds < 0.9995e-3 else f"{seconds * 1e3:.3g} ms"


def compare(name: str, folder: Path, options: argparse.Namespace) -> tuple[float, str]:
    """The speed-up over the faster peer, and the workload's row."""
    model, feeds = WORKLOADS[name]() if name in WORKLOADS else exported(name, options.exports)
    path = folder / "workload.onnx"
    onnx.save(model, path)
    np.savez(path.with_suffix(".npz"), **feeds)
    entries = [(peer, threads) for peer in PEERS for threads in {1, options.threads}]
    field: list[Contestant] = []
    try:
        for engine, threads in [("opgraph", options.threads), *entries]:
            field.append(Contestant(engine, path, threads))
        for turn in range(options.rounds):
            for contestant in field[turn % len(field) :] + field[: turn % len(field)]:
                contestant.play_round(options.seconds)
    finally:
        for contestant in field:
            contestant.close()
    ours = field[0]
    error = float(np.max([relative_error(ours.outputs, peer.outputs) for peer in field[1:]]))
    if not error < TOLERANCE:
        raise SystemExit(f"{name}: the outputs differ from a peer's by {error:.1e}")
    best = [min((c for c in field if c.engine == peer), key=lambda c: c.seconds) for peer in PEERS]
    rival = min(best, key=lambda contestant: contestant.seconds)
    ratios = [theirs / mine for theirs, mine in zip(rival.rounds, ours.rounds, strict=True)]
    low, middle, high = statistics.quantiles(ratios, n=4)
    cells = [name, format_time(ours.seconds)]
    cells += [f"{format_time(peer.seconds)} ({peer.threads})" for peer in best]
    cells += [f"{middle:.2f}x", f"{low:.2f} to {high:.2f}", f"{error:.0e}"]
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
    options = parser.parse_args()
    available = [*WORKLOADS, *EXPORTED] if options.exports else list(WORKLOADS)
    if unknown := set(options.workloads) - set(available):
        parser.error(f"no such workload: {', '.join(unknown)}")
    names = options.workloads or available
    for name in names:
        if name in EXPORTED and not (options.exports / f"{name}.onnx").is_file():
            parser.error(f"no {name}.onnx in {options.exports}: run export_models.py")
    print(f"| Workload | opgraph | {' | '.join(PEERS)} | Speed-up | Quartiles | Error |")
    print("|---" * (5 + len(PEERS)) + "|")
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
