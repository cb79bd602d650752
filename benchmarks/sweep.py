"""Time every op alone, beside ONNX Runtime or, where that lacks the op or the dtype, beside numpy.

python benchmarks/sweep.py                      # all, in a few minutes
python benchmarks/sweep.py '^sum' 'pad.*int64'  # those whose "name dtype size" matches
python benchmarks/sweep.py --part 2/8           # the second of eight slices
"""

import argparse
import functools
import inspect
import itertools
import re
import statistics
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as refusals

from opgraph import ops
from opgraph_cpu.cores import usable_cores
from rounds import Contestant, Task, format_time
from sweep_case import NUMBERS, Case, Draw, as_list
from sweep_cases import LEFT_OUT, cases

SHAPES = {"small": (4, 8, 16), "medium": (16, 32, 128), "large": (32, 128, 256)}
SHAPES["ragged"] = (36, 116, 240)
GOAL = 0.9
ROUNDS, ROUND_SECONDS = 3, 0.004
# A ratio below CLOSE is measured further, and all its rounds count.
CLOSE, CLOSE_ROUNDS = 1.1, 9
# Relative errors in the norm. The peers sum in float32, and numpy rounds each float16 step.
TOLERANCES = {"float64": 1e-6, "float32": 1e-4, "float16": 1e-2}


class Entry(NamedTuple):
    name: str
    dtype: str
    size: str

    def __str__(self) -> str:
        return " ".join(self)

    @property
    def case(self) -> Case:
        return _cases(self.size, self.dtype)[self.name]


@functools.cache
def _cases(size: str, dtype: str) -> dict[str, Case]:
    return cases(Draw(SHAPES[size], dtype))


class Tasks(Mapping[Entry, Task]):
    """An engine's task for any entry. Only the latest is kept, since all would not fit."""

    def __init__(self, prepare: Callable[[Case], Callable[[], Any]]) -> None:
        self._prepare, self._latest = prepare, {}

    def __getitem__(self, entry: Entry) -> Task:
        if entry not in self._latest:
            self._latest.clear()
            run = self._prepare(entry.case)
            self._latest[entry] = Task(run, lambda: as_list(run()))
        return self._latest[entry]

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._latest)

    def __len__(self) -> int:
        return len(self._latest)


def start(method: Callable[..., Any], **options: Any) -> Contestant:
    return Contestant(functools.partial(Tasks, functools.partial(method, **options)))


@functools.cache
def has_onnxruntime_kernel(name: str, dtype: str) -> bool:
    case = Entry(name, dtype, "small").case
    try:
        return case.onnx is not None and bool(case.on_onnxruntime(threads=1))
    except (refusals.NotImplemented, refusals.InvalidGraph):
        return False


def uncovered_ops() -> set[str]:
    public = {name for name in ops.__all__ if not inspect.isclass(getattr(ops, name))}
    covered = {name.partition("/")[0] for dtype in NUMBERS for name in _cases("small", dtype)}
    return public - covered - LEFT_OUT.keys()


def entries(sizes: list[str], patterns: list[str]) -> Iterator[Entry]:
    """Beside numpy, which only needs a microsecond for a call, "small" becomes "medium"."""
    for size, dtype in itertools.product(sizes, NUMBERS):
        for name in _cases(size, dtype):
            entry = Entry(name, dtype, size)
            if patterns and not any(re.search(pattern, str(entry)) for pattern in patterns):
                continue
            if size != "small" or has_onnxruntime_kernel(name, dtype):
                yield entry
            elif "medium" not in sizes:
                yield entry._replace(size="medium")


def agree(found: np.ndarray, expected: np.ndarray) -> bool:
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    if found.tobytes() == expected.tobytes():
        return True
    tolerance, expected = TOLERANCES.get(found.dtype.name, 0), expected.astype(np.float32)
    return tolerance > 0 and ((found - expected) ** 2).sum() <= tolerance**2 * (expected**2).sum()


def measure(entry: Entry, ours: Contestant, peers: dict[str, Contestant]) -> tuple[str, float]:
    """The faster peer, and the median of the rounds' ratios to it."""
    pairs = zip(ours.results(entry), next(iter(peers.values())).results(entry), strict=True)
    if not all(agree(np.asarray(found), np.asarray(expected)) for found, expected in pairs):
        raise SystemExit(f"{entry}: expected the peer's results, found others")
    field = [ours, *peers.values()]
    for turn in range(CLOSE_ROUNDS):
        first = turn % len(field)
        for contestant in field[first:] + field[:first]:
            contestant.play_round(entry, ROUND_SECONDS)
        best = min(peers, key=lambda name: peers[name].seconds(entry))
        ratio = statistics.median(np.divide(peers[best].rounds[entry], ours.rounds[entry]))
        if turn + 1 == ROUNDS and ratio >= CLOSE:
            break
    return best, ratio


def sweep(chosen: list[Entry], threads: int) -> dict[Entry, float]:
    ours, numpy = start(Case.on_opgraph, threads=threads), {"numpy": start(Case.on_numpy)}
    sessions = {
        f"ONNX Runtime ({count})": start(Case.on_onnxruntime, threads=count)
        for count in sorted({1, threads})
    }
    field, ratios = [ours, *numpy.values(), *sessions.values()], {}
    try:
        for contestant in field:
            contestant.wait_until_loaded()
        for entry in chosen:
            peers = sessions if has_onnxruntime_kernel(entry.name, entry.dtype) else numpy
            best, ratios[entry] = measure(entry, ours, peers)
            own, theirs = (format_time(each.seconds(entry)) for each in (ours, peers[best]))
            print(f"{entry!s:44}{own:>9}  {best:18}{theirs:>9}{ratios[entry]:8.2f}x", flush=True)
    finally:
        for contestant in field:
            contestant.close()
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", help="regular expressions")
    parser.add_argument("--sizes", nargs="+", choices=SHAPES, default=["small", "large"])
    parser.add_argument("--part", default="1/1")
    parser.add_argument("--threads", type=int, default=usable_cores())
    arguments = parser.parse_args()
    if missing := uncovered_ops():
        sys.exit(f"expected a case, or a reason to leave it out, for {sorted(missing)}")
    onnxruntime.set_default_logger_severity(4)  # a missing kernel is no news here
    part, parts = map(int, arguments.part.split("/"))
    chosen = list(entries(arguments.sizes, arguments.patterns))[part - 1 :: parts]
    if not chosen:
        sys.exit(f"expected a pattern that matches a case, found {arguments.patterns}")
    ratios = sweep(chosen, arguments.threads)
    slow = sorted((ratio, entry) for entry, ratio in ratios.items() if ratio < GOAL)
    mean = statistics.geometric_mean(ratios.values())
    print(f"\n{len(ratios)} cases, geometric mean {mean:.2f}x, {len(slow)} under {GOAL}x")
    for ratio, entry in slow:
        print(f"  {ratio:.2f}x  {entry}")
    for name, reason in () if arguments.patterns or part < parts else LEFT_OUT.items():
        print(f"left out: {name}, as {reason}")


if __name__ == "__main__":
    main()
