"""Time what opgraph spends in Python: importing, compiling and calling. Prints Markdown tables."""

import argparse
import gc
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable

import numpy as np

import opgraph as og
from large_graphs import FAMILIES
from opgraph import ops
from rounds import format_time

Clock = Callable[[], float]

START = """
from time import {clock} as clock
before = clock()
import numpy
start = clock()
import opgraph
imported = clock()
model = opgraph.Model()
model.output("y", opgraph.ops.gelu(model.input("x", (2, 2)) + 1))
model.compile().run(dict(x=numpy.ones((2, 2), "float32")))
print(start - before, imported - start, clock() - imported)
"""

PEAK = """
import numpy
from large_graphs import FAMILIES
from opgraph.runtime.host_memory import host_use
for size in (100, {size}):  # the first loads whatever is loaded on first use
    before = host_use()["host_bytes"]
    model = FAMILIES["{family}"](size)
    shapes = {{name: ((4, *desc.shape[1:]), desc.dtype) for name, desc in model.inputs.items()}}
    model.compile().run({{name: numpy.ones(*shape) for name, shape in shapes.items()}})
print(len(model.graph.nodes), host_use()["peak_host_bytes"] - before)
"""


def print_table(titles: list[str]) -> None:
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def time_start(clock: Clock, options: argparse.Namespace) -> None:
    """In new processes, of which the first only writes the .pyc files."""
    command = [sys.executable, "-c", START.format(clock=clock.__name__)]
    with tempfile.TemporaryDirectory() as folder:
        variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        lines = [subprocess.check_output(command, env=variables) for _ in range(1 + options.rounds)]
    scale, importing, running = np.median(np.loadtxt(lines[1:], ndmin=2), axis=0)
    print_table(["In a new process", "Time"])
    print_row("`import numpy`, for scale", format_time(scale))
    print_row("Then `import opgraph`", format_time(importing))
    print_row("Then a first model of two nodes, up to its result", format_time(running))


def time_compilation(clock: Clock, options: argparse.Namespace) -> None:
    def stages(family: str, size: int) -> tuple[int, np.ndarray]:
        gc.collect()
        start = clock()
        model = FAMILIES[family](size)
        built = clock()
        program = model.compile()
        compiled = clock()
        program.plan(batch=4)
        seconds = np.diff([start, built, compiled, clock()])
        return len(model.graph.nodes), np.append(seconds, seconds.sum())

    print_table(["Graph", "Nodes", "Building", "`compile`", "First plan", "All, for each node"])
    for family in options.families:
        stages(family, 100)  # whatever loads on first use
        for size in options.nodes:
            repeats = max(1, min(options.rounds, 5000 // size))
            counts, seconds = zip(*(stages(family, size) for _ in range(repeats)), strict=True)
            each = np.median(seconds, axis=0) / counts[0]
            print_row(family, f"{counts[0]:,}", *map(format_time, each))


def measure_memory(_: Clock, options: argparse.Namespace) -> None:
    """What building, compiling and running add to a new process's resident memory at the peak."""
    print_table(["Graph", "Nodes", "Peak memory", "For each node"])
    folder = os.path.dirname(__file__)
    for family, size in itertools.product(options.families, options.nodes):
        command = [sys.executable, "-c", PEAK.format(family=family, size=size)]
        nodes, peak = map(int, subprocess.check_output(command, cwd=folder).split())
        print_row(family, f"{nodes:,}", f"{peak / 1e6:.1f} MB", f"{peak / nodes / 1e3:.1f} kB")


def calls() -> dict[str, Callable[[], object]]:
    model = og.Model("gelu")
    a, b, c, d = (model.input(name, ("batch", 2)) for name in "abcd")
    model.output("y", ops.gelu((a + b) + (c + d)))
    feeds = {name: np.ones((2, 2), np.float32) for name in "abcd"}
    taller = {name: np.ones((3, 2), np.float32) for name in "abcd"}
    doubles = {name: np.ones((2, 2)) for name in "abcd"}
    out = {"y": np.empty((2, 2), np.float32)}
    program = model.compile()

    context, operation = og.Context(), model.to_operation()
    pack = og.VariantPack([*map(context.tensor, feeds.values())], [context.tensor(out["y"])])
    block = context.memory.allocate_block(operation.setup(pack, context))
    workspace = context.memory.get_block_ptr(block)

    wide = og.Model("wide")
    wide.output("y", ops.concat([wide.input(f"x{n}", (1, 2)) for n in range(200)], axis=1))
    many = {name: np.ones((1, 2), np.float32) for name in wide.inputs}
    run, run_wide, bound = program.run, wide.compile().run, program.bind(feeds)
    return {
        "`bound.run()`": lambda: bound.run(),
        "`program.run(feeds)`": lambda: run(feeds),
        "`program.run(feeds, out=out)`": lambda: run(feeds, out=out),
        "`operation.setup(pack, context)`": lambda: operation.setup(pack, context),
        "`operation.execute(pack, workspace, context)`": (
            lambda: operation.execute(pack, workspace, context)
        ),
        "Two runs, of different shapes": lambda: (run(feeds), run(taller)),
        "A run that converts four float64 feeds": lambda: run(doubles),
        "A run that joins 200 feeds": lambda: run_wide(many),
    }


def time_calls(clock: Clock, options: argparse.Namespace) -> None:
    timers = {name: timeit.Timer(call, timer=clock) for name, call in calls().items()}
    rounds = [
        [timer.timeit(1000) / 1000 for timer in timers.values()] for _ in range(options.rounds)
    ]
    print_table(["Call", "Time"])
    for name, seconds in zip(timers, zip(*rounds, strict=True), strict=True):
        print_row(name, format_time(statistics.median(seconds)))


PARTS = {
    "start": time_start,
    "compile": time_compilation,
    "memory": measure_memory,
    "calls": time_calls,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--nodes", nargs="+", type=int, default=[1_000, 50_000])
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    options = parser.parse_args()
    for part in options.only:
        PARTS[part](time.thread_time if options.cpu_time else time.perf_counter, options)


if __name__ == "__main__":
    main()
