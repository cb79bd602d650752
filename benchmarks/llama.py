"""Time the Llama example beside llama.cpp, and measure its memory. Prints Markdown tables.

llama.cpp runs with and without its flash attention, and the faster counts.
"""

import argparse
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "examples"))

import llama_chat
import llama_cpp_peer
from limits import Limits
from llama_checkpoint import DEFAULT_MODEL, Checkpoint
from rounds import Contestant, Task, speed_up, take_turns

PEER_FORMATS = {"default": "BF16", "bfloat16": "BF16", "int8": "Q8_0"}
DECODED = 16


def load(options: argparse.Namespace, precision: str, peer: tuple[Path, bool] | None) -> dict:
    checkpoint, capacity = Checkpoint(options.model), options.prompt_tokens + DECODED
    (ids,), _ = checkpoint.encode_chats([(Path(__file__).parents[1] / "LICENSE").read_text()], 0)
    prompt, reply = ids[: options.prompt_tokens], ids[options.prompt_tokens : capacity]
    if peer:
        feed = llama_cpp_peer.feeder(peer[0], capacity, options.threads, peer[1])
    else:
        model = llama_chat.build_model(checkpoint)
        program = model.compile(precision=precision, threads=options.threads)
        feed = partial(llama_chat.feed, program, program.new_state(capacity=capacity))

    def decode() -> list[np.ndarray]:
        return [feed([token], start).copy() for start, token in enumerate(reply, len(prompt))]

    prefill = partial(feed, prompt, 0)
    prefill()
    return {"prefill": Task(prefill, lambda: [prefill()]), "decode": Task(decode, decode)}


def compare(options: argparse.Namespace, precision: str, folder: Path, limits: Limits) -> None:
    checkpoint, path = Checkpoint(options.model), folder / f"{PEER_FORMATS[precision]}.gguf"
    if not path.exists():
        llama_cpp_peer.write_gguf(checkpoint, PEER_FORMATS[precision], path)
    stored = llama_chat.build_model(checkpoint).compile(precision=precision).weight_bytes
    field = []
    try:
        for peer in (None, (path, False), (path, True)):
            field.append(Contestant(partial(load, options, precision, peer)))
            field[-1].wait_until_loaded()
        mine, *others = (np.array(contestant.results("decode")) for contestant in field)
        error = max(np.linalg.norm(mine - other) / np.linalg.norm(other) for other in others)
        if not error < 0.2:
            raise SystemExit(f"{precision}: the logits differ from llama.cpp's by {error:.2f}")
        before = limits.gigabytes_per_second()
        take_turns(field, options.rounds, options.seconds)
    finally:
        for contestant in field:
            contestant.close()
    ours, *peers = field
    for task, tokens in [("prefill", options.prompt_tokens), ("decode", DECODED)]:
        rival = min(peers, key=lambda peer, task=task: peer.seconds(task))
        low, middle, high = speed_up(ours.rounds[task], rival.rounds[task])
        rate, their_rate = tokens / ours.seconds(task), tokens / rival.seconds(task)
        read = ""
        if task == "decode":
            bandwidth = max(before, limits.gigabytes_per_second())
            read = f"{stored * rate / 1e9 / bandwidth:.0%} of {bandwidth:.0f} GB/s"
        print(
            f"| {precision} | {task} | {rate:.0f} | {their_rate:.0f} ({PEER_FORMATS[precision]}) "
            f"| {middle:.2f}x | {low:.2f} to {high:.2f} | {read} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precisions", nargs="+", choices=PEER_FORMATS, default=list(PEER_FORMATS))
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--prompt-tokens", type=int, default=128)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each engine in a round")
    options = parser.parse_args()
    print(f"llama.cpp was built with {llama_cpp_peer.features()}\n")
    print("| Precision | Phase | Tokens/s | llama.cpp | Speed-up | Quartiles | Weights read |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        limits = Limits(Path(folder), options.threads)
        for precision in options.precisions:
            compare(options, precision, Path(folder), limits)


if __name__ == "__main__":
    main()
