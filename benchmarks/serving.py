"""One Program under load: equal bits, level memory, an idle pool, and throughput beside a peer."""

import argparse
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import opgraph as og
from engines import ENGINES
from opgraph import ops
from opgraph.runtime.host_memory import host_use
from real_models import download_minilm
from rounds import Contestant, Task, speed_up, take_turns

WIDTH, HEADS, CALLERS, SHAPES = 96, 4, 8, 300
REQUESTS_A_TURN = 16


def encoder_layer() -> og.Model:
    model, random = og.Model("encoder"), np.random.default_rng(0)
    x = model.input("x", ("batch", "tokens", WIDTH))

    def dense(x: og.Value, width: int) -> og.Value:
        return x @ random.normal(0, 0.1, (x.shape[-1], width))

    heads = (dense(x, WIDTH).reshape(*x.shape[:2], HEADS, -1) for _ in "qkv")
    mixed = ops.attention(*(each.transpose(0, 2, 1, 3) for each in heads))
    x = ops.layer_norm(x + dense(mixed.transpose(0, 2, 1, 3).reshape(*x.shape), WIDTH))
    model.output("y", x + dense(ops.gelu(dense(x, 2 * WIDTH)), WIDTH))
    return model


def endure(runs: int) -> None:
    """There are more shapes than cached plans, so plans are dropped and made all the time."""
    program, random = encoder_layer().compile(), np.random.default_rng(1)
    shapes = [(1 + index % 3, 1 + index // 3, WIDTH) for index in range(SHAPES)]
    feeds = [{"x": random.standard_normal(shape, np.float32)} for shape in shapes]
    serial = [program.run(each)["y"].tobytes() for each in feeds]

    def differs(index: int) -> bool:
        return program.run(feeds[index])["y"].tobytes() != serial[index]

    wrong, resident = 0, []
    with ThreadPoolExecutor(CALLERS) as pool:
        for _ in range(20):
            wrong += sum(pool.map(differs, random.integers(SHAPES, size=runs // 20)))
            resident.append(host_use()["host_bytes"] / 1e6)
    level = resident[4:]
    print(f"{wrong} of {runs} runs on {CALLERS} threads differ from serial ones")
    print(f"Resident after the first fifth: {min(level):.1f} to {max(level):.1f} MB", end=" ")
    print(f"({max(level) / min(level) - 1:+.1%})")
    before = time.process_time()
    time.sleep(2)
    print(f"Idle: {(time.process_time() - before) / 2:.2%} of a core")
    if wrong:
        raise SystemExit(1)


def load_two_callers(engine: str, threads: int) -> dict[str, Task]:
    run, _ = ENGINES[engine](str(download_minilm()), threads)
    random, pool, requests = np.random.default_rng(0), ThreadPoolExecutor(2), []
    for tokens in random.integers(8, 64, REQUESTS_A_TURN):
        ids = random.integers(1000, 20000, (1, tokens))
        mask, types = np.ones_like(ids), np.zeros_like(ids)
        requests.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": types})
    return {"serve": Task(lambda: list(pool.map(run, requests)), list)}


def race(threads: int, rounds: int) -> None:
    field = []
    try:
        for entry in [("opgraph", threads), ("onnxruntime", 1), ("onnxruntime", threads)]:
            field.append(Contestant(partial(load_two_callers, *entry)))
            field[-1].wait_until_loaded()
        take_turns(field, rounds, 0.4)
    finally:
        for contestant in field:
            contestant.close()
    ours, *peers = (contestant.rounds["serve"] for contestant in field)
    theirs = min(peers, key=statistics.median)
    own_rate, rate = (REQUESTS_A_TURN / statistics.median(each) for each in (ours, theirs))
    low, middle, high = speed_up(ours, theirs)
    print(f"MiniLM from two callers: {own_rate:.0f} requests a second, ONNX Runtime {rate:.0f}")
    print(f"Speed-up: {middle:.2f}x ({low:.2f} to {high:.2f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20_000, help="0 leaves that part out")
    parser.add_argument("--rounds", type=int, default=9, help="0 leaves out the throughput")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    if options.runs:
        endure(options.runs)
    if options.rounds:
        race(options.threads, options.rounds)


if __name__ == "__main__":
    main()
