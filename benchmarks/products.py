"""Time the CPU's matrix product beside numpy's, with both operands fed, and print a Markdown table.

Each engine is a contestant of its own; see rounds.py. The exit status is 1 if a target is missed.
"""

import argparse
import os
import statistics
from collections.abc import Sequence
from functools import partial

import numpy as np

import opgraph as og
from opgraph.benchmarking.gemm.arrays import random_operands
from opgraph.benchmarking.gemm.cliffs import SMALLEST_PROBED
from opgraph.benchmarking.gemm.shapes import DEFAULT_SHAPES, Shape, shapes_in_words
from real_models import TOLERANCE, relative_error
from rounds import Contestant, Task, format_time, speed_up, take_turns

MOST_FLOAT16_TIME = 1.15  # of numpy's in float32
STEEPEST_STEP = 0.2


def load_numpy(shape: Shape) -> dict[str, Task]:
    a, b = random_operands(shape, np.dtype("float32"), seed=0)
    return {"float32": Task(lambda: a @ b, lambda: [a @ b])}


def product(shape: Shape, dtype: str) -> Task:
    feeds = dict(zip("ab", random_operands(shape, np.dtype(dtype), seed=0), strict=True))
    model = og.Model()
    a, b = (model.input(name, feed.shape, dtype) for name, feed in feeds.items())
    model.output("c", a @ b)
    run = partial(model.compile().run, feeds)
    return Task(run, lambda: [run()["c"]])


def load_opgraph(products: dict[str, tuple[Shape, str]]) -> dict[str, Task]:
    return {name: product(*arguments) for name, arguments in products.items()}


def play(field: Sequence[Contestant], options: argparse.Namespace) -> list[list[np.ndarray]]:
    """Times the field, and gives the results of each one's first task."""
    try:
        for contestant in field:
            contestant.wait_until_loaded()
        take_turns(field, options.rounds, options.seconds)
        return [contestant.results(contestant.tasks[0]) for contestant in field]
    finally:
        for contestant in field:
            contestant.close()


def beside_numpy(shape: Shape, options: argparse.Namespace) -> tuple[list[str], bool]:
    """A row's cells, and whether it meets the targets."""
    products = {dtype: (shape, dtype) for dtype in ("float32", "float16")}
    ours, numpy = (
        Contestant(partial(load_opgraph, products)),
        Contestant(partial(load_numpy, shape)),
    )
    if not (error := relative_error(*play([ours, numpy], options))) < TOLERANCE:
        raise SystemExit(f"{shape}: the result differs from numpy's by {error:.1e}")
    low, middle, high = speed_up(ours.rounds["float32"], numpy.rounds["float32"])
    _, half, _ = speed_up(numpy.rounds["float32"], ours.rounds["float16"])
    cells = [format_time(each.seconds("float32")) for each in (ours, numpy)]
    cells += [f"{middle:.2f}x", f"{low:.2f} to {high:.2f}", f"{half:.2f}"]
    return cells, middle >= 1 and half <= MOST_FLOAT16_TIME


def steepest_step(shape: Shape, dtype: str, options: argparse.Namespace) -> tuple[list[str], bool]:
    """The largest change in time per FLOP that one more or one fewer in a dimension makes."""
    others = [
        shape._replace(**{name: size + step})
        for name, size in shape._asdict().items()
        if size >= SMALLEST_PROBED
        for step in (-1, 1)
    ]
    if not others:
        return [""], True
    products = {str(each): (each, dtype) for each in (shape, *others)}
    ours = Contestant(partial(load_opgraph, products))
    play([ours], options)

    def change(other: Shape) -> float:
        pairs = zip(ours.rounds[str(shape)], ours.rounds[str(other)], strict=True)
        return statistics.median(b / a for a, b in pairs) * shape.flops / other.flops - 1

    worst = max(others, key=lambda other: abs(change(other)))
    return [f"{change(worst):+.0%} at {worst}"], abs(change(worst)) < STEEPEST_STEP


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help="such as 1280x2x320 (default: opgraph gemm's)")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.1, help="for each product in a round")
    parser.add_argument(
        "--cliffs",
        nargs="*",
        default=["float32", "float16"],
        metavar="DTYPE",
        help="where to look for them (default: float32 float16)",
    )
    options = parser.parse_args()
    shapes = shapes_in_words(options.shapes, None, print) if options.shapes else DEFAULT_SHAPES
    titles = ["Shape", "opgraph", "numpy", "Speed-up", "Quartiles", "float16 time over numpy's"]
    titles += [f"Steepest step, {dtype}" for dtype in options.cliffs]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    missed = []
    for shape in shapes:
        parts = [beside_numpy(shape, options)]
        parts += [steepest_step(shape, dtype, options) for dtype in options.cliffs]
        print(f"| {shape} | {' | '.join(c for cells, _ in parts for c in cells)} |", flush=True)
        if not all(is_met for _, is_met in parts):
            missed.append(str(shape))
    print(
        f"\nOn {len(os.sched_getaffinity(0))} cores. Missed a target: {', '.join(missed) or 'none'}"
    )
    return int(bool(missed))


if __name__ == "__main__":
    raise SystemExit(main())
