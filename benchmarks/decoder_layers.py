"""Time the small layers of a decoder, and a mixture of experts beside its dense equivalents."""

import statistics
import time

import numpy as np

import opgraph as og
from opgraph import ops

RANDOM = np.random.default_rng(0)
ROUNDS = 15
HIDDEN, INNER, EXPERTS, CHOSEN = 576, 768, 16, 2


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def bound(function, *arrays):
    model = og.Model("layer")
    feeds = {f"x{number}": array for number, array in enumerate(arrays)}
    results = function(*(model.input(name, x.shape, x.dtype) for name, x in feeds.items()))
    for number, result in enumerate(results if isinstance(results, tuple) else [results]):
        model.output(f"y{number}", result)
    return model.compile().bind(feeds)


def report(title, programs):
    """Medians of interleaved rounds. Each timed run follows an untimed one."""
    seconds = {name: [] for name in programs}
    for _ in range(ROUNDS):
        for name, program in programs.items():
            program.run()
            start = time.perf_counter()
            program.run()
            seconds[name].append(time.perf_counter() - start)
    print(title)
    for name, times in seconds.items():
        print(f"  {name:34}{statistics.median(times) * 1e6:10.1f} us")


def choosing(words):
    logits = 3 * normal(1, words)
    functions = {
        "argmax": ops.argmax,
        "sample, top_k=50, top_p=0.9": lambda x: ops.sample(x, 0.7, top_k=50, top_p=0.9),
        "sample, top_p=0.9": lambda x: ops.sample(x, 0.7, top_p=0.9),
        "argsort": ops.argsort,
    }
    report(f"{words} words", {name: bound(each, logits) for name, each in functions.items()})


def rotating(tokens):
    arrays = normal(tokens, 12, 64), normal(tokens, 1, 32), normal(tokens, 1, 32)
    styles = ("halves", "interleaved", "quarters")
    programs = {style: bound(ops.Rotary(style), *arrays) for style in styles}
    report(f"rotary, {tokens} tokens of 12 heads of 64", programs)


def routing(tokens):
    router = normal(EXPERTS, HIDDEN)
    up, down = normal(EXPERTS, 2 * INNER, HIDDEN), normal(EXPERTS, HIDDEN, INNER)

    def routed(x):
        shares, experts = ops.top_k_gating(ops.linear(x, router), CHOSEN)
        return ops.mixture_of_experts(x, shares, experts, up, down)

    def dense(count):
        first, second = np.concatenate(up[:count]), np.concatenate(down[:count], axis=1)
        return lambda x: ops.linear(ops.swiglu(ops.linear(x, first)), second)

    functions = {f"dense, as wide as {count}": dense(count) for count in (CHOSEN, EXPERTS)}
    functions[f"{CHOSEN} of {EXPERTS} experts"] = routed
    x = normal(tokens, HIDDEN)
    report(f"{tokens} tokens", {name: bound(each, x) for name, each in functions.items()})


if __name__ == "__main__":
    choosing(49_152)
    choosing(150_000)
    rotating(128)
    routing(1)
    routing(256)
