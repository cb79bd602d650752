"""Serve prompts of different lengths together, on a paged cache.

Each run packs the new tokens of all running requests, with no padding. A request joins as soon as
there are blocks for it, and gives them back when it ends.
"""

import dataclasses
import sys
from collections import deque
from collections.abc import Collection, Iterator, Sequence

import numpy as np

import opgraph as og
from llama_chat import PREFILL_TOKENS, add_decoder
from llama_checkpoint import Checkpoint
from llama_options import model_parser, run_command
from opgraph import ops

BLOCK_SIZE = 16
PROMPTS = [
    "Why is the sky blue?",
    "What is the capital of France?",
    "Explain in two sentences, for someone who has never written a program, what a compiler is.",
]


@dataclasses.dataclass
class Request:
    number: int
    tokens: list[int]
    limit: int
    """The length at which it ends, at the latest."""
    cached: int = 0
    blocks: list[int] = dataclasses.field(default_factory=list)

    @property
    def blocks_needed(self) -> int:
        return -(-self.limit // BLOCK_SIZE)


def build_model(checkpoint: Checkpoint) -> og.Model:
    model, config = og.Model("paged_llama"), checkpoint.config
    slots, lengths = (model.input(name, ("tokens",), "int64") for name in ("slots", "lengths"))
    tables = model.input("tables", ("tokens", "table_width"), "int64")

    def cached(name: str, new: og.Value) -> og.Value:
        cache = model.state(name, ("blocks", BLOCK_SIZE, config.kv_heads, config.head_size))
        written = ops.reshape_and_cache(cache, new, slots)
        model.update(cache, written)
        return written

    def attend(layer: int, query: og.Value, key: og.Value, value: og.Value) -> og.Value:
        keys, values = cached(f"keys_{layer}", key), cached(f"values_{layer}", value)
        options = {"window": config.windows[layer], "assume_finite": True}
        return ops.paged_attention(query, keys, values, tables, lengths, **options)

    add_decoder(model, checkpoint, attend)
    return model


def pack(pieces: Sequence[tuple[Request, range]], table_width: int) -> dict[str, np.ndarray]:
    """The feeds that put each request's tokens at those positions."""
    positions = np.concatenate([span for _, span in pieces])
    counts = [len(span) for _, span in pieces]
    rows = [request.blocks + [-1] * (table_width - len(request.blocks)) for request, _ in pieces]
    tables = np.repeat(rows, counts, axis=0)
    blocks = tables[np.arange(len(positions)), positions // BLOCK_SIZE]
    return {
        "ids": np.array([request.tokens[at] for request, span in pieces for at in span]),
        "positions": positions,
        "lengths": positions + 1,
        "tables": tables,
        "slots": blocks * BLOCK_SIZE + positions % BLOCK_SIZE,
        "wanted": np.cumsum(counts) - 1,
    }


def serve(
    program: og.Program,
    prompts: Sequence[Sequence[int]],
    count: int,
    blocks: int,
    stop_tokens: Collection[int] = (),
) -> Iterator[tuple[int, list[int]]]:
    """Each prompt's number and its greedy reply of up to `count` tokens, as it ends."""
    waiting = deque(Request(n, list(ids), len(ids) + count) for n, ids in enumerate(prompts))
    table_width = max(request.blocks_needed for request in waiting)
    if count < 1 or table_width > blocks:
        raise og.ArgumentError(
            f"expected replies of 1 token or more, and the {table_width} blocks that the longest "
            f"request needs; found {count} and {blocks}"
        )
    state, free, running = program.new_state(blocks=blocks), list(range(blocks)), []
    while waiting or running:
        while waiting and waiting[0].blocks_needed <= len(free):
            running.append(request := waiting.popleft())
            request.blocks = [free.pop() for _ in range(request.blocks_needed)]
        pieces = [(r, range(r.cached, len(r.tokens))[:PREFILL_TOKENS]) for r in running]
        logits = program.run(pack(pieces, table_width), state=state)["logits"]
        for (request, span), token in zip(pieces, logits.argmax(-1).tolist(), strict=True):
            request.cached = span.stop
            if request.cached < len(request.tokens):
                continue
            if token not in stop_tokens:
                request.tokens.append(token)
            if token in stop_tokens or len(request.tokens) == request.limit:
                running.remove(request)
                free += request.blocks
                yield request.number, request.tokens[request.limit - count :]


def main() -> None:
    parser = model_parser(__doc__)
    parser.add_argument("prompts", nargs="*", default=PROMPTS)
    parser.add_argument("--blocks", type=int, default=128, help=f"of {BLOCK_SIZE} tokens each")
    options = parser.parse_args()

    checkpoint = Checkpoint(options.model)
    prompts, decoder = checkpoint.encode_chats(options.prompts, options.max_tokens)
    program = build_model(checkpoint).compile(options.backend, precision=options.precision)
    print(f"{options.model} on {options.backend}, {program.precision} precision", file=sys.stderr)
    replies = serve(program, prompts, options.max_tokens, options.blocks, checkpoint.stop_tokens)
    for number, reply in replies:
        print(f"> {options.prompts[number]}\n{decoder.decode(reply)}\n", flush=True)


if __name__ == "__main__":
    run_command(main)
