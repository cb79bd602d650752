"""Families of graphs that grow to any number of nodes, for timing the compiler."""

from collections.abc import Callable

import numpy as np

import opgraph as og
from opgraph import ops

WIDTH = 16
_WEIGHTS = np.random.default_rng(0).standard_normal((1000, WIDTH), dtype=np.float32) / 4


def _dense(x: og.Value) -> og.Value:
    """Each call has weights of its own."""
    return x @ _WEIGHTS[:WIDTH] + _WEIGHTS[0]


def chain(nodes: int) -> og.Model:
    """Element-wise nodes in single file."""
    model = og.Model("chain")
    x = model.input("x", ("batch", WIDTH))
    for link in range(nodes // 4):
        x = ops.tanh(ops.abs(x * 0.99 + link / nodes))
    model.output("y", x)
    return model


def fan(nodes: int) -> og.Model:
    """Branches from one input, all alive until one concat."""
    model = og.Model("fan")
    x = model.input("x", ("batch", WIDTH))
    branches = [ops.sigmoid(x * (2 + number) - 1) for number in range(nodes // 3)]
    model.output("y", ops.concat(branches, axis=1))
    return model


def residual(nodes: int) -> og.Model:
    """Blocks of a norm, two products and a skip."""
    model = og.Model("residual")
    x = model.input("x", ("batch", WIDTH))
    for _ in range(nodes // 7):
        normal = ops.layer_norm(x, _WEIGHTS[1], _WEIGHTS[2])
        x = x + _dense(ops.gelu(_dense(normal)))
    model.output("y", x)
    return model


def ranker(nodes: int) -> og.Model:
    """The workload of that name, with as many features as it takes."""
    model, gated = og.Model("ranker"), []
    for feature in range(nodes // 8):
        if feature % 2:
            x = ops.gather(_WEIGHTS[:100], model.input(f"id{feature}", ("batch",), "int64"))
        else:
            raw = model.input(f"f{feature}", ("batch", WIDTH))
            x = ops.sign(raw) * ops.log(ops.abs(raw) + 1)
        gated.append(ops.clip(x * ops.sigmoid(_dense(x)), -5, 5))
    joined = ops.concat(gated, axis=1) @ np.full((len(gated) * WIDTH, 1), 0.01, np.float32)
    model.output("y", ops.sigmoid(joined))
    return model


FAMILIES: dict[str, Callable[[int], og.Model]] = {
    family.__name__: family for family in (chain, fan, residual, ranker)
}
