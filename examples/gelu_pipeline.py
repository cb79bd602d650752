"""Compose gelu((a + b) + (c + d)), run it, and look at what the engine made of it."""

import math

import numpy as np

import opgraph as og
from opgraph import ops


def main() -> None:
    model = og.Model("gelu_pipeline")
    a, b, c, d = (model.input(name, ("batch", 1024), "float32") for name in "abcd")
    model.output("y", ops.gelu((a + b) + (c + d)))
    print(model)

    program = model.compile()
    print(program.plan(batch=64))

    random = np.random.default_rng(0)
    feeds = {name: random.standard_normal((64, 1024), dtype=np.float32) for name in "abcd"}
    y = program.run(feeds)["y"]
    print(f"y: {y.dtype}{list(y.shape)}")

    pool = program.memory.stats()
    print(f"pool: {pool.used} bytes used in {pool.blocks} block(s), {pool.reserved} reserved")

    x = sum(feed.astype(np.float64) for feed in feeds.values())
    exact = x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2
    print(f"largest error against float64: {np.abs(y - exact).max():.1e}")


if __name__ == "__main__":
    main()
