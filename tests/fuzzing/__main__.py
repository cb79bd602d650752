"""Runs seeded cases in a child process, under caps on time and memory, and names those that fail.

A case depends only on its seed and on the source. A single seed also prints what it runs.
"""

import argparse
import faulthandler
import gc
import importlib
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

from fuzzing.case import Case

CPU_SECONDS, WALL_SECONDS = 30, 300  # the second is for a deadlock, which takes no CPU
RESIDENT_BYTES = 2 << 30
POLL_SECONDS = 0.1
BATCH = 1000


def work(check, seeds, case):
    faulthandler.register(signal.SIGUSR1)
    for seed in seeds:
        case.begin(seed)
        try:
            check(seed, case)
        except Exception:
            traceback.print_exc()
            sys.exit(1)
        finally:
            case.end()


def use_of(pid):
    """Seconds of CPU, and resident bytes."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user, system, pages = (int(fields[at]) for at in (11, 12, 21))
    return (user + system) / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGESIZE")


def supervise(check, seeds, case, counts):
    """The child's exit status. Its own alarm would not do: TSan defers signals."""
    child = multiprocessing.get_context("fork").Process(target=work, args=(check, seeds, case))
    child.start()
    seed, began, waited = None, 0, 0
    while child.exitcode is None:
        seconds, resident = use_of(child.pid)
        if seed != case.seed:
            seed, began, waited = case.seed, seconds, 0
        if seconds - began > CPU_SECONDS or waited > WALL_SECONDS or resident > RESIDENT_BYTES:
            used = f"{seconds - began:.0f} s of CPU in {waited:.0f} s, {resident} bytes resident"
            print(f"over a cap: {used}", file=sys.stderr)
            os.kill(child.pid, signal.SIGUSR1)
            child.join(1)
            child.kill()
            child.join()
        child.join(POLL_SECONDS)
        waited += POLL_SECONDS  # and not by the clock, which runs on while a job is suspended
        counts.update(case.counted())
    return child.exitcode


def seed_range(text):
    first, _, end = text.partition(":")
    return range(int(first), int(end) if end else int(first) + 1)


def main():
    parser = argparse.ArgumentParser(prog="fuzzing", description=__doc__)
    parser.add_argument("kind", choices=["graphs", "large_graphs", "files"])
    parser.add_argument("seeds", type=seed_range, help="SEED, or FIRST:END")
    options = parser.parse_args()
    check = importlib.import_module(f"fuzzing.{options.kind}").check
    case, left = Case(is_shown=len(options.seeds) == 1), options.seeds
    counts, failed, started = Counter(), [], time.monotonic()
    gc.freeze()
    while left:
        status = supervise(check, left[:BATCH], case, counts)
        if status and case.is_in_peer:
            counts["the peer crashed or hung"] += 1
        elif status:
            failed.append(case.seed)
            print(f"FAILED with status {status}: {options.kind} {case.seed}", flush=True)
        else:
            seconds = time.monotonic() - started
            print(f"up to {case.seed}: {len(failed)} failed, {seconds:.0f} s", flush=True)
        left = range(case.seed + 1, left.stop)
    print(", ".join(f"{name}: {count}" for name, count in counts.most_common()))
    print(f"{len(options.seeds)} {options.kind}, {len(failed)} failed", *failed)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
