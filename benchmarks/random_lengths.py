"""Time MiniLM on requests of random lengths, from a program that has not yet run.

So each engine pays for whatever it does at a new shape. They take turns, a few requests each.
"""

import argparse
import os
import time
from functools import partial

import numpy as np

from engines import ENGINES
from real_models import TOLERANCE, download_minilm, relative_error, sentence_pairs
from rounds import Contestant, Task, format_time

TASK = "serve"
REQUESTS_IN_A_TURN = 10


def load(engine: str, path: str, threads: int, turns: list[np.ndarray]) -> dict[str, Task]:
    run, outputs = ENGINES[engine](path, threads)
    remaining = iter(turns)

    def serve_next_turn() -> list[np.ndarray]:
        """Its seconds, and then the outputs of its last request."""
        requests = [sentence_pairs(length) for length in next(remaining)]
        start = time.perf_counter()
        for feeds in requests:
            result = run(feeds)
        return [np.array(time.perf_counter() - start), *outputs(result)]

    return {TASK: Task(serve_next_turn, serve_next_turn)}


def serve(lengths: np.ndarray, threads: int) -> np.ndarray:
    """Each engine's seconds for all the requests, and in a second row for the same ones again."""
    turns = np.array_split(lengths, -(-len(lengths) // REQUESTS_IN_A_TURN))
    names, path = list(ENGINES), download_minilm()
    field = [Contestant(partial(load, name, path, threads, turns * 2)) for name in names]
    seconds, outputs = np.zeros((2 * len(turns), len(names))), {}
    try:
        for contestant in field:
            contestant.wait_until_loaded()
        for turn, row in enumerate(seconds):
            for engine in np.roll(range(len(names)), turn):
                row[engine], *outputs[names[engine]] = field[engine].results(TASK)
            error = np.max([relative_error(outputs["opgraph"], each) for each in outputs.values()])
            if not error < TOLERANCE:
                raise SystemExit(f"the outputs differ from a peer's by {error:.1e}")
    finally:
        for contestant in field:
            contestant.close()
    return seconds.reshape(2, len(turns), len(names)).sum(axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=300)
    parser.add_argument("--longest", type=int, nargs="+", default=[32, 128], help="in tokens")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    titles = ["Tokens", "Requests", *ENGINES, "Speed-up"]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for longest in options.longest:
        lengths = np.random.default_rng(options.seed).integers(4, longest + 1, options.requests)
        labels = [f"{len(lengths)}, of {len(set(lengths))} lengths", "The same again"]
        for label, row in zip(labels, serve(lengths, options.threads), strict=True):
            seconds = dict(zip(ENGINES, row / len(lengths), strict=True))
            times = " | ".join(map(format_time, seconds.values()))
            ours = seconds.pop("opgraph")
            print(f"| 4 to {longest} | {label} | {times} | {min(seconds.values()) / ours:.2f}x |")


if __name__ == "__main__":
    main()
