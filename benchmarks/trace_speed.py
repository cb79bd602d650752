"""Time `opgraph trace` on a log of a million lines, which real runs of a deep model write first."""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import opgraph as og
from opgraph import ops

LAYERS, WIDTH = 250, 32
# A child's ru_maxrss starts from its parent's, so it reports its own peak.
COMMAND = """
from opgraph.cli import main
status = main()
print(open("/proc/self/status").read())
raise SystemExit(status)
"""


def write_log(path: Path, lines: int, callers: int) -> None:
    rng = np.random.default_rng(0)
    model = og.Model("deep")
    value = model.input("x", (1, WIDTH))
    for _ in range(LAYERS):
        value = ops.tanh(value @ rng.standard_normal((WIDTH, WIDTH), np.float32)) + value
    model.output("y", value)
    program, feeds = model.compile(threads=1), {"x": np.ones((1, WIDTH), np.float32)}
    with og.telemetry.start(path, buffer_size=100_000), ThreadPoolExecutor(callers) as pool:
        while og.telemetry.counts().logged < lines:
            list(pool.map(program.run, [feeds] * 2 * callers))


def measure(*arguments: object) -> str:
    command = [sys.executable, "-c", COMMAND, "trace", *map(str, arguments)]
    start = time.perf_counter()
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    seconds, peak = time.perf_counter() - start, re.findall(r"VmHWM:\s*(\d+)", printed)[-1]
    return f"{seconds:.1f} s, {int(peak) / 1024:.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=1_000_000)
    parser.add_argument("--callers", type=int, default=1, help="threads that run the model at once")
    parser.add_argument("--all", action="store_true", help="time the searches and the export too")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.jsonl")
        write_log(log, options.lines, options.callers)
        print(f"{og.telemetry.counts().logged:,} lines, {log.stat().st_size / 2**20:.0f} MiB")
        print("report:", measure(log))
        if options.all:
            print("--tensor:", measure(log, "--tensor", 1))
            print("--perfetto:", measure(log, "--perfetto", Path(folder, "trace.json")))


if __name__ == "__main__":
    main()
