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
from workloads import WORKLOADS

PEERS = [name for name in ENGINES if name != "opgraph"]
TOLERANCE = 1e-4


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


def relative_error(found: list[np.ndarray], expected: list[np.ndarray]) -> float:
    pairs = zip(found, expected, strict=True)
    return float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))


def format_time(seconds: float) -> str:
    return f"{seconds * 1e6:.3g} us" if seconds < 0.9995e-3 else f"{seconds * 1e3:.3g} ms"


def compare(name: str, folder: Path, options: argparse.Namespace) -> tuple[float, str]:
    """The speed-up over the faster peer, and the workload's row."""
    model, feeds = WORKLOADS[name]()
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
    options = parser.parse_args()
    if unknown := set(options.workloads) - WORKLOADS.keys():
        parser.error(f"no such workload: {', '.join(unknown)}")
    print(f"| Workload | opgraph | {' | '.join(PEERS)} | Speed-up | Quartiles | Error |")
    print("|---" * (5 + len(PEERS)) + "|")
    speed_ups, peaks, bandwidths = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        limits = Limits(Path(folder), options.threads)
        for name in options.workloads or WORKLOADS:
            speed_up, row = compare(name, Path(folder), options)
            print(row, flush=True)
            speed_ups.append(speed_up)
            peaks.append(limits.gigaflops())
            bandwidths.append(limits.gigabytes_per_second())
    print(f"\nGeometric mean: {statistics.geometric_mean(speed_ups):.2f}x")
    print(f"FMA peak: {min(peaks):.0f} to {max(peaks):.0f} GFLOP/s on {options.threads} threads")
    print(f"Memory read bandwidth: {min(bandwidths):.0f} to {max(bandwidths):.0f} GB/s")


if __name__ == "__main__":
    main()
