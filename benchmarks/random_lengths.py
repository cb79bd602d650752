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


def serve(lengths: np.ndarray, threads: int) -> dict[str, float]:
    """Each engine's seconds for all the requests."""
    turns = np.array_split(lengths, -(-len(lengths) // REQUESTS_IN_A_TURN))
    names, path = list(ENGINES), download_minilm()
    field = {name: Contestant(partial(load, name, path, threads, turns)) for name in names}
    seconds, outputs = dict.fromkeys(names, 0.0), {}
    try:
        for contestant in field.values():
            contestant.wait_until_loaded()
        for turn in range(len(turns)):
            for name in np.roll(names, turn).tolist():
                elapsed, *outputs[name] = field[name].results(TASK)
                seconds[name] += float(elapsed)
            error = np.max([relative_error(outputs["opgraph"], outputs[name]) for name in names])
            if not error < TOLERANCE:
                raise SystemExit(f"the outputs differ from a peer's by {error:.1e}")
    finally:
        for contestant in field.values():
            contestant.close()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=300)
    parser.add_argument("--longest", type=int, nargs="+", default=[32, 128], help="in tokens")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    titles = ["Tokens", "Distinct lengths", *ENGINES, "Speed-up"]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for longest in options.longest:
        lengths = np.random.default_rng(options.seed).integers(4, longest + 1, options.requests)
        seconds = serve(lengths, options.threads)
        times = [format_time(total / options.requests) for total in seconds.values()]
        speed_up = min(seconds[name] for name in ENGINES if name != "opgraph") / seconds["opgraph"]
        print(f"| 4 to {longest} | {len(set(lengths))} | {' | '.join(times)} | {speed_up:.2f}x |")


if __name__ == "__main__":
    main()
