"""Time the CPU's attention kernel beside the same attention as two products and a softmax."""

import argparse
import statistics
from typing import NamedTuple

import numpy as np

import opgraph as og
from opgraph import ops
from rounds import time_round


class Shape(NamedTuple):
    batch: int
    heads: int
    shared_heads: int
    queries: int
    keys: int
    size: int
    causal: bool = False
    cache: str = "float32"


SHAPES = {
    "decode-256": Shape(1, 9, 3, 1, 256, 64),
    "decode-256-bfloat16": Shape(1, 9, 3, 1, 256, 64, cache="bfloat16"),
    "decode-4096": Shape(1, 9, 3, 1, 4096, 64),
    "prefill-128": Shape(1, 9, 3, 128, 128, 64, causal=True),
    "minilm-1x16": Shape(1, 12, 12, 16, 16, 32),
    "minilm-8x128": Shape(8, 12, 12, 128, 128, 32),
    "whisper-1500": Shape(1, 6, 6, 1500, 1500, 64),
}


def spelled_out(q: og.Value, k: og.Value, v: og.Value, causal: bool) -> og.Value:
    batch, heads, queries, size = q.shape
    rows = (batch, k.shape[1], -1)
    scores = (q.reshape(*rows, size) @ ops.swapaxes(k, 2, 3)) * size**-0.5
    if causal:
        hidden = np.where(np.tri(queries, k.shape[2]), 0, -np.inf)
        scores = scores + np.tile(hidden, (heads // k.shape[1], 1))
    return (ops.softmax(scores) @ v).reshape(q.shape)


def bound_program(shape: Shape, is_fused: bool, threads: int) -> og.BoundProgram:
    model = og.Model()
    q = model.input("q", (shape.batch, shape.heads, shape.queries, shape.size))
    cached = (shape.batch, shape.shared_heads, shape.keys, shape.size)
    k, v = (model.input(name, cached, shape.cache) for name in "kv")
    model.output("y", (ops.attention if is_fused else spelled_out)(q, k, v, causal=shape.causal))
    program = model.compile(threads=threads, skip=["attention"])
    generator, context = np.random.default_rng(0), og.Context()
    feeds = {
        name: context.tensor(generator.standard_normal(desc.static_shape).astype(desc.dtype))
        for name, desc in model.inputs.items()
    }
    return program.bind(feeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print(f"{'':20} {'kernel, us':>12} {'spelled out':>12} {'ratio':>6}")
    for name, shape in SHAPES.items():
        programs = [bound_program(shape, is_fused, options.threads) for is_fused in (True, False)]
        rounds = [[time_round(p.run, 0.04) for p in programs] for _ in range(options.rounds)]
        fused, spelled = (1e6 * statistics.median(times) for times in zip(*rounds, strict=True))
        print(f"{name:20} {fused:12.1f} {spelled:12.1f} {spelled / fused:6.2f}")


if __name__ == "__main__":
    main()
