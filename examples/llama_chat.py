"""Chat with a Llama-family model, composed from its safetensors.

Under `mpiexec`, each rank holds a share of the heads and of the feed-forward layers.
Needs opgraph's `examples` extra. The first run downloads 270 MB from huggingface.co.
"""

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import opgraph as og
from llama_checkpoint import Checkpoint
from llama_options import chat_options, run_command
from opgraph import ops

Attend = Callable[[int, og.Value, og.Value, og.Value], og.Value]
"""From a layer's number, and its queries, keys and values, each [tokens, heads, head size]."""

PREFILL_TOKENS = 512  # a longer prompt is fed in pieces, which bounds the memory of a run


def add_decoder(
    model: og.Model, checkpoint: Checkpoint, attend: Attend, group: og.Group | None = None
) -> None:
    """Everything but the cache. It predicts the token after each of the `wanted` ones."""
    config, load = checkpoint.config, checkpoint.weight
    ids, positions = (model.input(name, ("tokens",), "int64") for name in ("ids", "positions"))
    wanted = model.input("wanted", ("predictions",), "int64")
    cos, sin = ops.rotary_tables(positions[:, None], config.rotary_frequencies)

    def linear(name: str, x: og.Value, shape: tuple[int, int], spread: Callable) -> og.Value:
        weight = load(f"{name}.weight", shape)
        bias = load(f"{name}.bias", shape[:1]) if config.has_bias(name) else None
        return spread(x, weight, group, bias) if group else ops.linear(x, weight, bias)

    def outward(name: str, x: og.Value, width: int) -> og.Value:
        return linear(name, x, (width, config.width), ops.column_parallel_linear)

    def inward(name: str, x: og.Value, width: int) -> og.Value:
        return linear(name, x, (config.width, width), ops.row_parallel_linear)

    def norm(name: str, x: og.Value) -> og.Value:
        return ops.rms_norm(x, load(f"{name}.weight", x.shape[-1:]), eps=config.eps)

    def heads(name: str, x: og.Value, count: int) -> og.Value:
        projected = outward(f"{name}_proj", x, count * config.head_size)
        return projected.reshape(x.shape[0], -1, config.head_size)

    def rotated_heads(name: str, x: og.Value, count: int) -> og.Value:
        split = heads(name, x, count)
        return ops.rotary(norm(f"{name}_norm", split) if config.norms_heads else split, cos, sin)

    def attention(name: str, layer: int, x: og.Value) -> og.Value:
        query = rotated_heads(f"{name}.q", x, config.heads)
        key = rotated_heads(f"{name}.k", x, config.kv_heads)
        value = heads(f"{name}.v", x, config.kv_heads)
        mixed = attend(layer, query, key, value).reshape(x.shape[0], -1)
        return inward(f"{name}.o_proj", mixed, config.heads * config.head_size)

    def feed_forward(name: str, x: og.Value) -> og.Value:
        gate, up = (outward(f"{name}.{part}_proj", x, config.inner) for part in ("gate", "up"))
        return inward(f"{name}.down_proj", ops.silu(gate) * up, config.inner)

    table = load("model.embed_tokens.weight", (config.vocabulary, config.width))
    x = ops.gather(table, ids).astype("float32")
    for layer in range(config.layers):
        name = f"model.layers.{layer}"
        x = x + attention(f"{name}.self_attn", layer, norm(f"{name}.input_layernorm", x))
        x = x + feed_forward(f"{name}.mlp", norm(f"{name}.post_attention_layernorm", x))
    head = table if config.is_tied else load("lm_head.weight", table.shape)
    model.output("logits", ops.linear(norm("model.norm", ops.gather(x, wanted)), head))
    checkpoint.warn_of_unused_weights()


def build_model(checkpoint: Checkpoint, group: og.Group | None = None) -> og.Model:
    """One conversation. Its position is data, so every token after the prompt has one plan."""
    model, config = og.Model("llama"), checkpoint.config
    start = model.input("start", (), "int64")
    if group and config.kv_heads % group.size:
        raise og.ShapeError(
            f"expected ranks that divide {config.kv_heads} key heads, found {group.size}"
        )

    def by_head(x: og.Value) -> og.Value:
        return x.transpose(1, 0, 2)[None]

    def cached(name: str, new: og.Value) -> og.Value:
        cache = model.state(name, (1, new.shape[1], "capacity", config.head_size))
        written = ops.write_cache(cache, by_head(new), start)
        model.update(cache, written)
        return written

    def attend(layer: int, query: og.Value, key: og.Value, value: og.Value) -> og.Value:
        keys, values = cached(f"keys_{layer}", key), cached(f"values_{layer}", value)
        seen = {"causal": True, "position": start, "window": config.windows[layer]}
        # A new state is zeros, so a device need not clear what lies beyond the position.
        mixed = ops.attention(by_head(query), keys, values, assume_finite=True, **seen)
        return mixed.transpose(0, 2, 1, 3).reshape(query.shape)

    add_decoder(model, checkpoint, attend, group)
    return model


def feed(program: og.Program, state: Any, ids: Sequence[int], start: int) -> np.ndarray:
    """Put `ids` in the cache from `start` on. Returns the logits of the token after them."""
    for first in range(start, start + len(ids), PREFILL_TOKENS):
        piece = np.array(ids[first - start :][:PREFILL_TOKENS])
        feeds = {"ids": piece, "positions": first + np.arange(len(piece))}
        feeds |= {"start": np.array(first), "wanted": np.array([len(piece) - 1])}
        logits = program.run(feeds, state=state)["logits"]
    return logits


def sampler(backend: str, seed: int | None, **settings: float) -> Callable[[np.ndarray], int]:
    model, draws = og.Model("sampler"), np.random.default_rng(seed)
    logits, uniform = model.input("logits", (1, "vocabulary")), model.input("uniform", (1,))
    model.output("token", ops.sample(logits, uniform, **settings)[0])
    run = model.compile(backend).run
    return lambda x: run({"logits": x, "uniform": draws.random(1, np.float32)})["token"].item()


def generate(
    program: og.Program, prompt: Sequence[int], count: int, choose: Callable[..., Any] = np.argmax
) -> Iterator[int]:
    state = program.new_state(capacity=len(prompt) + count)
    ids, start = prompt, 0
    for _ in range(count):
        token = int(choose(feed(program, state, ids, start)))
        yield token
        ids, start = [token], start + len(ids)


def main() -> None:
    group = og.Group.if_launched()
    options = chat_options(__doc__, group)
    checkpoint, backend, seed = Checkpoint(options.model), options.backend, options.seed
    (prompt,), decoder = checkpoint.encode_chats([options.prompt], options.max_tokens)
    choose = sampler(backend, seed, **options.sampling) if options.temperature else np.argmax
    program = build_model(checkpoint, group).compile(backend, **options.compiling)
    print(f"{options.model} on {backend}, {program.precision} precision", file=sys.stderr)
    tokens = generate(program, prompt, options.max_tokens, choose)
    reply = itertools.takewhile(lambda token: token not in checkpoint.stop_tokens, tokens)
    for text in decoder.stream(prompt, reply):
        print(text, end="", flush=True)
    print()


if __name__ == "__main__":
    run_command(main)
