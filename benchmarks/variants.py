"""Seeded relatives of the headline workloads, one for each, to show that gains are general."""

import random
from collections.abc import Callable
from functools import partial

import numpy as np

from workloads import Workload, deep, ffn, gelu, minilm, norm_gelu, ranker

ACTIVATIONS = ("Gelu", "GeluTanh", "Silu", "Tanh", "Relu", "Sigmoid", "Elu", "HardSwish")
GATES = ("Sigmoid", "Tanh", "HardSigmoid")


def ragged_minilm(lengths: list[int]) -> Workload:
    model, feeds = minilm(len(lengths), max(lengths))
    is_token = np.arange(max(lengths)) < np.array(lengths)[:, None]
    return model, feeds | {"attention_mask": is_token.astype(np.int64)}


def variants(seed: int) -> dict[str, Callable[[], Workload]]:
    draw = random.Random(seed)

    def near(size: int) -> int:
        return max(1, round(size * draw.uniform(0.6, 1.4)))

    def chain(rows: int, width: int) -> tuple[str, Callable[[], Workload]]:
        activation = draw.choice(ACTIVATIONS)
        last = draw.choice([(rows, width), (width,), (rows, 1)])
        name = f"{activation}-{rows}x{width}+{'x'.join(map(str, last))}"
        return name, partial(gelu, rows, width, activation=activation, last=last)

    def norm(rows: int, width: int) -> tuple[str, Callable[[], Workload]]:
        activation = draw.choice(ACTIVATIONS)
        return f"norm{activation}-{rows}x{width}", partial(norm_gelu, rows, width, activation)

    def stack(layers: int, rows: int, width: int) -> tuple[str, Callable[[], Workload]]:
        activations = draw.sample(ACTIVATIONS, 2)
        name = f"deep-{layers}x{rows}x{width}-{'-'.join(activations)}"
        return name, partial(deep, layers, width, rows, activations)

    def ranking(batch: int) -> tuple[str, Callable[[], Workload]]:
        features, gate = near(200), draw.choice(GATES)
        widths = [draw.randint(6, 33) for _ in range(draw.choice([1, 3]))]
        name = f"ranker-{batch}x{features}x{','.join(map(str, widths))}-{gate}"
        return name, partial(ranker, batch, features, widths, gate)

    def layer(tokens: int) -> tuple[str, Callable[[], Workload]]:
        width, hidden, activation = near(768), near(3072), draw.choice(ACTIVATIONS)
        name = f"ffn-{tokens}x{width}x{hidden}-{activation}"
        return name, partial(ffn, tokens, width, hidden, activation)

    def encoder(batch: int, tokens: int) -> tuple[str, Callable[[], Workload]]:
        lengths = [tokens, *(draw.randint(1, tokens) for _ in range(batch - 1))]
        return f"minilm-{batch}x{tokens}", partial(ragged_minilm, lengths)

    drawn = [
        chain(draw.randint(1, 5), draw.randint(2, 9)),
        chain(near(64), near(1024)),
        chain(near(4096), near(4096)),
        norm(near(1024), near(768)),
        stack(near(250), draw.randint(1, 3), near(32)),
        ranking(draw.randint(1, 3)),
        ranking(near(1024)),
        *(layer(tokens) for tokens in (draw.randint(1, 3), near(16), near(512))),
        encoder(1, near(16)),
        encoder(near(8), near(128)),
    ]
    return {name.lower(): make for name, make in drawn}
