"""One random graph, compiled with random options and checked against numpy."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from random import Random

import opgraph as og
from fuzzing.fences import HeapMemory, fenced, spread_out
from fuzzing.wide_graphs import WideGraph
from opgraph.runtime.device import open_device
from support import misaligned

LARGE_ELEMENTS = 4000


def bits(outputs):
    return {name: array.tobytes() for name, array in outputs.items()}


def check(seed, case, kind=WideGraph):
    random = Random(seed)
    graph = kind(random)
    case.show(graph.model)
    is_large = max(pair.array.size for pair in graph.pairs) > LARGE_ELEMENTS
    options = random.choice(
        [{}] * 6 + [{"optimize": False}, {"skip": random.sample(sorted(og.PASSES), 3)}]
    )
    before = bits(graph.feeds)
    program, outputs = run(graph, case, random.randint(2, 4), random.random() < 0.6, **options)
    graph.check(outputs)
    assert bits(graph.feeds) == before, "a feed was written"
    if is_large and random.random() < 0.25:
        alone = run(graph, case, threads=1, **options)[1]
        assert bits(alone) == bits(outputs), "the bits depend on the threads"
    elif is_large and random.random() < 0.25:
        with ThreadPoolExecutor(2) as callers:
            for found in callers.map(program.run, [graph.feeds] * 4):
                assert bits(found) == bits(outputs), "the bits depend on other callers"
    elif graph.theme in ("rows", "tall", "image") and random.random() < 0.2:
        # Nothing bounds the error of these, so this looks only for faults and unsteady bits.
        precision = random.choice(["float16", "bfloat16", "int8", "int8"])
        run(graph, case, threads=2, precision=precision)


def run(graph, case, threads, is_spread=True, **options):
    """Twice: the second run takes the short way, on feeds at other addresses."""
    memory = HeapMemory()
    devices = memory.device, open_device("cpu", threads=threads)
    with spread_out(*devices) if is_spread else contextlib.nullcontext():
        program = graph.model.compile(memory=memory, threads=threads, **options)
        plan = program.call(graph.feeds, None, None).plan
    case.show(f"{threads=} {options=}", plan)
    plan.check()
    case.count(*{launch.choice.call.name for launch in plan.launches})
    case.count(*["tiled"] * bool(plan.tilings), *["named sizes"] * bool(plan.bindings.sizes))
    outputs = program.run(graph.feeds)
    shifted = {name: misaligned(array, 1 + array.size % 7) for name, array in graph.feeds.items()}
    with fenced(memory, plan):
        again = program.run(shifted)
    assert bits(again) == bits(outputs), "the bits depend on alignment or on an earlier run"
    return program, outputs
