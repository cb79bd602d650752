"""What telemetry costs: switched on, or switched off against a checkout that lacks it."""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from rounds import Contestant, Task, format_time, save_workload, saved_feeds, take_turns
from workloads import WORKLOADS

ROOT = Path(__file__).parent.parent


def load(checkout: Path, model: Path, threads: int | None) -> dict[str, Task]:
    sys.path[:0] = [str(checkout), str(checkout / "backends")]
    import opgraph as og

    assert Path(og.__file__).is_relative_to(checkout)
    run = partial(og.load(model).compile(threads=threads).run, saved_feeds(model))
    return {"run": Task(run, lambda: list(run().values()))}


def mean_seconds(run: Callable[[], object], count: int, then: Callable[[], object]) -> float:
    """A mean, since a median would hide the runs that the writer interrupts."""
    run()
    start = time.perf_counter()
    for _ in range(count):
        run()
    then()
    return (time.perf_counter() - start) / count


def report(label: str, before: list[float], after: list[float]) -> None:
    costs = [100 * (b / a - 1) for a, b in zip(before, after, strict=True)]
    low, middle, high = statistics.quantiles(costs, n=4)
    times = " -> ".join(format_time(statistics.median(each)) for each in (before, after))
    print(f"{label}: {times}, {middle:+.2f}% (quartiles {low:+.2f}% to {high:+.2f}%)")


def switched_on(model: Path, options: argparse.Namespace) -> None:
    run = load(ROOT, model, options.threads)["run"].run
    from opgraph import telemetry

    count = max(1, round(options.seconds / mean_seconds(run, 20, list)))
    log, off, on, logged, dropped, size = model.with_name("log.jsonl"), [], [], 0, 0, 0
    for turn in range(2 * options.rounds):
        if turn % 4 in (0, 3):  # off, on, on, off: a drift favours neither
            off.append(mean_seconds(run, count, list))
            continue
        telemetry.start(log)
        on.append(mean_seconds(run, count, telemetry.stop))
        counts = telemetry.counts()
        logged, dropped = logged + counts.logged, dropped + counts.dropped
        size += log.stat().st_size
        log.unlink()
    report("switched on", off, on)
    runs = (count + 1) * len(on)
    print(f"{logged // runs} events and {size // runs} bytes a run; {dropped} of {logged} dropped")


def switched_off(model: Path, options: argparse.Namespace) -> None:
    """Several processes a side, because each has its own luck with addresses."""
    checkouts = [options.against.resolve(), ROOT] * options.processes
    field = [Contestant(partial(load, each, model, options.threads)) for each in checkouts]
    try:
        for contestant in field:
            contestant.wait_until_loaded()
        take_turns(field, options.rounds, options.seconds / options.processes / 4)
    finally:
        for contestant in field:
            contestant.close()
    before, after = ([t for each in field[side::2] for t in each.rounds["run"]] for side in (0, 1))
    report("switched off", before, after)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--against", type=Path, help="a checkout built in place, to time it off")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--rounds", type=int, default=70)
    parser.add_argument("--seconds", type=float, default=0.1, help="of one round, switched on")
    parser.add_argument("--processes", type=int, default=6, help="of each checkout")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.onnx")
        save_workload(model, *WORKLOADS[options.workload]())
        (switched_off if options.against else switched_on)(model, options)


if __name__ == "__main__":
    main()
